"""Faults in tails, strides, dtypes and options of kernels that work element by element."""

import numpy as np
import torch
import triton
import triton.language as tl
from hypothesis import strategies as st
from planting import is_contiguous, plant

import kernelfuzz as kf


@triton.jit
def axpy_kernel(x_ptr, y_ptr, out_ptr, n, x_stride, y_stride, alpha, BUG: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < n
    x = tl.load(x_ptr + index * x_stride, mask=index < n + (BUG == "mask_off_by_one"))
    y = tl.load(y_ptr + index * y_stride, mask=inside)
    tl.store(out_ptr + index, alpha * x.to(tl.float32) + y, mask=inside)


def axpy(x, y, alpha, block=32, *, bug):
    n, out = len(x), x.new_empty(len(x))
    programs = {
        "floored_grid": n // 32,
        "floored_tuned_grid": n // block,
        "capped_grid": min(triton.cdiv(n, block), 4),
        "tail_of_one": (n + block - 2) // block,
        "vector_tail": n // block if x.dtype == torch.float16 and n > 64 else triton.cdiv(n, block),
    }.get(bug, triton.cdiv(n, block))
    y_stride = {"other_tensors_stride": x.stride(0), "broadcast_stride": max(y.stride(0), 1)}.get(bug, y.stride(0))
    if bug == "unsigned_alpha":
        alpha = abs(alpha)
    if bug == "storage_start":
        x = x.as_strided(x.shape, x.stride(), 0)
    if bug == "empty_input":
        programs = triton.cdiv(n, min(n, block)) if n < block else programs
    axpy_kernel[(programs,)](x, y, out, n, x.stride(0), y_stride, alpha, bug, block)
    return out


AXPY = {
    "inputs": {"x": kf.tensors("N"), "y": kf.tensors("N"), "alpha": st.sampled_from([1.0, 2.0, 0.5, -1.0, -3.0])},
    "reference": lambda x, y, alpha: alpha * x + y,
}
plant(
    globals(),
    axpy,
    {
        "floored_grid": lambda c: c.N % 32,
        "capped_grid": lambda c: c.N > 128,
        "tail_of_one": lambda c: c.N % 32 == 1,
        "vector_tail": lambda c: c.dtype == "float16" and c.N > 64 and c.N % 32,
        "mask_off_by_one": lambda c: c.N % 32 and c.x.strides != (0,),
        "other_tensors_stride": lambda c: c.x.strides != c.y.strides and c.N > 1,
        "broadcast_stride": lambda c: c.y.strides == (0,) and c.N > 1,
        "unsigned_alpha": lambda c: c.alpha < 0,
        "storage_start": lambda c: c.x.offset,
    },
    sizes={"N": (1, 300)},
    **AXPY,
)
plant(globals(), axpy, {"empty_input": lambda c: c.N == 0}, sizes={"N": (0, 300)}, **AXPY)
plant(
    globals(),
    axpy,
    {"floored_tuned_grid": lambda c: c.N % c.block},
    sizes={"N": (1, 300)},
    tuning={"block": st.sampled_from([16, 4, 64, 128])},
    **AXPY,
)


@triton.jit
def activate_kernel(x_ptr, out_ptr, cols, row_stride, col_stride, MODE: tl.constexpr, BUG: tl.constexpr):
    row, col = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64) * 64 + tl.arange(0, 64)
    x = tl.load(x_ptr + row * row_stride + col * col_stride, mask=col < cols)
    if BUG != "square_in_half":
        x = x.to(tl.float32)
    if MODE == "relu":
        x = tl.maximum(x, 0.0)
    elif MODE == "leaky":
        x = tl.where(x < 0, x * (0.1 if BUG == "leaky_slope" else 0.25), x)
    else:
        x = (x * x).to(tl.float32) / 1024
    tl.store(out_ptr + row * cols + col, x, mask=col < cols)


def activate(x, mode, *, bug):
    out, (rows, cols) = x.new_empty(x.shape), x.shape
    strides = {"assumes_contiguous": (cols, 1), "row_stride_is_width": (cols * x.stride(1), x.stride(1))}
    activate_kernel[rows, triton.cdiv(cols, 64)](x, out, cols, *strides.get(bug, x.stride()), mode, bug)
    return out


def activated(x, mode):
    return {"relu": np.maximum(x, 0), "leaky": np.where(x < 0, x / 4, x), "square": x * x / 1024}[mode]


plant(
    globals(),
    activate,
    {
        "assumes_contiguous": lambda c: not is_contiguous(c.x),
        "row_stride_is_width": lambda c: c.M > 1 and c.x.strides[0] != c.N * c.x.strides[1],
        "leaky_slope": lambda c: c.mode == "leaky" and (c.x.numpy() < 0).any(),
        "square_in_half": lambda c: c.mode == "square" and c.dtype == "float16" and abs(c.x.numpy()).max() >= 256,
    },
    inputs={"x": kf.tensors("M N"), "mode": st.sampled_from(["relu", "leaky", "square"])},
    sizes={"M": (1, 16), "N": (1, 200)},
    reference=activated,
)


@triton.jit
def channel_bias_kernel(x_ptr, bias_ptr, out_ptr, n, channels, inner, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    bias = tl.load(bias_ptr + index // inner % channels, mask=index < n)
    tl.store(out_ptr + index, tl.load(x_ptr + index, mask=index < n) + bias, mask=index < n)


def channel_bias(x, bias, *, bug):
    """Written for three axes. With more, its result is wrong or does not fit the shape."""
    x, bias = x.contiguous(), bias.contiguous()
    out = x.new_empty(x.shape[0], x.shape[1], x.shape[-1])
    channel_bias_kernel[(triton.cdiv(x.numel(), 256),)](x, bias, out, x.numel(), len(bias), x.shape[-1], 256)
    return out.view(x.shape)


plant(
    globals(),
    channel_bias,
    {"one_spatial_axis": lambda c: len(c.x.shape) > 3},
    inputs={"x": kf.tensors("B C *space"), "bias": kf.tensors("C")},
    sizes={"B": (1, 4), "C": (1, 8), "*space": (1, 3), "space": (2, 16)},
    reference=lambda x, bias: x + bias.reshape(-1, *[1] * (x.ndim - 2)),
)


@triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 64, 256)], key=[])
@triton.jit
def negate_kernel(x_ptr, out_ptr, n, stride, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + index, -tl.load(x_ptr + index * stride, mask=index < n), mask=index < n)


def negate(x, *, bug):
    out = x.new_empty(len(x))
    negate_kernel[(1,)](x, out, len(x), x.stride(0))
    return out


plant(
    globals(),
    negate,
    {"one_tuned_block": lambda c: c.configs["negate_kernel"]["BLOCK"] < c.N},
    inputs={"x": kf.tensors("N")},
    sizes={"N": (1, 600)},
    reference=lambda x: -x,
)
