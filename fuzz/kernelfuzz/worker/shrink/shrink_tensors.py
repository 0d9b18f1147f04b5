"""Simplifies a concrete case further than its drawn recipe can: layouts first, then single values.

Only what a tensor's Freedom allows is tried, so the result is still an input that the op declared.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.case.tensor import values_of
from kernelfuzz.strategies.drawn import DrawnTensor, editable
from kernelfuzz.strategies.values import Domain
from kernelfuzz.worker.generate.edit_tensor import other_strides

#: A large tensor is cleared in up to this many pieces, and no finer.
_MAX_PIECES = 32


def shrink_tensors(case: Case, still_fails: Callable[[Case], bool], *, with_values: bool = True) -> Case:
    for label, first in editable(case).items():

        def attempt(tensor: DrawnTensor, label: str = label) -> bool:
            nonlocal case
            candidate = case.with_tensor(label, tensor)
            if not still_fails(candidate):
                return False
            case = candidate
            return True

        tensor = _simplify_layout(first, attempt)
        if with_values:
            _simplify_values(tensor, attempt)
    return case


def _simplify_layout(tensor: DrawnTensor, attempt: Callable[[DrawnTensor], bool]) -> DrawnTensor:
    if tensor.layout.is_far:
        tensor = next(filter(attempt, _with_short_gaps(tensor)), tensor)
    if "contiguous" in tensor.freedom.layouts:
        for layout in _plainer_layouts(tensor.layout):
            if layout != tensor.layout and attempt(candidate := replace(tensor, layout=layout)):
                return candidate
    return tensor


def _with_short_gaps(tensor: DrawnTensor) -> Iterator[DrawnTensor]:
    """Mostly any gap would do, and gigabytes of it mislead the reader."""
    yield from other_strides(tensor, is_written=True)
    close = tensor.layout.with_near_rows()
    if close.transforms() and close.transforms() <= set(tensor.freedom.layouts):
        yield replace(tensor, layout=close)


def _plainer_layouts(layout: Layout) -> Iterator[Layout]:
    contiguous = Layout.contiguous(layout.shape)
    yield contiguous
    if layout.strides != contiguous.strides:
        yield replace(contiguous, offset=layout.offset)
        yield replace(layout, offset=0)


def _simplify_values(tensor: DrawnTensor, attempt: Callable[[DrawnTensor], bool]) -> None:
    domain, count = tensor.freedom.domain, tensor.layout.size
    if domain is None or count == 0:
        return

    def values() -> Array:
        return values_of(tensor).flatten()

    def put(where: slice, new: Array) -> bool:
        nonlocal tensor
        changed = values()
        changed[where] = new
        candidate = replace(tensor, data=tensor.layout.as_stored(changed).tobytes())
        if candidate.data != tensor.data and not attempt(candidate):
            return False
        tensor = candidate
        return True

    zero = domain.clip(np.zeros(1))
    width = count
    while width and count / width <= _MAX_PIECES:
        for start in range(0, count, width):
            put(slice(start, start + width), zero)
        width = (width + 1) // 2 if width > 1 else 0
    remaining = np.flatnonzero(values() != zero)
    for where in [slice(i, i + 1) for i in remaining] if len(remaining) <= _MAX_PIECES else [slice(None)]:
        any(put(where, simpler) for simpler in _simpler_values(values()[where], domain))


def _simpler_values(values: Array, domain: Domain) -> Iterator[Array]:
    wide = np.nan_to_num(values.astype(np.float64))
    for simpler in (np.ones_like(wide), np.sign(wide), np.sign(wide) * 2, np.rint(wide)):
        yield domain.clip(simpler)
