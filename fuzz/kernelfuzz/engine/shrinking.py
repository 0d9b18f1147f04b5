"""Keeps the smallest case that fails with one signature. Who proposes the candidates is not its concern."""

from collections.abc import Callable

from kernelfuzz.model.case import Case
from kernelfuzz.model.layout import bulk
from kernelfuzz.model.verdict import Failure


def _size(case: Case) -> tuple[int, int]:
    """Elements, then axes. An empty axis counts as 1, so that (0, 5) can still shrink to (0,)."""
    shapes = [tensor.shape for tensor in case.tensors().values()]
    return sum(map(bulk, shapes)), sum(map(len, shapes))


class Shrinker:
    def __init__(
        self,
        case: Case,
        failure: Failure,
        run: Callable[[Case], Failure | None],
        improved: Callable[[Case, Failure], None],
    ) -> None:
        self.first = case, failure
        self.best = case
        self._run, self._improved = run, improved
        #: Each candidate runs once. That saves time, and Hypothesis gives up on a verdict that changes.
        self._failures: dict[bytes, Failure | None] = {case.digest(): failure}

    def fails_and_is_smaller(self, case: Case) -> bool:
        return _size(case) < _size(self.best) and self.still_fails(case)

    def still_fails(self, case: Case) -> bool:
        """Candidates come in order of merit, so of two equally bulky ones the later is kept."""
        digest, worth_it = case.digest(), _size(case) <= _size(self.best)
        if digest not in self._failures:
            failure = self._run(case) if worth_it else None
            self._failures[digest] = failure if failure and failure.signature == self.first[1].signature else None
        failure = self._failures[digest]
        if failure and worth_it and case is not self.best:
            self.best = case
            self._improved(case, failure)
        return failure is not None
