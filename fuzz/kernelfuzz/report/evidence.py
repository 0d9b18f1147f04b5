"""Decides whether the cases that passed say enough about an op for a search to call it clean."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelfuzz.model.events import ENOUGH_CASES, CaseJudged, OpSurveyed
from kernelfuzz.model.result.verdict import Status

#: A size or a dtype counts as left out once this many of its cases were. One or two may be for their layouts.
_MISSES = 3
#: With `--cases`, one in this many must be a distinct case that passed. The rest may be refused, repeated or empty.
_ASKED_PER_PASS = 4
#: How many values of a size are told apart among its misses. The rest are counted together.
_MAX_VALUES = 4


@dataclass
class Evidence:
    """Counts an op's drawn cases. A case is compared if it passed and had values to compare."""

    #: How many the op has, as in OpSurveyed.
    available_cases: int = 0
    available_structures: int = 0
    compared: int = 0
    #: The structures of the compared cases, until there are enough.
    structures: set[str] = field(default_factory=set)
    #: For each named size: up to two values at which a case was compared or failed, and the values at which one was
    #: refused or not checked.
    sizes_reached: dict[str, set[str]] = field(default_factory=dict)
    sizes_missed: dict[str, Counter[str]] = field(default_factory=dict)
    #: How many cases this machine could check (True) and could not (False), in all and by dtype.
    checkable: Counter[bool] = field(default_factory=Counter)
    dtypes_checked: set[str] = field(default_factory=set)
    dtypes_missed: Counter[str] = field(default_factory=Counter)
    #: By result, as in Accuracy.
    masked: Counter[str] = field(default_factory=Counter)
    noise: Counter[str] = field(default_factory=Counter)
    zeros_fail: set[str] = field(default_factory=set)

    def survey(self, event: OpSurveyed) -> None:
        self.available_cases, self.available_structures = event.cases, event.structures

    def add(self, event: CaseJudged) -> None:
        if event.sizes is None:
            return
        verdict, dtypes = event.verdict, {name for group, name in event.traits if group == "dtypes"}
        if verdict.compared:
            self.compared += 1
            self.structures.update([event.structure.hex()] if len(self.structures) < ENOUGH_CASES else ())
        for name, value in event.sizes.items():
            if verdict.compared or verdict.failure:
                reached = self.sizes_reached.setdefault(name, set())
                reached.update([str(value)] if len(reached) < 2 else ())
            elif verdict.status is not Status.PASSED:
                missed = self.sizes_missed.setdefault(name, Counter())
                missed[str(value) if str(value) in missed or len(missed) < _MAX_VALUES else ""] += 1
        if verdict.status in (Status.PASSED, Status.FAILED):
            self.checkable[True] += 1
            self.dtypes_checked |= dtypes
        elif verdict.status is Status.NOT_CHECKED and not verdict.is_exempt:
            self.checkable[False] += 1
            self.dtypes_missed.update(dtypes)
        self.masked.update(verdict.accuracy.masked)
        self.noise.update(verdict.accuracy.noise)
        self.zeros_fail |= verdict.accuracy.zeros_fail

    def gaps(self, asked: int | None) -> Iterator[str]:
        """What is lacking, and what to change. `asked` is the number of cases that the run was limited to."""
        for name, reached in sorted(self.sizes_reached.items()):
            (value, *others), missed = reached, self.sizes_missed.get(name, Counter())
            if not others and (count := missed.total() - missed[value]) >= _MISSES:
                yield (
                    f"cases passed only at {name} = {value}, and {count:,} with other values were refused or not "
                    f"checked. Make the op take those, or narrow {name} in sizes="
                )
        for dtype, count in sorted(self.dtypes_missed.items()):
            if dtype not in self.dtypes_checked and count >= _MISSES:
                yield f"none of its {count:,} cases in {dtype} could be checked. Remove the reason above, or that dtype"
        if self.checkable[False] >= max(self.checkable[True] + 1, _MISSES):
            yield (
                f"{self.checkable[False]:,} of its cases could not be checked, and only {self.checkable[True]:,} "
                "could. Remove the reason above, or narrow the inputs"
            )
        if blank := [at for at in sorted(self.masked.keys() - self.zeros_fail) if self.masked[at] > self.noise[at]]:
            yield (
                f"all zeros would have passed for {', '.join(blank)} in every case, though the reference's values are "
                "not zero. Lower any atol, use a finer dtype, or give the inputs bounds under which less is lost"
            )
        # Half of what the op has will do, since the rarest of a few cases may take long to come up.
        most = min(ENOUGH_CASES, asked // _ASKED_PER_PASS) if asked else ENOUGH_CASES
        for count, available in (
            (len(self.structures), self.available_structures),
            (self.compared, self.available_cases),
        ):
            if count < (needed := min(most, (available + 1) // 2)):
                yield (
                    f"only {count} distinct case(s) passed with their values compared, and a clean run takes {needed}. "
                    "Give it more time or cases, or narrow the inputs to those that it takes"
                )
                break
