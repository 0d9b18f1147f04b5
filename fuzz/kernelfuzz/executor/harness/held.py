"""A large case's results, which stay on the device. The checks get a sample of their elements."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from kernelfuzz.checks.evidence import Sample
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.model.case.dtypes import DTYPES, Array, dtype_name
from kernelfuzz.model.case.layout import Shape
from kernelfuzz.sanitizer.redzones import as_integers, to_numpy, to_torch


@dataclass(frozen=True)
class Rows:
    """Some places along an axis that the inputs with these labels share with all results."""

    axis: int
    length: int
    labels: frozenset[str]
    indices: Array

    def resized(self, shape: Shape, length: int) -> Shape:
        return (*shape[: self.axis], length, *shape[self.axis + 1 :])

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        indices = torch.from_numpy(self.indices.copy()).to(tensor.device)
        return as_integers(tensor).index_select(self.axis, indices).view(tensor.dtype)


class Held(np.ndarray[Any, Any]):
    """Stands in for a tensor among a call's arrays. It has the tensor's shape and dtype, and none of its values."""

    tensor: torch.Tensor
    #: If given, `tensor` has only these rows of the shape.
    rows: Rows | None

    @staticmethod
    def of(tensor: torch.Tensor, rows: Rows | None = None) -> "Held":
        shape = rows.resized(tensor.shape, rows.length) if rows else tuple(tensor.shape)
        held = np.broadcast_to(np.zeros((), DTYPES[dtype_name(tensor.dtype)]), shape).view(Held)
        held.tensor, held.rows = tensor, rows
        return held


def tensor_of(array: Array) -> torch.Tensor:
    return array.tensor if isinstance(array, Held) else to_torch(np.array(array))


def sampled(arrays: Mapping[str, Array], samples: Mapping[str, Sample]) -> dict[str, Array]:
    """The sampled elements of each array, flat. One that has no sample, or has another shape, has none."""

    def elements(array: Array, sample: Sample | None) -> Array:
        if sample is None or sample.shape != array.shape:
            return np.zeros(0, array.dtype)
        words = as_integers(tensor_of(array))
        axes = [*np.unravel_index(sample.indices, sample.shape or (1,))]
        if isinstance(array, Held) and (rows := array.rows):
            axes[rows.axis] = np.searchsorted(rows.indices, axes[rows.axis])
        at = tuple(torch.as_tensor(np.ascontiguousarray(axis), device=words.device) for axis in axes)
        return to_numpy(torch.atleast_1d(words)[at]).view(array.dtype)

    return {label: elements(array, samples.get(label)) for label, array in arrays.items()}


def excerpt(call: Call, samples: Mapping[str, Sample]) -> Call:
    returned, mutated, gradients = (sampled(each, samples) for each in (call.returned, call.mutated, call.gradients))
    return replace(call, returned=returned, mutated=mutated, gradients=gradients)
