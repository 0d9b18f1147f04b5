"""Where a tensor's elements lie in its storage."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from operator import mul

import numpy as np

from kernelfuzz.model.case.dtypes import Array, bits

Shape = tuple[int, ...]

#: A storage of more elements is far, and is never allocated whole: only the memory around the view's elements is real.
MAX_DENSE = 1 << 28
#: That takes this many times the view's elements too. A view with smaller gaps is only large.
_SPARSE = 64
#: `holds` sorts the positions of a sparse view up to this many elements, at some forty bytes each. It checks a larger
#: view by writing it to a scratch storage.
_SORTED_ELEMENTS = 1 << 20


def nonzero_numel(shape: Iterable[int]) -> int:
    """The number of elements, with an empty axis counted as 1."""
    return math.prod([size for size in shape if size > 1])


def row_major(shape: Shape) -> Shape:
    """The strides that torch gives a new tensor."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


@dataclass(frozen=True)
class Layout:
    """A view's shape, strides and offset. Strides and offset count elements, as in torch, and are never negative."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def contiguous(cls, shape: Shape) -> "Layout":
        return cls(shape, row_major(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def storage_size(self) -> int:
        """The elements that a storage needs to hold this view."""
        if self.size == 0:
            return self.offset
        return self.offset + 1 + sum(map(mul, self.shape, self.strides)) - sum(self.strides)

    @property
    def is_far(self) -> bool:
        return (storage := self.storage_size) > MAX_DENSE and storage > _SPARSE * self.size

    def transforms(self) -> frozenset[str]:
        """The names of the transforms that this layout shows, such as "padded". A contiguous one has none."""
        found = {"offset"} if self.offset else set()
        if self.size == 0:
            return frozenset(found)
        axes = list(zip(self.strides, self.shape, strict=True))
        moving, extent = [(stride, size) for stride, size in axes if size > 1 and stride], 1
        for stride, size in sorted(moving):
            if stride != extent:
                found.add("overlapping" if stride < extent else "stepped" if extent == 1 else "padded")
            extent = stride * size
        facts = {
            "permuted": any(outer < inner for (outer, _), (inner, _) in pairwise(moving)),
            "broadcast": any(size > 1 and not stride for stride, size in axes),
            "unit-strides": any(
                size == 1 and stride not in (usual, inner * length)
                for (stride, size), usual, (inner, length) in zip(
                    axes, row_major(self.shape), [*axes[1:], (1, 1)], strict=False
                )
            ),
            "far": self.is_far,
        }
        return frozenset(found | {name for name, is_true in facts.items() if is_true})

    def with_near_rows(self, room: int = 0) -> "Layout":
        """The same layout with its long gaps shortened. Strides keep their value modulo 16, and so the kernel variant.

        The gaps along one axis may add up to `room` more elements.
        """
        strides, extent = list(self.strides), 1
        for axis in sorted(range(len(strides)), key=strides.__getitem__):
            if self.shape[axis] > 1:
                least = extent + 16 + room // self.shape[axis]
                strides[axis] = min(strides[axis], least + (strides[axis] - least) % 16)
                extent += strides[axis] * (self.shape[axis] - 1)
        return Layout(self.shape, tuple(strides), min(self.offset, 64 + self.offset % 16))

    def positions(self) -> Array:
        """Each element's index in the storage, in the view's shape."""
        if self.size == 0:
            return np.zeros(self.shape, np.int64)
        index = np.array(self.offset, np.int64)
        for size, stride in zip(self.shape, self.strides, strict=True):
            index = index[..., None] + np.arange(size, dtype=np.int64) * stride
        return index

    def overlaps(self) -> bool:
        """Whether two elements share an address. Axes that interleave count as doing so in a large view."""
        if self.size < 2:
            return False
        extent = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride < extent:
                return not stride or self.size > _SORTED_ELEMENTS or np.unique(self.positions()).size < self.size
            extent += stride * (size - 1)
        return False

    def nearest(self, position: int) -> tuple[Shape, int]:
        """The index and the position of the element that is nearest to a position. Of two, it is the earlier."""
        if self.size <= _SORTED_ELEMENTS:
            positions = self.positions()
            index = np.unravel_index(np.argmin(np.abs(position - 0.25 - positions)), self.shape)
            return tuple(map(int, index)), int(positions[index])
        steps, rest = [0] * len(self.shape), position - self.offset
        for axis in sorted(range(len(steps)), key=self.strides.__getitem__, reverse=True):
            steps[axis] = min(max(rest // self.strides[axis], 0), self.shape[axis] - 1) if self.strides[axis] else 0
            rest -= steps[axis] * self.strides[axis]
        return tuple(steps), position - rest

    def as_stored(self, values: Array) -> Array:
        """What the view holds once `values` are written to it: where elements overlap, the first wins."""
        if not self.overlaps():
            return values.reshape(self.shape)
        _, first, owner = np.unique(self.positions().ravel(), return_index=True, return_inverse=True)
        stored: Array = values.ravel()[first[owner]].reshape(self.shape)
        return stored

    def holds(self, values: Array) -> bool:
        """Whether `values` agree wherever the view overlaps itself."""
        if not self.transforms() & {"broadcast", "overlapping"}:
            return True
        if (span := self.storage_size - self.offset) > 8 * self.size and self.size <= _SORTED_ELEMENTS:
            return self.as_stored(values).tobytes() == values.tobytes()
        given = bits(np.ascontiguousarray(values)).reshape(self.shape)
        steps = [stride * given.itemsize * (size > 1) for stride, size in zip(self.strides, self.shape, strict=True)]
        view = np.ndarray(self.shape, given.dtype, np.empty(span, given.dtype), strides=steps)
        view[...] = given
        return np.array_equal(view, given)
