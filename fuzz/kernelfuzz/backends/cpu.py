"""Triton's interpreter. It works on host memory directly, so a stray pointer is a real one."""

import ctypes
import linecache
import mmap
import re

import torch

from kernelfuzz.hooks.frames import is_users, raised_at
from kernelfuzz.hooks.interpreter import repair_interpreter
from kernelfuzz.hooks.raised import interpreter_gap
from kernelfuzz.model.errors import describe

#: Inaccessible address space on both sides of a buffer. A store that clears the guard band then
#: crashes its own case, every time. On the heap it would corrupt some later case's memory.
_FENCE = 1 << 24
_PROT_NONE = 0
_WANTS_GPU = re.compile(r"cuda|nvidia|\bgpu|active drivers", re.IGNORECASE)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class CpuBackend:
    def __init__(self) -> None:
        self.device = torch.device("cpu")
        repair_interpreter()

    def allocate(self, size: int) -> torch.Tensor:
        try:
            region = mmap.mmap(-1, size + 2 * _FENCE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError as error:
            raise MemoryError(str(error)) from None
        raw = torch.frombuffer(region, dtype=torch.uint8, count=size, offset=_FENCE)
        end = raw.data_ptr() + size + -size % mmap.PAGESIZE
        for fence in (raw.data_ptr() - _FENCE, end):
            if _libc.mprotect(fence, _FENCE - (mmap.PAGESIZE if fence == end else 0), _PROT_NONE):
                raise MemoryError(f"mprotect failed with errno {ctypes.get_errno()}")
        return raw

    def finish(self) -> str | None:
        return None

    def excuse(self, error: BaseException) -> str | None:
        # `assert x.is_cuda` has no message, so an assertion's own text is evidence too.
        place = next((place for place in raised_at(error) if is_users(place[0])), None)
        text = linecache.getline(*place) if place and isinstance(error, AssertionError) else ""
        if _WANTS_GPU.search(f"{error} {text}"):
            return f"the op needs a GPU ({describe(error)})"
        return interpreter_gap(error)
