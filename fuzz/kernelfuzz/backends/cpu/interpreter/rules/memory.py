"""Rules for loads, stores and atomics. A pointer is a host address."""

import ctypes
import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.hints import check_vectors
from kernelfuzz.backends.cpu.interpreter.lockstep import Touch
from kernelfuzz.backends.cpu.interpreter.parser import Operation
from kernelfuzz.backends.cpu.interpreter.rounding import flushed
from kernelfuzz.backends.cpu.interpreter.rules.arithmetic import as_unsigned
from kernelfuzz.backends.cpu.interpreter.state import AccessChecker, AccessInfo, Evaluate, LaunchState, at
from kernelfuzz.backends.cpu.interpreter.widening import ADDS_IN_PLACE
from kernelfuzz.model.case.dtypes import bits
from kernelfuzz.model.errors import Trap
from kernelfuzz.model.result.access import Verb
from kernelfuzz.model.result.coverage import CoveragePoint, PointKind

#: Far more than a process can map. Addresses wrap at it, and a negative one lands where nothing is.
_ADDRESSES = 1 << 62
#: How the IR writes the cache modifier ".cv", the scope "cta", and the `atomic_rmw_op` of an exchange.
_CV, _OWN_PROGRAM, _EXCHANGE = "7", "2", "10"
_VERBS: dict[str, Verb] = {
    **dict.fromkeys(("tt.load", "tt.atomic_load", "tt.descriptor_load", "tt.descriptor_gather"), "load"),
    **dict.fromkeys(("tt.store", "tt.descriptor_store", "tt.descriptor_scatter"), "store"),
}
#: By `atomic_rmw_op`.
UPDATES: dict[int, Evaluate] = {
    1: operator.and_,
    2: operator.or_,
    3: operator.xor,
    4: operator.add,
    5: lambda old, new: flushed(flushed(old) + flushed(new)),
    6: np.maximum,
    7: np.minimum,
    8: as_unsigned(np.maximum),
    9: as_unsigned(np.minimum),
    10: lambda old, new: new,
}


@cache
def _everything(dtype: np.dtype[Any]) -> Any:
    """The address space as an array. It starts at its second element, since NumPy takes no null pointer."""
    return np.frombuffer(memoryview((ctypes.c_char * _ADDRESSES).from_address(dtype.itemsize)), dtype)


