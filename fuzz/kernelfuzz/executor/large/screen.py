"""Compares every element of a large result with the reference's on the device, and picks those to judge on the host."""

import numpy as np
import torch

from kernelfuzz.checks.evidence import Sample
from kernelfuzz.executor.harness.held import Held, tensor_of
from kernelfuzz.model.case.dtypes import Array

#: A result is cut into this many blocks, each of which gives up to two elements. One with no more is taken whole.
_BLOCKS = 1 << 13
#: The elements that are compared at a time. A GPU needs many to be busy, and a core few enough for its cache.
_CHUNK = {"cpu": 1 << 17, "cuda": 1 << 25}


def worst_elements(got: Array, expected: Array) -> Sample:
    """Of each block, the element with the largest error, and the one with the largest for its size."""
    if isinstance(expected, Held) and (rows := expected.rows):
        among = worst_elements(Held.of(rows.of(tensor_of(got))), Held.of(expected.tensor))
        axes = [*np.unravel_index(among.indices, among.shape)]
        axes[rows.axis] = rows.indices[axes[rows.axis]]
        return Sample(got.shape, np.asarray(np.ravel_multi_index(axes, got.shape)))
    if got.size <= 2 * _BLOCKS:
        return Sample(got.shape, np.arange(got.size))
    ours, theirs = tensor_of(got).reshape(-1), tensor_of(expected).reshape(-1)
    width = -(-got.size // _BLOCKS)
    step, picks = max(_CHUNK[ours.device.type] // width, 1) * width, []
    for start in range(0, got.size, step):
        for errors in _errors(ours[start : start + step], theirs[start : start + step].to(ours.device)):
            if rest := -len(errors) % width:
                errors = torch.cat([errors, errors.new_full((rest,), -1)])
            blocks = errors.view(-1, width)
            picks.append(blocks.argmax(1) + torch.arange(start, start + len(errors), width, device=errors.device))
    return Sample(got.shape, np.unique(torch.cat(picks).cpu().numpy()))


def _errors(got: torch.Tensor, expected: torch.Tensor) -> list[torch.Tensor]:
    if not (got.is_floating_point() and expected.is_floating_point()):
        return [(got.long() != expected.long()).float()]
    ours, theirs = got.double(), expected.double()
    errors = (ours - theirs).abs_()
    if not errors.sum().isfinite():
        # A result beyond its dtype is likely to be right, and must not hide the errors beside it.
        beyond = (theirs.abs() > torch.finfo(got.dtype).max) & (ours.isnan() | (ours * theirs == torch.inf))
        is_right = (ours == theirs) | (ours.isnan() & theirs.isnan()) | (beyond & theirs.isfinite())
        errors = errors.nan_to_num_(torch.inf, torch.inf).masked_fill_(is_right, 0)
        theirs = theirs.nan_to_num(1, 1, 1)
    return [errors, errors / theirs.abs().clamp_(min=torch.finfo(got.dtype).smallest_normal)]
