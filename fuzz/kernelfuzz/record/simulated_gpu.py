"""The CPU backend for a recorded program and for trials: it checks nothing, and gives up on launches that take long."""

import atexit
import functools
from collections.abc import Callable
from typing import Any

import torch

from kernelfuzz.backends.cpu.backend import simulate_gpu
from kernelfuzz.backends.cpu.compile_ir import backend_and_context
from kernelfuzz.backends.cpu.triton_driver import SoftGpu
from kernelfuzz.patches.torch.patch_function import Function, replace_function
from kernelfuzz.patches.triton.autotune import pin_autotuners

#: `malloc` maps a larger block afresh, so it holds zeros already, and takes no memory until it is written.
_MAPPED_BYTES = 1 << 25


def lenient_gpu(target: str, on_cut_short: Callable[[], None]) -> SoftGpu:
    """New tensors hold zeros, so that a launch which is cut short leaves no wild indices behind."""
    for name in ("empty", "empty_like", "empty_strided"):
        replace_function(torch, name, _zeroing)
    replace_function(torch.Tensor, "new_empty", _zeroing)
    gpu = simulate_gpu(target)
    gpu.on_cut_short = on_cut_short
    pin_autotuners()
    atexit.register(backend_and_context.cache_clear)  # Triton's bindings would print that the context has leaked.
    return gpu


def _zeroing(allocate: Function) -> Function:
    @functools.wraps(allocate)
    def zeroed(*args: Any, **kwargs: Any) -> Any:
        made = allocate(*args, **kwargs)
        is_plain = not torch.compiler.is_compiling() and type(made) is torch.Tensor and made.layout == torch.strided
        if is_plain and made.is_cpu and (storage := made.untyped_storage()).nbytes() <= _MAPPED_BYTES:
            storage.fill_(0)
        return made

    return zeroed
