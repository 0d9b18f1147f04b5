"""Draws an op's large cases step by step, and keeps account of the time that they may take."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from random import Random

from kernelfuzz.declaration.case_strategy import SMALL_VOLUME
from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.dtypes import DTYPES, family_of, float_info
from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.drawn import DrawnCase
from kernelfuzz.strategies.hypothesis.provider import Chooser
from kernelfuzz.util.limits import BUDGET
from kernelfuzz.worker.generate.fresh import fresh_cases, try_draw
from kernelfuzz.worker.generate.large_plan import LargePlan, Step
from kernelfuzz.worker.generate.redraw import Redrawer

#: A worker's first seconds and cases on an op are small ones, since most bugs show there and shrink quickly.
_OPENING_SECONDS, _OPENING_CASES = 1.5, 12
#: The seconds that large cases get for each that goes into small ones: during the plan if this is the only worker or if
#: there are others for the small cases, and after the plan.
_ALONE, _AMONG_OTHERS, _AFTERWARDS = 1.0, 4.0, 0.02
#: The draws in which the op's size names are looked for. A composite may use a name only now and then.
_NAMING_DRAWS = 24
#: The draws that a step gets to find a case that the strategies accept.
_DRAWS = 8
#: An op that refuses a step's sizes may take multiples of this, and powers of two below it.
_ROUND = 64
#: Above this volume a case is contiguous and has the narrowest dtype, since a copy would take too much memory.
_PLAIN_VOLUME = 1 << 25


@dataclass
class LargeCases:
    op: Op
    skip: frozenset[Kind]
    _opening_seconds: float = _OPENING_SECONDS
    _opening_cases: int = _OPENING_CASES
    _credit: float = 0.0

    @cached_property
    def plan(self) -> LargePlan:
        drawn = itertools.islice(fresh_cases(self.op, self.skip, 0), _NAMING_DRAWS)
        return LargePlan(self.op, {name for case in drawn for name in case.record.sizes})

    @property
    def are_due(self) -> bool:
        return self._credit > 0 and bool(self.plan.steps)

    def earn(self, seconds: float, cases: int, next_step: int | None) -> None:
        """Credits the time that went into small cases. `next_step` is None while another round has the plan."""
        if self._opening_seconds > 0 or self._opening_cases > 0:
            self._opening_seconds, self._opening_cases = self._opening_seconds - seconds, self._opening_cases - cases
        elif next_step is not None:
            share = _ALONE if BUDGET.workers == 1 else _AMONG_OTHERS
            self._credit += seconds * (share if next_step < len(self.plan.steps) else _AFTERWARDS)

    def spend(self, seconds: float) -> None:
        self._credit -= seconds

    def step(self, number: int, random: Random) -> Step | None:
        return self.plan.steps[number] if number < len(self.plan.steps) else self.plan.at_random(random)

    def attempts(self, step: Step, random: Random) -> Iterator[DrawnCase]:
        """A case for the step, and two for an op that refuses it: a contiguous one, and one with round sizes."""
        is_plain = step.volume > _PLAIN_VOLUME or step.for_long_sums or random.random() < 0.5
        rounded = {name: self._rounded(name, size) for name, size in step.sizes.items()}
        for sizes, is_strided in ((step.sizes, not is_plain), (step.sizes, False), (rounded, False)):
            choosers = (
                Chooser((self._dtype(step, random), int(is_strided), int(step.for_long_sums)), random)
                for _ in range(_DRAWS)
            )
            drawn = (try_draw(self.op, self.skip, chooser, wanted=sizes, is_aimed=True) for chooser in choosers)
            yield from itertools.islice(filter(None, drawn), 1)

    def small_twin(self, case: DrawnCase) -> DrawnCase | None:
        """The case with its sizes halved until it is small. A bug that does not need the size is told better there."""
        redrawer = Redrawer(self.op, self.skip, case)
        lengths, sizes = {axis: redrawer.length_of(axis) for axis in redrawer.axes}, redrawer.sizes
        while max(lengths.values(), default=0) > 1:
            longest = max(lengths, key=lengths.__getitem__)
            lengths[longest] = lengths[longest] // 2 | 1 if lengths[longest] > 3 else 1
            if sizes != (sizes := redrawer.with_lengths(lengths)) and Step(sizes).volume <= SMALL_VOLUME:
                return twin if (twin := redrawer.resized(sizes)) and not twin.is_large else None
        return None

    def _dtype(self, step: Step, random: Random) -> int:
        dtypes = self.op.dtypes
        if step.for_long_sums and (floats := [n for n, name in enumerate(dtypes) if family_of(name) == "float"]):
            halves = [number for number in floats if DTYPES[dtypes[number]].itemsize > 1] or floats
            return max(halves, key=lambda number: float(float_info(dtypes[number]).eps))
        narrowest = min(DTYPES[name].itemsize for name in dtypes)
        fitting = [
            n for n, name in enumerate(dtypes) if step.volume <= _PLAIN_VOLUME or DTYPES[name].itemsize == narrowest
        ]
        return random.choice(fitting)

    def _rounded(self, name: str, size: int | Shape) -> int | Shape:
        def rounded(length: int) -> int:
            sizes, unit = self.op.range_of(name), min(_ROUND, 1 << (length - 1).bit_length())
            above = length + -length % unit
            return sizes.nearest(above if above <= sizes.high else above - unit or unit // 2) if length > 1 else length

        return rounded(size) if isinstance(size, int) else tuple(map(rounded, size))
