"""PTOAS's two faults in fetching each row's scalar, emulated: Triton has neither aligned loads nor lane masks."""

from typing import Any

import torch
import triton
import triton.language as tl

from kernelfuzz.kernels.row_expand import (
    block_coordinates,
    combine_and_store,
    launch,
    plan_row_expand,
    row_expand_kernel,
)


@triton.jit
def _aligned_load_kernel(
    src0_ptr, src1_ptr, dst_ptr, rows, cols, src0_strides, src1_row_stride,
    OP: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLS: tl.constexpr,
):  # fmt: skip
    row, col = block_coordinates(cols, BLOCK_ROWS, BLOCK_COLS)
    PER_32_BYTES: tl.constexpr = 256 // src1_ptr.dtype.element_ty.primitive_bitwidth
    aligned = row * src1_row_stride // PER_32_BYTES * PER_32_BYTES  # The fault.
    scalars = tl.load(src1_ptr + aligned, mask=row < rows)
    combine_and_store(src0_ptr, dst_ptr, scalars, row, col, rows, cols, src0_strides, OP)


@triton.jit
def _lane_mask_kernel(
    src0_ptr, src1_ptr, dst_ptr, rows, cols, src0_strides, src1_row_stride,
    OP: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLS: tl.constexpr,
):  # fmt: skip
    row, col = block_coordinates(cols, BLOCK_ROWS, BLOCK_COLS)
    PER_32_BITS: tl.constexpr = 32 // src1_ptr.dtype.element_ty.primitive_bitwidth
    lanes = col % PER_32_BITS == 0  # The fault.
    scalars = tl.load(src1_ptr + row * src1_row_stride + col * 0, mask=(row < rows) & lanes, other=0)
    combine_and_store(src0_ptr, dst_ptr, scalars, row, col, rows, cols, src0_strides, OP)


def row_expand_aligned_load(*, block_size: int, num_warps: int, **arguments: Any) -> torch.Tensor:
    return launch(_aligned_load_kernel, plan_row_expand(**arguments), block_size, num_warps)


def row_expand_lane_mask(*, block_size: int, num_warps: int, **arguments: Any) -> torch.Tensor:
    plan = plan_row_expand(**arguments)
    column_major = plan.src1.stride(0) == 1
    return launch(_lane_mask_kernel if column_major else row_expand_kernel, plan, block_size, num_warps)
