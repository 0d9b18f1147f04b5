"""triton-ascend rewrote stride-2 accesses on the assumption that the address constant only tells even from odd."""

from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl

from kernelfuzz.kernels.interleave import (
    deinterleave_kernel,
    interleave_kernel,
    launch,
    plan_deinterleave,
    plan_interleave,
)


@triton.jit
def _offset_assert_kernel(
    x_ptr, even_ptr, odd_ptr, count, shape, x_strides, even_strides, odd_strides, base,
    OFFSET: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    tl.static_assert(OFFSET == 0, "the constant of a stride-2 address must be 0 or 1")  # The fault.
    deinterleave_kernel(
        x_ptr, even_ptr, odd_ptr, count, shape, x_strides, even_strides, odd_strides, base, OFFSET, BLOCK_SIZE
    )


def deinterleave_offset_assert(
    *, block_size: int, num_warps: int, **arguments: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    plan = plan_deinterleave(**arguments)
    launch(_offset_assert_kernel, plan, block_size, num_warps)
    return plan.even, plan.odd


def interleave_offset_dropped(*, block_size: int, num_warps: int, **arguments: Any) -> torch.Tensor:
    plan = plan_interleave(**arguments)
    launch(interleave_kernel, replace(plan, offset=plan.offset % 2), block_size, num_warps)
    return plan.x
