"""Tensors of indices into another tensor."""

import math
from collections.abc import Iterable

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.byte_choices import BYTES, pick
from kernelfuzz.strategies.layouts import parse_layouts
from kernelfuzz.strategies.scope import SCOPE
from kernelfuzz.strategies.shapes import ShapeSpec, draw_shape, parse_shape, parse_size
from kernelfuzz.strategies.tensors import Layouts, ShapeLike, draw_filled, draw_tensor, parse_integer_dtypes
from kernelfuzz.strategies.values import domain_of, draw_values

#: The share of a tensor's elements that take an extra value. A share of 1 is an edge case: a mean over no elements.
_EXTRA_SHARES = (0, 0, 0, 0.1, 0.3, 0.3, 0.7, 1)


def indices(
    shape: ShapeLike,
    *,
    below: int | str,
    extra: int | Iterable[int] = (),
    dtypes: object = "int64",
    layouts: Layouts = None,
) -> st.SearchStrategy[Tensor]:
    """Integers from 0 to just under the size `below`, and now and then an `extra` value such as -100."""
    names = parse_integer_dtypes(dtypes)
    extras = tuple(extra) if isinstance(extra, Iterable) else (extra,)
    for name in names:
        if not all(isinstance(v, int) and np.iinfo(name).min <= v <= np.iinfo(name).max for v in extras):
            raise DeclarationError(f"extra={extra!r} does not fit {name}. Give integers that every dtype holds.")
    return _indices(parse_shape(shape), parse_size("below", below), extras, names, parse_layouts(layouts))


@st.composite
def _indices(
    draw: st.DrawFn,
    spec: ShapeSpec,
    below: ShapeSpec,
    extras: tuple[int, ...],
    dtypes: tuple[str, ...],
    layouts: tuple[str, ...],
) -> Tensor:
    scope = draw(SCOPE)
    unseen = {name for name in below.names if name not in scope.bound or name in scope.unseen}
    (limit,) = draw_shape(draw, scope, below)
    scope.unseen |= unseen
    shape = draw_shape(draw, scope, spec)
    if limit == 0 and 0 not in shape:
        reject()  # Nothing indexes an empty axis.
    domain = domain_of(draw(st.sampled_from(dtypes)), 0, max(limit - 1, 0), False, False)
    if scope.is_aimed or math.prod(shape) > scope.max_literal:
        return draw_filled(draw, scope, shape, domain, layouts, indices=extras)
    values = draw_values(draw, scope, domain, shape)
    if extras:
        share, rng = pick(draw(BYTES), _EXTRA_SHARES), np.random.default_rng(draw(BYTES))
        chosen = rng.choice(np.array(extras, values.dtype), shape)
        values = np.where(rng.random(shape) < share, chosen, values)
    return draw_tensor(draw, scope, values, domain, layouts)
