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
#: A result is said to be all but unchecked if zeros would have passed for it in this share of so many cases or more.
_BLANK_SHARE, _BLANK_CASES = 0.9, 20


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
    #: Among the cases that passed: the worst error as a multiple of the allowed one, and by result, in how many all
    #: zeros would have failed and in how many they would have passed.
    worst: float | None = None
    telling: Counter[str] = field(default_factory=Counter)
    blank: Counter[str] = field(default_factory=Counter)
    #: Of those that asked for gradients, how many had them compared and how many did not.
    gradients: Counter[bool] = field(default_factory=Counter)
    launches: int = 0
    specialisations: int = 0
    compiled: int = 0
    findings: list[events.FindingSettled] = field(default_factory=list)

    @property
    def cases(self) -> int:
        return self.verdicts.total()

    @property
    def zeros_would_pass(self) -> dict[str, tuple[int, int]]:
        """The results whose check says little: in how many cases of how many all zeros would have passed."""
        counts = {label: (blank, blank + self.telling[label]) for label, blank in sorted(self.blank.items())}
        return {
            label: (blank, total)
            for label, (blank, total) in counts.items()
            if blank == total or (total >= _BLANK_CASES and blank >= _BLANK_SHARE * total)
        }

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
        if verdict.accuracy.worst is not None:
            self.worst = max(self.worst or 0, verdict.accuracy.worst)
        self.telling.update(verdict.accuracy.telling)
        self.blank.update(verdict.accuracy.blank)
        if verdict.has_gradients is not None:
            self.gradients[verdict.has_gradients] += 1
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

    def warnings(self) -> list[str]:
        """Why a pass may say less than it seems to. A shrunk file's zeros are no reason."""
        return [
            f"{op.op.id.name}: all zeros would have passed for {label} in {blank:,} of {total:,} cases. "
            "Check the reference, the range of the inputs, and any atol"
            for op in ([] if self.is_replay else self.ops.values())
            if not op.findings
            for label, (blank, total) in op.zeros_would_pass.items()
        ]

    def gaps(self) -> list[str]:
        """What keeps a run without findings or errors from being clean."""
        if not self.ops:
            return [] if self.errors else ["the run ended before any op was loaded; give it more time"]
        gaps = []
        for name, op in ((op.op.id.name, op) for op in self.ops.values() if not op.verdicts[Status.FAILED]):
            if not op.verdicts[Status.PASSED]:
                gaps.append(f"{name}: no case passed or failed")
            elif not op.compared and not self.is_replay:
                gaps.append(
                    f"{name}: no value was compared: each case was empty or invalid, or the reference gave none"
                )
            elif op.gradients[False] and not op.gradients[True] and not self.is_replay:
                gaps.append(
                    f"{name}: an input has grad=True, but no float result requires grad, so no gradient was compared"
                )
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
