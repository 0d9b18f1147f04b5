"""What an executor needs from a device."""

from typing import Protocol

import torch

from kernelfuzz.model.verdict import Verdict


class Backend(Protocol):
    """Built once in each executor, before the op is imported."""

    device: torch.device

    @property
    def is_worn(self) -> bool:
        """Whether the process has grown enough to be replaced."""

    def allocate(self, size: int) -> torch.Tensor:
        """`size` bytes on the device."""

    def begin(self, *, seconds: float, waits: bool) -> None:
        """Before each call of the op. Its kernels may be given up after `seconds`; `waits` is Terms.waits."""

    def finish(self) -> str | None:
        """Waits for launched kernels. If they left this process's device unusable, says what did."""

    def excuse(self, error: BaseException) -> str | None:
        """Why `error` is down to this backend and not to the op, if it is."""

    def annotate(self, verdict: Verdict) -> Verdict:
        """The verdict, with what the backend has learnt about its case."""
