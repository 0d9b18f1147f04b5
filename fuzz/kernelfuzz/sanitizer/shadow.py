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
#: Counts as a dtype of its own: a sum in 16 bits or fewer that a loop carries, or that is added to in memory more than
#: `FEW_ADDITIONS` times.
ACCUMULATORS, FEW_ADDITIONS = "narrow accumulators", 4
_CELL = np.dtype([("value", np.float64), ("additions", np.int32)])


@dataclass
class Shadow:
    #: The float dtypes that the call holds as float64.
    dtypes: frozenset[str]
    #: The other float dtypes that it has met.
    spared: set[str] = field(default_factory=set)
    #: The numbers of the pages that have a shadow, in order and with an end mark, and each one's row in `_cells`.
    _pages: Array = field(default_factory=lambda: np.array([np.iinfo(np.int64).max]))
    _rows: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    _cells: Array = field(default_factory=lambda: np.zeros((1, _PAGE), _CELL))

    def widens(self, dtype: str) -> bool:
        if dtype not in self.dtypes and dtype != "float64":
            self.spared.add(dtype)
        return dtype in self.dtypes

    def read(self, addresses: Array, stored: Array) -> tuple[Array, Array]:
        """The wide values at these addresses, where memory holds `stored`, and the additions that have made each."""
        places = np.searchsorted(self._pages, addresses // _PAGE)
        cells = self._cells[self._rows[places], addresses % _PAGE // stored.itemsize]
        wide = cells["value"]
        is_valid = (self._pages[places] == addresses // _PAGE) & (rounded(wide, stored.dtype) == stored) & (wide != 0)
        return np.where(is_valid, wide, stored.astype(np.float64)), np.where(is_valid, cells["additions"], 0)

    def write(self, addresses: Array, wide: Array, dtype: np.dtype[Any], additions: Array | int = 0) -> Array:
        """Returns what memory is to hold."""
        pages, stored = addresses // _PAGE, rounded(wide, dtype)
        if dtype.itemsize <= 2 and np.any(additions > FEW_ADDITIONS) and not self.widens(ACCUMULATORS):
            wide = np.where(additions > FEW_ADDITIONS, stored.astype(np.float64), wide)
        self._add(np.unique(pages[self._pages[np.searchsorted(self._pages, pages)] != pages]))
        places = self._rows[np.searchsorted(self._pages, pages)], addresses % _PAGE // dtype.itemsize
        self._cells["value"][places], self._cells["additions"][places] = wide, additions
        return stored

    def _add(self, pages: Array) -> None:
        if not len(pages):
            return
        count, places = len(self._pages), np.searchsorted(self._pages, pages)
        if count + len(pages) > len(self._cells):
            grown = np.zeros((2 * (count + len(pages)), _PAGE), _CELL)
            grown[:count], self._cells = self._cells[:count], grown
        self._pages = np.insert(self._pages, places, pages)
        self._rows = np.insert(self._rows, places, count + np.arange(len(pages)))


def rounded(wide: Array, dtype: np.dtype[Any]) -> Array:
    """A kernel's cast to 8 bits saturates."""
    largest = float(float_info(dtype.name).max) if dtype.itemsize == 1 else np.inf
    return np.asarray(np.clip(wide, -largest, largest)).astype(dtype)
