"""Draws a strategy again from choices that we pick. Whatever they are, the strategy could have drawn the result.

Hypothesis replays choices by their place in one flat list, so a change that adds a draw shifts all later ones. Here a
choice is known by the strategies around it, and changing one leaves the others alone.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any, TypeVar

from hypothesis import strategies as st
from hypothesis.control import BuildContext, current_build_context
from hypothesis.errors import StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture.choice import choice_from_index, choice_permitted
from hypothesis.internal.conjecture.data import ConjectureData
from hypothesis.internal.conjecture.providers import PrimitiveProvider

T = TypeVar("T")
#: For each strategy around a choice, its label and how many siblings with that label came before it.
Address = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Choice:
    kind: str
    value: Any
    constraints: Any
    #: Like its address, but by counting all siblings. A `sampled_from` changes its label with its elements.
    place: tuple[int, ...]

    def permits(self, value: Any) -> bool:
        return bool(choice_permitted(value, self.constraints))


Choices = Mapping[Address, Choice]


def choices_so_far() -> tuple[Any, ...]:
    """From inside a strategy."""
    return tuple(node.value for node in current_build_context().data.nodes if not node.was_forced)


class _Provider(PrimitiveProvider):
    def __init__(self, data: ConjectureData | None, /, *, given: Sequence[Any] | Choices) -> None:
        super().__init__(data)
        self.made: dict[Address, Choice] = {}
        self._flat: Iterator[Any] = iter(() if isinstance(given, Mapping) else given)
        self._given: Choices = given if isinstance(given, Mapping) else {}
        self._placed = {choice.place: choice for choice in self._given.values()}
        self._address: Address = ()
        self._place: tuple[int, ...] = ()
        self._siblings: list[Counter[int]] = [Counter()]

    def span_start(self, label: int, /) -> None:
        siblings = self._siblings[-1]
        self._address, self._place = (*self._address, (label, siblings[label])), (*self._place, siblings.total())
        siblings[label] += 1
        self._siblings.append(Counter())

    def span_end(self, discard: bool, /) -> None:
        if self._address:
            self._address, self._place = self._address[:-1], self._place[:-1]
            self._siblings.pop()

    def _choose(self, kind: Any, **constraints: Any) -> Any:
        self.span_start(0)
        limits: Any = constraints
        earlier = self._given.get(self._address) or self._placed.get(self._place)
        simplest = choice_from_index(0, kind, limits)
        value = earlier.value if earlier else next(self._flat, simplest)
        value = value if type(value) is type(simplest) and choice_permitted(value, limits) else simplest
        self.made[self._address] = Choice(kind, value, constraints, self._place)
        self.span_end(False)
        return value

    draw_boolean = partialmethod(_choose, "boolean")
    draw_integer = partialmethod(_choose, "integer")
    draw_float = partialmethod(_choose, "float")
    draw_string = partialmethod(_choose, "string")
    draw_bytes = partialmethod(_choose, "bytes")


def redraw(strategy: st.SearchStrategy[T], given: Sequence[Any] | Choices) -> tuple[T, Choices] | None:
    """A choice that is not given, or no longer fits, is the simplest. None if the strategy rejects the draw."""
    data = ConjectureData(random=None, provider=_Provider, provider_kw={"given": given})
    try:
        with BuildContext(data, wrapped_test=redraw):
            value = data.draw(strategy)
    except (StopTest, UnsatisfiedAssumption):
        return None
    assert isinstance(data.provider, _Provider)
    return value, data.provider.made
