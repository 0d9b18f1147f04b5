"""What a searcher and its executor say to each other."""

from dataclasses import dataclass
from enum import Enum, auto

from kernelfuzz.model.case import Case
from kernelfuzz.model.finding import OpRef
from kernelfuzz.model.verdict import Kind, Verdict


@dataclass(frozen=True)
class Load:
    """Answered with READY. It comes before any case, so that a failure to start is never blamed on one."""

    op: OpRef


@dataclass(frozen=True)
class Run:
    """Answered with any number of Signals, then a Judged."""

    op: OpRef
    case: Case
    skip: frozenset[Kind]


class Signal(Enum):
    READY = auto()
    #: From here until OP_RETURNED, silence is a hang. From here on, death is a crash.
    OP_CALLED = auto()
    OP_RETURNED = auto()
    #: The op is slow, but compiling or in a loop that must end.
    PROGRESS = auto()


@dataclass(frozen=True)
class Judged:
    verdict: Verdict
    #: The executor can run no further case.
    spent: bool
