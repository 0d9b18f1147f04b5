"""A run's events folded into totals, and the exit status that follows from them."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from kernelfuzz.model import events
from kernelfuzz.model.finding import OpId, OpRef
from kernelfuzz.model.verdict import Check, Status

CLEAN, FINDINGS, BAD_INPUT, COULD_NOT_CHECK, INTERRUPTED = 0, 1, 2, 3, 130
_PRECEDENCE = (INTERRUPTED, BAD_INPUT, FINDINGS, COULD_NOT_CHECK, CLEAN)
#: Reasons may quote sizes, so there is no end to them. Later ones are counted together.
_MAX_REASONS = 50


@dataclass
class OpSummary:
    op: OpRef
    seconds: float = 0.0
    verdicts: Counter[Status] = field(default_factory=Counter)
    structures: set[bytes] = field(default_factory=set)
    #: Why cases were refused or not checked, or why their passes are in doubt.
    reasons: Counter[tuple[Status, str]] = field(default_factory=Counter)
    #: How many of the cases that passed or failed got each check.
    checks: Counter[Check] = field(default_factory=Counter)
    compared: int = 0
    launches: int = 0
    specialisations: int = 0
    compiled: int = 0
    findings: list[events.FindingSettled] = field(default_factory=list)

    @property
    def cases(self) -> int:
        return self.verdicts.total()

    def add(self, event: events.CaseJudged) -> None:
        verdict = event.verdict
        if earlier := event.instead_of:
            self.verdicts[earlier.status] -= 1
            self.reasons -= Counter([(earlier.status, earlier.reason)])
            self.checks -= Counter(earlier.checks)
        self.verdicts[verdict.status] += 1
        self.checks.update(verdict.checks)
        self.structures.add(event.structure)
        self.compared += verdict.compared
        self.launches += verdict.launches
        if verdict.reason:
            key = verdict.status, verdict.reason
            self.reasons[key if key in self.reasons or len(self.reasons) < _MAX_REASONS else (key[0], "other")] += 1


@dataclass
class Summary:
    started: events.RunStarted | None = None
    ops: dict[OpId, OpSummary] = field(default_factory=dict)
    files: dict[Path, events.FileReplayed] = field(default_factory=dict)
    shrinking: dict[Path, events.FindingSeen] = field(default_factory=dict)
    errors: list[events.ErrorMet] = field(default_factory=list)
    notes: set[str] = field(default_factory=set)
    elapsed: float = 0.0
    interrupted: bool = False

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self.started = event
                self.ops = {op.id: OpSummary(op) for op in event.ops}
            case events.CaseJudged():
                self.ops[event.op].add(event)
            case events.Specialised():
                self.ops[event.op].specialisations += event.launched
                self.ops[event.op].compiled += event.compiled
            case events.FileReplayed():
                self.files[event.path] = event
            case events.FindingSeen():
                self.shrinking[event.path] = event
            case events.FindingSettled():
                self.shrinking.pop(event.path, None)
                self.ops[event.finding.op].findings.append(event)
            case events.TimeSpent():
                self.ops[event.op].seconds += event.seconds
            case events.TimePassed():
                self.elapsed = event.elapsed
            case events.ErrorMet():
                self.errors.append(event)
            case events.Noted():
                self.notes.add(event.message)
            case events.RunEnded():
                self.elapsed, self.interrupted = event.elapsed, event.interrupted

    @property
    def is_replay(self) -> bool:
        return self.started is not None and self.started.seed is None

    @property
    def cases(self) -> int:
        return sum(op.cases for op in self.ops.values())

    def count(self, status: Status) -> int:
        return sum(op.verdicts[status] for op in self.ops.values())

    @property
    def findings(self) -> int:
        return sum(len(op.findings) for op in self.ops.values())

    @property
    def specialisations(self) -> tuple[int, int]:
        """How many were compiled, and how many launched."""
        return sum(op.compiled for op in self.ops.values()), sum(op.specialisations for op in self.ops.values())

    def gaps(self) -> list[str]:
        """What keeps a run without findings or errors from being clean."""
        if not self.ops:
            return [] if self.errors else ["the run ended before any op was loaded; give it more time"]
        gaps = []
        for name, op in ((op.op.id.name, op) for op in self.ops.values() if not op.verdicts[Status.FAILED]):
            if not op.verdicts[Status.PASSED]:
                gaps.append(f"{name}: no case passed or failed")
            elif not op.compared and not self.is_replay:
                gaps.append(f"{name}: every case that passed was empty or invalid, so no value was compared")
        unchecked = sum(file.verdict.status is Status.NOT_CHECKED for file in self.files.values())
        if unchecked and self.is_replay:
            gaps.append(f"{unchecked} file(s) could not be checked here")
        return gaps

    def exit_status(self) -> int:
        applying = {CLEAN, *(error.exit_status for error in self.errors)}
        applying |= {INTERRUPTED} if self.interrupted else set()
        applying |= {FINDINGS} if self.findings else set()
        applying |= {COULD_NOT_CHECK} if self.gaps() else set()
        return min(applying, key=_PRECEDENCE.index)
