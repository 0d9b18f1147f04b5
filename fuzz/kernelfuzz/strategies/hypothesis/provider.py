"""Draws a strategy from choices that we pick. Whatever they are, the strategy could have drawn the result.

Hypothesis's engine does bookkeeping for each choice, which takes nine tenths of a draw's time, so strategies are drawn
without it. The engine also replays choices by their position in one flat list, where a change that adds a draw shifts
all later ones. Here a choice is addressed by the strategies that enclose it, so changing one leaves the others alone.
"""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partialmethod
from random import Random
from typing import Any, NamedTuple, TypeVar, cast

from hypothesis import strategies as st
from hypothesis.control import BuildContext, current_build_context
from hypothesis.errors import StopTest, UnsatisfiedAssumption
from hypothesis.internal.conjecture import providers
from hypothesis.internal.conjecture.choice import choice_from_index, choice_permitted
from hypothesis.internal.conjecture.data import ConjectureData
from hypothesis.internal.conjecture.providers import HypothesisProvider, PrimitiveProvider
from hypothesis.strategies._internal.core import CompositeStrategy
from hypothesis.strategies._internal.lazy import LazyStrategy
from hypothesis.strategies._internal.numbers import IntegersStrategy
from hypothesis.strategies._internal.strategies import SampledFromStrategy

from kernelfuzz.model.errors import CannotCheck, describe
from kernelfuzz.model.versions import HYPOTHESIS
from kernelfuzz.util.stack_frames import is_ours, is_raised_by_user

T = TypeVar("T")
#: Identifies a choice or a nested strategy: the enclosing strategy, a tag for what is drawn, and how many draws with
#: that tag came before it there. The first item is the hash of the enclosing strategy's address, since nested tuples
#: would be hashed again at each lookup. An address is therefore valid in one process only.
Address = tuple[int, Hashable, int]
#: Maps a group's values to a class, within which the case is unlikely to need a new variant, and to what they decide.
#: That is None if the class has nothing else.
Classify = Callable[..., tuple[Hashable, Hashable]]

#: A draw is rejected past this nesting depth or this many choices. Hypothesis gives up at about the same limits.
_MAX_DEPTH, _MAX_CHOICES = 100, 4000
#: Up to this many values, Hypothesis draws an integer uniformly too, so we can draw it ourselves without calling it.
_EVEN = 256
#: A variation makes this many attempts to stay in a group's class. Each redraws one or two of its values, in a
#: long group mostly high ones, since those are the ones that switch something on.
_TRIES = 12
#: This share of those values moves by at most `_NUDGE`, which mostly keeps a size below the same power of two.
_NUDGED, _NUDGE = 0.6, 8


