"""Tensors of indices into another tensor."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.batches import integers
from kernelfuzz.strategies.byte_choices import BYTES, pick
from kernelfuzz.strategies.layouts import parse_layouts
from kernelfuzz.strategies.scope import SCOPE, tries
from kernelfuzz.strategies.shapes import ShapeSpec, draw_ordered, draw_shape, joined, last_axis, parse_shape, parse_size
from kernelfuzz.strategies.tensors import Layouts, ShapeLike, draw_filled, draw_tensor, parse_integer_dtypes
from kernelfuzz.strategies.values import domain_of, draw_values

#: The share of a tensor's elements that take an extra value. A share of 1 is an edge case: a mean over no elements.
_EXTRA_SHARES = (0, 0, 0, 0.1, 0.3, 0.3, 0.7, 1)
#: The share of the tensors of distinct indices that have padding.
_PADDED_SHARE = 0.3


def indices(
    shape: ShapeLike,
    *,
    below: int | str | Sequence[int | str],
    min_value: int = 0,
    extra: int | Iterable[int] = (),
    dtypes: object = "int64",
    layouts: Layouts = None,
) -> st.SearchStrategy[Tensor]:
    """Integers from `min_value` to just under each size in `below`, and now and then an `extra` value such as -100."""
    names = parse_integer_dtypes(dtypes)
    extras = tuple(extra) if isinstance(extra, Iterable) else (extra,)
    for name in names:
        if not _fit(extras, (name,)):
            raise DeclarationError(f"extra={extra!r} does not fit {name}. Give integers that every dtype holds.")
    if type(min_value) is not int or min_value < 0:
        raise DeclarationError(f"min_value={min_value!r} is not an index. Give an integer that is 0 or more.")
    limits = [parse_size("below", each) for each in (below if isinstance(below, list | tuple) and below else [below])]
    return _indices(parse_shape(shape), joined(*limits), min_value, extras, names, parse_layouts(layouts))


@st.composite
def _indices(
    draw: st.DrawFn,
    spec: ShapeSpec,
    below: ShapeSpec,
    lowest: int,
    extras: tuple[int, ...],
    dtypes: tuple[str, ...],
    layouts: tuple[str, ...],
) -> Tensor:
    scope = draw(SCOPE)
    unseen = {name for name in below.names if name not in scope.bound or name in scope.unseen}
    limit = min(draw_shape(draw, scope, below))
    scope.unseen |= unseen
    shape = draw_shape(draw, scope, spec)
    if limit <= lowest and 0 not in shape:
        reject()  # Nothing indexes an empty axis.
    domain = domain_of(draw(st.sampled_from(dtypes)), lowest, max(limit - 1, lowest), False, False)
    if scope.is_aimed or math.prod(shape) > scope.max_literal:
        return draw_filled(draw, scope, shape, domain, layouts, indices=extras)
    values = draw_values(draw, scope, domain, shape)
    if extras:
        share, rng = pick(draw(BYTES), _EXTRA_SHARES), np.random.default_rng(draw(BYTES))
        chosen = rng.choice(np.array(extras, values.dtype), shape)
        values = np.where(rng.random(shape) < share, chosen, values)
    return draw_tensor(draw, scope, values, domain, layouts)


def distinct_indices(
    shape: ShapeLike,
    *,
    below: int | str,
    padding: int | None = -1,
    dtypes: object = "int64",
    layouts: Layouts = None,
) -> st.SearchStrategy[Tensor]:
    """Indices under the size `below`, none of them twice along the last axis. In some cases a few are `padding`."""
    return _distinct(*_checked(shape, padding, dtypes), parse_size("below", below), parse_layouts(layouts))


def permutations(
    shape: ShapeLike, *, padding: int | None = -1, dtypes: object = "int64", layouts: Layouts = None
) -> st.SearchStrategy[Tensor]:
    """The places along the last axis, in any order. In some cases a few are `padding`."""
    return _distinct(*_checked(shape, padding, dtypes), None, parse_layouts(layouts))


def _checked(shape: ShapeLike, padding: int | None, dtypes: object) -> tuple[ShapeSpec, int | None, tuple[str, ...]]:
    spec, names = parse_shape(shape), parse_integer_dtypes(dtypes)
    if not spec.terms or isinstance(spec.terms[-1], str):
        raise DeclarationError(f'shape={shape!r} has no last axis to be distinct along. End it with one, as in "B N".')
    if padding is not None and not _fit([padding], names):
        raise DeclarationError(
            f"padding={padding!r} does not fit {', '.join(names)}. Give an integer that does, or None."
        )
    return spec, padding, names


def _fit(values: Iterable[object], dtypes: tuple[str, ...]) -> bool:
    limits = [np.iinfo(name) for name in dtypes]
    return all(isinstance(value, int) and each.min <= value <= each.max for value in values for each in limits)


@st.composite
def _distinct(
    draw: st.DrawFn,
    spec: ShapeSpec,
    padding: int | None,
    dtypes: tuple[str, ...],
    below: ShapeSpec | None,
    layouts: tuple[str, ...],
) -> Tensor:
    scope = draw(SCOPE)
    limit = draw_ordered(draw, scope, last_axis(spec), below)[1] if below else None
    shape = draw_shape(draw, scope, spec)
    limit, seed = shape[-1] if limit is None else limit, draw(BYTES)
    values, rng = np.empty(shape, np.int64), np.random.default_rng(seed)
    for row in values.reshape(-1, shape[-1]) if values.size else ():
        row[:] = rng.choice(limit, shape[-1], replace=False) if seed else np.arange(shape[-1])
    is_padded = tries(draw, padding is not None and values.size > 0, _PADDED_SHARE)
    if is_padded and padding is not None:
        values[rng.random(shape) < pick(seed, _EXTRA_SHARES)] = padding
        values.flat[rng.choice([-1, seed % values.size])] = padding
    scope.note(Trap.PADDING_INDEX, is_padded)
    return draw(integers(values, dtypes, layouts))
