"""Fakes the CUDA device where torch itself picks code by device: autocast, `torch.compile` and some sums."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from kernelfuzz.backends.cpu.fake_cuda.autocast import fake_autocast
from kernelfuzz.backends.cpu.fake_cuda.caller import for_the_op
from kernelfuzz.backends.cpu.fake_cuda.wide_sums import widen_sums
from kernelfuzz.patches.torch.patch_function import Function


def fake_dispatch(caution: Callable[[str], None]) -> None:
    """`caution` is called with a reason why the running case might pass here and not on a GPU."""
    torch.compile = for_the_op(_without_inductor(torch.compile, caution), torch.compile)
    fake_autocast()
    widen_sums()
    # oneDNN rounds a recurrent layer's states where no widened run can follow, and crashes on a matrix with far rows.
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]


def _without_inductor(compile: Function, caution: Callable[[str], None]) -> Function:
    """Makes `torch.compile` run eagerly.

    For CPU tensors Inductor writes C++, which is not what ships, and it cannot take a Triton kernel.
    """

    def bypassed(*ignored: object) -> None:
        caution("torch.compile ran eagerly, since Inductor's kernels need a GPU")

    def wrapper(model: Any = None, **options: Any) -> Any:
        if options.get("backend") not in (None, "inductor") or options.get("disable"):
            return compile(model, **options)
        if model is None:
            return wrapper
        if isinstance(model, torch.nn.Module):
            model.register_forward_pre_hook(bypassed)
            return model

        @functools.wraps(model)
        def eager(*args: Any, **kwargs: Any) -> Any:
            bypassed()
            return model(*args, **kwargs)

        return eager

    return wrapper
