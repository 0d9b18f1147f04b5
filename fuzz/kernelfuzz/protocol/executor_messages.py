"""The messages between a worker and its executor."""

import math
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from kernelfuzz.model.case.case import Case, Turn
from kernelfuzz.model.phase import Seconds
from kernelfuzz.model.result.coverage import Coverage
from kernelfuzz.model.result.finding import OpRef, Source
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Depth, Verdict

#: Makes an executor write its stack to its log. The LLVM inside Triton takes SIGUSR1 and SIGUSR2 for itself.
DUMP_STACK = signal.SIGRTMIN
#: The longest that importing an op may take. It is generous, since an import may build an extension.
LOAD_SECONDS = 900.0
#: A case that makes progress may take this many timeouts before it is given up as not checked. More lets slower cases
#: finish, and lets one of them take more of the budget.
SLOW_FACTOR = 12


@dataclass(frozen=True)
class Load:
    """Answered with READY. It comes before any case, so that a failure to start is never blamed on one."""

    source: Source


@dataclass(frozen=True)
class CaseOptions:
    """How a case is run."""

    skip: frozenset[Kind] = frozenset()
    #: Picks the autotune configs that the case does not name, its trial launches, and the cases that a GPU repeats.
    seed: int = 0
    #: On the CPU, whether each launch waits until its kernel is fully compiled.
    waits: bool = False
    #: On the CPU, the time that the case's kernels may take.
    seconds: float = math.inf
    #: On a GPU, whether a pass is believed only after many runs.
    suspects_race: bool = False
    #: On a GPU, whether only the builds that ship are run.
    is_plain: bool = False
    #: Whether a pass comes with its largest errors.
    measures: bool = False
    #: The most that a large case is checked for. A failure that shows with less is shrunk more quickly.
    depth: Depth = Depth.COMPARED
    #: For a fresh case, which then gets the autotune configs whose turn it is.
    turn: Turn | None = None
    #: For a scout: how many processes it starts to compile the case's variants.
    compilers: int = 0


@dataclass(frozen=True)
class Run:
    """Answered with any number of Signals, Progress and Decided, then a Judged."""

    op: OpRef
    case: Case
    options: CaseOptions


@dataclass(frozen=True)
class RunTogether:
    """Like a Run, for several cases."""

    op: OpRef
    runs: Sequence[tuple[Case, CaseOptions]]


@dataclass(frozen=True)
class GetExpected(Run):
    """Like a Run, but it ends in ExpectedResults, for a script that reproduces the case."""

    may_call: bool


class Signal(Enum):
    READY = auto()
    #: From here until OP_RETURNED, silence is a hang. From here on, death is a crash.
    OP_CALLED = auto()
    OP_RETURNED = auto()
    #: From the worker. Answered with the file and first line of each of the user's Triton functions that has been used.
    NAME_FUNCTIONS = auto()


@dataclass(frozen=True)
class Progress:
    """The op is slow but has not hung: it is compiling, or in a loop that must end."""

    #: Where the executor's time has gone since it last said so.
    spent: Seconds


@dataclass(frozen=True)
class Decided:
    """Comes before a step that may crash or hang, so that its case is saved as it ran."""

    #: Fields of the Verdict, such as `configs` before an autotuned launch and `upstream` before a backward pass.
    fields: Mapping[str, Any]


@dataclass(frozen=True)
class Judged:
    """The executor's last message about a Run or a RunTogether."""

    #: One for each case. None for a case that the executor did not get to.
    verdicts: Sequence[Verdict | None]
    #: The executor can run no further case.
    needs_restart: bool
    #: The op's coverage that the executor has not yet reported.
    covered: Coverage
    #: What ended the device, if no one case can be blamed.
    death_verdict: Verdict | None = None
    #: As in Progress.
    spent: Seconds = field(default_factory=dict)


@dataclass(frozen=True)
class DoctorLine:
    """One line of `fuzz doctor`, from the process that tries a device."""

    what: str
    problems: tuple[str, ...]
