"""Rules for tensor descriptors, as accesses through the pointers that they stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.parser import Operation
from kernelfuzz.backends.cpu.interpreter.rules.memory import UPDATES, Access
from kernelfuzz.backends.cpu.interpreter.state import Evaluate, LaunchState
from kernelfuzz.model.errors import Trap, Unmodelled
from kernelfuzz.model.result.pitfall import Pitfall

_ALIGNMENT = 16
_PAD_NAN = "2"
_LOADS = ("tt.descriptor_load", "tt.descriptor_gather")
_REFUSED = "illegal instruction"
#: From a reduction's `kind` to the `atomic_rmw_op` for signed and for unsigned elements.
_REDUCTIONS = {1: (4, 4), 2: (7, 9), 3: (6, 8), 6: (1, 1), 7: (2, 2), 8: (3, 3)}


@dataclass(frozen=True)
class Descriptor:
    base: int
    shape: Sequence[int]
    strides: Sequence[int]
    pads_with_nan: bool


def _make(operation: Operation, launch: LaunchState) -> Evaluate:
    rank, nan = len(operation.operands) // 2, operation.attributes.get("padding") == _PAD_NAN
    return lambda base, *sizes: Descriptor(int(base), [*map(int, sizes[:rank])], [*map(int, sizes[rank:])], nan)


def _tile(operation: Operation, descriptor: Descriptor, starts: Sequence[Any], launch: LaunchState) -> tuple[Any, Any]:
    """The pointers and mask of a tile. A start that is a block, as in a gather, lists the coordinates themselves."""
    block, size = operation.operand_types[0].shape, operation.operand_types[0].target.itemsize
    steps = [descriptor.base, int(starts[-1]) * size, *(stride * size for stride in descriptor.strides[:-1])]
    if any(step % _ALIGNMENT for step in steps):
        if launch.has_tma and steps[1] % _ALIGNMENT:
            raise Trap(_REFUSED, operation.site, "a descriptor's tile must start at a multiple of 16 bytes in its row")
        raise Unmodelled("a tensor descriptor that is not aligned to 16 bytes is undefined", operation.site)
    *lengths, row = descriptor.shape
    if launch.has_tma and operation.name not in _LOADS:
        if any(np.any(start < 0) for start in starts):
            raise Trap(_REFUSED, operation.site, "a store through a descriptor may not start at a negative coordinate")
        if (spill := -row % (_ALIGNMENT // size)) and launch.falls_into(Pitfall.RAGGED_ROW, operation):
            row += spill
    block = (1,) * (len(starts) - len(block)) + block
    axes = np.ix_(*(start + np.arange(length) for start, length in zip(starts, block, strict=True)))
    pointers, mask = np.int64(descriptor.base), np.True_
    for index, length, stride in zip(axes, (*lengths, row), descriptor.strides, strict=True):
        pointers, mask = pointers + index * stride * size, mask & (index >= 0) & (index < length)
    return pointers, mask


def _load(operation: Operation, launch: LaunchState) -> Evaluate:
    access, shape = Access(operation, launch), operation.result.shape

    def load(descriptor: Descriptor, *starts: Any) -> Any:
        pointers, mask = _tile(operation, descriptor, starts, launch)
        other = np.full(mask.shape, np.nan, access.dtype) if descriptor.pads_with_nan else None
        return access.load(pointers, mask, other).reshape(shape)

    return load


def _store(operation: Operation, launch: LaunchState) -> Evaluate:
    access = Access(operation, launch)

    def store(descriptor: Descriptor, values: Any, *starts: Any) -> None:
        pointers, mask = _tile(operation, descriptor, starts, launch)
        access.store(pointers, values.reshape(mask.shape), mask)

    return store


def _scatter(operation: Operation, launch: LaunchState) -> Evaluate:
    store = _store(operation, launch)
    return lambda descriptor, rows, column, values: store(descriptor, values, rows, column)


def _reduce(operation: Operation, launch: LaunchState) -> Evaluate:
    if operation.number("kind") not in _REDUCTIONS:
        raise Unmodelled("the CPU does not model this reduction through a descriptor", operation.site)
    access, is_unsigned = Access(operation, launch), operation.operand_types[0].element.startswith("u")
    change = UPDATES[_REDUCTIONS[operation.number("kind")][is_unsigned]]

    def reduce(descriptor: Descriptor, values: Any, *starts: Any) -> None:
        pointers, mask = _tile(operation, descriptor, starts, launch)
        access.update(change, pointers, mask, values.reshape(mask.shape))

    return reduce


RULES: dict[str, Callable[..., Evaluate]] = {
    "tt.make_tensor_descriptor": _make,
    **dict.fromkeys(_LOADS, _load),
    "tt.descriptor_store": _store,
    "tt.descriptor_scatter": _scatter,
    "tt.descriptor_reduce": _reduce,
}
