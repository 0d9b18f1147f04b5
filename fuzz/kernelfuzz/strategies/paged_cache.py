"""A paged KV cache: pools of pages, and the block table, lengths and slots that point into them."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

from kernelfuzz.model.case.case import Case, argument_of
from kernelfuzz.model.case.codec import MAX_STORAGE
from kernelfuzz.model.case.dtypes import DTYPES, Array, family_of
from kernelfuzz.model.case.tensor import Tensor, as_placed, with_low_pages
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.batches import Lengths, MixedBatch, integers
from kernelfuzz.strategies.byte_choices import BYTES, pick
from kernelfuzz.strategies.drawn import DrawnTensor
from kernelfuzz.strategies.jagged import draw_lengths
from kernelfuzz.strategies.layouts import SLICES, parse_layouts
from kernelfuzz.strategies.scope import SCOPE, Scope, aimed_traps, part_of, tries
from kernelfuzz.strategies.shapes import ShapeSpec, draw_shape, draw_size, joined, parse_shape, parse_size
from kernelfuzz.strategies.tensors import Layouts, ShapeLike, parse_integer_dtypes, tensors

#: How often each trap is aimed for. Stale slots cost runs of the reference, and far pages cost memory to map.
_CHANCES = {
    Trap.PARTIAL_PAGE: 0.85,
    Trap.EMPTY_SEQUENCE: 0.2,
    Trap.SHUFFLED_PAGES: 0.75,
    Trap.SHARED_PREFIX: 0.35,
    Trap.PADDING_SLOT: 0.25,
    Trap.STALE_SLOTS: 0.35,
    Trap.FAR_PAGES: 0.1,
}
#: The share of the sequences or slots that get a trap which is for some of them.
_SOME = 0.35


@dataclass(frozen=True)
class _Pages:
    lengths: Array
    table: Array
    #: For each new token. And the same with -1 for the padding tokens.
    slots: Array
    padded_slots: Array
    #: For each slot of each page, whether a sequence has a token there.
    is_live: Array
    has_stale_slots: bool
    pages_before: int


@dataclass(frozen=True)
class PagedCache:
    """`pool()` and each property are strategies for one argument. In a case they all describe the same cache."""

    _whole: st.SearchStrategy[_Pages]
    _token: ShapeSpec
    _dtypes: tuple[str, ...]
    _layouts: tuple[str, ...]

    def pool(
        self,
        token: ShapeLike | None = None,
        *,
        slot_axis: int = 1,
        dtypes: object = None,
        layouts: Layouts = "contiguous",
        min_value: float = -4,
        max_value: float = 4,
    ) -> st.SearchStrategy[Tensor]:
        """Pages along axis 0. The other axes are a token's, with the page's slots put in at `slot_axis`."""
        options = {"dtypes": dtypes, "layouts": layouts, "min_value": min_value, "max_value": max_value}
        tensors("", **options)  # type: ignore[arg-type]
        return _pool(self._whole, self._token if token is None else parse_shape(token), slot_axis, options)

    @property
    def block_table(self) -> st.SearchStrategy[Tensor]:
        """A row of page numbers for each sequence. Behind its last page, a row has a page that is not live."""
        return part_of(
            self._whole, lambda pages: _shifted(pages.table, pages.pages_before, self._dtypes, self._layouts)
        )

    @property
    def lengths(self) -> st.SearchStrategy[Tensor]:
        """Each sequence's tokens, the new ones included."""
        return part_of(self._whole, lambda pages: integers(pages.lengths, self._dtypes, self._layouts))

    @property
    def max_length(self) -> st.SearchStrategy[int]:
        return part_of(self._whole, lambda pages: int(pages.lengths.max()))

    @property
    def slots(self) -> st.SearchStrategy[Tensor]:
        """For each new token, `page * page_size + offset` as int64. It is -1 for padding, and for an empty sequence."""
        return _slots(self._whole, self._layouts)


