"""Tracks the tensors that a GPU machine would have on the host, and refuses what torch and Triton would refuse there.

A host tensor is one that the op made on the host or moved there, or that torch computed from such tensors alone. It is
marked by its class, so that the others, which claim the GPU, cost nothing.
"""

import contextlib
import copy
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernelfuzz.backends.cpu.fake_cuda.caller import is_faking, suspend_fake
from kernelfuzz.backends.cpu.fake_cuda.unsupported import as_on_gpu
from kernelfuzz.util.stack_frames import is_users

#: An attribute of a pinned storage.
_PINNED = "_kernelfuzz_pinned"
#: With the pointwise ones, the functions that are known to want all their tensors on one device. Others may mix.
_ONE_DEVICE = """cat concat concatenate stack hstack vstack matmul mm bmm mv dot addmm baddbmm einsum outer linear
    embedding gather scatter scatter_add scatter_reduce index_select index_add index_copy index_fill take take_along_dim
    masked_fill masked_select masked_scatter where searchsorted bucketize isin equal allclose isclose and or xor mod
    truediv floordiv floor_divide lshift rshift"""
#: These run the op's own code, or hand back a tensor that lives elsewhere.
_NOT_COMPUTING = ("backward", "grad", "__get__", "__set__", "register_hook")
_DATA = vars(torch._C.TensorBase)["data"]
_refusing = [False]


class HostTensor(torch.Tensor):
    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """torch's own wants `new_empty` to keep the class."""
        with torch._C.DisableTorchFunctionSubclass():
            copied = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copied).update(copy.deepcopy(vars(self), memo))
        place_on_host(copied)
        return copied

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is saved as a plain tensor, which is all that `torch.load` takes."""
        with torch._C.DisableTorchFunctionSubclass():
            return self.as_subclass(torch.Tensor).detach().__reduce_ex__(protocol)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        is_computing, is_certain = _is_computing(func), is_tracking()
        with torch._C.DisableTorchFunctionSubclass():
            on_gpu = [tensor for tensor in given if claims_gpu(tensor)]
            is_refusing = is_certain and _refusing[0] and is_users(sys._getframe(1).f_code.co_filename)
            if is_refusing and on_gpu and _must_not_mix(func, given, on_gpu):
                found = "Expected all tensors to be on the same device, but found at least two devices"
                raise as_on_gpu(RuntimeError(f"{found}, cuda:0 and cpu!"))
            stays = is_certain and is_computing and not on_gpu and not _names_a_device(func, kwargs)
            with suspend_fake() if stays else contextlib.nullcontext():
                result = func(*args, **kwargs)
            if stays or _is_own_view(func, result, args):
                for leaf in tree_leaves(result):
                    place_on_host(leaf)
            elif getattr(func, "__self__", None) is _DATA and func.__name__ == "__set__" and on_gpu:
                place_on_gpu(args[0])
        return result


def refuse_mixing(refuses: bool) -> None:
    """For a call of the op alone. Imports and strategies often use host tensors that torch made, which are unmarked."""
    _refusing[0] = refuses


def is_tracking() -> bool:
    """Whether what is computed from a host tensor is marked. It is not below a call that was given one."""
    return is_faking() and (torch._C._is_torch_function_enabled() or bool(torch._C._len_torch_function_stack()))


def claims_gpu(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not isinstance(value, HostTensor) and value.is_cpu


def place_on_host(value: object, *, pinned: bool = False) -> None:
    if isinstance(value, torch.Tensor) and type(value) is torch.Tensor and value.is_cpu:
        value.__class__ = HostTensor
    if pinned and isinstance(value, HostTensor):
        setattr(value.untyped_storage(), _PINNED, True)


def place_on_gpu(tensor: torch.Tensor) -> None:
    if type(tensor) is HostTensor:
        tensor.__class__ = torch.Tensor  # type: ignore[assignment]


def is_pinned(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, HostTensor) and hasattr(tensor.untyped_storage(), _PINNED)


def check_reachable(argument: Any, position: int, name: str) -> None:
    """Raises as Triton's launcher does for a pointer argument that is in pageable host memory."""
    tensor = argument if isinstance(argument, torch.Tensor) else getattr(argument, "base", None)
    if is_faking() and isinstance(tensor, HostTensor) and tensor.numel() and not is_pinned(tensor):
        refusal = f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?)"
        raise as_on_gpu(ValueError(f"{refusal}\n{name} is on the host; is a device= missing?"))


def refusing_gpu_tensors(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a conversion to NumPy."""

    def converted(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if claims_gpu(tensor) and _refusing[0] and is_tracking() and not kwargs.get("force"):
            advice = "Use Tensor.cpu() to copy the tensor to host memory first."
            raise as_on_gpu(TypeError(f"can't convert cuda:0 device type tensor to numpy. {advice}"))
        return convert(tensor, *args, **kwargs)

    return converted


def _is_computing(func: Any) -> bool:
    is_registered = isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return str(func).startswith("aten.") if is_registered else getattr(func, "__name__", "") not in _NOT_COMPUTING


def _names_a_device(func: Any, kwargs: dict[str, Any]) -> bool:
    """Whether `tensors.py` places the result. By now the GPU is called "cpu" too."""
    return kwargs.get("device") is not None or getattr(func, "__name__", "") == "to"


def _is_own_view(func: Any, result: object, args: Any) -> bool:
    """As for `x.T`, `x.data` and `x.view_as(y)`, whose result is where `x` is."""
    if not (isinstance(result, torch.Tensor) and args and isinstance(args[0], HostTensor) and is_faking()):
        return False
    return getattr(func, "__name__", "") in ("__get__", "view_as", "reshape_as", "expand_as")


def _must_not_mix(func: Any, given: list[torch.Tensor], on_gpu: list[torch.Tensor]) -> bool:
    """A host tensor without dimensions counts as a number, and indices may be on the host."""
    name = getattr(func, "__name__", "")
    if name == "__getitem__":
        return isinstance(given[0], HostTensor) and any(index.ndim for index in on_gpu)
    return _wants_one_device(name) and any(isinstance(each, HostTensor) and each.ndim for each in given if each.numel())


@cache
def _wants_one_device(name: str) -> bool:
    bare = name.strip("_")
    spellings = {bare, bare[1:]} if name.startswith(("__r", "__i")) else {bare}
    for spelling in spellings - {"copy"}:
        packet = getattr(torch.ops.aten, spelling, None)
        overloads = (
            [getattr(packet, each) for each in packet] if isinstance(packet, torch._ops.OpOverloadPacket) else []
        )
        if spelling in _ONE_DEVICE.split() or any(torch.Tag.pointwise in overload.tags for overload in overloads):
            return True
    return False
