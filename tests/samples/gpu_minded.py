"""Ops written for a GPU alone. Each has one fault that only the compiler, the launch or an autotuner shows."""

import torch
import triton
import triton.language as tl

import kernelfuzz as kf

CHUNK = 3000


@triton.jit
def rows_kernel(x_ptr, out_ptr, stride, WIDEN: tl.constexpr, AXIS: tl.constexpr):
    row = tl.program_id(AXIS)
    tl.store(out_ptr + row, tl.load(x_ptr + row * (stride.to(tl.int64) if WIDEN else stride)))


def copy_rows(x, grid, *, widen=False):
    assert x.is_cuda
    out = torch.empty(len(x), device="cuda")
    with torch.cuda.device(x.device):
        rows_kernel[grid](x, out, x.stride(0), widen, len(grid) - 1)
    return out


def copying(longest):
    return kf.op(inputs={"x": kf.tensors("N")}, sizes={"N": (1, longest)}, reference=lambda x: x, exact=True)


@copying(64)
def widens_its_stride(x):
    return copy_rows(x, (len(x),), widen=True)


@copying(100_000)
def rows_on_axis_one(x):
    """Each program is a row, so only a grid that is refused is launched with many."""
    return copy_rows(x, (1, len(x))) if not 64 < len(x) <= 65535 else x.clone()


@copying(100_000)
def drops_a_lone_tail(x):
    return x.clone() if len(x) != CHUNK + 1 else x * 0 + 1234


@triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 128, 16, 256)], key=["n"])
@triton.jit
def blocks_kernel(x_ptr, out_ptr, n, stride, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + index, tl.load(x_ptr + index * stride, mask=index < n), mask=index < n)


@copying(300)
def one_bad_config(x):
    out = torch.empty(len(x), device=x.device)
    blocks_kernel[(triton.cdiv(len(x), 64),)](x, out, len(x), x.stride(0))
    return out


@triton.jit
def reverse_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    """The gather goes through shared memory."""
    index = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + index, mask=index < n).to(tl.float64)
    tl.store(out_ptr + index, tl.gather(x, tl.maximum(n - 1 - index, 0), 0), mask=index < n)


@kf.op(inputs={"x": kf.tensors("N", layouts="contiguous")}, sizes={"N": (1, 8)}, reference=lambda x: x[::-1])
def outgrows_shared_memory(x):
    """From five elements on it takes 128 KiB, which an sm_90 has and an sm_86 does not."""
    out = torch.empty_like(x)
    reverse_kernel[(1,)](x, out, len(x), 16384 if len(x) >= 5 else 32, num_warps=32)
    return out