def paged_cache(
    sequences: int | str | MixedBatch,
    *,
    page_size: int | str,
    token: ShapeLike,
    max_length: int | str | None = None,
    shuffled: bool = True,
    shared_prefix: bool = True,
    partial_pages: bool = True,
    empty_sequences: bool = True,
    padding_slots: bool = True,
    stale_slots: bool = True,
    far_pages: bool = True,
    dtypes: object = "int32",
    layouts: Layouts = SLICES,
) -> PagedCache:
    """A cache for `sequences` that each decode one token and have up to `max_length`, or for a `kf.mixed_batch`.

    `token` is the shape of what a slot holds, such as `"H D"`. `dtypes` and `layouts` are for the indices.
    """
    if isinstance(sequences, MixedBatch) == (max_length is not None):
        raise DeclarationError(
            'kf.paged_cache takes its lengths from a kf.mixed_batch, or else from max_length="L". Give one of the two.'
        )
    if isinstance(sequences, MixedBatch) and not partial_pages:
        raise DeclarationError("partial_pages=False cannot change the lengths of a kf.mixed_batch. Leave it out.")
    switches = partial_pages, empty_sequences, shuffled, shared_prefix, padding_slots, stale_slots, far_pages
    allowed = [trap for trap, is_on in zip(_CHANCES, switches, strict=True) if is_on]
    batch = (
        sequences.whole
        if isinstance(sequences, MixedBatch)
        else (parse_size("sequences", sequences), parse_size("max_length", max_length))
    )
    whole = _pages(batch, parse_size("page_size", page_size), parse_shape(token), allowed)
    return PagedCache(whole, parse_shape(token), parse_integer_dtypes(dtypes), parse_layouts(layouts))


