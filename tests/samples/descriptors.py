"""Stores through tensor descriptors, where the hardware of sm_90 has rules of its own."""

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import kernelfuzz as kf


@triton.jit
def fill_kernel(target, row, column):
    target.store([row, column], tl.full((8, 16), 1.0, tl.float32))


def filling(name, columns=16, row=0, column=0):
    def reference(x):
        x[max(row, 0) : row + 8, column:columns] = 1
        return x

    @kf.op(inputs={"x": kf.tensors("8 16", layouts="contiguous")}, reference=reference, name=name)
    def op(x):
        out = x.clone()
        fill_kernel[(1,)](TensorDescriptor.from_tensor(out[:, :columns], [8, 16]), row, column)
        return out

    return op


whole_chunks = filling("whole_chunks", columns=12, row=2, column=4)
ragged_row = filling("ragged_row", columns=13)
negative_start = filling("negative_start", row=-2)
misaligned_start = filling("misaligned_start", column=2)
