"""The device memory through which the host and `kf_check` in check.ptx talk. Offsets count from the table.

| -131072 | 64 KiB of junk, where stray writes go                                              |
|  -65536 | zeros, where stray loads go                                                        |
|  -32800 | the log: 1,024 of key, address, and as 32 bits each the site and the program id     |
|     -16 | the best key so far, and how many entries the log has                              |
|       0 | where the regions end, a spare word, and the keys' top bits for loads and writes    |
|      32 | for each region: the bases that may reach it, first, run, and where its axes are    |
|         | the axes: stride and count                                                         |
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from kernelfuzz.hooks.gpu.cuda import call, driver
from kernelfuzz.model.region import Region

_FRONT, _LOG, _LOG_ENTRIES = 131072, 32800, 1024
_SIZE = 1 << 20
_ENTRY = np.dtype([("key", "u8"), ("address", "i8"), ("site", "u4"), ("program", "u4", 3)])
_LAUNCH_SHIFT, _SKIPPED = 46, 1 << 62
MAX_LAUNCHES = 1 << 16
_ANY_BASE = (0, 2**63)


class Logged(NamedTuple):
    launch: int
    site: int
    program: tuple[int, ...]
    address: int


class Table:
    def __init__(self, device: torch.device) -> None:
        self._memory = torch.zeros(_FRONT + _SIZE, dtype=torch.uint8, device=device)
        self.address = self._memory.data_ptr() + _FRONT

    def show(self, launch: int, skipped: Sequence[bool], own: list[Region], shared: list[Region], stream: int) -> bool:
        """For the launches that follow on `stream`. False if there is no room.

        `skipped` is for loads and for writes. Any pointer may reach the `shared` regions.
        """
        end = axes_end = 32 + 48 * (len(own) + len(shared))
        words = [end, 0, *(_SKIPPED * skip | launch << _LAUNCH_SHIFT for skip in skipped)]
        axes: list[int] = []
        for number, region in enumerate(own + shared):
            bases = region[:2] if number < len(own) else _ANY_BASE
            words += (*bases, region.first, region.run, axes_end, axes_end := axes_end + 16 * len(region.axes))
            for axis in region.axes:
                axes += axis
        if axes_end > _SIZE:
            return False
        # From pageable memory, the copy is staged before the call returns.
        packed = struct.pack(f"{axes_end // 8}Q", *words, *axes)
        call(driver.cuMemcpyHtoDAsync, self.address, packed, axes_end, stream)
        return True

    def drain(self) -> list[Logged]:
        """The strays that were logged, the one to report first. The device must be idle."""
        count = np.zeros(1, np.uint64)
        call(driver.cuMemcpyDtoH, count, self.address - 8, 8)
        if not count[0]:
            return []
        log = self._memory[_FRONT - _LOG :][: min(int(count[0]), _LOG_ENTRIES) * _ENTRY.itemsize]
        entries = np.sort(log.cpu().numpy().view(_ENTRY), order="key")[::-1].tolist()
        self._memory[:_FRONT].zero_()
        return [
            Logged(~key >> _LAUNCH_SHIFT & MAX_LAUNCHES - 1, site, tuple(program), address)
            for key, address, site, program in entries
        ]
