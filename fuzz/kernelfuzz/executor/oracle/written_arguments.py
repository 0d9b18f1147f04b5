"""Learns which arguments under `mutates` the reference writes to in any case. Those are compared in every case."""

import contextlib
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache

from kernelfuzz.declaration.case_strategy import small_cases
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.oracle.reference import Reference
from kernelfuzz.model.case.case import argument_of

#: The most cases, and seconds, that an executor spends on looking for a write. An op that uses an argument as scratch
#: space pays all of it. A rarer write is still learnt from the cases of the search.
_MAX_CASES, _MAX_SECONDS = 100, 2.0


@dataclass
class _Written:
    names: set[str] = field(default_factory=set)
    has_searched: bool = False


@cache
def _written(op: Op) -> _Written:
    return _Written()


def note_writes(op: Op, labels: Collection[str]) -> None:
    _written(op).names.update(map(argument_of, labels))


def ever_written(op: Op, labels: Collection[str]) -> tuple[str, ...]:
    """Those of the labels' arguments that the reference writes to in some case."""
    written, names = _written(op), set(map(argument_of, labels))
    if not (names <= written.names or written.has_searched):
        written.has_searched, until = True, time.monotonic() + _MAX_SECONDS
        for case in small_cases(op, _MAX_CASES):
            # The search reports a reference that raises, should it draw such a case.
            with contextlib.suppress(Exception):
                note_writes(op, Reference.of(op, case).expect().mutated)
            if op.mutates <= written.names or time.monotonic() > until:
                break
    return tuple(sorted(names & written.names))
