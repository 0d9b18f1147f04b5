"""Describes a call's arguments as plain data. Only an integer tensor's values are kept, and only if they are few."""

import inspect
from enum import Enum
from typing import Any

import numpy as np
import torch

from kernelfuzz.backends.cpu.fake_cuda.host_tensors import HostTensor
from kernelfuzz.model.case.case import SameAs, TorchDtype
from kernelfuzz.model.case.dtypes import DTYPES, Array
from kernelfuzz.record.calls import Integers, Named, Opaque, Seen
from kernelfuzz.record.watch.callees import named

#: Of a larger float tensor only the start is read. That is also the part that a launch which was cut short wrote.
_READ_ELEMENTS = 1 << 20
_KEPT_VALUES = 512
#: No activation is this large, so such a value is a mask's or stems from memory that nothing wrote.
_HUGE = 3e4
_ENDS = 3
_MAX_DEPTH, _MAX_ITEMS = 4, 128
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter, HostTensor)


def flattened(value: Any, depth: int = _MAX_DEPTH) -> list[Any]:
    """A container that is too long or too deep, such as a data set, stays one leaf."""
    if type(value) in (list, tuple, dict) and depth and len(value) <= _MAX_ITEMS:
        items = value.values() if type(value) is dict else value
        return [leaf for each in items for leaf in flattened(each, depth - 1)]
    return [value]


def within_limits(value: Any) -> Any:
    is_cut = any(type(leaf) in (list, tuple, dict) for leaf in flattened(value, _MAX_DEPTH - 1))
    return Opaque(f"a {type(value).__name__} of over {_MAX_ITEMS} items, or a deeply nested one") if is_cut else value


def outline(value: Any) -> object:
    """Equal for arguments that differ only in their tensors' values. It reads none."""
    if isinstance(value, torch.Tensor):
        return (value.shape, value.stride(), value.dtype, value.requires_grad) if _is_dense(value) else type(value)
    if type(value) in (list, tuple, dict, torch.Size):
        return tuple(map(outline, value.items() if type(value) is dict else value))
    return value if isinstance(value, int | float | str | torch.dtype | Enum | None) else type(value)


def described(value: Any, label: str, labels: dict[int, str], *, is_simulated: bool, doubts_zeros: bool) -> Any:
    """`labels` gets each tensor's, by its id. With `doubts_zeros`, zeros may be what a launch did not get to write."""

    def part(item: Any, at: str) -> Any:
        return described(item, at, labels, is_simulated=is_simulated, doubts_zeros=doubts_zeros)

    if type(value) in (list, tuple, torch.Size):
        items = [part(item, f"{label}[{number}]") for number, item in enumerate(value)]
        return items if type(value) is list else tuple(items)
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: part(item, f"{label}[{key!r}]") for key, item in value.items()}
    if not isinstance(value, torch.Tensor):
        return _constant(value)
    dtype = str(value.dtype).removeprefix("torch.")
    if not _is_dense(value) or dtype not in DTYPES:
        return Opaque(f"a {dtype} tensor" if _is_dense(value) else "a sparse tensor, a subclass or one without data")
    if labels.setdefault(id(value), label) != label:
        return SameAs(labels[id(value)])
    is_on_host = isinstance(value, HostTensor) if is_simulated else value.is_cpu
    facts = (tuple(value.shape), value.stride(), dtype, value.requires_grad, isinstance(value, torch.nn.Parameter))
    if not value.numel():
        return Seen(*facts, is_on_host)
    if value.is_floating_point():
        return Seen(*facts, is_on_host, *_floats(value, doubts_zeros))
    whole = (value if value.itemsize > 2 else start_of(value)).detach().cpu().numpy().astype(np.int64)
    return Seen(*facts, is_on_host, (int(whole.min()), int(whole.max())), integers=_integers(whole))


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether its values can be read, as they cannot under `vmap`, or once FSDP has freed its storage."""
    is_plain = type(tensor) in _PLAIN_TENSORS and tensor.layout == torch.strided and not tensor.is_nested
    if not is_plain or tensor.is_meta or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return False
    return bool(tensor.untyped_storage().nbytes() or not tensor.numel())


def _constant(value: Any) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in (bool, int, float, str, Opaque) or value is None:
        return value
    if isinstance(value, torch.device):
        return value.type
    if isinstance(value, torch.dtype) and (name := str(value).removeprefix("torch.")) in DTYPES:
        return TorchDtype(name)
    if type(value).__module__ == "triton.language.core" and type(value).__name__ == "dtype":
        return Named("triton.language", value.codegen_name())
    is_nameable = isinstance(value, Enum | type) or inspect.isroutine(value) or hasattr(value, "fn")
    return (named(value) if is_nameable else None) or Opaque(f"a {type(value).__name__}")


def start_of(tensor: torch.Tensor) -> torch.Tensor:
    part = tensor.detach()
    while part.numel() > _READ_ELEMENTS:
        part = part[0] if part[0].numel() > _READ_ELEMENTS else part[: _READ_ELEMENTS // part[0].numel()]
    return part


def fingerprint(tensor: torch.Tensor) -> object:
    """It changes when a kernel writes to the tensor, as torch's version counter does not."""
    if not _is_dense(tensor) or not tensor.numel():
        return None
    return hash(start_of(tensor).cpu().contiguous().flatten().clone().view(torch.uint8).numpy().tobytes())


def is_reused(tensor: torch.Tensor, result: object) -> bool:
    """Whether a result lies in its memory without being it."""
    others = [each for each in flattened(result) if isinstance(each, torch.Tensor) and _is_dense(each)]
    is_shared = any(each.untyped_storage() is tensor.untyped_storage() for each in others)
    return is_shared and not any(each is tensor for each in others)


@np.errstate(invalid="ignore")
def _floats(tensor: torch.Tensor, doubts_zeros: bool) -> tuple[tuple[float, float] | None, bool]:
    values = start_of(tensor).cpu().float().numpy()
    if (hidden := values <= -_HUGE / 3).any() and not values[~hidden].any():
        return None, True
    usual = values[np.isfinite(values)]
    if not usual.size or np.abs(usual).max() > _HUGE**2 or (doubts_zeros and not usual.any()):
        return None, False
    return (float(usual.min()), float(usual.max())), False


def _integers(whole: Array) -> Integers:
    distinct, flat = np.unique(whole), whole.ravel()
    live, rises = flat[flat >= 0], np.diff(flat)
    are_offsets = whole.ndim == 1 and len(flat) > 1 and flat[0] == 0 and rises.min() >= 0
    return Integers(
        tuple(sorted({*distinct[:_ENDS].tolist(), *distinct[-_ENDS:].tolist()})),
        int(flat.sum()),
        np.count_nonzero(distinct >= 0) == len(live),
        bool((np.diff(live) >= 0).all()),
        (int(rises.min()), int(rises.max())) if are_offsets else None,
        whole.tolist() if whole.size <= _KEPT_VALUES else None,
    )
