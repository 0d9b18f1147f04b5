"""Fakes the CUDA device where torch itself picks code by device: autocast and `torch.compile`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from kernelfuzz.backends.cpu.fake_cuda.caller import for_the_op, is_faking
from kernelfuzz.model.errors import Unmodelled
from kernelfuzz.patches.torch.patch_function import Function


def fake_dispatch(caution: Callable[[str], None]) -> None:
    """`caution` is called with a reason why the running case might pass here and not on a GPU."""
    torch.compile = for_the_op(_without_inductor(torch.compile, caution), torch.compile)
    _refuse_autocast()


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


def _refuse_autocast() -> None:
    """Makes CUDA autocast unmodelled. It casts only CUDA tensors, and the CPU's autocast covers other functions."""
    create: Function = torch.autocast.__init__
    enter: Function = torch.autocast.__enter__

    @functools.wraps(create)
    def created(
        context: Any, device_type: str, dtype: Any = None, enabled: bool = True, *rest: Any, **more: Any
    ) -> None:
        context._casts_for_cuda = enabled and device_type == "cuda"
        create(context, device_type, dtype, enabled and device_type != "cuda", *rest, **more)

    @functools.wraps(enter)
    def entered(context: Any) -> Any:
        if getattr(context, "_casts_for_cuda", False) and is_faking():
            raise Unmodelled('the CPU does not model torch.autocast("cuda")')
        return enter(context)

    torch.autocast.__init__, torch.autocast.__enter__ = created, entered  # type: ignore[method-assign, assignment]
