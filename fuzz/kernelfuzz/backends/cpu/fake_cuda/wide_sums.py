"""Gives torch's normalisations and recurrent layers a GPU's accuracy. Their CPU code sums in the tensors' own dtype."""

import functools
import warnings
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

#: Each with the place of its argument `weight`. The gradient of the input comes first, and has the upstream's dtype.
_BACKWARDS = {"native_layer_norm_backward": 5, "native_group_norm_backward": 4, "native_batch_norm_backward": 2}
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@functools.cache
def widen_sums() -> torch.library.Library:
    """The registrations last for as long as the library, which the cache keeps."""
    library = torch.library.Library("aten", "IMPL")
    for name, weight in _BACKWARDS.items():
        kernel = functools.partial(_in_float64, torch.library.get_kernel(f"aten::{name}", "CPU"), weight)
        with warnings.catch_warnings(action="ignore"):
            library.impl(name, kernel, "CPU", with_keyset=True, allow_override=True)
    for name in _RECURRENT:
        setattr(torch._VF, name, functools.partial(_in_float32, getattr(torch._VF, name)))
    return library


def _in_float32(layer: Any, sequence: torch.Tensor, *args: Any) -> Any:
    """cuDNN takes all steps in one call. On the CPU, autograd would add up each step's gradients in 16 bits."""
    is_cast = torch.is_autocast_enabled("cpu") and sequence.dtype is not torch.float64
    dtype = torch.get_autocast_dtype("cpu") if is_cast else sequence.dtype
    if dtype.itemsize > 2:
        return layer(sequence, *args)
    wide = tree_map_only(torch.Tensor, lambda each: each.float() if each.is_floating_point() else each, args)
    with torch.autocast("cpu", enabled=False):
        return tuple(each.to(dtype) for each in layer(sequence.float(), *wide))


def _in_float64(kernel: Any, weight: int, keys: Any, /, *args: Any) -> tuple[Any, ...]:
    gradients = kernel.call_boxed(keys, *tree_map_only(torch.Tensor, torch.Tensor.double, args))
    dtypes = args[0].dtype, *[args[0 if args[weight] is None else weight].dtype] * 2
    return tuple(None if each is None else each.to(dtype) for each, dtype in zip(gradients, dtypes, strict=True))
