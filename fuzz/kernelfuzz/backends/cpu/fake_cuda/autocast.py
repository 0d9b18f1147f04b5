"""Models CUDA's autocast, which casts only CUDA tensors, by the CPU's with CUDA's lists of functions."""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from kernelfuzz.backends.cpu.fake_cuda.caller import is_faking
from kernelfuzz.patches.torch.patch_function import Function

#: Of the functions that only CUDA's autocast covers, these run in its 16-bit dtype, and these in the widest dtype of
#: their arguments. All others run in float32.
_NARROWED = ("addmv", "addr", "chain_matmul", "convolution", "einsum", "linalg_multi_dot", "mv")
_PROMOTED = ("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "index_put", "scatter_add", "tensordot", "vdot")


def fake_autocast() -> None:
    create: Function = torch.autocast.__init__
    enter: Function = torch.autocast.__enter__
    leave: Function = torch.autocast.__exit__
    cast: Function = torch.amp.autocast_mode._cast

    @functools.wraps(create)
    def created(
        context: Any, device_type: str, dtype: Any = None, enabled: bool = True, *rest: Any, **more: Any
    ) -> None:
        context._is_on = enabled if device_type == "cuda" else None
        create(context, device_type, dtype, enabled and device_type != "cuda", *rest, **more)

    @functools.wraps(enter)
    def entered(context: Any) -> Any:
        outcome, is_on = enter(context), getattr(context, "_is_on", None)
        context._on_cpu = None
        if is_on is not None and is_faking():
            _use_cudas_lists()
            torch.set_autocast_enabled("cuda", is_on)
            context._on_cpu = torch.autocast("cpu", torch.get_autocast_dtype("cuda"), is_on)
            enter(context._on_cpu)
        return outcome

    @functools.wraps(leave)
    def left(context: Any, *error: Any) -> Any:
        if on_cpu := getattr(context, "_on_cpu", None):
            leave(on_cpu, *error)
        return leave(context, *error)

    def cast_for_custom_function(value: Any, device_type: str, dtype: torch.dtype) -> Any:
        return cast(value, "cpu" if device_type == "cuda" else device_type, dtype)

    for name, method in (("__init__", created), ("__enter__", entered), ("__exit__", left)):
        setattr(torch.autocast, name, method)
    torch.amp.autocast_mode._cast = cast_for_custom_function


@functools.cache
def _use_cudas_lists() -> torch.library.Library:
    """The registrations last for as long as the library, which the cache keeps."""
    on_cuda, on_cpu = (
        set(torch._C._dispatch_get_registrations_for_dispatch_key(key)) for key in ("AutocastCUDA", "AutocastCPU")
    )
    library = torch.library.Library("aten", "IMPL")
    for full_name in on_cuda - on_cpu:
        space, _, name = full_name.partition("::")
        base, _, overload = name.partition(".")
        if space == "aten" and not (base.startswith(("_", "cudnn")) or base.endswith("_cell")):
            function = getattr(getattr(torch.ops.aten, base), overload or "default")
            library.impl(name, functools.partial(_under_autocast, function, base), "AutocastCPU")
    return library


def _under_autocast(function: Function, name: str, *args: Any, **kwargs: Any) -> Any:
    def is_cast(tensor: torch.Tensor) -> bool:
        return tensor.is_floating_point() and tensor.dtype is not torch.float64

    dtype = torch.get_autocast_dtype("cpu") if name in _NARROWED else torch.float32
    if name in _PROMOTED:
        dtypes = {each.dtype for each in tree_leaves((args, kwargs)) if torch.is_tensor(each) and is_cast(each)}
        dtype = dtypes.pop() if len(dtypes) == 1 else dtype
    args, kwargs = tree_map_only(torch.Tensor, lambda each: each.to(dtype) if is_cast(each) else each, (args, kwargs))
    with torch.autocast("cpu", enabled=False):
        return function(*args, **kwargs)
