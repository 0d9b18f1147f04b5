"""The contents of a large buffer, as a recipe. docs/formats.md is the specification, so no bit of it may change."""

from dataclasses import dataclass

import numpy as np

from kernelfuzz.model.case.dtypes import DTYPES, Array, family_of

#: The counter wraps after this many elements. It is whole pages of any dtype, so that one piece of memory can be mapped
#: again and again, and no power of two, so that an offset which is wrong by a tile or by 2^32 finds another value.
PERIOD = 61 * 4096

#: The first position, the position after the last, and their value.
Overlay = tuple[int, int, float]


@dataclass(frozen=True)
class Fill:
    """Gives each position in a buffer a value from `low` to `high`, which the buffer's dtype must hold exactly."""

    low: float
    high: float
    seed: int = 0
    #: Whether floats are rounded to whole numbers.
    whole: bool = False
    #: The share of the elements that get such a value. The others get the one that is nearest to zero.
    density: float = 1.0
    #: Runs of one value, which do not repeat. The last one that has a position wins.
    overlays: tuple[Overlay, ...] = ()

    def at(self, positions: Array, dtype: str) -> Array:
        values = self._counted(positions.ravel() % PERIOD, dtype)
        for start, stop, value in self.overlays:
            values[(positions.ravel() >= start) & (positions.ravel() < stop)] = value
        return values.reshape(positions.shape)

    def period(self, dtype: str, size: int) -> Array:
        """The values that repeat along a buffer of `size` elements, without the overlays."""
        return self._counted(np.arange(min(size, PERIOD)), dtype)

    def _counted(self, counters: Array, dtype: str) -> Array:
        words = _words(self.seed, counters)
        if family_of(dtype) == "float":
            share = _shares(words)
            wide = np.clip(self.low * (1 - share) + self.high * share, self.low, self.high)
            wide = np.rint(wide) if self.whole else wide
            values = (wide if dtype == "float64" else wide.astype(np.float32)).astype(DTYPES[dtype])
        else:
            span = int(self.high) - int(self.low) + 1
            values = ((words % np.uint64(span) if span < 2**64 else words) + np.uint64(int(self.low) % 2**64)).astype(
                dtype
            )
        if self.density < 1:
            values[_shares(_words(self.seed, counters + 2**31)) >= self.density] = min(max(0, self.low), self.high)
        return np.asarray(values)

    def __str__(self) -> str:
        words = f"all {self.low:g}" if self.low == self.high else f"noise from {self.low:g} to {self.high:g}"
        words += " in whole numbers" * self.whole + (
            f", in {self.density:.2g} of the elements" if self.density < 1 else ""
        )
        return words + "".join(f"; {value:g} in storage[{start}:{stop}]" for start, stop, value in self.overlays)


def _words(seed: int, counters: Array) -> Array:
    """SplitMix64's output number `seed * 2^32 + counter`, counted from 0."""
    words = (counters.astype(np.uint64) + np.uint64((seed << 32) + 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    return np.asarray(words ^ words >> np.uint64(31))


def _shares(words: Array) -> Array:
    return np.asarray((words >> np.uint64(40)).astype(np.int32) * 2.0**-24)
