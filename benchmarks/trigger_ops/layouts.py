"""Faults of the sorts that released libraries have: they show in several ways, or on a family of layouts."""

import numpy as np
import triton
import triton.language as tl
from planting import plant

import kernelfuzz as kf


@triton.jit
def planes_kernel(x_ptr, out_ptr, pitch, n):
    at = tl.program_id(0) * pitch + tl.arange(0, 16)
    inside = tl.arange(0, 16) < n
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, mask=inside), mask=inside)


def double(x, *, bug):
    """Written for two axes. With more it stores out of bounds, or with a batch of one gets as far as raising."""
    x, out = x.contiguous(), x.new_empty(len(x), x.shape[-1])
    planes_kernel[(len(x),)](x, out, x[0].numel(), x.shape[-1])
    return out.view(x.shape)


plant(
    globals(),
    double,
    {"overruns_or_raises": lambda c: len(c.x.shape) > 2},
    inputs={"x": kf.tensors("B *space")},
    sizes={"B": (1, 4), "*space": (1, 3), "space": (2, 16)},
    reference=lambda x: 2 * x,
)


@triton.jit
def total_kernel(x_ptr, out_ptr, n):
    index = tl.arange(0, 256)
    tl.store(out_ptr, tl.sum(tl.load(x_ptr + index, mask=index < n, other=0.0).to(tl.float32)))


def total(x, *, bug):
    out = x.new_empty(())
    total_kernel[(1,)](x, out, x.numel())
    return out


plant(
    globals(),
    total,
    {"flat_reduction": lambda c: c.x.layout.transforms() - {"offset", "unit-strides", "permuted"}},
    inputs={"x": kf.tensors("M N", min_value=-8, max_value=8)},
    sizes={"M": (1, 16), "N": (1, 16)},
    reference=lambda x: x.sum(),
)


@triton.jit
def standardize_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * n + col, mask=col < n, other=0.0).to(tl.float32)
    centred = x - tl.sum(x) / n
    tl.store(out_ptr + row * n + col, centred * tl.rsqrt(tl.sum(centred * centred) / n + 1), mask=col < n)


def standardize(x, *, bug):
    out = x.new_empty(x.shape)
    standardize_kernel[(len(x),)](x.contiguous(), out, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out


plant(
    globals(),
    standardize,
    {"padding_in_variance": lambda c: c.N & (c.N - 1)},
    inputs={"x": kf.tensors("M N", min_value=-8, max_value=8)},
    sizes={"M": (1, 4), "N": (1, 1024)},
    dtypes=["float32"],
    reference=lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1),
)


@triton.jit
def copy_kernel(x_ptr, out_ptr, cols, row_stride, col_stride):
    row, col = tl.program_id(0).to(tl.int64), tl.arange(0, 32).to(tl.int64)
    at = row * row_stride + col * col_stride
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=col < cols), mask=col < cols)


def copy(x, *, bug):
    out = x.new_empty(x.shape)
    copy_kernel[(len(x),)](x, out, x.shape[1], *x.stride())
    return out


plant(
    globals(),
    copy,
    {"stores_with_input_strides": lambda c: c.x.layout.transforms() - {"offset", "unit-strides"}},
    inputs={"x": kf.tensors("M N")},
    sizes={"M": (1, 16), "N": (1, 32)},
    reference=lambda x: x,
    exact=True,
)
