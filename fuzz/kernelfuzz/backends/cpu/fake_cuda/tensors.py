"""Makes tensors in host memory say that they are on `cuda:0`, and torch's functions accept that device."""

import contextlib
import functools
import re
from typing import Any

import numpy as np
import torch
import torch.utils._device
from torch.utils._pytree import tree_leaves

from kernelfuzz.backends.cpu.fake_cuda.caller import fake_attributes, for_the_op, suspend_fake
from kernelfuzz.backends.cpu.fake_cuda.host_tensors import (
    HostTensor,
    claims_gpu,
    is_pinned,
    place_on_gpu,
    place_on_host,
    refusing_gpu_tensors,
)
from kernelfuzz.patches.torch.patch_function import Function, replace_function

_CUDA = torch.device("cuda", 0)
_HOST_ONLY = ("from_numpy", "frombuffer", "get_rng_state")
_CONVERTING = re.compile(r"(as_)?tensor|asarray|sparse_|vander")
#: An attribute of the mode that sets a default device: the type of device that it was given.
_ASKED_FOR = "_kernelfuzz_asked_for"
#: The classes that make host tensors, as in `torch.LongTensor([1])`.
_LEGACY_TYPES = [
    f"{kind}Tensor" for kind in ["Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"]
]


def fake_tensors() -> None:
    for name, on_gpu in (("device", _CUDA), ("is_cuda", True), ("is_cpu", False)):
        real = getattr(torch.Tensor, name).__get__
        setattr(torch.Tensor, name, property(for_the_op(_answering(on_gpu, real), real)))
    factories = {factory.__name__ for factory in torch.utils._device._device_constructors()}
    likes = (name for name in dir(torch) if name.endswith("_like"))
    for name in {*factories, "normal", *_HOST_ONLY, *likes} & {*dir(torch)}:
        replace_function(torch, name, _making)
    for name in (name for name in dir(torch.Tensor) if name.startswith("new_")):
        replace_function(torch.Tensor, name, _making)
    for name, placing in _IMPORTERS.items():
        setattr(torch, name, for_the_op(functools.partial(placing, getattr(torch, name)), getattr(torch, name)))
    to = torch.Tensor.to
    replacements: dict[str, Function] = {
        "get_device": for_the_op(_answering(0, torch.Tensor.get_device), torch.Tensor.get_device),
        "to": for_the_op(functools.partial(_move, to), _moving_for_torch(to), and_its_modules=True),
        "type_as": for_the_op(lambda tensor, other: _move(to, tensor, other), torch.Tensor.type_as),
        "type": for_the_op(functools.partial(_typed, torch.Tensor.type, to), torch.Tensor.type),
        "cpu": for_the_op(
            lambda tensor, **options: _move(to, tensor, "cpu", **options), torch.Tensor.cpu, and_its_modules=True
        ),
        "cuda": lambda tensor, *_, **__: _move(to, tensor, _CUDA),
        "pin_memory": lambda tensor, *_: _placed(tensor.clone(), tensor, "cpu", pinned=True),
        "is_pinned": lambda tensor, *_: is_pinned(tensor),
        "numpy": for_the_op(refusing_gpu_tensors(torch.Tensor.numpy), torch.Tensor.numpy),
        "__array__": for_the_op(refusing_gpu_tensors(torch.Tensor.__array__), torch.Tensor.__array__),
        "__init__": for_the_op(lambda made, *_, **__: place_on_host(made), lambda *_, **__: None),
        "record_stream": lambda *_: None,
    }
    for name, replacement in replacements.items():
        setattr(torch.Tensor, name, replacement)
    fake_attributes(torch, **{name: _LegacyType(name, (), {"real": getattr(torch, name)}) for name in _LEGACY_TYPES})
    module_to = torch.nn.Module.to
    torch.nn.Module.to = for_the_op(functools.partial(_move_module, module_to), module_to)  # type: ignore[method-assign]
    default = torch.utils._device.DeviceContext
    default.__init__ = _remembering_its_device(default.__init__)  # type: ignore[method-assign]


def _answering(on_gpu: object, real: Function) -> Function:
    return lambda tensor: on_gpu if claims_gpu(tensor) else real(tensor)


def _kind(device: object) -> str | None:
    """The type of a device argument, such as "cuda". None for what is not a device."""
    if isinstance(device, str | torch.device):
        return str(device).partition(":")[0]
    return "cuda" if type(device) is int else None


def _kind_of(tensor: torch.Tensor) -> str:
    return "cuda" if claims_gpu(tensor) else tensor.device.type


