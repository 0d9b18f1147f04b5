"""Remembers which cases an executor has run, in case a failure turns out to need them."""

from collections import deque

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.finding import OpRef

#: An op's first cases set its caches up, and the latest of all ops leave their buffers behind. More would reach state
#: that is older, and hold more inputs in memory.
_FIRST, _LATEST = 4, 60


class History:
    def __init__(self) -> None:
        self._first: dict[OpRef, list[Case]] = {}
        self._latest: deque[tuple[OpRef, Case]] = deque(maxlen=_LATEST)

    def add(self, op: OpRef, case: Case) -> None:
        if case.is_large:
            return
        if len(first := self._first.setdefault(op, [])) < _FIRST:
            first.append(case)
        else:
            self._latest.append((op, case))

    def of(self, op: OpRef) -> list[Case]:
        return [*self._first.get(op, ()), *(case for own, case in self._latest if own == op)]
