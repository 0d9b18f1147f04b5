"""Models what a false `tl.multiple_of`, `tl.max_contiguous` or `tl.max_constancy` does.

Many correct kernels carry a hint that is false for some sizes. It harms only where the compiler, trusting it, moves
several elements with one instruction. So accesses are checked against the compiled widths, not the hints.
"""

from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.parser import Operation
from kernelfuzz.model.errors import Trap, Unmodelled

_HINTS = ("tt.divisibility", "tt.contiguity", "tt.constancy")
_CAUSE = "a tl.multiple_of, tl.max_contiguous or tl.max_constancy is false, and the compiler relies on it"


def has_hint(operation: Operation) -> bool:
    return any(name.startswith(_HINTS) for name in operation.attributes)


def check_vectors(operation: Operation, pointers: Any, mask: Any, width: int) -> None:
    """Along some axis, each run of lanes that makes up `width` bytes must be aligned, adjacent, and masked alike."""
    size = operation.operand_types[0].target.itemsize
    lanes = width // size
    shape = operation.operand_types[0].shape
    axes = [axis - len(shape) for axis, length in enumerate(shape) if lanes > 1 and length >= lanes]
    mask = np.ones(pointers.shape, bool) if mask is None else mask
    aligned = False
    for axis in axes:
        addresses, on = (np.moveaxis(block, axis, -1).reshape(-1, lanes) for block in (pointers, mask))
        addresses = addresses[on[:, 0]]
        if not (addresses[:, 0] % width).any():
            aligned = True
            if (on == on[:, :1]).all() and (np.diff(addresses) == size).all():
                return
    if aligned:
        raise Unmodelled(_CAUSE, operation.site)
    if axes:
        raise Trap("misaligned address", operation.site, f"{_CAUSE}: it moves {width} bytes at once here")
