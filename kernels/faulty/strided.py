"""Paddle's strided kernels wrote each thread's one-slot operand array at the element's global index."""

from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl

from kernelfuzz.kernels.indexing import block_indices, strided_offsets
from kernelfuzz.kernels.strided import Operand, Plan, launch, plan_compare, plan_elementwise


@triton.jit
def _stage_kernel(x_ptr, slots_ptr, count, shape, strides, BLOCK_SIZE: tl.constexpr):
    index = block_indices(BLOCK_SIZE)
    mask = index < count
    x = tl.load(x_ptr + strided_offsets(index, shape, strides), mask=mask)
    own_slot = slots_ptr + index
    tl.store(own_slot + index, x, mask=mask)  # The fault: the place in a one-slot array is 0.


def _launch_staged(plan: Plan, block_size: int, num_warps: int) -> torch.Tensor:
    count = plan.out.numel()
    if plan.flat or count == 0:
        return launch(plan, block_size, num_warps)

    def stage(x: Operand) -> Operand:
        if x.tensor.dim() == 0:
            return Operand(x.tensor, (0,))
        slots = x.tensor.new_zeros(count)
        grid = (triton.cdiv(count, block_size),)
        _stage_kernel[grid](x.tensor, slots, count, plan.shape, x.strides, BLOCK_SIZE=block_size, num_warps=num_warps)
        return Operand(slots, (1,))

    return launch(replace(plan, operands=[stage(x) for x in plan.operands], shape=(count,)), block_size, num_warps)


def compare_strided_local_index(*, block_size: int, num_warps: int, **arguments: Any) -> torch.Tensor:
    return _launch_staged(plan_compare(**arguments), block_size, num_warps)


def elementwise_strided_local_index(*, block_size: int, num_warps: int, **arguments: Any) -> torch.Tensor:
    return _launch_staged(plan_elementwise(**arguments), block_size, num_warps)
