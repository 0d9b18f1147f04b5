"""Calls an op once, on guarded memory, and brings back what it left. Lives in an executor."""

import functools
import operator
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np
import torch

from kernelfuzz.backends.base import Backend
from kernelfuzz.checks.evidence import Memory
from kernelfuzz.declaration.mistakes import check_keywords
from kernelfuzz.declaration.op import Op
from kernelfuzz.hooks.allocations import watch_allocations
from kernelfuzz.hooks.autotune import pin_autotuners
from kernelfuzz.hooks.dynamo import watch_compiled_functions
from kernelfuzz.hooks.frames import outward, place_of, user_site
from kernelfuzz.hooks.launches import watch_launches
from kernelfuzz.hooks.patrol import Patrol
from kernelfuzz.hooks.raised import remember_sources
from kernelfuzz.hooks.territory import watch_addresses
from kernelfuzz.inputs.memory import Allocation, InputBuffer, layout_of, place_input, rehouse, verify_placement
from kernelfuzz.inputs.poison import Poison
from kernelfuzz.model.access import Race, Stray
from kernelfuzz.model.case import Case, config_text
from kernelfuzz.model.dtypes import DTYPES, Array
from kernelfuzz.model.errors import KernelfuzzError
from kernelfuzz.model.layout import Layout
from kernelfuzz.model.reach import Reach
from kernelfuzz.model.tensor import Tensor
from kernelfuzz.model.verdict import Check, Failure, Kind
from kernelfuzz.worker.passes import Passes
from kernelfuzz.worker.protocol import Fed, Pinned, Signal, Terms
from kernelfuzz.worker.pulse import Pulse

#: Guarded buffers live until the case ends. Past these limits, what an op allocates is left as it is.
_MAX_ALLOCATIONS = 256
_MAX_GUARDED_BYTES = 1 << 27


class Setup(Enum):
    #: With the checks inside kernels.
    CHECKED = auto()
    #: With them, and on the CPU with each launch's programs in the opposite order.
    BACKWARDS = auto()
    #: Without: on a GPU, the binaries that ship.
    PLAIN = auto()
    #: Those, on storage that ends at an unmapped page and not in a guard band.
    FENCED = auto()


@dataclass(frozen=True)
class Call:
    setup: Setup
    launches: int
    latest_kernel: Callable[..., Any] | None
    strays: list[Stray]
    races: list[Race]
    #: Whether a kernel ran with checks inside it.
    was_patrolled: bool
    #: What left the device unusable. Nothing else could then be read.
    fatal: str | None = None
    error: BaseException | None = None
    returned: dict[str, Array] = field(default_factory=dict)
    #: The final contents of the arguments under `mutates`.
    mutated: dict[str, Array] = field(default_factory=dict)
    memories: list[Memory] = field(default_factory=list)
    #: Each input's layout after the call.
    layouts: dict[str, Layout] = field(default_factory=dict)
    upstream: dict[str, Tensor] = field(default_factory=dict)
    gradients: dict[str, Array] = field(default_factory=dict)
    #: Those that its kernels worked in, which no dtype shows.
    formats: frozenset[str] = frozenset()
    #: The Python floats that its kernels got as float32, at a loss.
    rounded_scalars: tuple[float, ...] = ()

    @property
    def arrays(self) -> dict[str, Array]:
        return self.returned | self.mutated | self.gradients

    @property
    def forms(self) -> dict[str, object]:
        return {label: (array.shape, array.dtype) for label, array in self.arrays.items()}

    def death(self) -> Failure:
        """The device reports a fault some time after it, so the last launch is a hint and no part of the signature."""
        kernel, cause = self.latest_kernel, self.fatal or ""
        site = kernel and user_site([(kernel.__code__.co_filename, kernel.__code__.co_firstlineno)])
        details = (f"the last kernel launched was {kernel.__name__}",) if kernel else ()
        return Failure(Kind.CRASH, cause, details, site, group=cause)


