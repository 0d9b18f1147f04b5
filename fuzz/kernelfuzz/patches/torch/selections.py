"""Lets a listener decide how the top-k, sort and argmax steps of torch code order their values."""

from collections.abc import Callable
from typing import Any

import torch

from kernelfuzz.checks.tolerance.selections import Promise
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.patches.torch.trace_reference import StepMode, named_arguments
from kernelfuzz.sanitizer.redzones import to_numpy

Select = Callable[[Array, int | None, Promise], Array | None]

_aten = torch.ops.aten
#: Each with the axis that it takes by default.
_SELECTIONS = {
    **dict.fromkeys((_aten.topk.default, _aten.sort.default, _aten.sort.stable, _aten.kthvalue.default), -1),
    **dict.fromkeys((_aten.argmax.default, _aten.argmin.default, _aten.max.dim, _aten.min.dim, _aten.median.dim)),
}
_TAKE_THE_FIRST = (_aten.argmax.default, _aten.argmin.default, _aten.max.dim, _aten.min.dim)


class Selections(StepMode):
    def __init__(self, select: Select, follows: Callable[[int], bool] = lambda elements: True) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._select, self._follows = select, follows

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _SELECTIONS or not self._follows(args[0].numel()):
            return func(*args, **(kwargs or {}))
        given = named_arguments(func, args, kwargs)
        operand, axis = given.pop("self"), given.get("dim", _SELECTIONS[func])
        promise = Promise.FIRST if func in _TAKE_THE_FIRST else Promise.NOTHING
        if given.get("stable") or not given.get("sorted", True):
            promise = Promise.STABLE if given.get("stable") else Promise.UNSORTED
        if (ranks := self._select(to_numpy(operand), axis, promise)) is None:
            return func(operand, **given)
        given.pop("sorted", None)
        picked = func(torch.from_numpy(ranks).to(operand.device), **given)
        if isinstance(picked, torch.Tensor):
            return picked
        indices = picked[1]
        kept = indices if indices.ndim == operand.ndim else indices.unsqueeze(axis)
        return operand.gather(axis, kept).reshape(indices.shape).clone(), indices
