"""The state that a case's strategies share: the drawn dtype, and the size bound to each name."""

import contextlib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

from hypothesis import reject
from hypothesis import strategies as st

from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.model.errors import DeclarationError, choose_from
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.byte_choices import BYTE_VALUES, BYTES, sometimes
from kernelfuzz.strategies.hypothesis.provider import Classify, Group
from kernelfuzz.strategies.sizes import DEFAULT_SIZES, Sizes

T = TypeVar("T")

#: The share of cases for which `provoke` is true. It is rare enough to leave the budget to valid inputs, and common
#: enough to try every mistake within seconds.
PROVOKING_SHARE = 0.08

#: A tensor of more elements is a Fill, even in a case that was not meant to be large.
MAX_LITERAL = 1 << 20


@dataclass
class Scope:
    """The shared state of one draw. `cases` fills it in from the op. Under a plain `@given` the defaults apply."""

    dtype: str = "float32"
    sizes: Mapping[str, Sizes] = field(default_factory=dict)
    skip: frozenset[Kind] = frozenset()
    #: Whether every tensor that may be contiguous is. Fast paths need that of all operands at once.
    plain: bool = False
    #: The size drawn for each name so far.
    bound: dict[str, int] = field(default_factory=dict)
    #: The axes of each `*name`, under the name with its star.
    groups: dict[str, Shape] = field(default_factory=dict)
    #: The names that only `below=` has used so far. Neither the op nor its reference can learn their sizes.
    unseen: set[str] = field(default_factory=set)
    #: No size exceeds this, unless its declared minimum does. The shrinker sets it while it looks for a smaller case.
    longest: int | None = None
    #: Sizes and axes that replace the drawn ones, by name. Triage sets them for an experiment on a failing case.
    wanted: Mapping[str, Any] = field(default_factory=dict)
    #: The integers in the op's code. Sizes next to them are drawn more often.
    constants: tuple[int, ...] = ()
    #: Whether this is a large case's draw, in which all values come from recipes, and whether those are for long sums.
    is_aimed: bool = False
    for_long_sums: bool = False
    #: A tensor of more elements keeps its recipe.
    max_literal: int = MAX_LITERAL
    #: The traps that the strategies so far know, and whether they have drawn each.
    traps: dict[Trap, bool] = field(default_factory=dict)
    #: What several strategies are parts of, such as a paged cache, by the strategy that drew it.
    wholes: dict[st.SearchStrategy[Any], Any] = field(default_factory=dict)
    #: The fused buffers so far.
    storages: int = 0
    #: Replaces `draw` in `choose` when a worker's `Chooser` makes the choices.
    choose_group: Callable[[str, Sequence[int], Classify | None], Group] | None = None
    #: By role, the latest group that it made.
    latest: dict[str, Group] = field(default_factory=dict)

    def choose(self, draw: st.DrawFn, role: str, counts: Sequence[int], classify: Classify | None = None) -> list[int]:
        """Draws a group of integers, one below each of `counts`. Siblings redraw them within their `classify` class."""
        if self.choose_group:
            group = self.latest[role] = self.choose_group(role, counts, classify)
            return group.values
        return [draw(BYTES if count == BYTE_VALUES else st.integers(0, count - 1)) for count in counts]

    @contextlib.contextmanager
    def step(self, sizes: Mapping[str, Sizes]) -> Iterator[None]:
        """Within the block these names have these ranges, and are drawn anew. So is any whole that it draws first."""
        outer, own = replace(self), {*sizes, *(f"*{name}" for name in sizes)}
        self.sizes, self.wholes = {**self.sizes, **sizes}, dict(self.wholes)
        self.bound, self.groups = _without(own, self.bound), _without(own, self.groups)
        self.wanted = _without(own, self.wanted)
        try:
            yield
        finally:
            self.bound, self.groups = outer.bound | _without(own, self.bound), outer.groups | _without(own, self.groups)
            self.sizes, self.wholes, self.wanted = outer.sizes, outer.wholes, outer.wanted

    def note(self, trap: Trap, is_there: object, *, is_allowed: bool = True) -> None:
        """Rejects the case if its sizes have forced a trap on it that is turned off."""
        if is_there and not is_allowed:
            reject()
        self.traps[trap] = self.traps.get(trap, False) or bool(is_there)

    def whole(self, draw: st.DrawFn, strategy: st.SearchStrategy[T]) -> T:
        """Draws it once for all of its parts. Unlike `st.shared`, a second call or a later step can get another."""
        if strategy not in self.wholes:
            self.wholes[strategy] = draw(strategy)
        drawn: T = self.wholes[strategy]
        return drawn

    def limited(self, sizes: Sizes) -> Sizes:
        """`sizes` with the op's constants as landmarks, capped at `longest`."""
        sizes = Sizes(sizes.low, sizes.high, sizes.values, self.constants)
        return sizes if self.longest is None else sizes.at_most(self.longest)

    def sizes_of(self, name: str) -> Sizes:
        return self.limited(self.sizes.get(name, DEFAULT_SIZES))


def _without(names: Container[str], given: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in given.items() if name not in names}


SCOPE = st.shared(st.builds(Scope), key="kernelfuzz.scope")
_DTYPE = SCOPE.map(lambda scope: scope.dtype)


@st.composite
def part_of(draw: st.DrawFn, whole: st.SearchStrategy[Any], part: Callable[[Any], Any]) -> Any:
    """`part` gets what `whole` is in this case, and returns a value or a strategy for it."""
    value = part(draw(SCOPE).whole(draw, whole))
    return draw(value) if isinstance(value, st.SearchStrategy) else value


def tries(draw: st.DrawFn, is_allowed: bool, chance: float) -> bool:
    """Whether to aim for a trap. It shrinks to False, so that a finding keeps only the traps that it needs."""
    return sometimes(draw(BYTES), chance) is not None and is_allowed


def aimed_traps(draw: st.DrawFn, chances: Mapping[Trap, float], allowed: Container[Trap]) -> set[Trap]:
    return {trap for trap, chance in chances.items() if tries(draw, trap in allowed, chance)}


def kind_named(name: str) -> Kind:
    if name not in list(Kind):
        raise DeclarationError(f"{name!r} is not a kind of finding. {choose_from(name, Kind)}")
    return Kind(name)


def dtype() -> st.SearchStrategy[str]:
    """The name of the dtype drawn for this case."""
    return _DTYPE


def provoke(kind: str) -> st.SearchStrategy[bool]:
    """Whether to make this case one that exists only to provoke `kind`, such as an invalid input.

    True for about one case in twelve, and never in a large case or while that kind is skipped.
    """
    return _provoking(kind_named(kind))


@cache
def _provoking(provoked: Kind) -> st.SearchStrategy[bool]:
    return st.tuples(SCOPE, BYTES).map(
        lambda drawn: (
            provoked not in drawn[0].skip and not drawn[0].is_aimed and sometimes(drawn[1], PROVOKING_SHARE) is not None
        )
    )