@dataclass(slots=True)
class Group:
    """Small-integer choices that together decide one thing, such as a size or a layout, with their drawn values."""

    #: That of its first choice.
    address: Address
    #: Each value is below its count.
    counts: Sequence[int]
    #: None if any values lead to the same kernel variant.
    classify: Classify | None
    values: list[int]
    _classified: tuple[Hashable, Hashable] | None = None

    def choices(self) -> "dict[Address, Choice]":
        outer, role, _ = self.address
        return {
            (outer, role, number): Choice("integer", value, _small_integer(self.counts[number]), self)
            for number, value in enumerate(self.values)
        }

    def classified(self) -> tuple[Hashable, Hashable]:
        if self._classified is None:
            self._classified = self.classify(*self.values) if self.classify else (None, None)
        return self._classified

    @property
    def can_vary(self) -> bool:
        return self.classify is None or self.classified()[1] is not None

    def varied(self, random: Random, wanted: Hashable) -> "Group":
        """The group with values that decide on something else in the `wanted` class. Itself if no attempt finds any."""
        uniform, counts, classify = random.random, self.counts, self.classify
        if classify is None:
            return Group(self.address, counts, classify, [int(uniform() * count) for count in counts])

        def other(old: int, count: int) -> int:
            return (
                old + int((2 * uniform() - 1) * (_NUDGE + 1)) if uniform() < _NUDGED else int(uniform() * count)
            ) % count

        own_class, decided = self.classified()
        if own_class == wanted and decided is None:
            return self
        for _ in range(_TRIES):
            values = self.values.copy()
            for _ in range(1 + (uniform() < 0.5)):
                picked = [int(uniform() * len(counts)) for _ in range(1 + len(counts) // 3)]
                number = max(picked, key=values.__getitem__)
                values[number] = other(values[number], counts[number])
            if (found := classify(*values))[0] == wanted and (found[1] != decided or own_class != wanted):
                return Group(self.address, counts, classify, values, found)
        return self


class Choice(NamedTuple):
    """One primitive draw: its Hypothesis type, its value, its constraints, and the group that it belongs to, if any."""

    kind: str
    value: Any
    constraints: Any
    group: Group | None = None

    @property
    def is_small(self) -> bool:
        """Whether it is an integer from 0 to a small bound, or a fair boolean (a biased one usually ends a list)."""
        if self.kind == "boolean":
            return bool(self.constraints["p"] == 0.5)
        is_bounded = self.kind == "integer" and self.constraints["min_value"] == 0 and self.constraints["max_value"]
        return bool(is_bounded and (self.group or self.constraints["max_value"] < _EVEN))

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The lowest and highest value of an integer or a float. An integer has None on an open side."""
        return self.constraints["min_value"], self.constraints["max_value"]

    @property
    def simplest(self) -> Any:
        return choice_from_index(0, cast(Any, self.kind), self.constraints)

    def permits(self, value: Any) -> bool:
        return bool(choice_permitted(value, self.constraints))


Choices = Mapping[Address, Choice]


@lru_cache(maxsize=1024)
def _small_integer(counts: int) -> dict[str, Any]:
    return {"min_value": 0, "max_value": counts - 1, "weights": None, "shrink_towards": 0}


class Variation(NamedTuple):
    """How a sibling's draw may differ from the draw whose choices it is given."""

    #: The addresses of the choices and groups that are drawn again.
    loose: Container[Address]
    #: Those of the groups that are drawn again within their class. Any other group keeps its class too if it can.
    varied: Container[Address]


class Chooser:
    """Makes the choices of one draw, and records them in `made`.

    A given choice is reused if it still fits its constraints. Any other is drawn from `random`, or is the simplest
    possible if there is no `random`.
    """

    def __init__(
        self,
        given: Sequence[Any] | Choices = (),
        random: Random | None = None,
        *,
        variation: Variation | None = None,
        copy_chance: float = 0.0,
    ) -> None:
        """`copy_chance` is the chance that a composite repeats the choices of the previous draw of that composite."""
        self.made: dict[Address, Choice] = {}
        self.depth = 0
        self._flat = iter(()) if isinstance(given, Mapping) else iter(given)
        self._given: Choices = given if isinstance(given, Mapping) else {}
        self._random, self._variation, self._copy_chance = random, variation, copy_chance
        #: The innermost strategy's address hash, that of the strategy it copies (if any), and its draws so far by tag.
        self._frame: tuple[int, int | None, dict[Hashable, int]] = 0, None, {}

    def within(self, tag: Hashable, draw: Callable[[Any], T], data: ConjectureData, *, may_copy: bool) -> T:
        """Calls `draw` in a new frame, so that its choices get addresses under this strategy."""
        outer, (address, model) = self._frame, self._next(tag)
        if may_copy and self._copy_chance and self._random and address[2] and self._random.random() < self._copy_chance:
            model = address[0], tag, address[2] - 1
        self._frame, self.depth = (hash(address), hash(model) if model else None, {}), self.depth + 1
        try:
            return draw(data)
        finally:
            self._frame, self.depth = outer, self.depth - 1

    def choose(self, kind: str, constraints: Any) -> Any:
        address, model = self._next(kind)
        earlier = None if self._variation and address in self._variation.loose else self._earlier(address, model)
        value: Any = next(self._flat, None) if earlier is None else earlier.value
        if not (earlier and earlier.constraints is constraints) and not _fits(kind, value, constraints):
            value = self._new(kind, constraints)
        self.made[address] = Choice(kind, value, constraints)
        return value

    def choose_group(self, role: str, counts: Sequence[int], classify: Classify | None) -> Group:
        """Makes the same choices as `integers(0, n - 1)` for each n in `counts`, and records them as one group."""
        address, model = self._next(role)
        source, outer = (self.made, hash(model)) if model else (self._given, hash(address))
        variation, own, values = self._variation, (hash(address), role, 0), []
        source = {} if variation and own in variation.loose else source
        first = source.get((outer, role, 0))
        for number, count in enumerate(counts):
            earlier = source.get((outer, role, number)) if source else None
            value = next(self._flat, None) if earlier is None else earlier.value
            if not (type(value) is int and 0 <= value < count):
                value = int(self._random.random() * count) if self._random else 0
            values.append(value)
        group = Group(own, counts, classify, values)
        if first and first.group and variation and self._random:
            wanted = first.group.classified()[0]
            if own in variation.varied or group.classified()[0] != wanted:
                group = group.varied(self._random, wanted)
        self.made |= group.choices()
        return group

    def _next(self, tag: Hashable) -> tuple[Address, Address | None]:
        """The address of the next draw with this tag, and that of its counterpart in the strategy being copied."""
        outer, model, counts = self._frame
        number = counts[tag] = counts.get(tag, -1) + 1
        return (outer, tag, number), None if model is None else (model, tag, number)

    def _earlier(self, address: Address, model: Address | None) -> Choice | None:
        return self.made.get(model) if model else self._given.get(address) if self._given else None

    def _new(self, kind: Any, constraints: Any) -> Any:
        if self._random is None:
            return choice_from_index(0, kind, constraints)
        if kind == "integer" and not constraints["weights"]:
            low: int | None = constraints["min_value"]
            high: int | None = constraints["max_value"]
            if low is not None and high is not None and high - low < _EVEN:
                return low + int(self._random.random() * (high - low + 1))
        # Hypothesis knows the edge cases of numbers and text.
        return getattr(_hypothesis_with(self._random), f"draw_{kind}")(**constraints)


@cache
def _hide_our_constants() -> None:
    """Keeps Hypothesis from drawing the constants in kernelfuzz's own source.

    It favours constants from modules that are not installed, and a seed must give the same draws from a checkout as
    from an installed package.
    """
    patched: Any = providers
    is_local = patched.is_local_module_file
    patched.is_local_module_file = lambda path: not is_ours(path) and is_local(path)


@lru_cache(maxsize=4)
def _hypothesis_with(random: Random) -> HypothesisProvider:
    _hide_our_constants()
    return HypothesisProvider(ConjectureData(random=random))


_TYPES = {"boolean": bool, "integer": int, "float": float, "string": str, "bytes": bytes}


def _fits(kind: str, value: Any, constraints: Any) -> bool:
    expected: Any = _TYPES[kind]
    return type(value) is expected and choice_permitted(value, constraints)


class _Provider(PrimitiveProvider):
    """Answers Hypothesis's primitive draws from a `Chooser`."""

    def __init__(self, data: ConjectureData | None, /, *, chooser: Chooser) -> None:
        super().__init__(data)
        self.chooser = chooser

    def _choose(self, kind: str, **constraints: Any) -> Any:
        return self.chooser.choose(kind, constraints)

    draw_boolean = partialmethod(_choose, "boolean")
    draw_integer = partialmethod(_choose, "integer")
    draw_float = partialmethod(_choose, "float")
    draw_string = partialmethod(_choose, "string")
    draw_bytes = partialmethod(_choose, "bytes")


class _QuickData(ConjectureData):
    """A `ConjectureData` that skips the engine's bookkeeping, and tells the chooser how strategies are nested."""

    def __init__(self, chooser: Chooser) -> None:
        super().__init__(random=None, provider=_Provider, provider_kw={"chooser": chooser})
        self.chooser = chooser

    def draw(self, strategy: Any, *ignored: object, **unused: object) -> Any:
        chooser = self.chooser
        while type(strategy) is LazyStrategy:
            strategy = strategy.wrapped_strategy
        kind: Any = type(strategy)
        if kind is IntegersStrategy and strategy.start == 0 and strategy.end == _EVEN - 1:
            return chooser.choose("integer", _small_integer(_EVEN))
        if chooser.depth > _MAX_DEPTH or len(chooser.made) > _MAX_CHOICES:
            self.mark_invalid()
        if kind is CompositeStrategy:
            code = getattr(strategy.definition, "__code__", kind)  # Tagged by id, since hashing code is slow.
            return chooser.within(id(code), strategy.do_draw, self, may_copy=True)
        if kind is not SampledFromStrategy:
            strategy.validate()
            if strategy.is_empty:
                self.mark_invalid()
        return chooser.within(kind, strategy.do_draw, self, may_copy=False)

    def draw_integer(self, min_value: int | None = None, max_value: int | None = None, **options: Any) -> int:
        if min_value == 0 and max_value is not None and 0 <= max_value < _EVEN and not options:
            return int(self.chooser.choose("integer", _small_integer(max_value + 1)))
        return super().draw_integer(min_value, max_value, **options)


def current_chooser() -> Chooser | None:
    """The chooser of the draw in progress, or None if Hypothesis's engine is drawing. Call it inside a strategy."""
    data = current_build_context().data
    return data.chooser if isinstance(data, _QuickData) else None


def flattened(choices: Choices) -> tuple[Any, ...]:
    """The choices' values as a flat tuple. A `Chooser` that is given it repeats the draw."""
    return tuple(choice.value for choice in choices.values())


def draw_with(strategy: st.SearchStrategy[T], chooser: Chooser) -> T | None:
    """Draws one value with `chooser`, or returns None if the strategy rejects the draw.

    If the draw raises outside the user's code, it is repeated with Hypothesis's own code. An error that does not come
    again there is ours, and becomes CannotCheck.
    """
    try:
        return _draw(strategy, _QuickData(chooser))
    except Exception as error:
        if is_raised_by_user(error) or isinstance(error, MemoryError):
            raise
        cause = describe(error)
    draw_in_full(strategy, chooser.made)
    raise CannotCheck(f"kernelfuzz cannot draw this strategy with {HYPOTHESIS.installed}: {cause}\n{HYPOTHESIS.advice}")


def draw_in_full(strategy: st.SearchStrategy[T], choices: Choices) -> T | None:
    """Repeats a draw with Hypothesis's own code, with all its bookkeeping."""
    data = ConjectureData(random=None, provider=_Provider, provider_kw={"chooser": Chooser(flattened(choices))})
    return _draw(strategy, data)


def _draw(strategy: st.SearchStrategy[T], data: ConjectureData) -> T | None:
    try:
        with BuildContext(data, wrapped_test=_draw):
            return data.draw(strategy)
    except (StopTest, UnsatisfiedAssumption):
        return None


def check_drawing() -> None:
    """Draws each kind of choice in each way that a run does. Raises if the installed Hypothesis behaves differently."""

    @st.composite
    def sample(draw: st.DrawFn) -> tuple[object, ...]:
        integers = st.integers(0, _EVEN - 1), st.integers(3, 9), st.integers(), st.sampled_from("abc")
        others = st.booleans(), st.floats(0, 1), st.text("abc"), st.binary(max_size=2), st.lists(st.none(), max_size=2)
        return tuple(map(draw, (*integers, *others)))

    def require(holds: bool, what: str) -> None:
        if not holds:
            raise ValueError(what)

    random, drawn = Random(0), set[str]()
    for chooser in (Chooser(), *(Chooser(random=random) for _ in range(3))):
        value = _draw(sample(), _QuickData(chooser))
        require(value == draw_in_full(sample(), chooser.made), "Hypothesis draws another value from the same choices")
        require(value == _draw(sample(), _QuickData(Chooser(chooser.made))), "a draw cannot be repeated")
        for choice in chooser.made.values():
            is_number = choice.kind in ("integer", "float") and not choice.is_small
            require(choice.permits(choice.value) and (not is_number or len(choice.bounds) == 2), "a choice is invalid")
        drawn.add(repr(value))
    require(len(drawn) == 4, "random draws come out alike")
