"""An op's strategies as one strategy of cases, which hold plain data only."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from random import Random
from typing import Any

import numpy as np
import torch
from hypothesis import strategies as st

from kernelfuzz.declaration.op import Op, Strategies, check_mutated
from kernelfuzz.model.case.case import Arguments, Case, TorchDtype, argument_of, leaves
from kernelfuzz.model.case.codec import encode
from kernelfuzz.model.case.dtypes import dtype_name
from kernelfuzz.model.case.layout import Layout, row_major
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.sanitizer.redzones import layout_of, to_numpy
from kernelfuzz.strategies.byte_choices import BYTES, pick, sometimes
from kernelfuzz.strategies.drawn import DrawnCase, DrawRecord, NamedSizes
from kernelfuzz.strategies.hypothesis.provider import Chooser, current_chooser, draw_with
from kernelfuzz.strategies.scope import SCOPE
from kernelfuzz.strategies.shapes import TENSOR_ELEMENTS
from kernelfuzz.strategies.special_values import with_special_values
from kernelfuzz.strategies.upstream import with_backward

#: The share of cases that keep every tensor contiguous, which fast paths need. More would test other layouts less.
_PLAIN_SHARE = 0.12
#: A case that was aimed at given sizes is judged like any small one up to this volume.
SMALL_VOLUME = 1 << 12
#: Only small cases compare an op with itself, so an op without a reference has them for tensors of this many elements.
_SELF_COMPARED = 1 << 18
_MOSTLY_SHORT = (4, 8, 16, 1 << 62)


@st.composite
def cases(
    draw: st.DrawFn,
    op: Op,
    skip: frozenset[Kind] = frozenset(),
    longest: Sequence[int] = (),
    wanted: NamedSizes | None = None,
    *,
    is_aimed: bool = False,
) -> DrawnCase:
    """Draws one case of `op`.

    With `longest`, one of those numbers caps each case's sizes, as far as the op's ranges allow. `wanted` fixes named
    sizes, which the caller must keep within those ranges.

    With `is_aimed`, it is a large case's draw. Its first choices are then the dtype, and whether it has other layouts
    than contiguous ones and values for long sums, so that a caller can give those too.
    """
    scope = draw(SCOPE)
    chooser = current_chooser()
    scope.choose_group = chooser.choose_group if chooser else None
    scope.wanted = wanted or {}
    scope.longest = pick(draw(BYTES), longest) if longest else None
    scope.sizes, scope.skip = op.sizes, op.skip | skip
    scope.constants = op.constants
    if is_aimed:
        dtype, is_strided, for_long_sums = scope.choose(draw, "aim", (len(op.dtypes), 2, 2))
        scope.dtype, scope.plain, scope.for_long_sums = op.dtypes[dtype], not is_strided, bool(for_long_sums)
        scope.is_aimed, scope.max_literal = True, TENSOR_ELEMENTS if op.has_reference else _SELF_COMPARED
    else:
        scope.dtype = draw(st.sampled_from(op.dtypes))
        scope.plain = sometimes(draw(BYTES), 1 - _PLAIN_SHARE) is None
    case = Case(_draw(draw, "inputs", op.inputs, op), _draw(draw, "tuning", op.tuning, op), picks_autotuning=True)
    if both := case.inputs.keys() & case.tuning.keys():
        raise DeclarationError(f"{min(both)!r} is in both inputs and tuning. Keep it in one.")
    check_mutated(op.mutates, [*case.inputs, *fixed_arguments(op)["inputs"]])
    tensors = case.tensors()
    is_large = not all(isinstance(tensor.data, bytes) for tensor in tensors.values())
    if is_aimed:
        case = replace(case, sizes=scope.bound | {name: math.prod(axes) for name, axes in scope.groups.items()})
        is_large |= case.volume > (SMALL_VOLUME if op.has_reference else 4 * _SELF_COMPARED)
    case = replace(case, is_large=True) if is_large else case
    for label, tensor in tensors.items():
        if argument_of(label) in op.mutates and tensor.layout.overlaps():
            apart = Layout(tensor.shape, row_major(tensor.shape), tensor.layout.offset)
            case = case.with_tensor(label, replace(tensor, layout=apart))
    wants_gradients = case.wants_gradients
    if wants_gradients and op.reference is not None:
        raise DeclarationError(
            "grad=True needs a reference that torch can differentiate. Give torch_reference= in place of reference=."
        )
    case = with_backward(draw, scope, case, op.upstream_layouts) if wants_gradients else case
    if not (is_aimed or is_large or op.check):  # A check could not tell whether such values leave an answer.
        case = with_special_values(draw, scope, case, op.thresholds, finds_stale=op.torch_reference is not None)
    record = DrawRecord(chooser.made if chooser else {}, tuple(longest), {**scope.bound, **scope.groups}, is_aimed)
    return DrawnCase(**vars(case), record=record)


def small_cases(op: Op, count: int) -> Iterator[Case]:
    """Always the same ones, to learn about the op from. The search reports a strategy that raises."""
    for seed in range(count):
        case = None
        with contextlib.suppress(Exception):
            case = draw_with(cases(op, longest=_MOSTLY_SHORT), Chooser(random=Random(seed)))
        yield from filter(None, [case])


def _draw(draw: st.DrawFn, role: str, strategies: Strategies, op: Op) -> Arguments:
    if isinstance(strategies, Mapping):
        kept = fixed_arguments(op)
        declared = {name: value for name, value in strategies.items() if name not in kept[role]}
    else:
        declared = draw(strategies)
    if not isinstance(declared, Mapping) or not all(isinstance(name, str) for name in declared):
        raise DeclarationError(f"{role} yielded {declared!r}. It must yield a dict from argument name to value.")
    return {name: _as_data(name, value, draw) for name, value in declared.items()}


def _as_data(label: str, value: Any, draw: st.DrawFn | None) -> Any:
    """`value` with the strategies in it drawn, and torch's objects replaced by plain ones."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, st.SearchStrategy) and draw is not None:
        return _as_data(label, draw(value), draw)
    if type(value) in (list, tuple, torch.Size):
        items = [_as_data(f"{label}[{n}]", item, draw) for n, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _as_data(f"{label}[{key!r}]", item, draw) for key, item in value.items()}
    if isinstance(value, torch.Tensor):
        return Tensor.of(to_numpy(value), layout_of(value))
    if isinstance(value, torch.dtype):
        return TorchDtype(dtype_name(value))
    if isinstance(value, np.ndarray):
        return Tensor.of(value)
    try:
        if not isinstance(value, list | tuple | dict):  # A subclass would come back as its base.
            encode(value, {})
            return value
    except TypeError:
        pass
    raise DeclarationError(
        f"{label} was drawn as {value!r}, and a corpus file cannot hold a {type(value).__name__}. "
        "Draw a string or a number in its place, and look the object up in the op and its reference."
    )


@cache
def fixed_arguments(op: Op) -> dict[str, Arguments]:
    """The constants of `inputs` and of `tuning` that are not data, such as a function or an enum.

    They are in no case and no corpus file. The executor takes them from the declaration.
    """
    return {
        role: {name: value for name, value in given.items() if _is_opaque(value)} if isinstance(given, Mapping) else {}
        for role, given in (("inputs", op.inputs), ("tuning", op.tuning))
    }


def _is_opaque(constant: object) -> bool:
    if any(isinstance(leaf, st.SearchStrategy) for _, leaf in leaves(constant)):
        return False
    try:
        _as_data("", constant, None)
    except DeclarationError:
        return True
    return False
