"""A CUDA device, running the same compiled kernels that ship."""

import torch

from kernelfuzz.hooks.compiler import start_driver
from kernelfuzz.model.verdict import Verdict


class CudaBackend:
    is_worn = False

    def __init__(self, index: int) -> None:
        self.device = torch.device("cuda", index)
        torch.cuda.set_device(self.device)
        self.allocate(1).fill_(0).cpu()
        start_driver()

    def allocate(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    def begin(self, *, seconds: float, waits: bool) -> None:
        """A GPU always waits for the compiler, and its kernels cannot be given up."""

    def finish(self) -> str | None:
        try:
            torch.cuda.synchronize(self.device)
        except RuntimeError as error:
            return str(error).strip().splitlines()[0]
        return None

    def excuse(self, error: BaseException) -> str | None:
        return None

    def annotate(self, verdict: Verdict) -> Verdict:
        return verdict
