"""What an executor needs from a device."""

from typing import Protocol

import torch


class Backend(Protocol):
    """Built once in each executor, before the op is imported."""

    device: torch.device

    def allocate(self, size: int) -> torch.Tensor:
        """`size` bytes on the device."""

    def finish(self) -> str | None:
        """Waits for launched kernels. If they left this process's device unusable, says what did."""

    def excuse(self, error: BaseException) -> str | None:
        """Why `error` is down to this backend and not to the op, if it is."""
