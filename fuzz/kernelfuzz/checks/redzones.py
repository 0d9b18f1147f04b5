"""Checks that no store landed in a red zone, or in a gap between an input's elements."""

import numpy as np

from kernelfuzz.checks.evidence import SHOWN, Memory, storage_map
from kernelfuzz.model.case.case import in_any_step
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure

#: A finding's storage map shows at most this many of the overwritten elements.
_MARKED = 32


def check_redzones(memory: Memory) -> Failure | None:
    if memory.is_intact:
        return None
    oob = memory.changed.copy()
    for elements in (memory.owned, *memory.neighbours):
        oob[elements] = False
    if not oob.any():
        return None
    indices = np.flatnonzero(oob)
    layout, after = memory.layout, memory.values(memory.after)
    victim = memory.label or "a tensor that the op allocated"
    details = [
        f"{len(indices)} element(s) out of bounds of {memory.dtype}, shape {layout.shape}, strides {layout.strides}",
        *(f"{after[index]!s} stored {_place(memory, memory.position(index))}" for index in indices[:SHOWN]),
    ]
    group = in_any_step(memory.label or "") or memory.site or ""
    storage = storage_map(memory.label or "the allocation", layout, map(memory.position, indices[:_MARKED]))
    title = f"store outside {victim}"
    return Failure(Kind.OUT_OF_BOUNDS_WRITE, title, tuple(details), memory.site, group, storage=storage)


def _place(memory: Memory, index: int) -> str:
    layout = memory.layout
    if index < layout.offset:
        return f"{layout.offset - index} before the first element"
    if index >= layout.storage_size:
        return f"{index - layout.storage_size + 1} past the last element"
    return f"in a gap, {index - layout.offset} after the first element"
