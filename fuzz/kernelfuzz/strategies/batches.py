"""A server's batch, in which prefills, chunks of prefills and decoding sequences come together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.byte_choices import BYTES, pick
from kernelfuzz.strategies.jagged import draw_lengths, offsets_of, rescale
from kernelfuzz.strategies.layouts import SLICES, parse_layouts
from kernelfuzz.strategies.scope import SCOPE, part_of
from kernelfuzz.strategies.shapes import ShapeSpec, draw_ordered, draw_size, parse_size
from kernelfuzz.strategies.tensors import Layouts, parse_integer_dtypes, views

#: This many sequences' kinds are drawn, and so shrunk, one by one. Later ones repeat those.
_DRAWN_KINDS = 6


class Lengths(NamedTuple):
    """Of each sequence: its new tokens, and all of its tokens."""

    queries: Array
    keys: Array


@dataclass(frozen=True)
class MixedBatch:
    """Each property is a strategy for one argument. In a case they all describe the same batch."""

    whole: st.SearchStrategy[Lengths]
    _dtypes: tuple[str, ...]
    _layouts: tuple[str, ...]

    @property
    def query_lengths(self) -> st.SearchStrategy[Tensor]:
        return self._tensor(lambda lengths: lengths.queries)

    @property
    def key_lengths(self) -> st.SearchStrategy[Tensor]:
        return self._tensor(lambda lengths: lengths.keys)

    @property
    def cached_lengths(self) -> st.SearchStrategy[Tensor]:
        return self._tensor(lambda lengths: lengths.keys - lengths.queries)

    @property
    def query_offsets(self) -> st.SearchStrategy[Tensor]:
        return self._tensor(lambda lengths: offsets_of(lengths.queries))

    @property
    def key_offsets(self) -> st.SearchStrategy[Tensor]:
        return self._tensor(lambda lengths: offsets_of(lengths.keys))

    @property
    def max_query_length(self) -> st.SearchStrategy[int]:
        return part_of(self.whole, lambda lengths: int(lengths.queries.max()))

    @property
    def max_key_length(self) -> st.SearchStrategy[int]:
        return part_of(self.whole, lambda lengths: int(lengths.keys.max()))

    def _tensor(self, values: Callable[[Lengths], Array]) -> st.SearchStrategy[Tensor]:
        return part_of(self.whole, lambda lengths: integers(values(lengths), self._dtypes, self._layouts))


@st.composite
def integers(draw: st.DrawFn, values: Array, dtypes: tuple[str, ...], layouts: tuple[str, ...]) -> Tensor:
    """These values in one of the dtypes, if it holds them."""
    typed = values.astype(draw(st.sampled_from(dtypes)))
    if not np.array_equal(typed, values):
        reject()
    return draw(views(typed, layouts=layouts))


def mixed_batch(
    sequences: int | str,
    *,
    tokens: int | str,
    cached: int | str,
    prefill: bool = True,
    chunked_prefill: bool = True,
    decode: bool = True,
    dtypes: object = "int32",
    layouts: Layouts = SLICES,
) -> MixedBatch:
    """Sequences that have `tokens` new tokens and `cached` earlier ones between them, and at least one new token each.

    So with `tokens="T"` and `cached="C"`, packed queries have the shape `"T H D"` and packed keys `"T+C H D"`.
    """
    allowed = {Trap.PREFILL: prefill, Trap.CHUNKED_PREFILL: chunked_prefill, Trap.DECODE: decode}
    if not (prefill or chunked_prefill):
        raise DeclarationError(
            'kf.mixed_batch has nothing to mix. For a batch that only decodes, use kf.paged_cache("B").'
        )
    sizes = parse_size("sequences", sequences), parse_size("tokens", tokens), parse_size("cached", cached)
    whole = _lengths(*sizes, [kind for kind in allowed if allowed[kind]])
    return MixedBatch(whole, parse_integer_dtypes(dtypes), parse_layouts(layouts))


@st.composite
def _lengths(
    draw: st.DrawFn, sequences: ShapeSpec, tokens: ShapeSpec, cached: ShapeSpec, allowed: list[Trap]
) -> Lengths:
    scope = draw(SCOPE)
    count, new = draw_ordered(draw, scope, sequences, tokens, low=1)
    old = draw_size(draw, scope, cached, *((0, 0) if allowed == [Trap.PREFILL] else ()))
    drawn = [pick(draw(BYTES), allowed) for _ in range(min(count, _DRAWN_KINDS))]
    kinds = np.resize(np.array(drawn), count)
    is_long, has_cache = kinds != Trap.DECODE, kinds != Trap.PREFILL
    # The sizes come first, so some sequence must take what they leave over.
    is_long[0] |= not is_long.any()
    if old and not has_cache.any():
        has_cache[-1], is_long[-1] = True, count == 1 or Trap.CHUNKED_PREFILL in allowed

    def shared_out(total: int, among: Array) -> Array:
        lengths, takers = np.zeros(count, np.int64), np.flatnonzero(among)[:total]
        if total:
            weights = draw_lengths(draw, scope, len(takers), 0, total)
            lengths[takers] = 1 + rescale(weights, total - len(takers), total)
        return lengths

    queries, earlier = 1 + shared_out(new - count, is_long), shared_out(old, has_cache)
    found = {
        Trap.PREFILL: earlier == 0,
        Trap.CHUNKED_PREFILL: (earlier > 0) & (queries > 1),
        Trap.DECODE: (earlier > 0) & (queries == 1),
    }
    for kind, where in found.items():
        scope.note(kind, where.any(), is_allowed=kind in allowed)
    return Lengths(queries, queries + earlier)
