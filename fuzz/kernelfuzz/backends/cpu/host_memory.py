"""Maps host memory between guard pages. A page takes memory only once it is touched."""

import contextlib
import ctypes
import math
import mmap
import os

import numpy as np

from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.util.libc import MAP_FIXED, MAP_NORESERVE, PROT_NONE, libc
from kernelfuzz.util.limits import Exemption

#: The guard pages on both sides of a buffer, which cost only address space. A store that clears the red zone then
#: crashes its own case, every time. On the heap it would corrupt some later case's memory.
_GUARD_BYTES = 1 << 24
#: The guard pages before a sparse buffer: as far back as a wrapped offset of 8-byte elements reaches.
_FAR_GUARD_BYTES = 1 << 34
#: A repeating buffer has about this many mappings at most, of the 65,530 that Linux allows a process. Each is at least
#: `_LEAST_PIECE` long, and a buffer whose pieces would be longer than `_LONGEST_PIECE` is refused.
_MAX_MAPPINGS, _LEAST_PIECE, _LONGEST_PIECE = 2048, 1 << 20, 1 << 28
_READ_WRITE, _UNRESERVED = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | MAP_NORESERVE


class _Mapping(mmap.mmap):
    exemption: Exemption | None


def between_guard_pages(size: int, *, real: int | None = None) -> Array:
    """`size` bytes. With `real` the buffer is sparse, and only that many count against a memory limit."""
    is_sparse = real is not None
    front = _FAR_GUARD_BYTES if is_sparse else _GUARD_BYTES
    exemption = None if real is None else Exemption(front + size + _GUARD_BYTES - real)
    try:
        region = _Mapping(-1, front + size + _GUARD_BYTES, flags=_UNRESERVED | mmap.MAP_ANONYMOUS)
    except (OSError, OverflowError) as error:
        raise MemoryError(str(error)) from None
    if is_sparse:
        with contextlib.suppress(OSError):  # A kernel without huge pages does not know the advice.
            region.madvise(mmap.MADV_NOHUGEPAGE)
    raw = np.frombuffer(region, np.uint8, size, front)
    end = raw.ctypes.data + size + -size % mmap.PAGESIZE
    for guard in ((raw.ctypes.data - front, front), (end, _GUARD_BYTES - mmap.PAGESIZE)):
        if libc.mprotect(*guard, PROT_NONE):
            raise MemoryError(f"mprotect failed with errno {ctypes.get_errno()}")
    region.exemption = exemption and Exemption(size - (real or 0))
    return raw


def repeating(size: int, start: int, pattern: Array) -> Array:
    """`size` bytes in which `pattern` repeats from `start`, a multiple of the page size.

    One piece of memory is mapped again and again, and a page is copied when it is first written.
    """
    unit = math.lcm(len(pattern), mmap.PAGESIZE)
    piece = -(-max(size // _MAX_MAPPINGS, _LEAST_PIECE) // unit) * unit
    if piece > _LONGEST_PIECE:
        raise MemoryError
    raw = between_guard_pages(size, real=piece)
    with os.fdopen(os.memfd_create("kernelfuzz"), "wb") as file:
        file.write(np.tile(pattern, piece // len(pattern)).data)
        file.flush()
        for offset in range(start, size, piece):
            address, length = raw.ctypes.data + offset, min(piece, size - offset)
            if libc.mmap(address, length, _READ_WRITE, _UNRESERVED | MAP_FIXED, file.fileno(), 0) != address:
                raise MemoryError(f"mmap failed with errno {ctypes.get_errno()}")
    return raw
