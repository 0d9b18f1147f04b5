"""Notes the variants that an op launches. Its results are rubbish, and nothing is judged by them."""

import contextlib
import hashlib
import multiprocessing
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.nvidia import driver
from triton.compiler import CompiledKernel

from kernelfuzz.backends.cpu.backend import CpuBackend
from kernelfuzz.backends.cpu.fake_cuda.unsupported import StandIn
from kernelfuzz.backends.cuda.bounds_check.builds import checkable, checked_build
from kernelfuzz.backends.cuda.launcher_stubs import share_stubs
from kernelfuzz.model.target import DEFAULT_TARGET, TARGETS
from kernelfuzz.patches.triton.compile_cache import compile_once


class _DryKernel(StandIn, CompiledKernel):  # type: ignore[misc]
    """What `triton.compile` returns here."""

    module = function = packed_metadata = None
    n_regs, n_spills, n_max_threads = 32, 0, 1024

    def __init__(self, launched: list["_DryKernel"], source: Any, target: Any, options: dict[str, Any]) -> None:
        self.src, self.name, self.asm = source, source.name, dict[str, str]()
        self.hash = hashlib.sha256(f"{source.hash()} {options}".encode()).hexdigest()
        self.metadata = SimpleNamespace(**options | {"name": self.name, "target": target, "shared": 0})
        self.target, self.options, self._launched = target, options, launched

    def _init_handles(self) -> None:
        pass

    def run(self, *ignored: object) -> None:
        self._launched.append(self)


class DryBackend(CpuBackend):
    """It may be opened after the op was imported for a real GPU, as long as CUDA has not been started."""

    def __init__(self, target: str) -> None:
        """For an architecture that the fake device lacks, the variants are another's, and none is compiled."""
        #: The launches since this was last emptied.
        self.launched: list[_DryKernel] = []
        self._compiled = set[str]() if target in TARGETS and TARGETS[target].is_nvidia else None
        share_stubs()
        compile_once()
        self._compile = triton.compiler.compile
        super().__init__(target if target in TARGETS else DEFAULT_TARGET)

        def compile(src: Any, target: Any = None, options: dict[str, Any] | None = None, **_: Any) -> _DryKernel:
            return _DryKernel(self.launched, src, target, options or {})

        triton.compile = triton.compiler.compile = compile

    def compile_ahead(self, processes: int) -> None:
        """Starts to compile what was launched, into the caches that executors read. It leaves them the first kernel."""
        if self._compiled is None:
            return
        kernels = [*{kernel.hash: kernel for kernel in self.launched if kernel.hash not in self._compiled}.values()]
        self._compiled.update(kernel.hash for kernel in kernels)
        for first in range(1, min(processes + 1, len(kernels))):
            with contextlib.suppress(OSError):
                multiprocessing.get_context("fork").Process(
                    target=self._build, args=[kernels[first::processes]]
                ).start()

    def _build(self, kernels: Sequence[_DryKernel]) -> None:
        triton.compile = self._compile
        for kernel in kernels:
            with contextlib.suppress(Exception):  # The executor will meet the same error, and judge it.
                built = self._compile(kernel.src, target=kernel.target, options=kernel.options)
                checked_build(checkable(built))
                if torch.backends.cuda.is_built():
                    driver.CudaLauncher(built.src, built.metadata)
