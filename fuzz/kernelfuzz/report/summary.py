"""Adds up a run's events, and works out the exit status that follows from them."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kernelfuzz.model import events
from kernelfuzz.model.phase import Phase, Seconds, add_seconds
from kernelfuzz.model.result.finding import Finding, OpId
from kernelfuzz.model.result.verdict import Status
from kernelfuzz.report.finding import replay_command
from kernelfuzz.report.op_summary import OpSummary

CLEAN, FINDINGS, BAD_INPUT, COULD_NOT_CHECK, INTERRUPTED = 0, 1, 2, 3, 130
#: Of the exit statuses that apply, the first one here is used.
_PRECEDENCE = (INTERRUPTED, BAD_INPUT, FINDINGS, COULD_NOT_CHECK, CLEAN)
#: Past this many progress samples, every other one is dropped and the interval doubles, so that memory stays flat.
_MAX_SAMPLES = 120
_MANY_OPS = 20


@dataclass(frozen=True)
class Progress:
    """How far a run had come after this many seconds."""

    seconds: float
    cases: int
    #: The coverage points hit: lines, branches and masks.
    reached: int
    variants: int


@dataclass
class Summary:
    """The totals of a run. Call it with each event."""

    #: What a finding's replay command needs in order to reach the same verdict.
    replay_options: Sequence[str] = ()
    #: Whether passes are remembered from run to run, so that reports can tell what has changed.
    is_nightly: bool = False
    started: events.RunStarted | None = None
    ops: dict[OpId, OpSummary] = field(default_factory=dict)
    #: The ops that other shards run.
    left_to_others: set[OpId] = field(default_factory=set)
    #: The overrides of torch's functions that have no op, each with the reason.
    unreached: dict[str, str] = field(default_factory=dict)
    files: dict[Path, events.FileReplayed] = field(default_factory=dict)
    shrinking: dict[Path, events.FindingSeen] = field(default_factory=dict)
    #: The paths of findings that exist only in this run's reports.
    unsaved: set[Path] = field(default_factory=set)
    errors: list[events.ErrorReported] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)
    elapsed: float = 0.0
    #: The time that went into loading, which belongs to no one op.
    loading: Seconds = field(default_factory=dict)
    interrupted: bool = False
    progress: list[Progress] = field(default_factory=lambda: [Progress(0, 0, 0, 0)])
    _sample_seconds: float = 0.5

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self.started = event
                self.ops = {op.id: OpSummary(op, asked=event.cases) for op in event.ops}
            case events.OpsJoined():
                asked = self.started.cases if self.started else None
                self.ops |= {op.id: OpSummary(op, asked=asked) for op in event.ops}
            case events.OpsLeft():
                self.left_to_others.update(event.ops)
            case events.OverridesUnreached():
                self.unreached |= event.reasons
            case events.OpSurveyed():
                self.ops[event.op].evidence.survey(event)
                self.ops[event.op].sizes.ends = dict(event.ends)
            case events.LargeStepTaken():
                self.ops[event.op].sizes.note(event)
            case events.CaseJudged():
                self.ops[event.op].add(event)
            case events.CoverageReported():
                self.ops[event.op].coverage.add(event.covered, is_sample=event.is_sample)
            case events.VariantsCounted():
                self.ops[event.op].specialisations += event.launched
                self.ops[event.op].compiled += event.compiled
            case events.FileReplayed():
                self.files[event.path] = event
                self.ops[event.op].replayed += 1
            case events.FindingSeen():
                self.shrinking.pop(event.gone or event.path, None)
                self.shrinking[event.path] = event
            case events.FindingSettled():
                self.shrinking.pop(event.path, None)
                self.unsaved |= set() if event.is_saved else {event.path}
                self.ops[event.finding.op].findings.append(event)
            case events.FindingMerged():
                self._merge(event)
            case events.CaseAvoided():
                self.ops[event.op].avoided += 1
            case events.TimeSpent():
                self.ops[event.op].seconds += event.seconds
            case events.PhasesTimed(op, seconds):
                add_seconds(self.ops[op].phases if op else self.loading, seconds)
            case events.TimePassed():
                self.elapsed = event.elapsed
                self._sample()
            case events.ErrorReported():
                self.errors.append(event)
            case events.Noted():
                self.notes.add(event.message)
            case events.RunEnded():
                self.elapsed, self.interrupted = event.elapsed, event.interrupted

    def _sample(self) -> None:
        if self.elapsed >= self.progress[-1].seconds + self._sample_seconds:
            reached = sum(len(op.coverage.covered.hit & op.coverage.covered.points) for op in self.ops.values())
            variants = sum(op.coverage.variants for op in self.ops.values())
            self.progress.append(Progress(self.elapsed, self.cases, reached, variants))
        if len(self.progress) > _MAX_SAMPLES:
            self.progress, self._sample_seconds = self.progress[::2], 2 * self._sample_seconds

    def _merge(self, event: events.FindingMerged) -> None:
        paths, findings = (event.gone, event.path), self.ops[event.finding.op].findings
        self.shrinking = {path: seen for path, seen in self.shrinking.items() if path not in paths}
        self.unsaved.discard(event.path)
        kept, *others = (index for index, settled in enumerate(findings) if settled.path in paths)
        findings[kept] = replace(findings[kept], path=event.path, finding=event.finding)
        for index in others:
            del findings[index]

    def replay_command(self, path: Path, finding: Finding) -> str | None:
        """None for a finding that could not be saved."""
        spec = self.ops[finding.op].op.source.spec
        return None if path in self.unsaved else replay_command(path, finding, spec, self.replay_options)

    @property
    def is_replay(self) -> bool:
        return self.started is not None and self.started.seed is None

    @property
    def has_many_ops(self) -> bool:
        """Whether a terminal gets only what sums the ops up, and leaves each one's details to the reports."""
        return len(self.ops) > _MANY_OPS

    @property
    def phases(self) -> Seconds:
        parts = [self.loading, *(op.phases for op in self.ops.values())]
        return {phase: sum(part.get(phase, 0) for part in parts) for phase in Phase}

    @property
    def cases(self) -> int:
        return sum(op.cases for op in self.ops.values())

    def count(self, status: Status) -> int:
        return sum(op.verdicts[status] for op in self.ops.values())

    @property
    def settled(self) -> list[events.FindingSettled]:
        """Every op's findings, the known ones too."""
        return [settled for op in self.ops.values() for settled in op.findings]

    @property
    def findings(self) -> int:
        """The number of findings that fail the run."""
        return sum(len(op.failing) for op in self.ops.values())

    @property
    def known(self) -> int:
        return len(self.settled) - self.findings

    @property
    def specialisations(self) -> tuple[int, int]:
        """How many kernel variants were compiled, and how many were launched."""
        return sum(op.compiled for op in self.ops.values()), sum(op.specialisations for op in self.ops.values())

    def warnings(self) -> list[str]:
        """Why a pass may say less than it seems to, and the marks that may be out of date."""
        ops = [op for op in self.ops.values() if not op.failing]
        lines = [f"{op.op.id.name}: {warning}" for op in ops for warning in op.warnings(is_replay=self.is_replay)]
        for file in self.other_files():
            if file.known and file.verdict.status is Status.PASSED:
                command = shlex.join(["fuzz", "known", str(file.path), "--clear"])
                lines.append(f"{file.path} is marked as known, and no longer fails. Once it is fixed: {command}")
        return lines + ([] if self.needs_every_file else self._unchecked_files())

    def other_files(self) -> list[events.FileReplayed]:
        """The files that were replayed and are not findings."""
        failing = {settled.path for settled in self.settled}
        return [
            file
            for path, file in sorted(self.files.items())
            if path not in failing and file.verdict.status is not Status.FAILED
        ]

    @property
    def needs_every_file(self) -> bool:
        """Whether a corpus file that could not be checked keeps the run from being clean."""
        return self.is_replay or self.is_nightly

    def _unchecked_files(self) -> list[str]:
        unchecked = sum(file.verdict.status is Status.NOT_CHECKED for file in self.files.values())
        return [f"{unchecked} file(s) could not be checked here"] if unchecked else []

    def gaps(self) -> list[str]:
        """What keeps a run without findings or errors from being clean."""
        if not self.ops:
            return [] if self.errors else ["the run ended before any op was loaded; give it more time"]
        gaps = [f"{op.op.id.name}: {gap}" for op in self.ops.values() if (gap := op.gap(is_replay=self.is_replay))]
        return gaps + (self._unchecked_files() if self.needs_every_file else [])

    def exit_status(self) -> int:
        applying = {CLEAN, *(error.exit_status for error in self.errors)}
        applying |= {INTERRUPTED} if self.interrupted else set()
        applying |= {FINDINGS} if self.findings else set()
        applying |= {COULD_NOT_CHECK} if self.gaps() else set()
        return most_pressing(applying)


def most_pressing(statuses: Iterable[int]) -> int:
    return min(statuses, key=_PRECEDENCE.index)
