"""Jagged offsets and `cu_seqlens`. Random integers would not be valid offsets, so lengths are drawn and summed."""

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.byte_choices import BYTE_VALUES, BYTES
from kernelfuzz.strategies.layouts import parse_layouts
from kernelfuzz.strategies.scope import SCOPE, Scope
from kernelfuzz.strategies.shapes import ShapeSpec, draw_shape, draw_size, parse_size
from kernelfuzz.strategies.sizes import Sizes
from kernelfuzz.strategies.tensors import Layouts, parse_integer_dtypes, views

#: This many lengths are drawn, and so shrunk, one by one. Later ones come from a seed, which keeps the draw cheap.
_DRAWN_LENGTHS = 6
#: Bytes below this (about one in six) give the shortest length. Empty segments are where searches and loops go wrong.
_SHORTEST_OUTCOMES = 40
_DEFAULT_MAX_LENGTH = 64


def offsets(
    segments: int | str,
    *,
    total: int | str | None = None,
    min_length: int = 0,
    max_length: int | str | None = None,
    dtypes: object = ("int64", "int32"),
    layouts: Layouts = None,
) -> st.SearchStrategy[Tensor]:
    """`segments + 1` integers that start at 0 and never fall.

    They end at the size `total`, if it is given, so that `total="T"` fits a tensor of shape `"T D"`.
    Without `max_length` a segment has up to `total` rows, or up to 64 if that is not given either.
    """
    if not isinstance(min_length, int) or min_length < 0:
        raise DeclarationError(f"min_length={min_length!r} is not a length. Give an integer that is 0 or more.")
    if isinstance(max_length, int) and max_length < min_length:
        raise DeclarationError(f"min_length={min_length!r} is above max_length={max_length!r}. Swap them.")
    return _offsets(
        parse_size("segments", segments),
        None if total is None else parse_size("total", total),
        min_length,
        None if max_length is None else parse_size("max_length", max_length),
        parse_integer_dtypes(dtypes),
        parse_layouts(layouts),
    )


@st.composite
def _offsets(
    draw: st.DrawFn,
    segments: ShapeSpec,
    total: ShapeSpec | None,
    shortest: int,
    max_length: ShapeSpec | None,
    dtypes: tuple[str, ...],
    layouts: tuple[str, ...],
) -> Tensor:
    scope = draw(SCOPE)
    (count,) = draw_shape(draw, scope, segments)
    longest = None if max_length is None else draw_shape(draw, scope, max_length)[0]
    most = count * (1 << 62 if longest is None else longest)
    end = None if total is None else draw_size(draw, scope, total, count * shortest, most)
    if longest is None:
        longest = max(_DEFAULT_MAX_LENGTH if end is None else end, shortest)
    if longest < shortest:
        reject()
    lengths = draw_lengths(draw, scope, count, shortest, longest)
    if end is not None:
        lengths = shortest + rescale(lengths - shortest, end - count * shortest, longest - shortest)
    dtype = draw(st.sampled_from(dtypes))
    if lengths.sum() > np.iinfo(dtype).max:
        reject()
    return draw(views(offsets_of(lengths).astype(dtype), layouts=layouts))


def offsets_of(lengths: Array) -> Array:
    return np.concatenate([[0], np.cumsum(lengths)])


def draw_lengths(draw: st.DrawFn, scope: Scope, count: int, shortest: int, longest: int) -> Array:
    choices = scope.choose(draw, "lengths", (BYTE_VALUES,) * min(count, _DRAWN_LENGTHS))
    rng = np.random.default_rng(draw(BYTES))
    # The seeded choices never exceed the drawn ones. Otherwise the shrinker would empty the drawn segments, and then
    # have to keep them all in order to reach a later one.
    choices = choices + rng.integers(max(choices, default=0) + 1, size=count - len(choices)).tolist()
    sizes = scope.limited(Sizes(shortest, longest))
    fines = rng.integers(BYTE_VALUES, size=count).tolist()
    return np.array([_length(sizes, *pair) for pair in zip(choices, fines, strict=True)], np.int64)


def _length(sizes: Sizes, byte: int, fine: int) -> int:
    if byte < _SHORTEST_OUTCOMES:
        return sizes.low
    return sizes.choose((byte - _SHORTEST_OUTCOMES) * (BYTE_VALUES - 1) // (BYTE_VALUES - 1 - _SHORTEST_OUTCOMES), fine)


def rescale(weights: Array, total: int, cap: int) -> Array:
    """Lengths of at most `cap` that add up to `total`, in about the weights' proportions."""
    lengths: Array = np.minimum(weights * total // max(int(weights.sum()), 1), cap)
    missing = total - int(lengths.sum())
    for index in np.argsort(-weights, kind="stable"):
        added = min(missing, cap - int(lengths[index]))
        lengths[index] += added
        missing -= added
    return lengths
