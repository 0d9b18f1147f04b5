"""The state that a case's strategies share: the drawn dtype, and the size bound to each name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from hypothesis import strategies as st

from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.errors import DeclarationError, choose_from
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.byte_choices import BYTE_VALUES, BYTES, sometimes
from kernelfuzz.strategies.hypothesis.provider import Classify, Group
from kernelfuzz.strategies.sizes import DEFAULT_SIZES, Sizes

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

    def limited(self, sizes: Sizes) -> Sizes:
        """`sizes` with the op's constants as landmarks, capped at `longest`."""
        sizes = Sizes(sizes.low, sizes.high, sizes.values, self.constants)
        return sizes if self.longest is None else sizes.at_most(self.longest)

    def sizes_of(self, name: str) -> Sizes:
        return self.limited(self.sizes.get(name, DEFAULT_SIZES))


SCOPE = st.shared(st.builds(Scope), key="kernelfuzz.scope")
_DTYPE = SCOPE.map(lambda scope: scope.dtype)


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