def _placed(made: torch.Tensor, source: object, kind: str | None, *, pinned: bool = False) -> torch.Tensor:
    """Marks `made` as being on the device type `kind`.

    A move between devices copies, so a write to the result must not reach the original.
    """
    if made is source:
        if kind in (None, _kind_of(made)):
            return made
        with suspend_fake():
            made = made.clone()
    if kind == "cpu":
        place_on_host(made, pinned=pinned)
    elif kind == "cuda":
        place_on_gpu(made)
    return made


def _taking_cuda(method: Function) -> Function:
    """Wraps a method whose first argument may be a device, and turns "cuda" into "cpu" for it."""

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
    def make(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)
        if _kind(kwargs.get("device")) == "cuda":
            kwargs["device"] = "cpu"
        return factory(*args, **kwargs)

    def make_and_place(*args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        kind = _kind(kwargs.get("device")) or _implied_kind(factory.__name__, given)
        with suspend_fake() if kind == "cpu" else contextlib.nullcontext():
            made = make(*args, **kwargs)
        if kwargs.get("out") is not None or not made.is_cpu:
            return made
        return _placed(made, next(iter(given), None), kind, pinned=bool(kwargs.get("pin_memory")))

    return for_the_op(make_and_place, make, and_its_modules=True)


def _implied_kind(factory: str, given: tuple[Any, ...]) -> str:
    """Where a factory without `device=` puts its result. A tensor that only gives a size or a value has no say."""
    source = next((_kind_of(each) for each in given if isinstance(each, torch.Tensor)), None)
    if factory in _HOST_ONLY:
        return "cpu"
    if source and (factory.startswith("new_") or factory.endswith("_like") or factory == "normal"):
        return source
    modes = torch.overrides._get_current_function_mode_stack()
    default: str | None = next((vars(mode)[_ASKED_FOR] for mode in modes[::-1] if _ASKED_FOR in vars(mode)), None)
    return default or (source if _CONVERTING.match(factory) else None) or "cpu"


def _remembering_its_device(create: Function) -> Function:
    def created(context: Any, device: Any) -> None:
        vars(context)[_ASKED_FOR] = _kind(device)
        _taking_cuda(create)(context, device)

    return created


def _move(to: Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    wanted = args[0] if args else kwargs.get("device", kwargs.get("other"))
    kind = _kind_of(wanted) if isinstance(wanted, torch.Tensor) else _kind(wanted)
    return _placed(_taking_cuda(to)(tensor, *args, **kwargs), tensor, kind or _kind_of(tensor))


def _load(load: Function, *args: Any, **kwargs: Any) -> Any:
    """Without a GPU, torch loads nothing but host tensors."""
    loaded = load(*args, **kwargs)
    for leaf in tree_leaves(loaded):
        place_on_host(leaf)
    return loaded


def _from_dlpack(convert: Function, source: Any, **options: Any) -> Any:
    is_on_host = isinstance(source, np.ndarray | HostTensor)
    return _placed(convert(source, **options), None, "cpu" if is_on_host else None)


_IMPORTERS: dict[str, Function] = {"load": _load, "from_dlpack": _from_dlpack}


def _move_module(to: Function, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    """In `module.to(x)`, torch would read the true device of `x`."""
    if args and claims_gpu(args[0]):
        args = (_CUDA, args[0].dtype, *args[1:])
    return to(module, *args, **kwargs)


def _typed(real: Function, to: Function, tensor: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if isinstance(dtype, _LegacyType):
        return _move(to, tensor, "cpu", dtype.real.dtype)
    answer = real(tensor, dtype, *args, **kwargs)
    return answer.replace("torch.", "torch.cuda.") if isinstance(answer, str) and claims_gpu(tensor) else answer


class _LegacyType(type):
    """What the op gets for a class such as `torch.LongTensor`, which cannot be patched."""

    real: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return _placed(cls.real(*args, **kwargs), None, "cpu")

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.real) and not claims_gpu(instance)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)


def _moving_for_torch(to: Function) -> Function:
    """`Tensor.to` for torch's own calls, where "cpu" is not a move, since the tensor is really there already.

    torch asks for "cuda" only on the op's behalf.
    """
    plain = _taking_cuda(to)

    @functools.wraps(to)
    def move(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if _kind(args[0] if args else kwargs.get("device")) == "cuda":
            return _move(to, tensor, *args, **kwargs)
        return plain(tensor, *args, **kwargs)

    return move
