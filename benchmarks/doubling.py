"""The op of `large.py`."""

import torch
import triton
import triton.language as tl

import kernelfuzz as kf


@triton.jit
def double_kernel(x_ptr, out_ptr, n, BLOCK_SIZE: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = offsets < n
    tl.store(out_ptr + offsets, 2 * tl.load(x_ptr + offsets, mask=mask), mask=mask)


@kf.op(inputs={"x": kf.tensors("N", layouts="contiguous")}, sizes={"N": (1, 10**8)}, torch_reference=lambda x: 2 * x)
def double(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    double_kernel[(triton.cdiv(len(x), 1024),)](x, out, len(x), BLOCK_SIZE=1024)
    return out
