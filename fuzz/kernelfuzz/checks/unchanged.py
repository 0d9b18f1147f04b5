"""Checks that an input which is not listed under `mutates` keeps its bits and its layout."""

import numpy as np

from kernelfuzz.checks.evidence import SHOWN, Memory, index_text, value_text, wrong_map
from kernelfuzz.model.case.case import argument_of, in_any_step
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure


def check_unchanged(memory: Memory, layout_after: Layout) -> Failure | None:
    if memory.is_intact and layout_after == memory.layout:
        return None
    changed = np.argwhere(memory.changed[memory.owned])
    if len(changed):
        before, after = (memory.values(np.asarray(raw[memory.owned])) for raw in (memory.before, memory.after))
        details = [
            f"{'at least ' * memory.is_excerpt}{len(changed)} of {memory.layout.size} element(s) changed",
            *(
                f"{memory.label}{_place(memory, index)}: was {value_text(before, index)}, is {value_text(after, index)}"
                for index in changed[:SHOWN]
            ),
        ]
    elif layout_after != memory.layout:
        details = [f"it now has shape {layout_after.shape}, strides {layout_after.strides}"]
    else:
        return None
    details.append(f"if the op is meant to write to it, list {argument_of(str(memory.label))!r} under mutates=")
    label = str(memory.label)
    wrong = (
        wrong_map(label, np.asarray(memory.changed[memory.owned])) if len(changed) and not memory.is_excerpt else None
    )
    return Failure(
        Kind.INPUT_MODIFIED, f"input {label} was modified", tuple(details), group=in_any_step(label), wrong=wrong
    )


def _place(memory: Memory, index: Array) -> str:
    if memory.is_excerpt:
        index = np.array(memory.layout.nearest(memory.position(np.asarray(memory.owned)[index[0]]))[0])
    return index_text(index)
