"""The CPU backend: allocates host memory between guard pages, and has kernels interpreted on it."""

import contextlib
import gc
import math
import mmap
import os
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from kernelfuzz.backends.cpu.fake_cuda.cuda_kernels import run_cuda_kernels
from kernelfuzz.backends.cpu.fake_cuda.device_queries import fake_queries
from kernelfuzz.backends.cpu.fake_cuda.dispatch import fake_dispatch
from kernelfuzz.backends.cpu.fake_cuda.host_tensors import refuse_mixing
from kernelfuzz.backends.cpu.fake_cuda.tensors import fake_tensors
from kernelfuzz.backends.cpu.fake_cuda.unsupported import unsupported_reason
from kernelfuzz.backends.cpu.host_memory import between_guard_pages, repeating
from kernelfuzz.backends.cpu.triton_driver import SoftGpu, install_driver
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.errors import Trap, Unmodelled
from kernelfuzz.model.result.verdict import Status, Verdict
from kernelfuzz.model.target import DEFAULT_TARGET, TARGETS
from kernelfuzz.patches.triton.classify_error import is_compiler_error
from kernelfuzz.sanitizer.call_report import CallReport, Stopped
from kernelfuzz.sanitizer.redzones import FRESH_ALIGNMENT, to_numpy
from kernelfuzz.util.limits import BUDGET, limited_memory

#: A buffer of at least this many bytes is filled lazily.
_LAZY_BYTES = 1 << 27
#: The most memory for a large case. One core could not work through more in the time that a case has.
_MAX_LARGE_BYTES = 1 << 31
#: A far buffer may touch 256 MiB of real memory. One that needs more raises MemoryError.
_MAX_FAR_PAGES = 1 << 16
#: Mapping a buffer and touching its pages costs more than a small case does. So for each size of up to
#: `_MAX_SPARE_PAGES` pages, `_MAX_SPARE` buffers are kept for reuse.
_MAX_SPARE, _MAX_SPARE_PAGES = 8, 32


@cache
def simulate_gpu(target: str) -> SoftGpu:
    """Installs the fake CUDA device in this process and all that it forks. Call it before importing user code."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    fake_queries(TARGETS[target])
    fake_tensors()
    gpu = install_driver(TARGETS[target])
    run_cuda_kernels()
    fake_dispatch(gpu.caution)
    return gpu


def simulate_any_gpu() -> None:
    """As `simulate_gpu`, unless this process has a fake device already."""
    if not simulate_gpu.cache_info().currsize:
        simulate_gpu(DEFAULT_TARGET)


class CpuBackend:
    runs_binaries = has_guard_pages = False
    formats = frozenset[str]()

    def __init__(self, target: str) -> None:
        self.device = torch.device("cpu")
        self._gpu = simulate_gpu(target)
        self._lazy, self._device_bytes = weakref.WeakValueDictionary[int, Array](), TARGETS[target].memory_gib << 30
        self._spare = defaultdict[int, deque[Array]](lambda: deque(maxlen=_MAX_SPARE))

    def allocate(self, size: int, *, guard_page: bool = False) -> torch.Tensor:
        pages = -(-size // mmap.PAGESIZE)
        spare = self._spare[pages]
        whole = spare.pop() if spare else between_guard_pages(pages * mmap.PAGESIZE)
        loan = whole[:size]
        if pages <= _MAX_SPARE_PAGES:
            weakref.finalize(loan, spare.append, whole)
        return torch.frombuffer(loan, dtype=torch.uint8)

    def allocate_far(self, size: int, touched: Array) -> torch.Tensor:
        if np.count_nonzero(np.diff(touched // mmap.PAGESIZE)) > _MAX_FAR_PAGES:
            raise MemoryError
        return torch.frombuffer(between_guard_pages(size, real=0), dtype=torch.uint8)

    def allocate_lazily(self, size: int, start: int, pattern: Array) -> torch.Tensor | None:
        """No more of it is given out than the target has, since a fault at a size that it cannot hold is none."""
        if size < _LAZY_BYTES:
            return None
        if not self._fits(size) and not (gc.collect() and self._fits(size)):
            raise MemoryError
        raw = repeating(size, start, pattern)
        self._lazy[id(raw)] = raw
        return torch.frombuffer(raw, dtype=torch.uint8)

    def _fits(self, size: int) -> bool:
        return size + sum(map(len, self._lazy.values())) <= self._device_bytes

    @contextlib.contextmanager
    def large_case(self) -> Iterator[int]:
        size = min(BUDGET.large_case, _MAX_LARGE_BYTES)
        with limited_memory(size):
            yield size

    def settle(self) -> None:
        """Does nothing, since kernels run as they are launched."""

    def upload(self, target: torch.Tensor, data: Array) -> None:
        target.numpy()[:] = data

    def fetch(self, tensor: torch.Tensor) -> Array:
        return to_numpy(tensor)

    @staticmethod
    def align(storage: torch.UntypedStorage) -> None:
        """The host's allocator aligns to 64 bytes. Sharing moves a storage to whole pages, with all of its views."""
        if storage.data_ptr() % FRESH_ALIGNMENT and storage.resizable():
            storage.share_memory_()

    def begin(self, report: CallReport | None, *, seconds: float, waits: bool) -> None:
        self._gpu.report, self._gpu.seconds, self._gpu.waits, self._gpu.caveat = report, seconds, waits, ""
        refuse_mixing(True)

    def end(self) -> None:
        self._gpu.report, self._gpu.seconds = None, math.inf  # A reference may launch kernels too.
        refuse_mixing(False)

    def finish(self) -> str | None:
        return None

    def recycle(self) -> None:
        """Does nothing, since `fetch` returns copies."""

    def unsupported_reason(self, error: BaseException) -> str | None:
        if isinstance(error, Unmodelled):
            return str(error)
        return None if isinstance(error, Trap | Stopped) or is_compiler_error(error) else unsupported_reason(error)

    def annotate(self, verdict: Verdict) -> Verdict:
        gpu = self._gpu
        verdict = replace(verdict, builds=tuple(gpu.builds.values()), needs_back_end=gpu.needed_back_end)
        if verdict.status is Status.PASSED:
            verdict = replace(verdict, reason=gpu.caveat or verdict.reason)
        gpu.builds, gpu.needed_back_end = {}, False
        return verdict
