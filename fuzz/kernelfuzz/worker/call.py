"""Calls an op once, on guarded memory, and brings back what it left. Lives in an executor."""

import functools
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
from kernelfuzz.declaration.cases import fixed_arguments
from kernelfuzz.declaration.op import Op, check_keywords
from kernelfuzz.hooks.allocations import watch_allocations
from kernelfuzz.hooks.autotune import pin_autotuners
from kernelfuzz.hooks.frames import outward, place_of, user_site
from kernelfuzz.hooks.launches import watch_launches
from kernelfuzz.hooks.patrol import Patrol
from kernelfuzz.hooks.raised import remember_sources
from kernelfuzz.hooks.territory import watch_addresses
from kernelfuzz.inputs.memory import (
    Allocation,
    InputBuffer,
    layout_of,
    place_input,
    rehouse,
    to_numpy,
    verify_placement,
)
from kernelfuzz.inputs.poison import Poison
from kernelfuzz.model.access import Race, Stray
from kernelfuzz.model.case import Case, TorchDtype, argument_of
from kernelfuzz.model.dtypes import DTYPES, Array
from kernelfuzz.model.layout import Layout
from kernelfuzz.model.verdict import Check, Failure, Kind
from kernelfuzz.worker.protocol import Pinned, Signal, Terms
from kernelfuzz.worker.results import results_of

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
    used_tf32: bool = False

    @property
    def arrays(self) -> dict[str, Array]:
        return self.returned | self.mutated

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

    def __init__(self, backend: Backend, signal: Callable[[Signal | Pinned], None]) -> None:
        self.backend = backend
        self.op_is_running = False
        self.spent = False
        #: Since the owner last cleared them: the checks that calls got, and why a kernel went without one.
        self.checks: set[Check] = set()
        self.caveat = ""
        #: We cut a kernel short, and the op has kept something that it writes to, such as a counter or a lock.
        self.is_soiled = False
        self._signal = signal
        self._territory = watch_addresses()
        self.pins = pin_autotuners(lambda *pinned: signal(Pinned(*pinned)))
        self._launches = watch_launches(self.pins)
        remember_sources()
        self._allocations = watch_allocations()

    def call(self, op: Op, case: Case, terms: Terms, poison: Poison, setup: Setup) -> Call:
        fenced = setup is Setup.FENCED
        inputs = {
            label: place_input(label, tensor, self.backend, poison, fenced=fenced)
            for label, tensor in case.tensors().items()
        }
        for buffer in inputs.values():
            verify_placement(buffer, self.backend.device)
        fixed = fixed_arguments(op)
        arguments = case.map(lambda label, leaf: _real(leaf, inputs.get(label))).arguments
        arguments |= fixed["inputs"] | fixed["tuning"]
        allocated: list[Allocation] = []
        self.pins.reset(terms.seed, case.configs)
        self._territory.reset([buffer.region for buffer in inputs.values()])
        patrol = Patrol(self._territory, terms.skip, backwards=setup is Setup.BACKWARDS)
        self.backend.begin(
            patrol if setup in (Setup.CHECKED, Setup.BACKWARDS) else None, seconds=terms.seconds, waits=terms.waits
        )
        returned, error, fatal = self._run(op, arguments, functools.partial(self._guard, allocated, poison, fenced))
        self.checks |= {Check.UNMAPPED_PAGE if fenced else Check.GUARD_BANDS, *patrol.checks}
        self.caveat = self.caveat or patrol.caveat
        launches, strays = self._launches, list(patrol.strays.values())
        call = Call(setup, launches.count, launches.latest, strays, patrol.races, Check.BOUNDS in patrol.checks)
        if fatal is not None:
            self.spent = True
            return replace(call, fatal=fatal)
        # What is still alive once the results and the op's frames are gone, the op keeps for its next call.
        if patrol.strays.keys() - terms.skip or not isinstance(error, Exception | None):
            returned = None
            traceback.clear_frames(error.__traceback__ if error else None)
            self.is_soiled |= self._territory.keeps_any(patrol.written)
        if error is not None:
            if isinstance(error, TypeError):
                check_keywords("op", op.function, arguments)
            return replace(call, error=error)
        return replace(
            call,
            returned=results_of(op, returned, "op"),
            mutated={label: to_numpy(b.tensor) for label, b in inputs.items() if argument_of(label) in op.mutates},
            memories=[*map(_input_memory, inputs.values()), *map(_allocated_memory, allocated)],
            layouts={label: layout_of(buffer.tensor) for label, buffer in inputs.items()},
            used_tf32=launches.used_tf32,
        )

    def _run(
        self, op: Op, arguments: dict[str, Any], guard: Callable[[torch.Tensor, bool], None]
    ) -> tuple[object, BaseException | None, str | None]:
        returned, error = None, None
        self._launches.reset()
        self._signal(Signal.OP_CALLED)
        self.op_is_running, self._allocations.listener = True, guard
        try:
            returned = op.function(**arguments)
        except BaseException as raised:
            error = raised
        self._allocations.listener = None
        fatal = self.backend.finish()
        self.op_is_running = False
        self._signal(Signal.OP_RETURNED)
        return returned, error, fatal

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


def _real(leaf: object, buffer: InputBuffer | None) -> object:
    if buffer is not None:
        return buffer.tensor
    return getattr(torch, leaf.name) if isinstance(leaf, TorchDtype) else leaf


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
