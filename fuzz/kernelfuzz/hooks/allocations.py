"""Sees the tensors that an op allocates with `torch.empty` and its kin.

The functions are replaced outright, before the op is imported. A TorchFunctionMode would be blind inside
custom ops and `backward`, and a TorchDispatchMode makes `torch.compile` fall back to eager without a word.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.jit._builtins
import torch.utils._device

_UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_INITIALISED = (
    *("zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full"),
    *("clone", "contiguous"),
)


@dataclass
class Allocations:
    """One per executor."""

    #: Gets each new tensor, and whether its contents are undefined. None outside a call of the op.
    listener: Callable[[torch.Tensor, bool], None] | None = None


def watch_allocations() -> Allocations:
    allocations = Allocations()
    # torch 2.11 to 2.13 look factories up by identity, for `with torch.device(...)` and for TorchScript.
    # The first table must hold the originals, and the second our wrappers too.
    torch.utils._device._device_constructors()
    torch.jit._builtins._get_builtin_table()
    for owner in (torch, torch.Tensor):
        for name in (*_UNINITIALISED, *_INITIALISED):
            if hasattr(owner, name):
                wrapper = _watched(getattr(owner, name), allocations, uninitialised=name in _UNINITIALISED)
                setattr(owner, name, wrapper)
                torch.jit._builtins._register_builtin(wrapper, f"aten::{name}")
    for name in ("resize_", "resize_as_"):
        setattr(torch.Tensor, name, _resizable(getattr(torch.Tensor, name), allocations))
    return allocations


def _watched(allocate: Callable[..., Any], allocations: Allocations, *, uninitialised: bool) -> Callable[..., Any]:
    @functools.wraps(allocate)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        tensor = allocate(*args, **kwargs)
        if torch.compiler.is_compiling() or allocations.listener is None:
            return tensor
        is_new = kwargs.get("out") is None and not (args and tensor is args[0])
        if is_new and _is_ordinary(tensor):
            listener, allocations.listener = allocations.listener, None  # The listener allocates too.
            try:
                listener(tensor, uninitialised)
            finally:
                allocations.listener = listener
        return tensor

    return wrapper


def _is_ordinary(tensor: object) -> bool:
    """Whether the tensor has memory of its own, which can be swapped for ours."""
    return (
        type(tensor) is torch.Tensor
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and not torch._is_functional_tensor(tensor)
    )


def _resizable(resize: Callable[..., Any], allocations: Allocations) -> Callable[..., Any]:
    """Guarded storage cannot grow, so a tensor that is resized moves out of it first."""

    @functools.wraps(resize)
    def wrapper(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        try:
            return resize(tensor, *args, **kwargs)
        except RuntimeError as error:
            if allocations.listener is None or "not resizable" not in str(error):
                raise
        tensor.set_(tensor.untyped_storage().clone(), tensor.storage_offset(), (0,), (1,))
        return resize(tensor, *args, **kwargs)

    return wrapper