class Bench:
    """An executor's device and hooks."""

    def __init__(self, backend: Backend, signal: Callable[[Signal | Pinned | Fed], None]) -> None:
        self.backend = backend
        self.pulse = Pulse()
        self.spent = False
        #: Since the owner last cleared them: the checks that calls got, and why a kernel went without one.
        self.checks: set[Check] = set()
        self.caveat = ""
        #: And what they reached.
        self.reach = Reach()
        #: We cut a kernel short, and the op has kept something that it writes to, such as a counter or a lock.
        self.is_soiled = False
        self._signal = signal
        self._territory = watch_addresses()
        self.pins = pin_autotuners(lambda *pinned: signal(Pinned(*pinned)))
        self._launches = watch_launches(self.pins)
        remember_sources()
        self._allocations = watch_allocations()

    def call(
        self, op: Op, case: Case, terms: Terms, poison: Poison, setup: Setup, flipped: float | None = None
    ) -> Call:
        """`flipped` is one of an earlier call's rounded scalars, to be rounded the other way."""
        fenced = setup is Setup.FENCED
        place = functools.partial(self._place, poison, fenced)
        self._territory.reset([])
        passes = Passes(op, case, place, self.feed)
        allocated: list[Allocation] = []
        self.pins.reset(terms.seed, case.configs)
        patrol = Patrol(self._territory, terms.skip, backwards=setup is Setup.BACKWARDS)
        self.backend.begin(
            patrol if setup in (Setup.CHECKED, Setup.BACKWARDS) else None, seconds=terms.seconds, waits=terms.waits
        )
        self._launches.reset(flipped)
        error, fatal = self._run(passes, functools.partial(self._guard, allocated, poison, fenced))
        self.checks |= {Check.UNMAPPED_PAGE if fenced else Check.GUARD_BANDS, *patrol.checks}
        self.checks |= {Check.FAR} if any(b.drawn.layout.is_far for b in passes.inputs.values()) else set()
        self.caveat = self.caveat or patrol.caveat
        if setup is Setup.CHECKED:
            self.reach = functools.reduce(operator.or_, patrol.reaches, self.reach | self._launched())
        launches, strays = self._launches, list(patrol.strays.values())
        call = Call(setup, launches.count, launches.latest, strays, patrol.races, Check.BOUNDS in patrol.checks)
        call = replace(call, upstream=passes.upstream)
        if fatal is not None:
            self.spent = True
            return replace(call, fatal=fatal)
        # What is still alive once the results and the op's frames are gone, the op keeps for its next call.
        if patrol.strays.keys() - terms.skip or not isinstance(error, Exception | None):
            traceback.clear_frames(error.__traceback__ if error else None)
            self.is_soiled |= self._territory.keeps_any(patrol.written)
        if isinstance(error, KernelfuzzError):
            raise error
        if error is not None:
            if isinstance(error, TypeError):
                check_keywords(op, "op", op.function, passes.arguments)
            return replace(call, error=error)
        return replace(
            call,
            returned=passes.returned,
            mutated=passes.mutated,
            gradients=passes.gradients,
            memories=[*map(_input_memory, passes.inputs.values()), *map(_allocated_memory, allocated)],
            layouts={label: layout_of(buffer.tensor) for label, buffer in passes.inputs.items()},
            formats=launches.formats | self.backend.formats,
            rounded_scalars=tuple(launches.rounded_scalars),
        )

    def feed(self, upstream: dict[str, Tensor]) -> None:
        """Tells the searcher which upstream gradients the case now has."""
        self._signal(Fed(upstream))

    def _launched(self) -> Reach:
        return Reach(
            variants=frozenset(self._launches.variants),
            configs=frozenset().union(*self.pins.declared.values()),
            configs_run=frozenset((kernel, config_text(config)) for kernel, config in self.pins.used.items()),
        )

    def _place(self, poison: Poison, fenced: bool, label: str, tensor: Tensor) -> InputBuffer:
        with self._allocations.unwatched():
            buffer = place_input(label, tensor, self.backend, poison, fenced=fenced)
        verify_placement(buffer, self.backend.device)
        self._territory.admit([buffer.region])
        return buffer

    def _run(
        self, passes: Passes, guard: Callable[[torch.Tensor, bool], None]
    ) -> tuple[BaseException | None, str | None]:
        error = None
        watch_compiled_functions(self._launches)
        self._signal(Signal.OP_CALLED)
        with self.pulse.watching():
            self._allocations.listener = guard
            try:
                passes.run()
            except BaseException as raised:
                error = raised
            self._allocations.listener = None
            fatal = self.backend.finish()
        self._signal(Signal.OP_RETURNED)
        return error, fatal

    def _guard(
        self, allocated: list[Allocation], poison: Poison, fenced: bool, tensor: torch.Tensor, uninitialised: bool
    ) -> None:
        dtype = str(tensor.dtype).removeprefix("torch.")
        if tensor.device != self.backend.device or dtype not in DTYPES or tensor.numel() == 0:
            return
        in_use = sum(len(allocation.raw) for allocation in allocated) + tensor.untyped_storage().nbytes()
        if len(allocated) < _MAX_ALLOCATIONS and in_use <= _MAX_GUARDED_BYTES:
            site = user_site(map(place_of, outward(sys._getframe())))
            fill = poison.fresh_byte(dtype, site) if uninitialised else None
            allocated.append(
                rehouse(tensor, site, self.backend, poison.guard_byte(len(allocated)), fill, fenced=fenced)
            )


def _input_memory(buffer: InputBuffer) -> Memory:
    drawn, contents = buffer.drawn, (buffer.before, buffer.download())
    return Memory(buffer.label, None, drawn.dtype, drawn.layout, buffer.start, buffer.owned, *contents, buffer.held)


def _allocated_memory(made: Allocation) -> Memory:
    itemsize = DTYPES[made.dtype].itemsize
    after = made.raw.cpu().numpy().view(f"u{itemsize}")
    before = np.full(after.nbytes, made.guard_byte, np.uint8).view(after.dtype)
    owned = slice(made.span.start // itemsize, made.span.stop // itemsize)
    memory = Memory(None, made.site, made.dtype, made.layout, owned.start, owned, before, after)
    if made.fill is None:
        return memory
    poisoned = after[owned] == int.from_bytes([made.fill] * itemsize)
    return replace(memory, was_fresh=True, holds_poison=bool(poisoned.any()))
