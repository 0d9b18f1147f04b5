"""Keeps the smallest case that fails with one signature. Who proposes the candidates is not its concern."""

import math
from collections.abc import Callable
from dataclasses import replace

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.layout import nonzero_numel
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.strategies.drawn import needs_its_size

#: An error of this many times the allowed one is beyond doubt. Below it, shrinking may halve the worst error seen.
_GROSS = 10.0


def _size(case: Case) -> tuple[int, int]:
    """Elements, then axes. An empty axis counts as 1, so that (0, 5) can still shrink to (0,)."""
    shapes = [tensor.shape for tensor in replace(case, upstream={}).tensors().values()]
    return sum(map(nonzero_numel, shapes)), sum(map(len, shapes))


def _excess(failure: Failure) -> float:
    return math.inf if failure.excess is None else failure.excess


def _floor_of(case: Case, failure: Failure) -> float:
    """A case that stays long gains little from a marginal error, so it keeps half of what went over the allowed one."""
    return min(_GROSS, (_excess(failure) + needs_its_size(case)) / 2)


def is_gradual(case: Case, failure: Failure) -> bool:
    """Whether the error is so near the allowed one that it may fade with the size, and have no exact boundary."""
    return _floor_of(case, failure) < _GROSS


class Shrinker:
    def __init__(
        self,
        case: Case,
        failure: Failure,
        run: Callable[[Case], tuple[Case, Failure | None]],
        improved: Callable[[Case, Failure], None],
    ) -> None:
        """`run` also answers with the case as it ran, which `best` and `improved` then get."""
        self.first = case, failure
        self.best = case
        self._run, self._improved = run, improved
        self._floor = _floor_of(case, failure)
        #: Each candidate runs once. That saves time, and Hypothesis gives up on a verdict that changes.
        self._failures: dict[bytes, tuple[Case, Failure] | None] = dict.fromkeys(
            (case.digest(), replace(case, upstream={}).digest()), self.first
        )

    @property
    def is_gradual(self) -> bool:
        return self._floor < _GROSS

    def is_smaller(self, case: Case) -> bool:
        return _size(case) < _size(self.best)

    def fails_and_is_smaller(self, case: Case) -> bool:
        return self.is_smaller(case) and self.still_fails(case)

    def still_fails(self, case: Case) -> bool:
        """Candidates come in order of merit, so of two equally bulky ones the later is kept."""
        digest, worth_it = case.digest(), _size(case) <= _size(self.best)
        if digest not in self._failures:
            ran, failure = self._run(case) if worth_it else (case, None)
            self._failures[digest] = (ran, failure) if failure and self._is_as_bad(failure) else None
        known = self._failures[digest]
        if known and worth_it and known[0] is not self.best and self._is_as_bad(known[1]):
            self.best, self._floor = known[0], max(self._floor, _floor_of(*known))
            self._improved(*known)
        return known is not None

    def _is_as_bad(self, failure: Failure) -> bool:
        return failure.signature == self.first[1].signature and _excess(failure) >= self._floor