class Access(AccessInfo):
    """Performs one load, store or atomic of the IR. Every element that a kernel touches passes `_addresses`."""

    def __init__(self, operation: Operation, launch: LaunchState) -> None:
        self.operation, self._launch = operation, launch
        self._key = operation.stack[0], operation.name == "tt.load"
        self._masks = CoveragePoint(*operation.place, PointKind.MASKS)
        self.dtype = operation.operand_types[0].target
        self.width = self.dtype.itemsize
        self.origin = launch.provenance.origin(operation.operands[0])
        self.verb = _VERBS.get(operation.name, "atomic")
        # Kernels also poll a flag with loads that bypass the cache, so those count as atomic in a kernel that may poll.
        bypasses_cache = operation.attributes.get("isVolatile") == "true" or operation.attributes.get("cache") == _CV
        self.is_atomic = self.verb == "atomic" or "atomic" in operation.name or (launch.may_poll and bypasses_cache)
        is_used = any(result in launch.used for result in operation.results)
        self.acquires = self.is_atomic and is_used and operation.attributes.get("scope") != _OWN_PROGRAM
        self.overwrites = operation.attributes.get("atomic_rmw_op") == _EXCHANGE or operation.name == "tt.atomic_store"
        self.accumulates = operation.name in ("tt.atomic_rmw", "tt.descriptor_reduce") and not self.overwrites
        if self.verb != "load":
            launch.written.add(self.origin)
        self._shift = self.width.bit_length() - 1
        memory = _everything(self.dtype)
        self._get, self._set = at(operation.place, memory.__getitem__), at(operation.place, memory.__setitem__)
        if operation.operand_types[0].is_widened:
            self._go_through_shadow()

    def _go_through_shadow(self) -> None:
        launch, get, put, stored = self._launch, self._get, self._set, self.dtype
        adds = self.accumulates or ADDS_IN_PLACE in self.operation.attributes

        def read(indices: Any) -> Any:
            assert launch.shadow is not None
            return launch.shadow.read((indices + 1) << self._shift, get(indices))[0][()]

        def write(indices: Any, values: Any) -> None:
            assert launch.shadow is not None
            addresses = np.asarray((indices + 1) << self._shift)
            additions = launch.shadow.read(addresses, get(indices))[1] + 1 if adds else 0
            put(indices, launch.shadow.write(addresses, values, stored, additions))

        self._get, self._set, self.dtype = read, write, np.dtype(np.float64)

    def _addresses(self, pointers: Any, mask: Any) -> tuple[Any, Any, AccessChecker | None]:
        """Returns the active lanes' addresses, their indices in `_everything`, and the checker if it records them."""
        launch = self._launch
        active = pointers.ravel() if mask is None else pointers[mask]
        if len(active) < pointers.size:
            launch.hits.add(self._masks)
        if checker := launch.checker:
            active = checker.admit(self, active)
        if launch.widths and (width := launch.widths.get(self._key)):
            check_vectors(self.operation, pointers, mask, width)
        if np.bitwise_or.reduce(active) & (self.width - 1):
            raise Trap("misaligned address", self.operation.site)
        indices = ((active & (_ADDRESSES - 1)) >> self._shift) - 1
        return active, indices, checker if checker and self.origin in checker.recorded else None

    def _for_each_program(self, programs: int, pointers: Any, mask: Any, values: Any) -> tuple[Any, Any, Any, Any]:
        """Gives the operands an axis of programs, and drops a mask that is all on. Also counts each one's lanes."""
        shape = (programs, *self.operation.operand_types[0].shape)
        if mask is not None and mask.all():
            mask = None
        pointers, mask, values = (None if x is None else np.broadcast_to(x, shape) for x in (pointers, mask, values))
        counts = np.full(programs, math.prod(shape[1:])) if mask is None else mask.reshape(programs, -1).sum(1)
        return pointers, mask, values, counts

    def load(self, pointers: Any, mask: Any = None, other: Any = None) -> Any:
        if lockstep := self._launch.lockstep:
            assert self._launch.checker is not None
            is_contended, rank = self.origin in self._launch.checker.contended, len(self.operation.result.shape)
            if is_contended or any(x is not None and x.ndim > rank for x in (pointers, mask, other)):
                pointers, mask, other, counts = self._for_each_program(lockstep.programs, pointers, mask, other)
        addresses, indices, checker = self._addresses(pointers, mask)
        values = self._get(indices)
        if lockstep:
            if is_contended:
                lockstep.log(Touch(self, addresses, counts))
        elif checker:
            checker.record(self, addresses, values if self.acquires else None)
        if len(values) == pointers.size:
            return values.reshape(pointers.shape)[()]
        # Without `other`, a lane that is masked off is undefined. NVIDIA GPUs give 0.
        block = np.zeros(pointers.shape, self.dtype) if other is None else np.array(other, order="C")
        block[mask] = values
        return block[()]

    def store(self, pointers: Any, values: Any, mask: Any = None) -> None:
        if lockstep := self._launch.lockstep:
            pointers, mask, values, counts = self._for_each_program(lockstep.programs, pointers, mask, values)
        addresses, indices, checker = self._addresses(pointers, mask)
        values = values.ravel() if mask is None else values[mask]
        if lockstep:
            old = self._get(indices)
            lockstep.log(Touch(self, addresses, counts, old, values, lambda: self._set(indices, old)))
        elif checker:
            checker.record(self, addresses, self._get(indices), values)
        self._set(indices, values)

    def update(self, change: Evaluate, pointers: Any, mask: Any, *operands: Any) -> Any:
        """Replaces each element by `change(element, *operands)`, and returns the old ones."""
        mask = np.ones(pointers.shape, bool) if mask is None else np.asarray(mask)
        addresses, indices, checker = self._addresses(pointers, mask)
        before, columns = self._get(indices), [operand[mask] for operand in operands]
        old = before.copy()
        if len(np.unique(indices)) == len(indices):
            self._set(indices, change(old, *columns))
        else:
            for lane, (index, *values) in enumerate(zip(indices, *columns, strict=True)):
                old[lane] = self._get(index)
                self._set(index, change(old[lane], *values))
        if checker:
            checker.record(self, addresses, before, self._get(indices))
        block = np.zeros(pointers.shape, self.dtype)
        block[mask] = old
        return block[()]


def _modify(operation: Operation, launch: LaunchState) -> Evaluate:
    access, change = Access(operation, launch), UPDATES[operation.number("atomic_rmw_op")]
    return lambda pointers, values, mask=None: access.update(change, pointers, mask, values)


def _compare_and_swap(operation: Operation, launch: LaunchState) -> Evaluate:
    def swap(old: Any, expected: Any, new: Any) -> Any:
        return np.where(bits(old) == bits(expected), new, old)

    access = Access(operation, launch)
    return lambda pointers, expected, new: access.update(swap, pointers, None, expected, new)


RULES: dict[str, Callable[..., Evaluate]] = {
    **dict.fromkeys(("tt.load", "tt.atomic_load"), lambda operation, launch: Access(operation, launch).load),
    **dict.fromkeys(("tt.store", "tt.atomic_store"), lambda operation, launch: Access(operation, launch).store),
    "tt.atomic_rmw": _modify,
    "tt.atomic_cas": _compare_and_swap,
}
