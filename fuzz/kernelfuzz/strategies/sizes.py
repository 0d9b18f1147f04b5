"""Maps a drawn byte to a size in a range: mostly small, often at an edge, and any size eventually."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.byte_choices import BYTE_VALUES, pick

#: How many of a byte's 256 values give the eight smallest sizes, the edges (around powers of two, and the range's top),
#: and sizes next to landmarks. The rest are spread geometrically over the range. Small sizes are cheap to run and edges
#: are where masks go wrong; each value given to them is one fewer for the sizes in between.
_SMALL_OUTCOMES = 112
_EDGE_OUTCOMES = 56
_LANDMARK_OUTCOMES = 42
#: One empty axis empties the whole tensor, so 0 gets few of the byte's values.
_ZERO_OUTCOMES = 8


@dataclass(frozen=True)
class Sizes:
    """An inclusive range, or the listed `values` in it."""

    low: int
    high: int
    values: tuple[int, ...] = ()
    #: The constants in the op's code. Sizes next to them are drawn as often as those next to a power of two.
    landmarks: tuple[int, ...] = ()

    @staticmethod
    def parse(name: str, given: object) -> "Sizes":
        items: list[Any] = list(given) if isinstance(given, tuple | list | range) else [given]
        if items and all(isinstance(item, int | np.integer) and item >= 0 for item in items):
            numbers = [int(item) for item in items]
            if not isinstance(given, tuple):
                return Sizes(min(numbers), max(numbers), tuple(sorted(numbers)))
            if len(numbers) == 2 and numbers[0] <= numbers[1]:
                return Sizes(numbers[0], numbers[1])
        raise DeclarationError(
            f"sizes[{name!r}]={given!r} is not a set of sizes. Give a tuple (low, high) "
            "with 0 <= low <= high, or a list of the values."
        )

    def choose(self, byte: int, fine: int = 0, room: int | None = None) -> int:
        """Returns a size that grows with `byte`, and exceeds `room` only if the smallest size does.

        A wide range has more sizes than a byte has values; `fine` picks among the sizes that share one.
        """
        if self.values:
            size = pick(byte, self.values)
        else:
            start, width = self._outcomes[byte]
            size = start + fine % width
        if room is None or size <= room:
            return size
        return self.at_most(room).choose(byte, fine)

    def at_most(self, high: int) -> "Sizes":
        """The sizes up to `high`, or only the smallest if there are none."""
        return self.within(0, high) or Sizes(self.low, self.low)

    def least_from(self, size: int) -> int:
        """The least size from `size` on, or else the greatest."""
        return above.low if (above := self.within(size, self.high)) else self.high

    def nearest(self, size: int) -> int:
        if self.values:
            return min(self.values, key=lambda value: abs(value - size))
        return min(max(size, self.low), self.high)

    def within(self, low: int, high: int) -> "Sizes | None":
        """The sizes from `low` to `high`, or None if there are none."""
        low, high = max(low, self.low), min(high, self.high)
        if not self.values:
            return Sizes(low, high, (), self.landmarks) if low <= high else None
        values = tuple(value for value in self.values if low <= value <= high)
        return Sizes(values[0], values[-1], values) if values else None

    @property
    def widest_side(self) -> int:
        """The most sizes that share one value of the byte. Above 1, `choose` needs `fine`."""
        return 1 if self.values else _widest_outcome(self.low, self.high, self.landmarks)

    @cached_property
    def _outcomes(self) -> list[tuple[int, int]]:
        return _outcomes(self.low, self.high, self.landmarks)


DEFAULT_SIZES = Sizes(1, 64)
DEFAULT_RANKS = Sizes(0, 3)


@lru_cache(maxsize=1024)
def _widest_outcome(low: int, high: int, landmarks: tuple[int, ...]) -> int:
    return max(width for _, width in _outcomes(low, high, landmarks))


@lru_cache(maxsize=1024)
def _outcomes(low: int, high: int, landmarks: tuple[int, ...]) -> list[tuple[int, int]]:
    """For each value of a byte, in rising order, its first size and how many sizes it covers."""
    if high == 0:
        return [(0, 1)] * BYTE_VALUES
    first = max(low, 1)
    small = range(first, min(first + 8, high + 1))
    # Block sizes are powers of two, and masks go wrong one to either side of them.
    near = {(1 << power) + step for power in range(3, high.bit_length() + 1) for step in (-1, 0, 1)}
    edges = sorted(size for size in near | {high - 1, high} if first <= size <= high)
    sizes = [0] * (_ZERO_OUTCOMES if low == 0 else 0)
    sizes += [small[int(len(small) * (index / _SMALL_OUTCOMES) ** 1.5)] for index in range(_SMALL_OUTCOMES)]
    sizes += [edges[index * (len(edges) - 1) // (_EDGE_OUTCOMES - 1)] for index in range(_EDGE_OUTCOMES)]
    near_landmarks = sorted(
        {landmark + step for landmark in landmarks for step in (-1, 0, 1) if first <= landmark + step <= high}
    )
    if len(near_landmarks) > _LANDMARK_OUTCOMES:  # Too many: keep the size just past each, where a new path begins.
        near_landmarks = [landmark + 1 for landmark in landmarks if first <= landmark < high] or near_landmarks
    count = min(_LANDMARK_OUTCOMES, 3 * len(near_landmarks))
    sizes += [near_landmarks[index * len(near_landmarks) // count] for index in range(count)]
    cuts = [int(cut) for cut in np.geomspace(first, high + 1, BYTE_VALUES - len(sizes) + 1)]
    spans = [(start, max(stop - start, 1)) for start, stop in zip(cuts[:-1], [*cuts[1:-1], high + 1], strict=True)]
    return sorted([(size, 1) for size in sizes] + spans)
