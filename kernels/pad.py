"""`torch.nn.functional.pad` as one gather: each output element computes where it comes from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from kernelfuzz.kernels.arguments import as_int, fill_like
from kernelfuzz.kernels.indexing import block_indices

MODES = ("constant", "reflect", "replicate", "circular")


@triton.jit
def pad_kernel(
    x_ptr, fill_ptr, out_ptr, count, out_shape, x_shape, x_strides, lefts, starts, kept,
    MODE: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    index = block_indices(BLOCK_SIZE)
    mask = index < count
    rest, offsets, from_x = index, index * 0, mask
    for axis in tl.static_range(len(out_shape) - 1, -1, -1):
        source = rest % out_shape[axis] - lefts[axis]
        rest = rest // out_shape[axis]
        if MODE == "constant":
            from_x = from_x & (source >= 0) & (source < x_shape[axis])
        elif MODE == "reflect":
            source = tl.abs(source)
            source = x_shape[axis] - 1 - tl.abs(source - x_shape[axis] + 1)
        elif MODE == "replicate":
            source = tl.minimum(tl.maximum(source, 0), x_shape[axis] - 1)
        else:
            # A pad is at most one turn, so adding a turn keeps the remainder from being negative.
            source = starts[axis] + (source - starts[axis] + kept[axis]) % kept[axis]
        offsets += source * x_strides[axis]
    values = tl.load(x_ptr + offsets, mask=from_x)
    if MODE == "constant":
        values = tl.where(from_x, values, tl.load(fill_ptr))
    tl.store(out_ptr + index, values, mask=mask)


@dataclass(frozen=True)
class Plan:
    """Checked arguments. Each tuple has an entry for every axis, first axis first."""

    x: torch.Tensor
    out: torch.Tensor
    mode: str
    fill: torch.Tensor | None
    lefts: tuple[int, ...]
    #: The part of each axis that cropping leaves, around which circular mode wraps.
    starts: tuple[int, ...]
    kept: tuple[int, ...]


def plan_pad(x: torch.Tensor, pads: Sequence[Any], mode: str = "constant", value: float | None = None) -> Plan:
    entries = [as_int("a pad", entry) for entry in pads]
    padded, odd = divmod(len(entries), 2)
    if odd or padded > x.dim():
        raise ValueError(f"pads must be one pair for each of at most {x.dim()} axes, not {len(entries)} numbers")
    _check_mode(x, padded, mode, value)
    pairs = [(0, 0)] * (x.dim() - padded) + list(zip(entries[::2], entries[1::2], strict=True))[::-1]
    axes = [(size, left, right) for size, (left, right) in zip(x.shape, pairs, strict=True)]
    for axis in axes[x.dim() - padded :]:
        _check_axis(mode, *axis)
    fill = fill_like(x, value or 0) if mode == "constant" else None
    out = x.new_empty([sum(axis) for axis in axes])
    axes = axes or [(1, 0, 0)]
    return Plan(
        x=x,
        out=out,
        mode=mode,
        fill=fill,
        lefts=tuple(left for _, left, _ in axes),
        starts=tuple(max(-left, 0) for _, left, _ in axes),
        kept=tuple(_kept(*axis) for axis in axes),
    )


def _kept(size: int, left: int, right: int) -> int:
    return size + min(left, 0) + min(right, 0)


def _check_mode(x: torch.Tensor, padded: int, mode: str, value: float | None) -> None:
    if mode not in MODES:
        raise ValueError(f"mode must be one of {MODES}, not {mode!r}")
    if mode == "constant":
        return
    if value:
        raise ValueError(f"mode {mode} takes no fill value")
    if not (1 <= padded <= 3 and 1 <= x.dim() - padded <= 2):
        raise ValueError(f"mode {mode} pads 1 to 3 axes behind 1 or 2 others, not {padded} of {x.dim()}")
    if 0 in x.shape[-padded - 1 :]:
        raise ValueError(f"in mode {mode} only a batch axis may be empty, but the shape is {tuple(x.shape)}")
    if x.dtype == torch.bool and mode != "circular":
        raise TypeError(f"mode {mode} is not defined for bool")


def _check_axis(mode: str, size: int, left: int, right: int) -> None:
    kept, widest = _kept(size, left, right), max(left, right)
    fits = {
        "constant": kept >= 0,
        "reflect": widest < size and size + left + right > 0,
        "replicate": size + left + right > 0,
        "circular": kept > 0 and widest <= kept,
    }
    if not fits[mode]:
        raise ValueError(f"mode {mode} cannot pad an axis of size {size} by ({left}, {right})")


def launch(plan: Plan, block_size: int, num_warps: int) -> torch.Tensor:
    x, out = torch.atleast_1d(plan.x, plan.out)
    # Arguments that a mode does not read are left out, so that they do not multiply the compiled variants.
    window = (plan.starts, plan.kept) if plan.mode == "circular" else (None, None)
    if count := out.numel():
        pad_kernel[(triton.cdiv(count, block_size),)](
            x, plan.fill, out, count, tuple(out.shape), tuple(x.shape), x.stride(), plan.lefts, *window,
            MODE=plan.mode, BLOCK_SIZE=block_size, num_warps=num_warps,
        )  # fmt: skip
    return plan.out


def pad(
    x: torch.Tensor,
    pads: Sequence[Any],
    mode: str = "constant",
    value: float | None = None,
    *,
    block_size: int = 1024,
    num_warps: int = 4,
) -> torch.Tensor:
    """Pads the last axes by (left, right) pairs, last axis first. A negative entry crops."""
    return launch(plan_pad(x, pads, mode, value), block_size, num_warps)
