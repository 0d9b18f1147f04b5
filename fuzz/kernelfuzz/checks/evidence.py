"""The data that the checks look at, as plain arrays that are already off the device."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelfuzz.model.case.dtypes import DTYPES, Array
from kernelfuzz.model.case.layout import Layout, Shape
from kernelfuzz.model.result.maps import MAX_COLUMNS, MAX_ROWS, PARTLY, RIGHT, WRONG, StorageMap, WrongMap

#: How many elements a failure's message lists.
SHOWN = 4


@dataclass(frozen=True)
class Memory:
    """One buffer with its red zones, before and after the call, as unsigned integers of the element's size."""

    #: An input's label, or None for a tensor that the op allocated at `site`.
    label: str | None
    site: str | None
    dtype: str
    layout: Layout
    #: The index of the storage's first element in the buffer.
    start: int
    #: The indices of `before` and `after` that belong to the tensor.
    owned: Array | slice
    before: Array
    after: Array
    #: For a far view or an excerpt, which of the buffer's elements `before` and `after` hold. None if they hold all.
    held: Array | None = None
    #: The poison byte that the tensor was filled with, if it was allocated uninitialised.
    fill: int | None = None
    #: Whether it has only a large buffer's changed parts. `owned` is then flat.
    is_excerpt: bool = False
    #: As `owned`, for each other input that is a view of this buffer.
    neighbours: tuple[Array, ...] = ()

    @property
    def holds_poison(self) -> bool:
        """Whether some element still holds the poison that it was filled with."""
        if self.fill is None:
            return False
        return bool((self.after[self.owned] == int.from_bytes([self.fill] * self.after.itemsize)).any())

    @cached_property
    def is_intact(self) -> bool:
        """Whether nothing has changed, apart from the elements of a tensor that the op allocated."""
        parts = (
            [slice(self.owned.start), slice(self.owned.stop, None)] if isinstance(self.owned, slice) else [slice(None)]
        )
        return all(self.before[part].tobytes() == self.after[part].tobytes() for part in parts)

    @cached_property
    def changed(self) -> Array:
        changed: Array = self.before != self.after
        return changed

    def position(self, index: int) -> int:
        """Converts an index into `before` and `after` to a position in the storage."""
        return int(index if self.held is None else self.held[index]) - self.start

    def values(self, raw: Array) -> Array:
        return raw.view(DTYPES[self.dtype])


@dataclass(frozen=True)
class Sample:
    """Some elements of a large result, by their place in row-major order."""

    shape: Shape
    indices: Array

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Output:
    """A result of the op beside the reference's."""

    label: str
    got: Array
    expected: Array
    #: Where `expected` comes from, in the words that a finding uses.
    oracle: str = "the reference"
    is_gradient: bool = False
    #: If given, the arrays are flat and hold only these elements.
    sample: Sample | None = None

    @property
    def size(self) -> int:
        return self.sample.size if self.sample else self.expected.size

    def name_of(self, index: Array) -> str:
        """An element of the arrays, as the result indexes it."""
        if self.sample:
            index = np.array(np.unravel_index(self.sample.indices[index[0]], self.sample.shape))
        return f"{self.label}{index_text(index)}"

    def map_of(self, wrong: Array) -> WrongMap:
        """A cell that has no sampled element that is wrong counts as right."""
        if not self.sample:
            return wrong_map(self.label, wrong)
        columns = (1, *self.sample.shape)[-1]
        grid = self.size // columns, columns
        steps = [-(-length // most) for length, most in zip(grid, (MAX_ROWS, MAX_COLUMNS), strict=True)]
        cells = tuple(index // step for index, step in zip(np.divmod(self.sample.indices, columns), steps, strict=True))
        counts, totals = np.zeros((2, *(-(-length // step) for length, step in zip(grid, steps, strict=True))), int)
        np.add.at(counts, cells, wrong)
        np.add.at(totals, cells, 1)
        return _cells(self.label, self.sample.shape, counts, totals)


def wrong_map(label: str, wrong: Array) -> WrongMap:
    """Scales a mask of wrong elements down to a small grid, for reports."""
    grid = wrong.reshape(-1, (1, *wrong.shape)[-1])
    counts, totals = grid.astype(np.int64), np.ones(grid.shape, np.int64)
    for axis, most in enumerate((MAX_ROWS, MAX_COLUMNS)):
        starts = np.arange(0, grid.shape[axis], -(-grid.shape[axis] // most))
        counts, totals = (np.add.reduceat(array, starts, axis) for array in (counts, totals))
    return _cells(label, wrong.shape, counts, totals)


def _cells(label: str, shape: Shape, counts: Array, totals: Array) -> WrongMap:
    cells = np.where(counts == 0, RIGHT, np.where(counts == totals, WRONG, PARTLY))
    return WrongMap(label, shape, tuple(map("".join, cells)))


def storage_map(name: str, layout: Layout, marks: Iterable[int]) -> StorageMap:
    return StorageMap(name, layout.shape, layout.strides, layout.offset, tuple(marks))


def index_text(index: Array) -> str:
    return f"[{', '.join(map(str, index))}]" if len(index) else "[()]"


def value_text(array: Array, index: Array) -> str:
    value = array[tuple(index)]
    if array.dtype == np.bool_ and (byte := array.view(np.uint8)[tuple(index)]) > 1:
        return f"the byte {byte:#04x}"
    return str(value)
