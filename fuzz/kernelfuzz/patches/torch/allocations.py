"""Intercepts the tensors that an op allocates with `torch.empty` and the like. Install it before importing the op."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from kernelfuzz.patches.torch.patch_function import replace_function

_UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "new")
_INITIALISED = (
    *("zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full"),
    *("clone", "contiguous"),
)


@dataclass
class Allocations:
    """Passes the op's new tensors to a listener. There is one per executor."""

    #: Gets each new tensor, and whether its contents are undefined. None outside a call of the op.
    listener: Callable[[torch.Tensor, bool], None] | None = None
    #: Gets a meta tensor for one that memory cannot hold, and whether that is undefined or zeros. Returns a stand-in.
    substitute: Callable[[torch.Tensor, bool], torch.Tensor] | None = None

    def announce(self, tensor: torch.Tensor, *, uninitialised: bool) -> None:
        if listener := self.listener:
            with self.unwatched():  # The listener allocates too.
                listener(tensor, uninitialised)

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        listener, self.listener = self.listener, None
        try:
            yield
        finally:
            self.listener = listener


def watch_allocations() -> Allocations:
    allocations = Allocations()
    for owner in (torch, torch.Tensor):
        for name in (*_UNINITIALISED, *_INITIALISED):
            if hasattr(owner, name):
                replace_function(owner, name, functools.partial(_watched, allocations=allocations, name=name))
    for name in ("resize_", "resize_as_"):
        setattr(torch.Tensor, name, _resizable(getattr(torch.Tensor, name), allocations))
    return allocations


def _watched(allocate: Callable[..., Any], allocations: Allocations, *, name: str) -> Callable[..., Any]:
    @functools.wraps(allocate)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            tensor = allocate(*args, **kwargs)
        except RuntimeError as error:
            is_blank = "empty" in name or "zeros" in name
            if not (allocations.listener and allocations.substitute and is_blank and "allocate memory" in str(error)):
                raise
            with allocations.unwatched():
                return allocations.substitute(allocate(*args, **kwargs | {"device": "meta"}), "empty" in name)
        if torch.compiler.is_compiling() or allocations.listener is None:
            return tensor
        is_new = kwargs.get("out") is None and not (args and tensor is args[0])
        if is_new and _is_ordinary(tensor):
            is_sized = name == "new" and all(isinstance(size, int | torch.Size) for size in args[1:])
            if name != "new" or is_sized:  # Given data instead of sizes, `new` may share its memory.
                allocations.announce(tensor, uninitialised=name in _UNINITIALISED)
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
    """Wraps a resize. A storage with red zones cannot grow, so its tensor first moves to an ordinary one.

    A tensor that was empty counts as a new allocation, and gets red zones.
    """

    @functools.wraps(resize)
    def wrapper(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and _is_ordinary(tensor) and not tensor.untyped_storage().nbytes():
            allocations.announce(resize(tensor, *args, **kwargs), uninitialised=True)
            return tensor
        try:
            return resize(tensor, *args, **kwargs)
        except RuntimeError as error:
            if allocations.listener is None or "not resizable" not in str(error):
                raise
        tensor.set_(tensor.untyped_storage().clone(), tensor.storage_offset(), (0,), (1,))
        return resize(tensor, *args, **kwargs)

    return wrapper
