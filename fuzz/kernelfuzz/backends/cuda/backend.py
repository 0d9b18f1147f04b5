"""The CUDA backend: runs the compiled kernels that ship, and their checked builds."""

import contextlib
import gc
import math
from collections.abc import Iterator

import torch

from kernelfuzz.backends.cuda.bounds_check.launcher import install_checker
from kernelfuzz.backends.cuda.driver_api import driver
from kernelfuzz.backends.cuda.staging import Staging
from kernelfuzz.backends.cuda.streams import watch_streams
from kernelfuzz.backends.cuda.virtual_memory import VirtualMemory
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.result.verdict import Verdict
from kernelfuzz.patches.triton.compile_cache import compile_once, start_driver, time_loading
from kernelfuzz.sanitizer.call_report import CallReport
from kernelfuzz.sanitizer.redzones import to_numpy
from kernelfuzz.util.limits import BUDGET

#: A large case may take this share of the GPU's free memory. The rest is for the other workers' small cases.
_LARGE_SHARE = 0.75
#: What an executor holds beside torch's allocations, and the least that it may allocate under `--max-memory`.
_CONTEXT_BYTES, _LEAST_SHARE = 3 << 28, 1 << 28
#: After a far or a large case, torch's cache is emptied if it holds more bytes than this. An op that copies a far
#: input's strides allocates gigabytes, which torch would then keep from the other workers.
_MAX_KEPT = 1 << 30


def why_no_driver() -> str | None:
    """Why this GPU gets only red zones and poison, or None if it gets the bounds check and guard pages too."""
    if torch.version.hip:
        return "it is not NVIDIA's"
    return None if driver else "the package cuda-bindings is not installed"


class CudaBackend:
    runs_binaries = True

    def __init__(self, index: int) -> None:
        self.device = torch.device("cuda", index)
        torch.cuda.set_device(self.device)
        torch.zeros(1, device=self.device).cpu()
        start_driver()
        compile_once()
        time_loading()
        self.has_guard_pages = not why_no_driver()
        self._pages = VirtualMemory(self.device) if self.has_guard_pages else None
        self._checker = install_checker(self.device) if self.has_guard_pages else None
        self._staging = Staging(self.device) if self.has_guard_pages else None
        self._took_much = self._has_streams = False
        watch_streams(self._stop_staging)
        self._own_share = math.inf
        if BUDGET.given:
            self._own_share = max(BUDGET.given / 2 / BUDGET.workers - _CONTEXT_BYTES, _LEAST_SHARE)
            self._limit(self._own_share)

    @property
    def formats(self) -> frozenset[str]:
        return frozenset(["tf32"] if torch.backends.cuda.matmul.fp32_precision == "tf32" else [])

    def allocate(self, size: int, *, guard_page: bool = False) -> torch.Tensor:
        raw = self._pages.guard_page(size) if guard_page and self._pages else None
        return torch.empty(size, dtype=torch.uint8, device=self.device) if raw is None else raw

    def allocate_far(self, size: int, touched: Array) -> torch.Tensor:
        self._took_much = True
        if self._pages is None:
            return self.allocate(size)
        try:
            return self._pages.far(size, touched)
        except MemoryError:
            gc.collect()  # An exception's frames may still hold an earlier case's far buffer.
            return self._pages.far(size, touched)

    def allocate_lazily(self, size: int, start: int, pattern: Array) -> None:
        """A GPU fills real memory quickly enough."""

    @contextlib.contextmanager
    def large_case(self) -> Iterator[int]:
        torch.cuda.empty_cache()
        size = int(_LARGE_SHARE * torch.cuda.mem_get_info(self.device)[0])
        size = min(size, BUDGET.large_case) if BUDGET.given else size
        self._limit(torch.cuda.memory_reserved(self.device) + size)
        try:
            yield size
        finally:
            self._took_much = True
            with contextlib.suppress(RuntimeError):  # The case may have left the device unusable.
                self._limit(self._own_share)
                self._release()  # The next large case, in another process, gets a share of what is free.

    def _release(self) -> None:
        if torch.cuda.memory_reserved(self.device) > _MAX_KEPT:
            torch.cuda.empty_cache()

    def _limit(self, size: float) -> None:
        total = torch.cuda.get_device_properties(self.device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(size / total, 1.0), self.device)

    def settle(self) -> None:
        torch.cuda.synchronize(self.device)

    def upload(self, target: torch.Tensor, data: Array) -> None:
        if self._staging and not self._has_streams:
            self._staging.upload(target, data)
        else:
            target.copy_(torch.from_numpy(data))

    def fetch(self, tensor: torch.Tensor) -> Array:
        if self._has_streams:
            torch.cuda.synchronize(self.device)
        return self._staging.fetch(tensor) if self._staging and not self._has_streams else to_numpy(tensor)

    def recycle(self) -> None:
        if self._staging:
            self._staging.clear()

    def align(self, storage: torch.UntypedStorage) -> None:
        """Does nothing, since CUDA's allocator made it."""

    def begin(self, report: CallReport | None, *, seconds: float, waits: bool) -> None:
        """A GPU always waits for the compiler, and its kernels cannot be given up."""
        if self._checker:
            self._checker.report = report

    def end(self) -> None:
        if self._checker:
            self._checker.end()

    def finish(self) -> str | None:
        fatal = None
        try:
            torch.cuda.synchronize(self.device)
        except RuntimeError as error:
            fatal = str(error).strip().splitlines()[0]
        if self._checker:
            self._checker.finish(is_alive=fatal is None)
        return fatal

    def unsupported_reason(self, error: BaseException) -> str | None:
        return None

    def _stop_staging(self) -> None:
        """Falls back to ordinary transfers, since staged copies are ordered with the kernels of one stream only."""
        self._has_streams = True
        torch.cuda.synchronize(self.device)

    def annotate(self, verdict: Verdict) -> Verdict:
        if self._took_much:
            with contextlib.suppress(RuntimeError):  # The case may have left the device unusable.
                self._release()
        self._took_much = False
        return verdict
