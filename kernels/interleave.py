"""Stride-2 loads and stores along the last axis, behind a compile-time offset."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from kernelfuzz.kernels.arguments import as_count
from kernelfuzz.kernels.indexing import block_indices, strided_offsets


@triton.jit
def pair_pointers(x_ptr, index, shape, x_strides, base, OFFSET: tl.constexpr):
    """The two elements of each pair. `index` counts over `shape`, the halves' shape."""
    LAST: tl.constexpr = len(shape) - 1
    pair = index % shape[LAST]
    row_ptr = x_ptr + strided_offsets(index - pair, shape, x_strides)
    position = 2 * pair
    if base is not None:
        position += base
    return row_ptr + (position + OFFSET) * x_strides[LAST], row_ptr + (position + (OFFSET + 1)) * x_strides[LAST]


@triton.jit
def deinterleave_kernel(
    x_ptr, even_ptr, odd_ptr, count, shape, x_strides, even_strides, odd_strides, base,
    OFFSET: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    index = block_indices(BLOCK_SIZE)
    mask = index < count
    first, second = pair_pointers(x_ptr, index, shape, x_strides, base, OFFSET)
    tl.store(even_ptr + strided_offsets(index, shape, even_strides), tl.load(first, mask=mask), mask=mask)
    tl.store(odd_ptr + strided_offsets(index, shape, odd_strides), tl.load(second, mask=mask), mask=mask)


@triton.jit
def interleave_kernel(
    x_ptr, even_ptr, odd_ptr, count, shape, x_strides, even_strides, odd_strides, base,
    OFFSET: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    index = block_indices(BLOCK_SIZE)
    mask = index < count
    first, second = pair_pointers(x_ptr, index, shape, x_strides, base, OFFSET)
    tl.store(first, tl.load(even_ptr + strided_offsets(index, shape, even_strides), mask=mask), mask=mask)
    tl.store(second, tl.load(odd_ptr + strided_offsets(index, shape, odd_strides), mask=mask), mask=mask)


@dataclass(frozen=True)
class Plan:
    #: The interleaved tensor, whether it is read or written.
    x: torch.Tensor
    even: torch.Tensor
    odd: torch.Tensor
    offset: int
    base: int


def _window(x: torch.Tensor, offset: Any, n: int, base: Any) -> tuple[int, int]:
    offset, base = as_count("offset", offset), as_count("base", base)
    if x.dim() == 0 or base + offset + 2 * n > x.shape[-1]:
        raise ValueError(f"{n} pairs from position {base + offset} do not fit the shape {tuple(x.shape)}")
    return offset, base


def plan_deinterleave(x: torch.Tensor, offset: Any, n: Any, base: Any = 0) -> Plan:
    n = as_count("n", n)
    window = _window(x, offset, n, base)
    return Plan(x, x.new_empty(*x.shape[:-1], n), x.new_empty(*x.shape[:-1], n), *window)


def plan_interleave(even: torch.Tensor, odd: torch.Tensor, out: torch.Tensor, offset: Any, base: Any = 0) -> Plan:
    if even.dim() == 0 or even.shape != odd.shape or even.shape[:-1] != out.shape[:-1]:
        shapes = ", ".join(str(tuple(x.shape)) for x in (even, odd, out))
        raise ValueError(f"even, odd and out must have the same rows, and the halves the same length: {shapes}")
    if not even.dtype == odd.dtype == out.dtype:
        raise TypeError(f"even, odd and out must share a dtype, not {even.dtype}, {odd.dtype} and {out.dtype}")
    return Plan(out, even, odd, *_window(out, offset, even.shape[-1], base))


def launch(kernel: Any, plan: Plan, block_size: int, num_warps: int) -> None:
    x, even, odd = plan.x, plan.even, plan.odd
    if count := even.numel():
        kernel[(triton.cdiv(count, block_size),)](
            x, even, odd, count, tuple(even.shape), x.stride(), even.stride(), odd.stride(), plan.base or None,
            OFFSET=plan.offset, BLOCK_SIZE=block_size, num_warps=num_warps,
        )  # fmt: skip


def deinterleave(
    x: torch.Tensor, offset: Any, n: Any, base: Any = 0, *, block_size: int = 1024, num_warps: int = 4
) -> tuple[torch.Tensor, torch.Tensor]:
    """`x[..., s::2]` and `x[..., s + 1::2]`, n elements of each, where s is `base + offset`."""
    plan = plan_deinterleave(x, offset, n, base)
    launch(deinterleave_kernel, plan, block_size, num_warps)
    return plan.even, plan.odd


def interleave(
    even: torch.Tensor,
    odd: torch.Tensor,
    out: torch.Tensor,
    offset: Any,
    base: Any = 0,
    *,
    block_size: int = 1024,
    num_warps: int = 4,
) -> torch.Tensor:
    """Writes the halves alternately into `out` from position `base + offset`, and leaves the rest alone."""
    launch(interleave_kernel, plan_interleave(even, odd, out, offset, base), block_size, num_warps)
    return out
