"""Draws an overload's arguments from its templates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from hypothesis import reject
from hypothesis import strategies as st

from kernelfuzz.aten.overload import Overload
from kernelfuzz.aten.template import Data, Fixed, Index, Size, Template, Templates
from kernelfuzz.model.case.case import Arguments, argument_of, leaves, map_leaves
from kernelfuzz.model.case.dtypes import DTYPES, dtype_name, family_of
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.sanitizer.redzones import to_torch
from kernelfuzz.strategies.byte_choices import BYTES
from kernelfuzz.strategies.indices import indices
from kernelfuzz.strategies.scope import SCOPE, provoke, tries
from kernelfuzz.strategies.shapes import size
from kernelfuzz.strategies.tensors import tensors, views

#: A template with sizes to vary is drawn this many times as often as one without.
_SIZED_WEIGHT = 3
#: The share of cases with gradients: if the backward pass has overrides of its own, and if it is torch's formula.
_OWN_BACKWARD_SHARE, _BACKWARD_SHARE = 0.6, 0.15
#: Most integers are this small, so that sums and products are exact. The others take nearly their whole range.
_SMALL_INTEGER, _WHOLE_RANGE_SHARE = 100, 0.2
#: The shape of an `out=` is taken from a call of torch, on inputs of at most this many elements.
_MAX_OUT_ELEMENTS = 1 << 20


def scalar_names(overload: Overload) -> set[str]:
    """The arguments that may be a number which meets the tensors' values."""
    return {each.name for each in overload.parameters if "number" in each.type or each.type == "Tensor"}


def as_number_of(dtype: str, value: Any) -> Any:
    """A sample's scalar as it suits tensors of `dtype`. Torch's devices differ in what they make of other ones."""
    if type(value) not in (int, float) or not math.isfinite(value):
        return value
    if family_of(dtype) == "float":
        held = torch.tensor(float(value), dtype=getattr(torch, dtype)).item()
        return value if held == value or not math.isfinite(held) else type(value)(held)
    whole = max(min(round(value), _SMALL_INTEGER), -_SMALL_INTEGER)
    return abs(whole) if dtype == "uint8" else int(whole != 0) if dtype == "bool" else whole


@st.composite
def arguments_of(draw: st.DrawFn, overload: Overload, known: Templates, *, has_own_backward: bool) -> Arguments:
    scope = draw(SCOPE)
    if len(known.errors) > 0 and draw(provoke(Kind.ACCEPTED_INVALID)):
        return as_sampled(draw(st.sampled_from(known.errors)))
    fitting = [each for each in known.valid if scope.dtype in each.dtypes]
    template = draw(st.sampled_from([each for each in fitting for _ in range(_SIZED_WEIGHT if each.names else 1)]))
    arguments = template.arguments | {name: draw(st.sampled_from(each)) for name, each in template.choices.items()}
    # Torch's own formulas round at each step, so in 16 bits they would be blamed on the override.
    may_differentiate = template.is_differentiable and not known.is_random and family_of(scope.dtype) == "float"
    may_differentiate &= has_own_backward or scope.dtype == "float32"
    grad = tries(draw, may_differentiate, _OWN_BACKWARD_SHARE if has_own_backward else _BACKWARD_SHARE)
    is_whole, scalars = tries(draw, True, _WHOLE_RANGE_SHARE), scalar_names(overload)

    def convert(label: str, leaf: object) -> object:
        match leaf:
            case Size(expression):
                return draw(size(expression))
            case Data():
                return draw(_data(leaf, leaf.dtype or scope.dtype, grad=grad, is_whole=is_whole))
            case Index():
                return draw(_indices(leaf, _limit(draw, leaf, arguments)))
            case Fixed(values, follows_dtype):
                return draw(views(values.astype(DTYPES[scope.dtype]) if follows_dtype else values))
        return as_number_of(scope.dtype, leaf) if argument_of(label) in scalars else leaf

    drawn: Arguments = map_leaves(convert, arguments)
    if known.is_random and not _is_taken(overload, drawn):
        reject()
    return drawn | {name: draw(each) for name, each in _outs(overload, drawn).items()}


