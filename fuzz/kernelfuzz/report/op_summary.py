"""Adds up one op's events, and works out the warnings and gaps that they imply."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelfuzz.model import events
from kernelfuzz.model.phase import Seconds
from kernelfuzz.model.result.finding import OpRef
from kernelfuzz.model.result.verdict import Check, Status
from kernelfuzz.report.coverage import CoverageSummary
from kernelfuzz.report.evidence import Evidence
from kernelfuzz.report.sizes import SizesReached
from kernelfuzz.util.distinct_count import DistinctCounter

#: Reasons may quote sizes, so their number is unbounded. Those past this many are counted together as "other".
_MAX_REASONS = 50
#: A result gets a warning if all zeros would have passed for it in this share of at least this many cases (or in every
#: case). Some drawn inputs rightly give zeros, so lower thresholds would warn about ops that are checked well.
_BLANK_SHARE, _BLANK_CASES = 0.9, 20


@dataclass
class OpSummary:
    op: OpRef
    seconds: float = 0.0
    #: Added up over the processes that worked on it.
    phases: Seconds = field(default_factory=dict)
    verdicts: Counter[Status] = field(default_factory=Counter)
    structures: DistinctCounter = field(default_factory=DistinctCounter)
    #: Why cases were refused or not checked, or the caveats with which they passed.
    reasons: Counter[tuple[Status, str]] = field(default_factory=Counter)
    #: How many of the cases that passed or failed got each check.
    checks: Counter[Check] = field(default_factory=Counter)
    compared: int = 0
    #: Among the cases that passed: the worst error as a multiple of the allowed one, and by result, in how many all
    #: zeros would have failed and in how many they would have passed.
    worst: float | None = None
    zeros_fail: Counter[str] = field(default_factory=Counter)
    zeros_pass: Counter[str] = field(default_factory=Counter)
    #: Of the cases that asked for gradients, how many had them compared (True) and how many did not (False).
    gradients: Counter[bool] = field(default_factory=Counter)
    launches: int = 0
    #: The cases that came from corpus files.
    replayed: int = 0
    #: Drawn cases that the trigger filter skipped, since they match a finding's trigger.
    avoided: int = 0
    #: On the CPU: how many kernel variants were launched, and how many of them were compiled to a binary.
    specialisations: int = 0
    compiled: int = 0
    coverage: CoverageSummary = field(default_factory=CoverageSummary)
    evidence: Evidence = field(default_factory=Evidence)
    sizes: SizesReached = field(default_factory=SizesReached)
    #: The cases that `--cases` asked for.
    asked: int | None = None
    findings: list[events.FindingSettled] = field(default_factory=list)

    @property
    def failing(self) -> list[events.FindingSettled]:
        """The findings that are not known."""
        return [settled for settled in self.findings if not settled.finding.known]

    @property
    def cases(self) -> int:
        return self.verdicts.total()

    @property
    def zeros_would_pass(self) -> dict[str, tuple[int, int]]:
        """The results whose check says little, each with how many cases all zeros would have passed, of how many."""
        counts = {
            label: (zeros_pass, zeros_pass + self.zeros_fail[label])
            for label, zeros_pass in sorted(self.zeros_pass.items())
        }
        return {
            label: (zeros_pass, total)
            for label, (zeros_pass, total) in counts.items()
            if zeros_pass == total or (total >= _BLANK_CASES and zeros_pass >= _BLANK_SHARE * total)
        }

    @property
    def distinct(self) -> int:
        """The number of cases that differ in more than their values."""
        return min(len(self.structures), self.cases)

    def warnings(self, *, is_replay: bool) -> Iterator[str]:
        """Why a pass may say little. A replay skips most: it has few cases, and shrunk ones hold zeros."""
        if self.compared and not self.launches:
            yield "no Triton kernel was launched in the cases that passed"
        if is_replay:
            return
        refused, unchecked = self.verdicts[Status.REFUSED], self.verdicts[Status.NOT_CHECKED]
        if self.cases / 2 < refused + unchecked < self.cases:
            verdicts = "refused" if not unchecked else "not checked" if not refused else "refused or not checked"
            yield f"most cases were {verdicts}: {refused + unchecked:,} of {self.cases:,}"
        if self.cases / 2 < (failed := self.verdicts[Status.FAILED]) and self.findings:
            yield f"most cases ended in a known finding: {failed:,} of {self.cases:,}"
        for label, (zeros_pass, total) in self.zeros_would_pass.items():
            yield (
                f"all zeros would have passed for {label} in {zeros_pass:,} of {total:,} cases. "
                "Check the reference, the range of the inputs, and any atol"
            )

    def gap(self, *, is_replay: bool) -> str | None:
        """Why the op does not count as clean although no finding fails the run, or None."""
        if self.failing or (self.verdicts[Status.FAILED] and is_replay):
            return None
        if self.verdicts[Status.FAILED] and not self.findings:
            return "a case failed, and the run ended before it became a finding"
        if not self.verdicts[Status.PASSED]:
            return "no case passed, and only known findings failed" if self.findings else "no case passed or failed"
        if self.cases <= self.replayed and not is_replay:
            return "its corpus was replayed, and the run ended before a new case was checked"
        if not self.compared and not is_replay:
            return "no value was compared: each case was empty or invalid, or the reference gave none"
        if self.gradients[False] and not self.gradients[True] and not is_replay:
            return "an input has grad=True, but no float result requires grad, so no gradient was compared"
        return None if is_replay else next(self.evidence.gaps(self.asked), None)

    def add(self, event: events.CaseJudged) -> None:
        verdict = event.verdict
        if earlier := event.instead_of:
            self.verdicts[earlier.status] -= 1
            self.reasons -= Counter([(earlier.status, earlier.reason)])
            self.checks -= Counter(earlier.checks)
        self.verdicts[verdict.status] += 1
        self.evidence.add(event)
        self.sizes.add(event)
        self.checks.update(verdict.checks)
        self.structures.add(event.structure)
        if event.traits and verdict.status in (Status.PASSED, Status.FAILED):
            self.coverage.count(event.traits)
        self.compared += verdict.compared
        self.launches += verdict.launches
        if verdict.accuracy.worst is not None:
            self.worst = max(self.worst or 0, verdict.accuracy.worst)
        self.zeros_fail.update(verdict.accuracy.zeros_fail)
        self.zeros_pass.update(verdict.accuracy.zeros_pass)
        if verdict.has_gradients is not None:
            self.gradients[verdict.has_gradients] += 1
        if verdict.reason:
            key = verdict.status, verdict.reason
            self.reasons[key if key in self.reasons or len(self.reasons) < _MAX_REASONS else (key[0], "other")] += 1
