"""Calls an op once, on guarded memory, and brings back what it left. Lives in an executor."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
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
from kernelfuzz.hooks.raised import remember_sources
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
from kernelfuzz.model.case import Case, TorchDtype, argument_of
from kernelfuzz.model.dtypes import DTYPES, Array
from kernelfuzz.model.layout import Layout
from kernelfuzz.worker.protocol import Pinned, Signal, Terms
from kernelfuzz.worker.results import results_of

#: Guarded buffers live until the case ends. Past these limits, what an op allocates is left as it is.
_MAX_ALLOCATIONS = 256
_MAX_GUARDED_BYTES = 1 << 27


@dataclass(frozen=True)
class Call:
    launches: int
    latest_kernel: Callable[..., Any] | None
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


class Bench:
    """An executor's device and hooks."""

    def __init__(self, backend: Backend, signal: Callable[[Signal | Pinned], None]) -> None:
        self.backend = backend
        self.op_is_running = False
        self.spent = False
        self._signal = signal
        self.pins = pin_autotuners(lambda *pinned: signal(Pinned(*pinned)))
        self._launches = watch_launches(self.pins)
        remember_sources()
        self._allocations = watch_allocations()

    def call(self, op: Op, case: Case, terms: Terms, poison: Poison) -> Call:
        inputs = {
            label: place_input(label, tensor, self.backend.allocate, poison) for label, tensor in case.tensors().items()
        }
        for buffer in inputs.values():
            verify_placement(buffer, self.backend.device)
        fixed = fixed_arguments(op)
        arguments = case.map(lambda label, leaf: _real(leaf, inputs.get(label))).arguments
        arguments |= fixed["inputs"] | fixed["tuning"]
        allocated: list[Allocation] = []
        self.pins.reset(terms.seed, case.configs)
        self.backend.begin(seconds=terms.seconds, waits=terms.waits)
        returned, error, fatal = self._run(op, arguments, lambda *new: self._guard(allocated, poison, *new))
        launches = self._launches.count, self._launches.latest
        if fatal is not None:
            self.spent = True
            return Call(*launches, fatal=fatal)
        if error is not None:
            if isinstance(error, TypeError):
                check_keywords("op", op.function, arguments)
            return Call(*launches, error=error)
        return Call(
            *launches,
            returned=results_of(op, returned, "op"),
            mutated={label: to_numpy(b.tensor) for label, b in inputs.items() if argument_of(label) in op.mutates},
            memories=[*map(_input_memory, inputs.values()), *map(_allocated_memory, allocated)],
            layouts={label: layout_of(buffer.tensor) for label, buffer in inputs.items()},
            used_tf32=self._launches.used_tf32,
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

    def _guard(self, allocated: list[Allocation], poison: Poison, tensor: torch.Tensor, uninitialised: bool) -> None:
        dtype = str(tensor.dtype).removeprefix("torch.")
        if tensor.device != self.backend.device or dtype not in DTYPES or tensor.numel() == 0:
            return
        in_use = sum(len(allocation.raw) for allocation in allocated) + tensor.untyped_storage().nbytes()
        if len(allocated) < _MAX_ALLOCATIONS and in_use <= _MAX_GUARDED_BYTES:
            site = user_site(map(place_of, outward(sys._getframe())))
            fill = poison.fresh_byte(dtype) if uninitialised else None
            allocated.append(rehouse(tensor, site, self.backend.allocate, poison.guard_byte(len(allocated)), fill))


def _real(leaf: object, buffer: InputBuffer | None) -> object:
    if buffer is not None:
        return buffer.tensor
    return getattr(torch, leaf.name) if isinstance(leaf, TorchDtype) else leaf


def _input_memory(buffer: InputBuffer) -> Memory:
    drawn = buffer.drawn
    owned = buffer.start + drawn.layout.positions()
    return Memory(buffer.label, None, drawn.dtype, drawn.layout, buffer.start, owned, buffer.before, buffer.download())


def _allocated_memory(allocation: Allocation) -> Memory:
    itemsize = DTYPES[allocation.dtype].itemsize
    after = allocation.raw.cpu().numpy().view(f"u{itemsize}")
    before = np.full(after.nbytes, allocation.guard_byte, np.uint8).view(after.dtype)
    start = allocation.guard // itemsize
    return Memory(
        None, allocation.site, allocation.dtype, allocation.layout, start, slice(start, -start), before, after
    )
