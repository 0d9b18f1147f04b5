"""Index arithmetic that the kernels share. All of it is in 64 bits."""

import triton
import triton.language as tl


@triton.jit
def block_indices(BLOCK_SIZE: tl.constexpr):
    """The flat indices that this program owns."""
    return tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)


@triton.jit
def strided_offsets(index, shape, strides):
    """The element offset of each row-major `index` into `shape`. The two tuples have at least one axis."""
    offsets = index * 0
    for axis in tl.static_range(len(shape) - 1, 0, -1):
        offsets += index % shape[axis] * strides[axis]
        index = index // shape[axis]
    return offsets + index * strides[0]
