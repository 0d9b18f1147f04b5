"""Three faults of FlagGems' pad, all of them in what the launcher hands to the kernel."""

from dataclasses import replace
from typing import Any

import torch

from kernelfuzz.kernels.pad import launch, plan_pad


def pad_tensor_pads(*, block_size: int, num_warps: int, **arguments: Any) -> torch.Tensor:
    plan = plan_pad(**arguments)
    unconverted = tuple(arguments["pads"][::2])[::-1]
    lefts = plan.lefts[: len(plan.lefts) - len(unconverted)] + unconverted
    return launch(replace(plan, lefts=lefts), block_size, num_warps)


def pad_circular_crop(*, block_size: int, num_warps: int, **arguments: Any) -> torch.Tensor:
    plan = plan_pad(**arguments)
    return launch(replace(plan, starts=(0,) * plan.x.dim(), kept=tuple(plan.x.shape)), block_size, num_warps)


def pad_float32_fill(*, block_size: int, num_warps: int, **arguments: Any) -> torch.Tensor:
    plan = plan_pad(**arguments)
    rounded = torch.tensor([float(arguments.get("value") or 0)], dtype=torch.float64).float()
    return launch(replace(plan, fill=rounded.to(plan.x.dtype).to(plan.x.device)), block_size, num_warps)
