"""A CUDA device, running the same compiled kernels that ship."""

import torch

from kernelfuzz.hooks.compiler import start_driver


class CudaBackend:
    def __init__(self, index: int) -> None:
        self.device = torch.device("cuda", index)
        torch.cuda.set_device(self.device)
        self.allocate(1).fill_(0).cpu()
        start_driver()

    def allocate(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    def finish(self) -> str | None:
        try:
            torch.cuda.synchronize(self.device)
        except RuntimeError as error:
            return str(error).strip().splitlines()[0]
        return None

    def excuse(self, error: BaseException) -> str | None:
        return None
