"""The state that the operations of a running kernel share."""

import math
import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kernelfuzz.backends.cpu.interpreter.lockstep import Lockstep
from kernelfuzz.backends.cpu.interpreter.parser import Operation
from kernelfuzz.backends.cpu.interpreter.provenance import Provenance
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.errors import Unmodelled
from kernelfuzz.model.result.access import Verb
from kernelfuzz.model.result.coverage import CoveragePoint
from kernelfuzz.model.result.pitfall import Pitfall
from kernelfuzz.sanitizer.shadow import Shadow
from kernelfuzz.util.stack_frames import Place

WARP_LANES = 32
#: From an operation's operands to its result, or to a sequence of them if it has regions or several.
Evaluate = Callable[..., Any]
#: A rule that needs nothing but the operation, and whose evaluation has no side effect.
PureRule = Callable[[Operation], Evaluate]


@dataclass(eq=False)
class AccessInfo:
    """What the bounds check and the race check need to know of one load, store or atomic in the IR."""

    operation: Operation
    verb: Verb
    #: The bytes of one element.
    width: int
    #: Which of the kernel's parameters its pointer comes from. None if that is not certain.
    origin: int | None
    is_atomic: bool
    #: It reads a flag, which orders its program after the flag's writers.
    acquires: bool
    #: What it writes does not depend on the old value.
    overwrites: bool
    #: What it writes is computed from the old value, as in a sum.
    accumulates: bool


class AccessChecker(Protocol):
    """The interface of `bounds.BoundsChecker`. That module imports this one, so it cannot be imported here."""

    is_backwards: bool
    contended: set[int | None]
    recorded: set[int | None]

    def admit(self, access: AccessInfo, addresses: Array) -> Array: ...

    def record(
        self,
        access: AccessInfo,
        addresses: Array,
        old: Array | None = None,
        new: Array | None = None,
        counts: Array | None = None,
    ) -> None: ...

    def finish(self) -> None: ...


@dataclass
class LaunchState:
    """One per translated kernel. The fields from `grid` on are set anew for each launch."""

    provenance: Provenance
    #: The values that are an operand of some operation.
    used: Container[int]
    #: Whether the kernel has a `while` loop, in which it may wait for a flag.
    may_poll: bool
    #: Whether the target has a tensor memory accelerator. Elsewhere, descriptors become pointers and masks.
    has_tma: bool
    #: The origins of the pointers that it writes through.
    written: set[int | None] = field(default_factory=set)
    #: The coverage since this was last cleared: the points that were hit, and the lines of each block entered.
    hits: set[CoveragePoint | frozenset[Place]] = field(default_factory=set)
    grid: Sequence[Any] = ()
    #: The running program's index along each axis. In lockstep, an array of them.
    program: tuple[Any, ...] = ()
    lockstep: Lockstep | None = None
    #: A grid is sampled if it would take more than this share of the time that is left. None if it may not be.
    sampled_past: float | None = None
    #: Whether an earlier grid of this call was.
    follows_sample: bool = False
    #: None outside a checked call of the op.
    checker: AccessChecker | None = None
    #: When the case's time for interpreting runs out, on the monotonic clock.
    deadline: float = math.inf
    #: The iterations after which a `while` loop over the launch's data would have ended. A longer one may be stuck.
    patience: int = 0
    #: By source line and whether it loads, the bytes that the binary moves at once. For a kernel with hints only.
    widths: Mapping[tuple[Place, bool], int] = field(default_factory=dict)
    #: As in CallReport.
    pitfalls: dict[Pitfall, str | None] = field(default_factory=dict)
    avoided: Pitfall | None = None
    shadow: Shadow | None = None
    #: The kernel's values, by number.
    values: list[Any] = field(default_factory=list)

    def falls_into(self, pitfall: Pitfall, operation: Operation) -> bool:
        """Notes that the operation has this pitfall, and returns whether it is to do what a binary does."""
        if pitfall not in self.pitfalls:
            self.pitfalls[pitfall] = operation.site
        return pitfall is not self.avoided

    def check_time(self, still_needed: float = 0) -> None:
        if time.monotonic() + still_needed > self.deadline:
            raise Unmodelled("its grid or its loops are too big to interpret in time; raise --timeout")


def at(place: Place, function: Evaluate) -> Evaluate:
    """Wraps `function` in a frame at `place`, so that the stack of a segfault or a hang names the kernel's line."""
    caller = lambda *operands: function(*operands)  # noqa: E731
    caller.__code__ = caller.__code__.replace(co_filename=place[0], co_firstlineno=max(place[1], 1))
    return caller
