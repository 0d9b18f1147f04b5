"""Finds the elements of a result that nothing wrote. It needs no reference."""

import numpy as np
import torch

from kernelfuzz.checks.evidence import index_text
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.harness.held import tensor_of
from kernelfuzz.executor.oracle.compare import Rerun, as_unwritten
from kernelfuzz.model.case.dtypes import Array, family_of
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.sanitizer.redzones import as_integers

#: On the host, only this many elements at the end of a result are read. A longer one is lazy, and was hardly written.
_HOST_ELEMENTS = 1 << 27
#: A GPU counts on a copy in int64, so a long mask is counted in pieces.
_COUNTED_AT_ONCE = 1 << 24


def find_unwritten(call: Call, rerun: Rerun) -> Failure | None:
    """An element is unwritten if it looks like poison, and does not once fresh memory holds zeros instead."""
    if all(memory.fill is None for memory in call.memories):
        return None
    suspects = {label: mask for label, array in call.arrays.items() if (mask := _like_poison(array)).any()}

    def cured(label: str, again: Call) -> torch.Tensor:
        is_alike = again.forms.get(label) == call.forms[label] and not again.follows_sample
        return suspects[label] & ~_like_poison(again.arrays[label]) if is_alike else suspects[label][:0]

    zeroed = rerun(Poison(fresh=False)) if suspects else call
    for label in suspects:
        if (mask := cured(label, zeroed)).any():
            break
    else:
        return None
    array = call.arrays[label]
    first = np.unravel_index(array.size - len(mask) + int(mask.view(torch.uint8).argmax()), array.shape)
    count = sum(int(piece.count_nonzero()) for piece in mask.split(_COUNTED_AT_ONCE))
    details = (
        f"{count} of {array.size} element(s) hold poison, in shape {array.shape}",
        f"the first is {label}{index_text(np.array(first))}",
    )
    failure = Failure(Kind.UNWRITTEN_OUTPUT, "", details)
    return as_unwritten(failure, call, label, lambda poison: bool(cured(label, rerun(poison)).any()))


def _like_poison(array: Array) -> torch.Tensor:
    flat, dtype = tensor_of(array).reshape(-1), array.dtype.name
    flat = flat[-_HOST_ELEMENTS:] if flat.is_cpu else flat
    if family_of(dtype) == "float":
        return flat.isnan()
    return as_integers(flat) == int.from_bytes([Poison().fresh_byte(dtype)] * array.itemsize, signed=True)
