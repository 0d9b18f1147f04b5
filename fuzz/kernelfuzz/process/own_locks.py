"""Gives a forked process its own copies of the `multiprocessing` locks that a library has made.

They live in shared memory. Without this, an executor that is killed while it holds one would hang all later ones.
"""

import ctypes
import mmap
import os
import re
from pathlib import Path

from kernelfuzz.util.libc import MAP_FIXED, libc

_COPY = "kernelfuzz-locks"
#: A line of /proc/self/maps for a semaphore that has no name any more, or for our copy of one.
LOCK_MAPPING = re.compile(rf"^(\w+)-(\w+) rw-s .* (?:/dev/shm/sem\.\S+|/memfd:{_COPY}) \(deleted\)$", re.MULTILINE)


def lock_states() -> dict[int, bytes]:
    """The contents of the locks' pages, by their addresses."""
    found = LOCK_MAPPING.findall(Path("/proc/self/maps").read_text(errors="replace"))
    return {int(start, 16): ctypes.string_at(int(start, 16), int(end, 16) - int(start, 16)) for start, end in found}


def take_own_locks(states: dict[int, bytes]) -> None:
    """Maps new memory over them. It is shared too, for processes that the op itself forks."""
    with os.fdopen(os.memfd_create(_COPY), "wb", buffering=0) as file:
        for address, state in states.items():
            offset, flags = file.tell(), mmap.MAP_SHARED | MAP_FIXED
            file.write(state)
            if (
                libc.mmap(address, len(state), mmap.PROT_READ | mmap.PROT_WRITE, flags, file.fileno(), offset)
                != address
            ):
                raise MemoryError(f"mmap failed with errno {ctypes.get_errno()}")
