"""Says how a case differs from the nearest of the calls under an op's `recorded`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernelfuzz.model.case.case import Case, leaves
from kernelfuzz.model.case.layout import Shape, row_major
from kernelfuzz.model.case.tensor import Tensor

_TENSOR = re.compile(r"(\w+)(\[[\d, ]*\])(?: strides (\[[\d, ]*\]))?")


def tensor_text(dtype: str, shape: Shape, strides: Shape) -> str:
    """Such as "float32[4, 128]", or "float32[4, 128] strides [1, 4]" if it is not contiguous."""
    return f"{dtype}{[*shape]}" + ("" if tuple(strides) == row_major(shape) else f" strides {[*strides]}")


def difference(recorded: Sequence[Mapping[str, Any]], case: Case) -> str:
    nearest = min(([*_differences(call, case)] for call in recorded), key=len)
    nearest += [f"the gradient of {at} is not contiguous" for at, each in case.upstream.items() if _strides(each)]
    if not nearest:
        return "it has the shapes, dtypes, layouts and options of a recorded call, and other values"
    return f"unlike the nearest recorded call, {'; '.join(nearest)}"


def _strides(tensor: Tensor) -> str | None:
    return None if tensor.layout.strides == row_major(tensor.shape) else str([*tensor.layout.strides])


def _differences(call: Mapping[str, Any], case: Case) -> Iterator[str]:
    theirs = dict(leaves(dict(call)))
    for label, ours in ((label, leaf) for label, leaf in leaves(case.inputs) if label in theirs):
        seen = _TENSOR.fullmatch(str(theirs[label]))
        if not (isinstance(ours, Tensor) and seen):
            own = "a tensor" if isinstance(ours, Tensor) else repr(ours)
            if own != (other := "a tensor" if seen else repr(theirs[label])):
                yield f"{label} is {own}, not {other}"
            continue
        if ours.dtype != seen[1]:
            yield f"{label} is {ours.dtype}, not {seen[1]}"
        if str([*ours.shape]) != seen[2]:
            yield f"{label} has shape {[*ours.shape]}, not {seen[2]}"
        if (strides := _strides(ours)) != seen[3]:
            yield f"{label} has strides {strides}" if strides else f"{label} is contiguous"
        if ours.layout.offset:
            yield f"{label} starts at offset {ours.layout.offset}"
