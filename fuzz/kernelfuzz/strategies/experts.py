"""The experts that a router has picked for each token of a mixture of experts."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.strategies.batches import integers
from kernelfuzz.strategies.byte_choices import BYTES
from kernelfuzz.strategies.layouts import SLICES, parse_layouts
from kernelfuzz.strategies.scope import SCOPE, aimed_traps, part_of
from kernelfuzz.strategies.shapes import ShapeSpec, draw_ordered, draw_size, parse_size
from kernelfuzz.strategies.tensors import Layouts, parse_integer_dtypes

_CHANCES = {Trap.EMPTY_EXPERT: 0.3, Trap.ONE_EXPERT: 0.2, Trap.OTHER_RANK: 0.25}
#: The share of the picks that go to the other rank, in a case that has one.
_REMOTE_SHARE = 0.4


class _Picks(NamedTuple):
    #: Over two ranks, and for each expert of both its number on this one, or -1.
    global_ids: Array
    expert_map: Array


@dataclass(frozen=True)
class Routing:
    """Each property is a strategy for one argument. In a case they all describe the same picks."""

    _whole: st.SearchStrategy[_Picks]
    _dtypes: tuple[str, ...]
    _layouts: tuple[str, ...]

    @property
    def ids(self) -> st.SearchStrategy[Tensor]:
        """Of shape `(tokens, top_k)`. An expert of another rank is -1."""
        return part_of(self._whole, lambda picks: self._tensor(picks.expert_map[picks.global_ids]))

    @property
    def global_ids(self) -> st.SearchStrategy[Tensor]:
        """The same picks among twice as many experts, of which `expert_map` says where they are."""
        return part_of(self._whole, lambda picks: self._tensor(picks.global_ids))

    @property
    def expert_map(self) -> st.SearchStrategy[Tensor]:
        """`expert_map[global_ids]` is `ids`."""
        return part_of(self._whole, lambda picks: self._tensor(picks.expert_map))

    def _tensor(self, values: Array) -> st.SearchStrategy[Tensor]:
        return integers(values, self._dtypes, self._layouts)


def routing(
    tokens: int | str,
    *,
    experts: int | str,
    top_k: int | str,
    empty_experts: bool = True,
    all_to_one: bool = True,
    other_ranks: bool = True,
    dtypes: object = "int32",
    layouts: Layouts = SLICES,
) -> Routing:
    """`top_k` different experts for each token. `experts` counts those of this rank."""
    allowed = [trap for trap, is_on in zip(_CHANCES, (empty_experts, all_to_one, other_ranks), strict=True) if is_on]
    sizes = parse_size("tokens", tokens), parse_size("experts", experts), parse_size("top_k", top_k)
    return Routing(_picks(*sizes, allowed), parse_integer_dtypes(dtypes), parse_layouts(layouts))


@st.composite
def _picks(
    draw: st.DrawFn, tokens: ShapeSpec, experts: ShapeSpec, top_k: ShapeSpec, allowed: Collection[Trap]
) -> _Picks:
    scope = draw(SCOPE)
    aims = aimed_traps(draw, _CHANCES, allowed)
    top, count = draw_ordered(draw, scope, top_k, experts, low=1)
    rows = draw_size(draw, scope, tokens, 0 if Trap.EMPTY_EXPERT in allowed else -(-count // top))
    rng = np.random.default_rng(draw(BYTES))
    order, scores = rng.permutation(count), rng.random((rows, count)) * (1 + 2 * rng.random(count))
    if Trap.EMPTY_EXPERT in aims:
        scores[:, order[top + rng.integers(count - top) :] if count > top else []] -= 10
    else:  # The first tokens go round the experts.
        turns = np.arange(min(rows, -(-count // top)) * top)
        scores[turns // top, order[turns % count]] += 10
    if Trap.ONE_EXPERT in aims:
        scores[:, order[0]] += 100
    ids = rng.permutation(rng.permuted(np.argsort(-scores)[:, :top], axis=1))
    is_remote = (rng.random(ids.shape) < _REMOTE_SHARE) & (Trap.OTHER_RANK in aims)
    loads = np.bincount(ids[~is_remote], minlength=count)
    found = (loads == 0).any(), rows > 1 and count > top and (loads == rows).any(), is_remote.any()
    for trap, is_there in zip(_CHANCES, found, strict=True):
        scope.note(trap, is_there, is_allowed=trap in allowed)
    rank, expert_map = int(rng.integers(2)) * (Trap.OTHER_RANK in aims), np.full((2, count), -1)
    expert_map[rank] = np.arange(count)
    return _Picks(ids + count * (is_remote ^ rank), expert_map.ravel())
