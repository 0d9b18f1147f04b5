"""Paddle's strided kernels wrote each thread's one-slot operand array at the element's global index."""

import torch
import triton
import triton.language as tl

from kernelfuzz.kernels.indexing import block_indices, strided_offsets
from kernelfuzz.kernels.strided import Plan, Scalar, compare, launch, plan_compare


@triton.jit
def _stage_kernel(x_ptr, slots_ptr, count, shape, strides, BLOCK_SIZE: tl.constexpr):
    index = block_indices(BLOCK_SIZE)
    mask = index < count
    x = tl.load(x_ptr + strided_offsets(index, shape, strides), mask=mask)
    own_slot = slots_ptr + index
    tl.store(own_slot + index, x, mask=mask)  # The fault: the place in a one-slot array is 0.


def _launch_staged(plan: Plan, apply: object, op: str, block_size: int, num_warps: int) -> torch.Tensor:
    count = plan.out.numel()
    if plan.flat or count == 0:
        return launch(plan, apply, op, block_size, num_warps)

    def stage(x: torch.Tensor, strides: tuple[int, ...]) -> tuple[torch.Tensor, tuple[int]]:
        if x.dim() == 0:
            return x, (0,)
        slots = torch.zeros(count, dtype=x.dtype, device=x.device)
        grid = (triton.cdiv(count, block_size),)
        _stage_kernel[grid](x, slots, count, plan.shape, strides, BLOCK_SIZE=block_size, num_warps=num_warps)
        return slots, (1,)

    (a, a_strides), (b, b_strides) = stage(plan.a, plan.a_strides), stage(plan.b, plan.b_strides)
    return launch(Plan(a, b, plan.out, (count,), a_strides, b_strides, flat=True), apply, op, block_size, num_warps)


def compare_strided_local_index(
    a: torch.Tensor, b: torch.Tensor | Scalar, op: str, *, block_size: int = 1024, num_warps: int = 4
) -> torch.Tensor:
    return _launch_staged(plan_compare(a, b, op), compare, op, block_size, num_warps)
