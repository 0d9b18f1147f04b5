"""Fakes the CUDA device where torch itself picks code by device: registered kernels, autocast and `torch.compile`."""

import contextlib
import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernelfuzz.backends.cpu.fake_cuda.caller import for_the_op, is_faking, is_op_behind_call
from kernelfuzz.backends.cpu.fake_cuda.host_tensors import claims_gpu
from kernelfuzz.model.errors import Unmodelled
from kernelfuzz.patches.torch.patch_function import Function

_HOST_KEYS = {"CUDA": "CPU", "AutogradCUDA": "AutogradCPU"}
_SERVING_THE_HOST = ("CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "")


def fake_dispatch(caution: Callable[[str], None]) -> None:
    """`caution` is called with a reason why the running case might pass here and not on a GPU."""
    torch.library.Library.impl = _preferring_cuda(torch.library.Library.impl)  # type: ignore[method-assign]
    torch.compile = for_the_op(_without_inductor(torch.compile, caution), torch.compile)
    _refuse_autocast()


def _preferring_cuda(register: Function) -> Function:
    """An op of torch's, or a custom one, runs its CUDA kernel for the op and its other kernel for the reference."""
    #: By the op's name and a dispatch key of the host. Each kernel goes with the library that registered it.
    for_cuda: dict[tuple[str, str], tuple[weakref.ref[Any], Function]] = {}

    def wrapper(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        name = op_name if isinstance(op_name, str) else op_name.name()
        name, key = f"{library.ns}::{name.rpartition('::')[2]}", dispatch_key or library.dispatch_key
        is_torchs = library.ns == "aten" and getattr(fn, "__module__", "").startswith("torch.")
        if is_torchs or fn is torch.library.fallthrough_kernel:
            return register(library, op_name, fn, dispatch_key, **options)
        earlier = for_cuda.get((name, "CPU"))
        earlier = earlier if earlier and getattr(earlier[0](), "m", None) else None
        # A CPU kernel takes the place of what was put there for the CUDA one.
        register(
            library,
            op_name,
            fn,
            dispatch_key,
            **options | ({"allow_override": True} if earlier and key == "CPU" else {}),
        )
        kernel = fn if options.get("with_keyset") else lambda keys, *args, **kwargs: fn(*args, **kwargs)
        choices: dict[str, tuple[Function, Function]] = {}
        if key in _HOST_KEYS:
            # Autograd passes over a composite kernel once the device has a kernel of its own.
            for host_key in {_HOST_KEYS[key], *(["AutogradCPU"] if _is_composite(name) else [])}:
                for_cuda[name, host_key] = weakref.ref(library), kernel
                choices[host_key] = kernel, _present_kernel(name, host_key) or kernel
        elif key in _SERVING_THE_HOST and earlier:
            choices["CPU"] = earlier[1], kernel
        for host_key, kernels in choices.items():
            with warnings.catch_warnings(action="ignore"):
                register(library, op_name, _choosing(*kernels), host_key, with_keyset=True, allow_override=True)
        return None

    return wrapper


def _is_composite(name: str) -> bool:
    with contextlib.suppress(RuntimeError):  # The op is not defined yet.
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd"))
    return False


def _present_kernel(name: str, key: str) -> Function | None:
    with contextlib.suppress(RuntimeError):
        return torch.library.get_kernel(name, key).call_boxed
    return None


def _choosing(on_gpu: Function, on_host: Function) -> Function:
    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if not is_op_behind_call() or (tensors and not any(map(claims_gpu, tensors))):
            return on_host(keys, *args, **kwargs)
        if kwargs.get("device") == torch.device("cpu"):  # What "cuda" was turned into.
            kwargs["device"] = torch.device("cuda", 0)
        return on_gpu(keys, *args, **kwargs)

    return kernel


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