@st.composite
def _pages(
    draw: st.DrawFn,
    batch: st.SearchStrategy[Lengths] | tuple[ShapeSpec, ShapeSpec],
    page_size: ShapeSpec,
    token: ShapeSpec,
    allowed: Collection[Trap],
) -> _Pages:
    """Every shape follows from the named sizes alone, so that a CUDA graph can be given another draw's values."""
    scope = draw(SCOPE)
    aims = aimed_traps(draw, _CHANCES, allowed)
    rng, size = np.random.default_rng(draw(BYTES)), draw_size(draw, scope, page_size, low=1)
    if isinstance(batch, tuple):
        draw_shape(draw, scope, joined(*batch, token))
        count, longest = (draw_size(draw, scope, each, low=1) for each in batch)
        lengths = _decoding(draw, scope, rng, count, longest, size, aims)
        new, width = np.ones(count, np.int64), -(-longest // size)
        pages = count * width + 1
    else:
        new, lengths = scope.whole(draw, batch)
        width = -(-int(lengths.sum()) // size)
        pages = len(lengths) + width
    used = -(-lengths // size)
    order = rng.permutation(pages) if Trap.SHUFFLED_PAGES in aims else np.arange(pages)
    table = np.full((len(lengths), width), order[-1])
    table[np.arange(width) < used[:, None]] = order[: used.sum()]
    scope.note(Trap.SHUFFLED_PAGES, (order[: used.sum()] != np.arange(used.sum())).any())
    scope.note(Trap.SHARED_PREFIX, Trap.SHARED_PREFIX in aims and _share(rng, table, (lengths - new) // size))
    scope.note(Trap.PARTIAL_PAGE, (lengths % size).any())
    scope.note(Trap.EMPTY_SEQUENCE, not lengths.all())

    def slots_from(starts: Array) -> Array:
        owners = np.repeat(np.arange(len(lengths)), lengths - starts)
        places = np.concatenate([np.arange(*ends) for ends in zip(starts, lengths, strict=True)])
        return np.where(places < 0, -1, table[owners, places // size] * size + places % size)

    is_live, slots = np.zeros((pages, size), bool), slots_from(lengths - new)
    is_live.flat[slots_from(np.zeros_like(lengths))] = True
    padded = np.where(_some(rng, len(slots)) & (Trap.PADDING_SLOT in aims), -1, slots)
    # Past 2^32 too, where an unsigned offset wraps.
    before = pick(draw(BYTES), (2**31, 2**31, 2**32)) // max(size * math.prod(draw_shape(draw, scope, token)), 1) + 1
    is_far = (
        Trap.FAR_PAGES in aims and not (scope.is_aimed or Kind.OFFSET_OVERFLOW in scope.skip) and before + pages < 2**31
    )
    return _Pages(
        lengths, table, slots, padded, is_live, Trap.STALE_SLOTS in aims and not scope.is_aimed, before * is_far
    )


def _decoding(
    draw: st.DrawFn, scope: Scope, rng: np.random.Generator, count: int, longest: int, size: int, aims: set[Trap]
) -> Array:
    """Mostly one sequence has the greatest length, so that a large case reaches it."""
    lengths = draw_lengths(draw, scope, count, 1, longest)
    if not tries(draw, not scope.is_aimed, 0.25):
        lengths[rng.integers(count)] = longest
    if Trap.PARTIAL_PAGE not in aims:
        lengths += -lengths % size
    return np.where(_some(rng, count) & (Trap.EMPTY_SEQUENCE in aims) & (not scope.is_aimed), 0, lengths)


def _some(rng: np.random.Generator, count: int) -> Array:
    return np.asarray((rng.random(count) < _SOME) | (np.arange(count) == rng.integers(count)))


def _share(rng: np.random.Generator, table: Array, cached_pages: Array) -> bool:
    """Gives sequences the first pages of earlier ones. A page that gets a new token is never shared."""
    able = np.flatnonzero(cached_pages > 0)
    for number, sequence in enumerate(able[1:], 1):
        other = able[rng.integers(number)]
        pages = rng.integers(min(cached_pages[sequence], cached_pages[other])) + 1
        table[sequence, :pages] = table[other, :pages]
    return len(able) > 1


@st.composite
def _shifted(draw: st.DrawFn, values: Array, shift: int, dtypes: tuple[str, ...], layouts: tuple[str, ...]) -> Tensor:
    tensor = draw(integers(values, dtypes, layouts))
    return replace(tensor, shift=shift)


@st.composite
def _slots(draw: st.DrawFn, whole: st.SearchStrategy[_Pages], layouts: tuple[str, ...]) -> Tensor:
    scope = draw(SCOPE)
    pages = scope.whole(draw, whole)
    scope.note(Trap.PADDING_SLOT, (pages.padded_slots != pages.slots).any())
    return draw(_shifted(pages.padded_slots, pages.pages_before * pages.is_live.shape[1], ("int64",), layouts))


@st.composite
def _pool(
    draw: st.DrawFn, whole: st.SearchStrategy[_Pages], token: ShapeSpec, slot_axis: int, options: dict[str, object]
) -> Tensor:
    scope = draw(SCOPE)
    pages, axes = scope.whole(draw, whole), draw_shape(draw, scope, token)
    if slot_axis not in range(1, len(axes) + 2):
        raise DeclarationError(f"slot_axis={slot_axis!r} is not an axis of a pool. Give one from 1 to {len(axes) + 1}.")
    count, size = pages.is_live.shape
    pool = draw(tensors((count, *axes[: slot_axis - 1], size, *axes[slot_axis - 1 :]), **options))  # type: ignore[arg-type]
    is_stale = pages.has_stale_slots and family_of(pool.dtype) == "float" and isinstance(pool.data, bytes)
    if is_stale := is_stale and not pool.layout.overlaps():
        values = pool.numpy()
        np.moveaxis(values, slot_axis, 1)[~pages.is_live] = DTYPES[pool.dtype].type(np.nan)
        pool = replace(pool, data=values.tobytes())
    scope.note(Trap.STALE_SLOTS, is_stale)
    if pages.pages_before and isinstance(pool, DrawnTensor):
        pool.freedom.layouts = ()
    return replace(pool, pages_before=pages.pages_before)


def with_usable_pages(case: Case, mutates: Collection[str]) -> Case:
    """Keeps pages past 2^31 only if the case has a pool, and all that points into one can follow."""
    if Trap.PARTIAL_PAGE not in case.traps:
        return case

    def can_follow(label: str, tensor: Tensor) -> bool:
        if not isinstance(tensor.data, bytes) or tensor.layout.is_far:
            return False
        if tensor.shift:
            fits = int(tensor.numpy().max(initial=0)) + tensor.shift <= np.iinfo(tensor.dtype).max
            return fits and argument_of(label) not in mutates
        placed = as_placed(tensor).layout
        return placed.is_far and placed.storage_size <= MAX_STORAGE and not tensor.layout.overlaps()

    moved = {label: tensor for label, tensor in case.tensors().items() if tensor.pages_before or tensor.shift}
    is_far = any(tensor.pages_before for tensor in moved.values()) and all(map(can_follow, moved, moved.values()))
    case = replace(case, traps=case.traps | {Trap.FAR_PAGES: is_far})
    return case if is_far or not moved else case.map(lambda at, leaf: with_low_pages(leaf) if at in moved else leaf)
