"""A large case's results, which stay on the device. The checks get a sample of their elements."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kernelfuzz.checks.evidence import Sample
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.model.case.dtypes import DTYPES, Array, dtype_name
from kernelfuzz.sanitizer.redzones import as_integers, to_numpy, to_torch


class Held(np.ndarray[Any, Any]):
    """Stands in for a tensor among a call's arrays. It has the tensor's shape and dtype, and none of its values."""

    tensor: torch.Tensor

    @staticmethod
    def of(tensor: torch.Tensor) -> "Held":
        held = np.broadcast_to(np.zeros((), DTYPES[dtype_name(tensor.dtype)]), tuple(tensor.shape)).view(Held)
        held.tensor = tensor
        return held


def tensor_of(array: Array) -> torch.Tensor:
    return array.tensor if isinstance(array, Held) else to_torch(np.array(array))


def sampled(arrays: Mapping[str, Array], samples: Mapping[str, Sample]) -> dict[str, Array]:
    """The sampled elements of each array, flat. One that has no sample, or has another shape, has none."""

    def elements(array: Array, sample: Sample | None) -> Array:
        if sample is None or sample.shape != array.shape:
            return np.zeros(0, array.dtype)
        words = as_integers(tensor_of(array))
        axes = np.unravel_index(sample.indices, sample.shape or (1,))
        at = tuple(torch.as_tensor(np.ascontiguousarray(axis), device=words.device) for axis in axes)
        return to_numpy(torch.atleast_1d(words)[at]).view(array.dtype)

    return {label: elements(array, samples.get(label)) for label, array in arrays.items()}


def excerpt(call: Call, samples: Mapping[str, Sample]) -> Call:
    returned, mutated, gradients = (sampled(each, samples) for each in (call.returned, call.mutated, call.gradients))
    return replace(call, returned=returned, mutated=mutated, gradients=gradients)
