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

from kernelfuzz.declaration.op import Op, Strategies, check_inputs
from kernelfuzz.model.case.case import UPSTREAM, Arguments, Case, SecondCall, TorchDtype, argument_of, leaves
from kernelfuzz.model.case.codec import encode
from kernelfuzz.model.case.dtypes import dtype_name
from kernelfuzz.model.case.layout import Layout, row_major
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.case.trap import OPEN_TRAPS
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.sanitizer.redzones import layout_of, to_numpy
from kernelfuzz.strategies.byte_choices import BYTES, pick, sometimes
from kernelfuzz.strategies.drawn import DrawnCase, DrawRecord, NamedSizes, editable
from kernelfuzz.strategies.hypothesis.provider import Chooser, current_chooser, draw_with
from kernelfuzz.strategies.paged_cache import with_usable_pages
from kernelfuzz.strategies.scope import SCOPE, Scope
from kernelfuzz.strategies.shapes import TENSOR_ELEMENTS
from kernelfuzz.strategies.sharing import with_aliases
from kernelfuzz.strategies.special_values import with_special_values
from kernelfuzz.strategies.upstream import with_backward

#: The share of cases that keep every tensor contiguous, which fast paths need. More would test other layouts less.
_PLAIN_SHARE = 0.12
#: A case that was aimed at given sizes is judged like any small one up to this volume.
SMALL_VOLUME = 1 << 12
#: Only small cases compare an op with itself, so an op without a reference has them for tensors of this many elements.
_SELF_COMPARED = 1 << 18
#: The share of small cases that have a second call, which costs half as much again. An op that asks for a CUDA graph
#: has more, since those are the ones that are captured.
_SECOND_SHARE, _GRAPH_SHARE = 0.08, 0.5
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
    case = Case(
        draw_arguments(draw, "inputs", op.inputs), draw_arguments(draw, "tuning", op.tuning), picks_autotuning=True
    )
    if both := case.inputs.keys() & case.tuning.keys():
        raise DeclarationError(f"{min(both)!r} is in both inputs and tuning. Keep it in one.")
    if not op.has_steps:
        check_inputs([*case.inputs, *fixed_arguments(op)["inputs"]], mutates=op.mutates - {UPSTREAM})
    case = with_aliases(draw, replace(case, traps=scope.traps), op.may_alias, op.mutates)
    case = with_usable_pages(case, op.mutates)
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
    if any(case.traps.get(trap) for trap in OPEN_TRAPS):
        case = replace(case, has_specials=True)
    elif not (is_aimed or is_large or op.check):  # A check could not tell whether such values leave an answer.
        case = with_special_values(draw, scope, case, op.thresholds, finds_stale=op.torch_reference is not None)
    sizes: NamedSizes = {**scope.bound, **scope.groups}
    if not (is_aimed or is_large):
        case = _with_second_call(draw, scope, case, op)
    record = DrawRecord(chooser.made if chooser else {}, tuple(longest), sizes, is_aimed)
    return DrawnCase(**vars(case), record=record)


def second_call_share(op: Op, skip: frozenset[Kind]) -> float:
    if op.cuda_graph and Kind.CUDA_GRAPH not in skip:
        return _GRAPH_SHARE
    return _SECOND_SHARE * (Kind.STATE not in skip)


def _with_second_call(draw: st.DrawFn, scope: Scope, case: Case, op: Op) -> Case:
    """Tensors that cannot hold just any values, such as offsets, take theirs from a second draw, if that fits."""
    if (code := sometimes(draw(BYTES), second_call_share(op, scope.skip))) is None or case.is_far:
        return case
    free = {label for label, tensor in editable(case).items() if tensor.freedom.domain}
    tied = [label for label in replace(case, tuning={}).tensors() if label not in free]
    data: dict[str, bytes] = {}
    if tied and not op.has_steps:
        strategies = op.inputs
        if isinstance(strategies, Mapping):  # Its entries do not depend on each other, but for the parts of a whole.
            strategies = {name: given for name, given in strategies.items() if name in map(argument_of, tied)}
        scope.traps, scope.wholes = {}, {}
        other = Case(draw_arguments(draw, "inputs", strategies))
        tensors = other.tensors()
        if _outline(other.inputs) == _outline({name: case.inputs.get(name) for name in other.inputs}):
            data = {at: values for at in tied if at in tensors and isinstance(values := tensors[at].data, bytes)}
            data = data if len(data) == len(tied) else {}
    return replace(case, second=SecondCall(data, goes_back_first=code % 2 == 0))


def _outline(arguments: Arguments) -> list[tuple[str, object]]:
    """Equal for arguments that differ in their tensors' layouts and values alone."""
    return [
        (at, (leaf.dtype, leaf.shape) if isinstance(leaf, Tensor) else repr(leaf)) for at, leaf in leaves(arguments)
    ]


def small_cases(op: Op, count: int) -> Iterator[Case]:
    """Always the same ones, to learn about the op from. The search reports a strategy that raises."""
    for seed in range(count):
        case = None
        with contextlib.suppress(Exception):
            case = draw_with(cases(op, longest=_MOSTLY_SHORT), Chooser(random=Random(seed)))
        yield from filter(None, [case])


def draw_arguments(draw: st.DrawFn, role: str, strategies: Strategies) -> Arguments:
    """Leaves out the constants that a case cannot hold."""
    if isinstance(strategies, Mapping):
        declared = {name: value for name, value in strategies.items() if not is_opaque(value)}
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
        role: {name: value for name, value in given.items() if is_opaque(value)} if isinstance(given, Mapping) else {}
        for role, given in (("inputs", op.inputs), ("tuning", op.tuning))
    }


def is_opaque(constant: object) -> bool:
    if isinstance(constant, st.SearchStrategy | np.ndarray | torch.Tensor):
        return False
    if any(isinstance(leaf, st.SearchStrategy) for _, leaf in leaves(constant)):
        return False
    try:
        _as_data("", constant, None)
    except DeclarationError:
        return True
    return False
