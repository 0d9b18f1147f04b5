"""Keeps all of a run's processes within its memory budget, by ending the largest before the system has to."""

import contextlib
import os
import signal
import time
from collections import Counter

import psutil

#: Ends a process for its memory. Nothing else sends it, and neither Python nor LLVM catches it.
OVER_BUDGET = signal.SIGPWR
#: Stands for the coordinator, which may be part of a larger program.
_COORDINATOR_BYTES = 1 << 27
#: Kept free for what processes touch between two looks.
_MARGIN_SHARE, _MAX_MARGIN = 0.1, 1 << 30
#: Measuring reads every page table. Unless the limit may be near, it gets this share of the time.
_MEASURING_SHARE = 0.005


class MemoryGuard:
    """Watches this process and its descendants. `look` is cheap, and must be called many times a second."""

    def __init__(self, limit: int) -> None:
        self._limit = limit - _COORDINATOR_BYTES - min(_MARGIN_SHARE * limit, _MAX_MARGIN)
        #: What the run held when it was last measured, and the most that the machine has had available since.
        self._held, self._available = 0, 0
        self._next_measure = 0.0

    def look(self) -> None:
        start, available = time.monotonic(), psutil.virtual_memory().available
        self._available = max(self._available, available)
        if start < self._next_measure and self._held + self._available - available < self._limit:
            return
        groups = Counter[int]()
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(OSError, psutil.Error):
                groups[os.getpgid(process.pid)] += _share_of(process)
        self._held, self._available = _share_of(psutil.Process()) + groups.total(), available
        self._next_measure = start + max(1, (time.monotonic() - start) / _MEASURING_SHARE)
        groups.pop(os.getpgid(0), None)  # A child that has not been given its own yet.
        if groups and self._held > self._limit:
            # A whole group, since a compiler that is ended alone would look as if it had crashed on the kernel.
            ((largest, size),) = groups.most_common(1)
            with contextlib.suppress(OSError):
                os.killpg(largest, OVER_BUDGET)
            self._held -= size


def _share_of(process: psutil.Process) -> int:
    """Its resident bytes, with a page that several processes map divided among them."""
    return int(process.memory_full_info().pss)
