"""Interprets kernels on host memory, so a stray pointer is a real one."""

import ctypes
import math
import mmap
from dataclasses import replace
from functools import cache

import torch

from kernelfuzz.hooks.driver import SoftGpu, install_driver
from kernelfuzz.hooks.interpreter.launch import Trap, Unmodelled
from kernelfuzz.hooks.pretence.dispatch import pretend_dispatch
from kernelfuzz.hooks.pretence.excuses import excuse
from kernelfuzz.hooks.pretence.queries import pretend_queries
from kernelfuzz.hooks.pretence.tensors import pretend_tensors
from kernelfuzz.hooks.raised import is_compilers
from kernelfuzz.model.target import TARGETS
from kernelfuzz.model.verdict import Status, Verdict

#: Inaccessible address space on both sides of a buffer. A store that clears the guard band then
#: crashes its own case, every time. On the heap it would corrupt some later case's memory.
_FENCE = 1 << 24
_PROT_NONE = 0
#: A specialisation holds about 0.2 MB for good.
_MAX_KERNELS = 1500

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


@cache
def simulate_gpu(target: str) -> SoftGpu:
    """For this process and all that it forks. It must come before the user's code is imported."""
    pretend_queries(TARGETS[target])
    pretend_tensors()
    gpu = install_driver(TARGETS[target])
    pretend_dispatch(gpu.caution)
    return gpu


class CpuBackend:
    def __init__(self, target: str) -> None:
        self.device = torch.device("cpu")
        self._gpu = simulate_gpu(target)

    @property
    def is_worn(self) -> bool:
        return self._gpu.kernels > _MAX_KERNELS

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

    def begin(self, *, seconds: float, waits: bool) -> None:
        self._gpu.seconds, self._gpu.waits, self._gpu.caveat = seconds, waits, ""

    def finish(self) -> str | None:
        self._gpu.seconds = math.inf  # A reference may launch kernels too.
        return None

    def excuse(self, error: BaseException) -> str | None:
        if isinstance(error, Unmodelled):
            return str(error)
        return None if isinstance(error, Trap) or is_compilers(error) else excuse(error)

    def annotate(self, verdict: Verdict) -> Verdict:
        gpu = self._gpu
        verdict = replace(verdict, builds=tuple(gpu.builds.values()), needs_back_end=gpu.needed_back_end)
        if verdict.status is Status.PASSED:
            verdict = replace(verdict, reason=gpu.caveat)
        gpu.builds, gpu.needed_back_end = {}, False
        return verdict
