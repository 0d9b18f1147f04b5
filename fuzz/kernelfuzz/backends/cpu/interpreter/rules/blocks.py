"""Rules that rearrange a block's elements, and the matrix product.

In lockstep an operand may have a leading axis of programs, which the result then has too.
"""

from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.parser import Operation
from kernelfuzz.backends.cpu.interpreter.rules.arithmetic import always
from kernelfuzz.backends.cpu.interpreter.state import Evaluate, PureRule
from kernelfuzz.model.errors import Unmodelled

#: The value of `inputPrecision` that means tf32, and a mask of the float32 bits that tf32 keeps.
_TF32 = 0
_TF32_BITS = np.int32(-1 << 13)


def _spread(operation: Operation) -> Evaluate:
    shape, dtype, rank = operation.result.shape, operation.result.dtype, len(operation.operand_types[0].shape)

    def spread(value: Any) -> Any:
        if value.ndim > rank:
            return np.broadcast_to(value if rank else value.reshape(-1, *[1] * len(shape)), (len(value), *shape))
        block = np.empty(shape, dtype)
        block[...] = value
        return block

    return spread


def _reshape(operation: Operation) -> Evaluate:
    shape, rank = operation.result.shape, len(operation.operand_types[0].shape)
    return lambda block: block.reshape(shape if block.ndim == rank else (-1, *shape))


def _range(operation: Operation) -> Evaluate:
    start, end = operation.number("start"), operation.number("end")
    return lambda: np.arange(start, end, dtype=np.int32)


def _transpose(operation: Operation) -> Evaluate:
    order = operation.numbers("order")
    behind_programs = [0, *(axis + 1 for axis in order)]
    return lambda block: block.transpose(order if block.ndim == len(order) else behind_programs)


def _gather(operation: Operation) -> Evaluate:
    axis = operation.number("axis") - len(operation.result.shape)

    def gather(source: Any, index: Any) -> Any:
        source, index = source[(None,) * (index.ndim - source.ndim)], index[(None,) * (source.ndim - index.ndim)]
        # What an index out of range gives is undefined, and harmless in a lane that is masked later.
        return np.take_along_axis(source, index.astype(np.int64) % source.shape[axis], axis)

    return gather


def _dot(operation: Operation) -> Evaluate:
    dtype = operation.result.dtype
    if operation.operand_types[0].dtype == np.float32 and operation.number("inputPrecision") == _TF32:
        return lambda a, b, c: _cut_to_tf32(a) @ _cut_to_tf32(b) + c
    if dtype.kind == "i":
        if operation.operand_types[0].element != "i8":
            raise Unmodelled("the CPU models integer tl.dot for int8 only", operation.site)
        return lambda a, b, c: (a.astype(np.float64) @ b.astype(np.float64)).astype(dtype) + c
    wide = np.float64 if dtype.itemsize == 8 else np.float32
    return lambda a, b, c: (a.astype(wide) @ b.astype(wide) + c.astype(wide)).astype(dtype)


def _cut_to_tf32(block: Any) -> Any:
    """Tensor cores ignore the low bits."""
    return (block.view(np.int32) & _TF32_BITS).view(np.float32)


RULES: dict[str, PureRule] = {
    **dict.fromkeys(("tt.splat", "tt.broadcast"), _spread),
    **dict.fromkeys(("tt.reshape", "tt.expand_dims", "tt.unsplat"), _reshape),
    "tt.make_range": _range,
    "tt.trans": _transpose,
    "tt.join": always(lambda a, b: np.stack(np.broadcast_arrays(a, b), -1)),
    "tt.split": always(lambda pairs: (pairs[..., 0], pairs[..., 1])),
    "tt.gather": _gather,
    "tt.dot": _dot,
}
