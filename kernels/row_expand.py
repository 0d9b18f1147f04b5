"""`dst[i, j] = src0[i, j] op src1[i, 0]` over a tile's valid region."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from kernelfuzz.kernels.arguments import as_count

OPS = ("mul", "sub", "div")


@triton.jit
def block_coordinates(cols, BLOCK_ROWS: tl.constexpr, BLOCK_COLS: tl.constexpr):
    """This program's rows as a column, and its columns as a row. The grid is flat, since axis 1 ends at 65,535."""
    block = tl.program_id(0).to(tl.int64)
    blocks_across = (cols - 1) // BLOCK_COLS + 1
    row = block // blocks_across * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    col = block % blocks_across * BLOCK_COLS + tl.arange(0, BLOCK_COLS)
    return row[:, None], col[None, :]


@triton.jit
def combine_and_store(src0_ptr, dst_ptr, scalars, row, col, rows, cols, src0_strides, OP: tl.constexpr):
    mask = (row < rows) & (col < cols)
    tile = tl.load(src0_ptr + row * src0_strides[0] + col * src0_strides[1], mask=mask)
    if OP == "mul":
        result = tile * scalars
    elif OP == "sub":
        result = tile - scalars
    elif OP == "div":
        result = tile.to(tl.float32) / scalars.to(tl.float32)
    else:
        result = tl.div_rn(tile.to(tl.float32), tl.broadcast_to(scalars.to(tl.float32), tile.shape))
    tl.store(dst_ptr + row * cols + col, result.to(tile.dtype), mask=mask)


@triton.jit
def row_expand_kernel(
    src0_ptr, src1_ptr, dst_ptr, rows, cols, src0_strides, src1_row_stride,
    OP: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLS: tl.constexpr,
):  # fmt: skip
    row, col = block_coordinates(cols, BLOCK_ROWS, BLOCK_COLS)
    scalars = tl.load(src1_ptr + row * src1_row_stride, mask=row < rows)
    combine_and_store(src0_ptr, dst_ptr, scalars, row, col, rows, cols, src0_strides, OP)


@dataclass(frozen=True)
class Plan:
    src0: torch.Tensor
    src1: torch.Tensor
    dst: torch.Tensor
    op: str


def plan_row_expand(
    src0: torch.Tensor,
    src1: torch.Tensor,
    op: str,
    valid_rows: Any = None,
    valid_cols: Any = None,
    high_precision: bool = False,
) -> Plan:
    if src0.dim() != 2 or src1.shape != (src0.shape[0], 1):
        raise ValueError(f"shapes must be [M, N] and [M, 1], not {list(src0.shape)} and {list(src1.shape)}")
    if src0.dtype != src1.dtype:
        raise TypeError(f"operands must share a dtype, not {src0.dtype} and {src1.dtype}")
    if op not in OPS:
        raise ValueError(f"op must be one of {OPS}, not {op!r}")
    if op == "div" and not src0.is_floating_point():
        raise TypeError(f"div is not defined for {src0.dtype}")
    rows = src0.shape[0] if valid_rows is None else as_count("valid_rows", valid_rows)
    cols = src0.shape[1] if valid_cols is None else as_count("valid_cols", valid_cols)
    if rows > src0.shape[0] or cols > src0.shape[1]:
        raise ValueError(f"the valid region [{rows}, {cols}] exceeds the tile {list(src0.shape)}")
    return Plan(src0, src1, src0.new_empty(rows, cols), "div_rn" if op == "div" and high_precision else op)


def launch(kernel: Any, plan: Plan, block_size: int, num_warps: int) -> torch.Tensor:
    rows, cols = plan.dst.shape
    if rows and cols:
        block_cols = min(block_size, triton.next_power_of_2(cols))
        block_rows = block_size // block_cols
        kernel[(triton.cdiv(rows, block_rows) * triton.cdiv(cols, block_cols),)](
            plan.src0, plan.src1, plan.dst, rows, cols, plan.src0.stride(), plan.src1.stride(0),
            OP=plan.op, BLOCK_ROWS=block_rows, BLOCK_COLS=block_cols, num_warps=num_warps,
        )  # fmt: skip
    return plan.dst


def row_expand(
    src0: torch.Tensor,
    src1: torch.Tensor,
    op: str,
    valid_rows: Any = None,
    valid_cols: Any = None,
    high_precision: bool = False,
    *,
    block_size: int = 1024,
    num_warps: int = 4,
) -> torch.Tensor:
    """The valid region of `src0 op src1`. With `high_precision`, division is correctly rounded."""
    plan = plan_row_expand(src0, src1, op, valid_rows, valid_cols, high_precision)
    return launch(row_expand_kernel, plan, block_size, num_warps)
