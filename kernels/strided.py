"""Elementwise kernels that read each operand through its own strides."""

import math
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from kernelfuzz.kernels.indexing import block_indices, strided_offsets

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

Scalar = bool | int | float


@triton.jit
def compare(a, b, OP: tl.constexpr):
    # A scalar operand arrives in the dtype of the comparison, which may be wider than the tensor's.
    a = a.to(b.dtype)
    if b.dtype == tl.int1:
        a, b = a.to(tl.int8), b.to(tl.int8)
    if OP == "eq":
        result = a == b
    elif OP == "ne":
        result = a != b
    elif OP == "lt":
        result = a < b
    elif OP == "le":
        result = a <= b
    elif OP == "gt":
        result = a > b
    else:
        result = a >= b
    return result


@triton.jit
def binary_kernel(
    a_ptr, b_ptr, out_ptr, count, shape, a_strides, b_strides,
    APPLY: tl.constexpr, OP: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    index = block_indices(BLOCK_SIZE)
    mask = index < count
    a = tl.load(a_ptr + strided_offsets(index, shape, a_strides), mask=mask)
    b = tl.load(b_ptr + strided_offsets(index, shape, b_strides), mask=mask)
    tl.store(out_ptr + index, APPLY(a, b, OP), mask=mask)


@dataclass(frozen=True)
class Plan:
    """Checked operands, and how the kernel walks them."""

    a: torch.Tensor
    b: torch.Tensor
    out: torch.Tensor
    shape: tuple[int, ...]
    a_strides: tuple[int, ...]
    b_strides: tuple[int, ...]
    #: No operand needs coordinates, so the walk has one axis.
    flat: bool


def _plan(a: torch.Tensor, b: torch.Tensor, dtype: torch.dtype) -> Plan:
    out = torch.empty(_broadcast(a, b), dtype=dtype, device=a.device)
    # Strides decide, those of size-1 axes too; `is_contiguous()` would pass over these.
    if all(x.dim() == 0 or (x.shape == out.shape and x.stride() == out.stride()) for x in (a, b)):
        return Plan(a, b, out, (out.numel(),), (min(a.dim(), 1),), (min(b.dim(), 1),), flat=True)
    return Plan(a, b, out, tuple(out.shape), a.expand(out.shape).stride(), b.expand(out.shape).stride(), flat=False)


def _broadcast(a: torch.Tensor, b: torch.Tensor) -> torch.Size:
    try:
        return torch.broadcast_tensors(a, b)[0].shape  # type: ignore[no-any-return]
    except RuntimeError:
        raise ValueError(f"shapes {tuple(a.shape)} and {tuple(b.shape)} do not broadcast") from None


def _scalar_operand(a: torch.Tensor, scalar: Scalar) -> torch.Tensor:
    """The scalar in the dtype that torch compares in. A Python float argument would be cut to float32."""
    if isinstance(scalar, float):
        exact = torch.tensor(scalar, dtype=torch.float64)
        dtype = a.dtype if a.is_floating_point() else torch.float32
    elif isinstance(scalar, int):
        if not -(2**63) <= scalar < 2**63:
            raise ValueError(f"the scalar {scalar} does not fit int64")
        exact = torch.tensor(scalar)
        dtype = exact.dtype if a.dtype == torch.bool else a.dtype
    else:
        raise TypeError(f"b must be a tensor or a Python scalar, not {type(scalar).__name__}")
    if dtype in (torch.float16, torch.bfloat16):
        exact = exact.float()
    return exact.to(dtype).to(a.device)


def _check_dtypes(a: torch.Tensor, b: torch.Tensor) -> None:
    if a.dtype != b.dtype:
        raise TypeError(f"operands must share a dtype, not {a.dtype} and {b.dtype}")


def plan_compare(a: torch.Tensor, b: torch.Tensor | Scalar, op: str) -> Plan:
    if op not in COMPARISONS:
        raise ValueError(f"op must be one of {COMPARISONS}, not {op!r}")
    if isinstance(b, torch.Tensor):
        _check_dtypes(a, b)
        return _plan(a, b, torch.bool)
    return _plan(a, _scalar_operand(a, b), torch.bool)


def launch(plan: Plan, apply: object, op: str, block_size: int, num_warps: int) -> torch.Tensor:
    if count := math.prod(plan.shape):
        binary_kernel[(triton.cdiv(count, block_size),)](
            plan.a, plan.b, plan.out, count, plan.shape, plan.a_strides, plan.b_strides,
            APPLY=apply, OP=op, BLOCK_SIZE=block_size, num_warps=num_warps,
        )  # fmt: skip
    return plan.out


def compare_strided(
    a: torch.Tensor, b: torch.Tensor | Scalar, op: str, *, block_size: int = 1024, num_warps: int = 4
) -> torch.Tensor:
    """`a op b` as bool, with NumPy's broadcasting and torch's rule for scalars."""
    return launch(plan_compare(a, b, op), compare, op, block_size, num_warps)
