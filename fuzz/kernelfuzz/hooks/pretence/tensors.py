"""Tensors that say they are on `cuda:0`, and functions that take that device."""

import functools
from typing import Any

import torch
import torch.utils._device

from kernelfuzz.hooks.pretence.audience import for_the_op
from kernelfuzz.hooks.replacing import Function, replace_function

_CUDA = torch.device("cuda", 0)
#: On a tensor that the op itself put on the CPU. What is computed from it does not inherit the mark.
_ON_HOST = "_kernelfuzz_on_host"


def pretend_tensors() -> None:
    for name, on_gpu in (("device", _CUDA), ("is_cuda", True), ("is_cpu", False)):
        real = getattr(torch.Tensor, name).__get__
        setattr(torch.Tensor, name, property(for_the_op(_answering(on_gpu, real), real)))
    factories = {factory.__name__ for factory in torch.utils._device._device_constructors()}
    for name in {*factories, "normal", *(name for name in dir(torch) if name.endswith("_like"))} & {*dir(torch)}:
        replace_function(torch, name, _making)
    for name in (name for name in dir(torch.Tensor) if name.startswith("new_")):
        replace_function(torch.Tensor, name, _making)
    to = torch.Tensor.to
    replacements: dict[str, Function] = {
        "get_device": for_the_op(_answering(0, torch.Tensor.get_device), torch.Tensor.get_device),
        "to": for_the_op(functools.partial(_move, to), _taking_cuda(to)),
        "cpu": for_the_op(lambda tensor, **options: _move(to, tensor, "cpu", **options), torch.Tensor.cpu),
        "cuda": lambda tensor, *_, **__: _move(to, tensor, _CUDA),
        "pin_memory": lambda tensor, *_: tensor,
        "record_stream": lambda tensor, stream: None,
    }
    for name, replacement in replacements.items():
        setattr(torch.Tensor, name, replacement)
    default = torch.utils._device.DeviceContext
    default.__init__ = _taking_cuda(default.__init__)  # type: ignore[method-assign]


def _claims_gpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and not hasattr(tensor, _ON_HOST)


def _answering(on_gpu: object, real: Function) -> Function:
    return lambda tensor: on_gpu if _claims_gpu(tensor) else real(tensor)


def _kind(device: object) -> str | None:
    """None for what is no device."""
    if isinstance(device, str | torch.device):
        return str(device).partition(":")[0]
    return "cuda" if type(device) is int else None


def _taking_cuda(method: Function) -> Function:
    """For a method whose first parameter may be a device."""

    @functools.wraps(method)
    def wrapper(owner: Any, *args: Any, **kwargs: Any) -> Any:
        if args and _kind(args[0]) == "cuda":
            args = ("cpu", *args[1:])
        if _kind(kwargs.get("device")) == "cuda":
            kwargs["device"] = "cpu"
        return method(owner, *args, **kwargs)

    return wrapper


def _making(factory: Function) -> Function:
    @functools.wraps(factory)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)
        if _kind(kwargs.get("device")) == "cuda":
            kwargs["device"] = "cpu"
        return factory(*args, **kwargs)

    return wrapper


def _move(to: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """A move between the devices copies, so a write to the result must not reach the original."""
    kind = _kind(args[0] if args else kwargs.get("device"))
    moved = _taking_cuda(to)(tensor, *args, **kwargs)
    if moved is tensor and kind == ("cpu" if _claims_gpu(tensor) else "cuda"):
        moved = tensor.clone()
    if kind == "cpu":
        setattr(moved, _ON_HOST, True)
    return moved
