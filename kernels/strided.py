"""Elementwise kernels that read each operand through its own strides."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from kernelfuzz.kernels.arguments import narrow
from kernelfuzz.kernels.indexing import block_indices, strided_offsets

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
UNARY = ("logical_not", "negate", "abs")
BINARY = ("logical_and", "logical_or", "logical_xor", "add", "multiply")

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
def elementwise(a, b, OP: tl.constexpr):
    if OP == "logical_not":
        result = a == 0
    elif OP == "logical_xor":
        result = (a != 0) ^ (b != 0)
    elif OP == "logical_and":
        result = (a != 0) & (b != 0)
    elif OP == "logical_or":
        result = (a != 0) | (b != 0)
    elif OP == "add":
        result = a + b
    elif OP == "multiply":
        result = a * b
    elif OP == "abs":
        result = tl.abs(a)
    elif a.dtype.is_floating():
        result = a * -1.0  # `-a` is 0 - a, which loses the sign of zero.
    else:
        result = -a
    return result


@triton.jit
def strided_kernel(
    a_ptr, b_ptr, out_ptr, count, shape, a_strides, b_strides,
    APPLY: tl.constexpr, OP: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    index = block_indices(BLOCK_SIZE)
    mask = index < count
    a = tl.load(a_ptr + strided_offsets(index, shape, a_strides), mask=mask)
    b = a if b_ptr is None else tl.load(b_ptr + strided_offsets(index, shape, b_strides), mask=mask)
    tl.store(out_ptr + index, APPLY(a, b, OP), mask=mask)


@dataclass(frozen=True)
class Operand:
    tensor: torch.Tensor
    #: One for each axis of the plan's shape; 0 where the operand is broadcast.
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    """Checked operands, and how the kernel walks them."""

    apply: object
    op: str
    operands: list[Operand]
    out: torch.Tensor
    shape: tuple[int, ...]
    #: No operand needs coordinates, so the walk has one axis.
    flat: bool


def _plan(apply: object, op: str, tensors: list[torch.Tensor], dtype: torch.dtype) -> Plan:
    out = torch.empty(_broadcast(tensors[0], tensors[-1]), dtype=dtype, device=tensors[0].device)
    # Strides decide, those of size-1 axes too; `is_contiguous()` would pass over these.
    if all(x.dim() == 0 or (x.shape == out.shape and x.stride() == out.stride()) for x in tensors):
        return Plan(apply, op, [Operand(x, (min(x.dim(), 1),)) for x in tensors], out, (out.numel(),), flat=True)
    operands = [Operand(x, x.expand(out.shape).stride()) for x in tensors]
    return Plan(apply, op, operands, out, tuple(out.shape), flat=False)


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
    return narrow(exact, dtype).to(a.device)


def _check_dtypes(a: torch.Tensor, b: torch.Tensor) -> None:
    if a.dtype != b.dtype:
        raise TypeError(f"operands must share a dtype, not {a.dtype} and {b.dtype}")


def plan_compare(a: torch.Tensor, b: torch.Tensor | Scalar, op: str) -> Plan:
    if op not in COMPARISONS:
        raise ValueError(f"op must be one of {COMPARISONS}, not {op!r}")
    if isinstance(b, torch.Tensor):
        _check_dtypes(a, b)
        return _plan(compare, op, [a, b], torch.bool)
    return _plan(compare, op, [a, _scalar_operand(a, b)], torch.bool)


def plan_elementwise(a: torch.Tensor, b: torch.Tensor | None, op: str) -> Plan:
    known = UNARY if b is None else BINARY
    if op not in known:
        raise ValueError(f"with {'one operand' if b is None else 'two operands'}, op must be one of {known}")
    if b is not None:
        _check_dtypes(a, b)
    if a.dtype == torch.bool:
        if op in ("negate", "abs"):
            raise TypeError(f"{op} is not defined for bool")
        op = {"add": "logical_or", "multiply": "logical_and"}.get(op, op)
    return _plan(elementwise, op, [a] if b is None else [a, b], torch.bool if op.startswith("logical") else a.dtype)


def launch(plan: Plan, block_size: int, num_warps: int) -> torch.Tensor:
    a, b = plan.operands[0], plan.operands[1] if len(plan.operands) > 1 else None
    if count := plan.out.numel():
        strided_kernel[(triton.cdiv(count, block_size),)](
            a.tensor, b and b.tensor, plan.out, count, plan.shape, a.strides, b and b.strides,
            APPLY=plan.apply, OP=plan.op, BLOCK_SIZE=block_size, num_warps=num_warps,
        )  # fmt: skip
    return plan.out


def compare_strided(
    a: torch.Tensor, b: torch.Tensor | Scalar, op: str, *, block_size: int = 1024, num_warps: int = 4
) -> torch.Tensor:
    """`a op b` as bool, with NumPy's broadcasting and torch's rule for scalars."""
    return launch(plan_compare(a, b, op), block_size, num_warps)


def elementwise_strided(
    a: torch.Tensor, b: torch.Tensor | None, op: str, *, block_size: int = 1024, num_warps: int = 4
) -> torch.Tensor:
    """One of the BINARY ops with broadcasting, or with `b=None` one of the UNARY ops. Results are torch's."""
    return launch(plan_elementwise(a, b, op), block_size, num_warps)