def _is_taken(overload: Overload, arguments: Arguments) -> bool:
    """A random op has no reference that could rule out what torch rejects."""

    def real(label: str, leaf: object) -> object:
        is_small = isinstance(leaf, Tensor) and isinstance(leaf.data, bytes)
        return to_torch(leaf.numpy()) if isinstance(leaf, Tensor) and is_small else _blank(label, leaf)

    return _elements(arguments) <= _MAX_OUT_ELEMENTS and overload.accepts(map_leaves(real, arguments))


def _elements(arguments: Arguments) -> int:
    return sum(leaf.layout.size for _, leaf in leaves(arguments) if isinstance(leaf, Tensor))


def as_sampled(template: Template) -> Arguments:
    """An error input, which is not varied."""
    arguments: Arguments = map_leaves(
        lambda _, leaf: Tensor.of(leaf.values) if isinstance(leaf, Fixed) else leaf, template.arguments
    )
    return arguments


def _data(slot: Data, dtype: str, *, grad: bool, is_whole: bool) -> st.SearchStrategy[Tensor]:
    low, high = slot.low, slot.high
    if family_of(dtype) == "integer":
        # The least integer divided by -1 ends the process on the CPU.
        reach = int(np.iinfo(dtype).max) if is_whole else _SMALL_INTEGER
        high = reach if high is None else math.ceil(high)
        low = max(-reach if low is None else min(math.ceil(low), high), -int(np.iinfo(dtype).max) * (dtype != "uint8"))
        high = min(max(low, high), int(np.iinfo(dtype).max))
    elif dtype == "bool":
        low = high = None
    layouts, grad = ("contiguous", "offset") if slot.is_dense else None, grad and slot.is_differentiable
    return tensors(slot.shape, dtypes=dtype, layouts=layouts, min_value=low, max_value=high, grad=grad)


def _limit(draw: st.DrawFn, slot: Index, arguments: Arguments) -> int:
    below: Sequence[int | str] = slot.below
    dim, source = arguments.get("dim"), arguments.get("input")
    if type(dim) is int and isinstance(source, Data):
        below = [source.shape[dim]] if source.shape else [1]
    limit: int = min(each if isinstance(each, int) else draw(size(each)) for each in below)
    return limit


@st.composite
def _indices(draw: st.DrawFn, slot: Index, limit: int) -> Tensor:
    if not slot.is_distinct:
        return draw(indices(slot.shape, below=limit, extra=slot.extra, dtypes=slot.dtype))
    shape = tuple(each if isinstance(each, int) else draw(size(each)) for each in slot.shape)
    if max(shape, default=1) > limit or math.prod(shape) > _MAX_OUT_ELEMENTS:
        reject()
    order = np.random.default_rng(seed).permutation(limit) if (seed := draw(BYTES)) else np.arange(limit)
    return draw(views(order[np.indices(shape).sum(0) % limit].astype(slot.dtype)))  # They differ along every axis.


def _outs(overload: Overload, arguments: Arguments) -> dict[str, Any]:
    if not (overload.outs and overload.without_out):
        return {}
    if _elements(arguments) > _MAX_OUT_ELEMENTS:
        reject()
    result = overload.without_out.attempt(map_leaves(_blank, arguments))
    if isinstance(result, Exception):
        reject()
    results = result if len(overload.outs) > 1 else [result]
    return {name: _like(each) for name, each in zip(overload.outs, results, strict=True)}


def _blank(label: str, leaf: object) -> object:
    if not isinstance(leaf, Tensor):
        return leaf
    is_index = leaf.dtype in ("int64", "int32") and argument_of(label) not in ("other", "input")
    return torch.full(leaf.shape, int(not is_index), dtype=getattr(torch, leaf.dtype))


def _like(result: Any) -> st.SearchStrategy[Any]:
    if not isinstance(result, torch.Tensor):
        return st.tuples(*map(_like, result)).map(list)
    return tensors(tuple(result.shape), dtypes=dtype_name(result.dtype), allow_nan=False, allow_infinity=False)
