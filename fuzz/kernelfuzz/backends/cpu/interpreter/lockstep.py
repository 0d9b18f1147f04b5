"""Lets many programs run in lockstep, with each value that differs among them as one array.

Such a value has a leading axis of programs. The outcome must be that of running them one after another, so their stores
are logged, and are undone if the programs part ways, meet at an address, or go wrong in any way.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kernelfuzz.model.case.dtypes import Array

#: The most lanes that one lockstep run may log, at some forty bytes each.
_MAX_LANES = 1 << 22


class Apart(Exception):
    """The programs cannot go on in lockstep. Those with equal `keys` may, if there are any."""

    def __init__(self, keys: Array | None = None) -> None:
        self.keys = keys


def common(*values: Any) -> list[Any]:
    """The scalars that steer a branch or a loop, which must be the same for all programs."""
    if not any(value.ndim for value in values):
        return [*values]
    columns = np.stack(np.broadcast_arrays(*values), 1)
    if (columns != columns[0]).any():
        raise Apart(np.unique(columns, axis=0, return_inverse=True)[1].ravel())
    return [value[0] if value.ndim else value for value in values]


class Touch(NamedTuple):
    """One access of all programs to memory that the kernel writes to."""

    access: Any
    addresses: Array
    #: How many of the addresses each program has.
    counts: Array
    #: For a store: the values that it found and those that it left, and the function that puts the former back.
    old: Array | None = None
    new: Array | None = None
    undo: Callable[[], None] | None = None


@dataclass
class Lockstep:
    """The log of one run in lockstep."""

    programs: int
    touches: list[Touch] = field(default_factory=list)
    _lanes: int = 0

    def log(self, touch: Touch) -> None:
        self.touches.append(touch)
        self._lanes += len(touch.addresses)
        if self._lanes > _MAX_LANES:
            raise Apart(np.arange(self.programs) * 8 // self.programs)

    def undo(self) -> None:
        for touch in reversed(self.touches):
            if touch.undo:
                touch.undo()

    def check_apart(self) -> None:
        """Raises if one program wrote to an address that another touched. Their order may then matter."""
        touches = [touch for touch in self.touches if len(touch.addresses)]
        stores = [touch.addresses for touch in touches if touch.new is not None]
        if not stores or (len(touches) == 1 and (stores[0][1:] > stores[0][:-1]).all()):
            return
        addresses = np.concatenate([touch.addresses for touch in touches])
        owners = np.concatenate([np.repeat(np.arange(self.programs), touch.counts) for touch in touches])
        shift, lowest = self.programs.bit_length(), addresses.min()
        keys = np.sort((addresses - lowest) << shift | owners)
        differing = keys[1:] ^ keys[:-1]
        shared = (keys[1:][(differing > 0) & (differing >> shift == 0)] >> shift) + lowest
        if len(shared) and np.isin(shared, np.concatenate(stores)).any():
            raise Apart
