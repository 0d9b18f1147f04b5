"""Keeps a float64 value for each float in host memory, so that a widened call loses no digits when it stores one.

Memory itself gets the rounded value, and keeps its dtype. A shadow counts only while it rounds to what memory holds, so
a write that bypasses it, such as a copy of bytes, costs one rounding and no more.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelfuzz.model.case.dtypes import Array, float_info

#: Shadows are made for this many bytes of memory at a time.
_PAGE = 1024
#: Counts as a dtype of its own: a sum that a loop carries in 16 bits or fewer.
ACCUMULATORS = "narrow accumulators"


@dataclass
class Shadow:
    #: The float dtypes that the call holds as float64.
    dtypes: frozenset[str]
    #: The other float dtypes that it has met.
    spared: set[str] = field(default_factory=set)
    #: The numbers of the pages that have a shadow, in order and with an end mark, and each one's row in `_values`.
    _pages: Array = field(default_factory=lambda: np.array([np.iinfo(np.int64).max]))
    _rows: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    _values: Array = field(default_factory=lambda: np.zeros((1, _PAGE)))

    def widens(self, dtype: str) -> bool:
        if dtype not in self.dtypes and dtype != "float64":
            self.spared.add(dtype)
        return dtype in self.dtypes

    def read(self, addresses: Array, stored: Array) -> Array:
        """The wide values at these addresses, where memory holds `stored`."""
        places = np.searchsorted(self._pages, addresses // _PAGE)
        wide = self._values[self._rows[places], addresses % _PAGE // stored.itemsize]
        is_valid = (self._pages[places] == addresses // _PAGE) & (rounded(wide, stored.dtype) == stored)
        return np.where(is_valid & (wide != 0), wide, stored.astype(np.float64))

    def write(self, addresses: Array, wide: Array, dtype: np.dtype[Any]) -> Array:
        """Returns what memory is to hold."""
        pages = addresses // _PAGE
        self._add(np.unique(pages[self._pages[np.searchsorted(self._pages, pages)] != pages]))
        self._values[self._rows[np.searchsorted(self._pages, pages)], addresses % _PAGE // dtype.itemsize] = wide
        return rounded(wide, dtype)

    def _add(self, pages: Array) -> None:
        if not len(pages):
            return
        count, places = len(self._pages), np.searchsorted(self._pages, pages)
        if count + len(pages) > len(self._values):
            grown = np.zeros((2 * (count + len(pages)), _PAGE))
            grown[:count], self._values = self._values[:count], grown
        self._pages = np.insert(self._pages, places, pages)
        self._rows = np.insert(self._rows, places, count + np.arange(len(pages)))


def rounded(wide: Array, dtype: np.dtype[Any]) -> Array:
    """A kernel's cast to 8 bits saturates."""
    largest = float(float_info(dtype.name).max) if dtype.itemsize == 1 else np.inf
    return np.asarray(np.clip(wide, -largest, largest)).astype(dtype)
