"""Runs the torch functions between an op's kernels in float64, on the shadows of their tensors."""

import re
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from kernelfuzz.model.case.dtypes import DTYPES, Array
from kernelfuzz.patches.torch.trace_reference import StepMode
from kernelfuzz.sanitizer.redzones import to_numpy, to_torch
from kernelfuzz.sanitizer.shadow import Shadow

#: These compute no values.
_WITHOUT_VALUES = re.compile(r"(new_)?empty.*|set_|resize.*|_unsafe_view")
#: These add to their first operands, or copy their last. Of `addmm` and its like, only the first is a sum so far.
_ADDS, _COPIES = re.compile(r"(add|sub|b?addb?mm|addmv|addcmul|addcdiv)_?"), re.compile(r"_to_copy|copy_")
#: A tensor of more elements is left as it is, since its shadow would take too long.
_MAX_ELEMENTS = 1 << 23


class Widened(StepMode):
    def __init__(self, shadow: Shadow) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._shadow = shadow

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if f"{func.name().replace('::', '/')}/CPU" in torch.library._impls and func.namespace == "aten":
            with self:  # An override is part of the op. With float64 copies it would take another path.
                return func._op_dk(torch._C.DispatchKey.CPU, *args, **kwargs)
        if not _computes(func) or not any(map(self._has_shadow, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        wide_args, wide_kwargs = tree_map(self._widened, (args, kwargs))
        additions = self._additions(func.overloadpacket.__name__, args)
        result = func(*args, **kwargs)
        try:
            wide = func(*wide_args, **wide_kwargs)
        except (RuntimeError, NotImplementedError):  # It takes no float64.
            return result
        for narrow, values in zip(tree_leaves(result), tree_leaves(wide), strict=True):
            self._store(narrow, values, additions)
        return wide if isinstance(result, float) else result

    def _has_shadow(self, leaf: object) -> bool:
        if not (isinstance(leaf, torch.Tensor) and leaf.is_floating_point() and leaf.layout is torch.strided):
            return False
        return leaf.is_cpu and leaf.numel() <= _MAX_ELEMENTS and self._widens(leaf.dtype)

    def _widens(self, dtype: torch.dtype) -> bool:
        return dtype.is_floating_point and _name(dtype) in DTYPES and self._shadow.widens(_name(dtype))

    def _widened(self, leaf: Any) -> Any:
        """A copy, since the function may write to it."""
        if isinstance(leaf, torch.dtype):
            return torch.float64 if self._widens(leaf) else leaf
        if self._has_shadow(leaf):
            return to_torch(self._shadow.read(_addresses(leaf), to_numpy(leaf))[0])
        return torch.ops.aten.clone(leaf) if isinstance(leaf, torch.Tensor) else leaf

    def _additions(self, name: str, args: Any) -> int | None:
        """How often the sum that this function carries on has been rounded to 16 bits. None if it carries none on."""
        if not (_ADDS.fullmatch(name) or _COPIES.fullmatch(name)):
            return None
        carried = args[1:2] if name == "copy_" else args[:2] if name.rstrip("_") in ("add", "sub") else args[:1]
        counts = (self._shadow.read(_addresses(each), to_numpy(each))[1] for each in filter(self._has_shadow, carried))
        return max((int(each.max(initial=0)) for each in counts), default=0)

    def _store(self, narrow: object, wide: Any, additions: int | None) -> None:
        if not (isinstance(narrow, torch.Tensor) and narrow.shape == wide.shape and narrow.layout is torch.strided):
            return
        if self._has_shadow(narrow):
            values = to_numpy(wide).astype(np.float64)
            count = 0 if additions is None else additions + (narrow.element_size() <= 2)
            wide = to_torch(self._shadow.write(_addresses(narrow), values, DTYPES[_name(narrow.dtype)], count))
        if all(stride or size < 2 for size, stride in zip(narrow.shape, narrow.stride(), strict=True)):
            narrow.copy_(wide)


def _computes(func: Any) -> bool:
    """Another library's operator is left to its own kernels, and a random one would draw twice."""
    is_special = func.is_view or {torch.Tag.nondeterministic_seeded, torch.Tag.inplace_view} & {*func.tags}
    return func.namespace == "aten" and not is_special and not _WITHOUT_VALUES.fullmatch(func.overloadpacket.__name__)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _addresses(tensor: torch.Tensor) -> Array:
    axes = np.ix_(*(np.arange(size) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)))
    return np.asarray(tensor.data_ptr() + sum(axes) * tensor.element_size(), np.int64)
