"""What an executor needs from a device."""

from contextlib import AbstractContextManager
from typing import Protocol

import torch

from kernelfuzz.model.result.verdict import Verdict
from kernelfuzz.sanitizer.call_report import CallReport
from kernelfuzz.sanitizer.redzones import Allocator


class Backend(Allocator, Protocol):
    """A device that runs kernels. Each executor builds one, before it imports the op."""

    #: Whether kernels run as binaries. If so, checked builds differ from those that ship, and timing varies by run.
    runs_binaries: bool
    #: Whether `allocate` heeds `guard_page`.
    has_guard_pages: bool

    @property
    def formats(self) -> frozenset[str]:
        """The number formats that torch's own kernels compute in here and that no dtype shows, such as tf32."""

    def large_case(self) -> AbstractContextManager[int]:
        """Limits the device's memory for the block, and gives the bytes that it may take."""

    def settle(self) -> None:
        """Waits until the work on every stream is done."""

    def align(self, storage: torch.UntypedStorage) -> None:
        """Gives a storage that torch allocated a GPU's alignment, before the op learns its address."""

    def begin(self, report: CallReport | None, *, seconds: float, waits: bool) -> None:
        """Runs before each call of the op. Kernels may be given up after `seconds`; `waits` is `CaseOptions.waits`."""

    def end(self) -> None:
        """Runs after each call of the op."""

    def finish(self) -> str | None:
        """Waits for launched kernels, and completes their call reports. If the device is unusable, returns why."""

    def recycle(self) -> None:
        """Allows reuse of the memory behind the arrays that `fetch` has returned, which become invalid."""

    def unsupported_reason(self, error: BaseException) -> str | None:
        """Why `error` is down to this backend and not to the op, if it is."""

    def annotate(self, verdict: Verdict) -> Verdict:
        """The verdict, with what the backend has learnt about its case."""
