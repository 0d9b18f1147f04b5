"""Two faults of FBGEMM's Triton dense_to_jagged. Both hold only for a packed dense tensor."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch

from kernelfuzz.kernels.jagged import launch, plan_dense_to_jagged


def dense_to_jagged_dense_strides(*, block_size: int, num_warps: int, **arguments: Any) -> torch.Tensor:
    plan = plan_dense_to_jagged(**arguments)
    return launch(replace(plan, out_strides=plan.dense.stride()[-2:]), block_size, num_warps)


def dense_to_jagged_inferred_limit(*, block_size: int, num_warps: int, **arguments: Any) -> torch.Tensor:
    plan = plan_dense_to_jagged(**arguments)
    limits = tuple(outer // max(inner, 1) for outer, inner in pairwise(plan.dense.stride()[:-1]))
    return launch(replace(plan, limits=limits), block_size, num_warps)
