"""Runs the kernels that are registered for CUDA with torch's dispatcher, behind its own functions or custom ops."""

import contextlib
import functools
import warnings
import weakref
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from kernelfuzz.backends.cpu.fake_cuda.caller import is_op_behind_call, suspend_fake
from kernelfuzz.backends.cpu.fake_cuda.host_tensors import HostTensor, claims_gpu
from kernelfuzz.patches.torch.patch_function import Function

_HOST_KEYS = {"CUDA": "CPU", "AutogradCUDA": "AutogradCPU"}
_SERVING_THE_HOST = ("CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "")


def run_cuda_kernels() -> None:
    torch.library.Library.impl = _preferring_cuda(torch.library.Library.impl)  # type: ignore[method-assign]


def _preferring_cuda(register: Function) -> Function:
    """An op of torch's, or a custom one, runs its CUDA kernel for the op and its other kernel for the reference."""
    #: By the op's name: its CUDA kernel, with the library that registered it, which may since have been destroyed.
    for_cuda: dict[str, tuple[weakref.ref[Any], Function]] = {}

    def wrapper(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        name = op_name if isinstance(op_name, str) else op_name.name()
        name, key = f"{library.ns}::{name.rpartition('::')[2]}", dispatch_key or library.dispatch_key
        is_torchs = library.ns == "aten" and getattr(fn, "__module__", "").startswith("torch.")
        if is_torchs or fn is torch.library.fallthrough_kernel:
            return register(library, op_name, fn, dispatch_key, **options)
        has_cuda_kernel = name in for_cuda and getattr(for_cuda[name][0](), "m", None) is not None
        # A CPU kernel takes the place of what was put there for the CUDA one.
        options |= {"allow_override": True} if has_cuda_kernel and key == "CPU" else {}
        fn = _tracking_host_tensors(fn) if key in (*_HOST_KEYS, *_SERVING_THE_HOST) else fn
        register(library, op_name, fn, dispatch_key, **options)
        kernel = fn if options.get("with_keyset") else lambda keys, *args, **kwargs: fn(*args, **kwargs)
        choices: dict[str, tuple[Function, Function]] = {}
        if key == "CUDA":
            for_cuda[name] = weakref.ref(library), kernel
        if key in _HOST_KEYS:
            choices[_HOST_KEYS[key]] = kernel, _present_kernel(name, _HOST_KEYS[key]) or kernel
            if key == "CUDA" and _is_composite(name):  # Autograd then passes over the composite kernel on a GPU.
                on_gpu, on_host = _looked_up(name, "AutogradCUDA"), _present_kernel(name, "AutogradCPU")
                choices["AutogradCPU"] = on_gpu or kernel, on_host or kernel
        elif key in _SERVING_THE_HOST and has_cuda_kernel:
            choices["CPU"] = for_cuda[name][1], kernel
        for host_key, kernels in choices.items():
            with warnings.catch_warnings(action="ignore"):
                register(library, op_name, _choosing(name, *kernels), host_key, with_keyset=True, allow_override=True)
        return None

    return wrapper


def _tracking_host_tensors(kernel: Function) -> Function:
    """An op that is given a host tensor runs with `__torch_function__` off, which its kernel needs on again."""

    @functools.wraps(kernel)
    def tracking(*args: Any, **kwargs: Any) -> Any:
        has_host_tensor = any(isinstance(leaf, HostTensor) for leaf in tree_leaves((args, kwargs)))
        with torch._C._EnableTorchFunction() if has_host_tensor else contextlib.nullcontext():
            return kernel(*args, **kwargs)

    return tracking


def _is_composite(name: str) -> bool:
    with contextlib.suppress(RuntimeError):  # The op is not defined yet.
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd"))
    return False


def _present_kernel(name: str, key: str) -> Function | None:
    """Torch's own are looked up once, since a context manager may register hundreds for each call."""
    is_torchs = name.startswith("aten::") and not any(
        f"{name.replace('::', '/')}/{each}" in torch.library._impls for each in (key, *_SERVING_THE_HOST)
    )
    return (_torchs_kernel if is_torchs else _looked_up)(name, key)


@functools.cache
def _torchs_kernel(name: str, key: str) -> Function | None:
    return _looked_up(name, key)


def _looked_up(name: str, key: str) -> Function | None:
    try:
        kernel = torch.library.get_kernel(name, key)
    except RuntimeError:
        return None

    def call(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        numbers, first = _numbers_for_tensors(name, args), next((a for a in args if isinstance(a, torch.Tensor)), None)
        with suspend_fake():
            args = tuple(_as_tensor(arg, first) if at in numbers else arg for at, arg in enumerate(args))
        return kernel.call_boxed(keys, *args, **kwargs)

    return call


def _numbers_for_tensors(name: str, args: Sequence[Any]) -> list[int]:
    """In `x + 1`, torch passes 1 as a tensor. A kernel in Python gets the number, which torch's own do not take."""
    if not (name.startswith("aten::") and any(isinstance(arg, Number) for arg in args)):
        return []
    parameters = torch._C._get_schema(*name.partition(".")[::2]).arguments
    return [at for at, arg in enumerate(args) if isinstance(arg, Number) and str(parameters[at].type) == "Tensor"]


def _as_tensor(number: Any, beside: torch.Tensor | None) -> torch.Tensor:
    """A tensor without dimensions that gives the dtype that the number would, and keeps its digits where it can."""
    whole = torch.from_numpy(np.array(number))
    if beside is None or (beside.ndim and torch.result_type(beside, number) == beside.dtype):
        return whole
    return whole.to(torch.result_type(beside, number))


def _choosing(name: str, on_gpu: Function, on_host: Function) -> Function:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        is_factory = not (tensors or _numbers_for_tensors(name, args))
        if not (is_op_behind_call() and (is_factory or any(map(claims_gpu, tensors)))):
            return on_host(keys, *args, **kwargs)
        if kwargs.get("device") == torch.device("cpu"):  # What "cuda" was turned into.
            kwargs["device"] = torch.device("cuda", 0)
        return on_gpu(keys, *args, **kwargs)

    return kernel
