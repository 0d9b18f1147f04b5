"""The tensor strategies."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from hypothesis import strategies as st

from kernelfuzz.model.case.dtypes import DTYPES, Array, dtype_name, family_of
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.case.layout import Layout, Shape
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.byte_choices import BYTE_VALUES, sometimes
from kernelfuzz.strategies.drawn import DrawnTensor, Freedom, Origin
from kernelfuzz.strategies.fills import fill_from, large_layouts
from kernelfuzz.strategies.hypothesis.provider import Group
from kernelfuzz.strategies.layouts import (
    SELF_OVERLAPPING,
    Transforms,
    arrange,
    draw_transforms,
    may_overlap,
    parse_layouts,
)
from kernelfuzz.strategies.scope import SCOPE, Scope
from kernelfuzz.strategies.shapes import ShapeSpec, draw_shape, parse_shape
from kernelfuzz.strategies.values import Domain, domain_of, draw_values

ShapeLike = str | Sequence[int | str]
Layouts = str | Iterable[str] | None


def parse_dtypes(dtypes: object) -> tuple[str, ...]:
    given = list(dtypes) if isinstance(dtypes, list | tuple) else [dtypes]
    if not given:
        raise DeclarationError(f'dtypes={dtypes!r} allows no tensor. Name at least one, such as "float32".')
    return tuple(map(dtype_name, given))


def parse_integer_dtypes(dtypes: object) -> tuple[str, ...]:
    names = parse_dtypes(dtypes)
    if any(family_of(name) != "integer" for name in names):
        raise DeclarationError(f'dtypes={dtypes!r} must name integer dtypes only, such as "int32".')
    return names


def tensors(
    shape: ShapeLike,
    *,
    dtypes: object = None,
    layouts: Layouts = None,
    min_value: float | None = None,
    max_value: float | None = None,
    allow_nan: bool | None = None,
    allow_infinity: bool | None = None,
    grad: bool = False,
) -> st.SearchStrategy[Tensor]:
    """Tensors of `shape`: a tuple of ints, or a string of sizes such as `"*batch 2*D"`.

    Without `dtypes` the tensor has the case's dtype, and without `layouts` any layout. Floats default
    to ±1000 and integers to their whole range. An infinity is drawn only on a side with no bound given.

    A float tensor without bounds sometimes holds NaN, infinities or huge values, and the case's values are then judged
    only if the reference's are finite. With `allow_nan` or `allow_infinity` true they are always judged, and with
    False they are not drawn.
    """
    for name, bound in (("min_value", min_value), ("max_value", max_value)):
        if bound is not None and (not isinstance(bound, Real) or math.isnan(bound)):
            raise DeclarationError(f"{name}={bound!r} is not a bound. Give a number, or leave it out.")
    if min_value is not None and max_value is not None and min_value > max_value:
        raise DeclarationError(f"min_value={min_value!r} is above max_value={max_value!r}. Swap them.")
    if allow_infinity and min_value is not None and max_value is not None:
        raise DeclarationError(
            f"allow_infinity=True has no effect between min_value={min_value!r} and max_value={max_value!r}. "
            "Drop one of the three."
        )
    limits = (min_value, max_value, allow_nan, allow_infinity)
    domains = None if dtypes is None else [domain_of(name, *limits) for name in parse_dtypes(dtypes)]
    return _tensors(parse_shape(shape), domains, limits, parse_layouts(layouts), grad)


@st.composite
def _tensors(
    draw: st.DrawFn,
    spec: ShapeSpec,
    domains: list[Domain] | None,
    limits: tuple[float | None, float | None, bool | None, bool | None],
    layouts: tuple[str, ...],
    grad: bool,
) -> Tensor:
    scope = draw(SCOPE)
    shape = draw_shape(draw, scope, spec)
    domain = draw(st.sampled_from(domains)) if domains else domain_of(scope.dtype, *limits)
    if scope.is_aimed or math.prod(shape) > scope.max_literal:
        return draw_filled(draw, scope, shape, domain, layouts, grad=grad)
    values = draw_values(draw, scope, domain, shape)
    return draw_tensor(draw, scope, values, domain, layouts, grad=grad, made_by=scope.latest.get("values"))


def draw_tensor(
    draw: st.DrawFn,
    scope: Scope,
    values: Array,
    domain: Domain,
    layouts: tuple[str, ...],
    *,
    grad: bool = False,
    made_by: Group | None = None,
) -> Tensor:
    """Lays out `values`. Any values of `domain` are valid, so elements that share an address are made equal."""
    drawn = draw_transforms(draw, scope, values.shape, layouts, values.itemsize)
    layout, data = laid_out(values, drawn.transforms)
    return DrawnTensor(domain.dtype, layout, data, grad, Freedom(domain, layouts, Origin(layout, data, drawn, made_by)))


def laid_out(values: Array, transforms: Transforms) -> tuple[Layout, bytes]:
    layout = arrange(values.shape, transforms)
    return layout, (layout.as_stored(values) if may_overlap(transforms) else values).tobytes()


def draw_filled(
    draw: st.DrawFn,
    scope: Scope,
    shape: Shape,
    domain: Domain,
    layouts: tuple[str, ...],
    *,
    grad: bool = False,
    indices: Sequence[int] | None = None,
) -> Tensor:
    """A tensor with a recipe's values. `indices` is for a tensor of them, and has the extra values that it may hold."""
    pattern, structure, first, second = scope.choose(draw, "values", (BYTE_VALUES,) * 4)
    layouts, seed = large_layouts(layouts), first * BYTE_VALUES + second
    layout = arrange(shape, draw_transforms(draw, scope, shape, layouts, DTYPES[domain.dtype].itemsize).transforms)
    if indices is None:
        fill = fill_from(domain, layout, pattern, structure, seed, for_long_sums=scope.for_long_sums)
    else:
        padding = layout.storage_size // 8 if sometimes(structure, 0.5) is not None else 0
        overlays = tuple((number * padding, (number + 1) * padding, extra) for number, extra in enumerate(indices[:4]))
        fill = Fill(domain.low, domain.high, seed, overlays=overlays if padding else ())
    if layout.size > scope.max_literal:
        return DrawnTensor(domain.dtype, layout, fill, grad, Freedom(None, layouts))
    values = fill.at(layout.positions(), domain.dtype)
    return DrawnTensor(domain.dtype, layout, values.tobytes(), grad, Freedom(domain, layouts))


def views(array: Any, *, layouts: Layouts = None) -> st.SearchStrategy[Tensor]:
    """The given values, in a drawn layout. Elements share an address only where their values are equal.

    `array` is a `Tensor`, or anything that `np.asarray` takes.
    """
    values = array.numpy() if isinstance(array, Tensor) else np.array(array)
    return _views(values, dtype_name(values.dtype), parse_layouts(layouts))


@st.composite
def _views(draw: st.DrawFn, values: Array, dtype: str, layouts: tuple[str, ...]) -> Tensor:
    scope = draw(SCOPE)
    layouts = large_layouts(layouts) if scope.is_aimed else layouts
    drawn = draw_transforms(draw, scope, values.shape, layouts, values.itemsize)
    layout, data = arrange(values.shape, drawn.transforms), values.tobytes()
    if may_overlap(drawn.transforms) and not layout.holds(values):
        apart = {name: code for name, code in drawn.transforms.items() if name not in SELF_OVERLAPPING}
        layout = arrange(values.shape, apart)
    return DrawnTensor(dtype, layout, data, False, Freedom(None, layouts, Origin(layout, data, drawn)))
