"""Draws cases that differ from a drawn one in a size, a dtype or an argument.

One argument may depend on another in any way, so these are never made by editing: the op's strategies draw each of
them again, with one choice or one named size changed.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.layout import Shape, nonzero_numel
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.drawn import DrawnCase, NamedSizes, needs_its_size
from kernelfuzz.strategies.hypothesis.provider import Address, Choice, Choices, Chooser
from kernelfuzz.strategies.shapes import TENSOR_ELEMENTS
from kernelfuzz.strategies.sizes import DEFAULT_RANKS, DEFAULT_SIZES, Sizes
from kernelfuzz.worker.generate.fresh import try_draw

#: A named size, and for a `*name` one of its axes.
Axis = tuple[str, int | None]

#: An integer with up to this many values is tried at all of them, and a wider one at this many even steps.
_FEW = 32
#: Sizes that are always tried: the smallest, and those at and around the usual block sizes.
_COMMON_SIZES = (0, 1, 2, 3, 4, 7, 8, 16, 17, 24, 32, 48, 64, 65, 128, 256, 1024)


class Redrawer:
    """Draws one case again, with a named size or a choice changed."""

    def __init__(self, op: Op, skip: frozenset[Kind], case: DrawnCase) -> None:
        self._op, self._skip, self._record = op, skip, case.record
        #: The most input elements that a new case may have, so that an experiment stays cheap.
        self._limit = max(2 * TENSOR_ELEMENTS, (8 if needs_its_size(case) else 3) * case.input_elements)
        self.sizes = case.record.sizes
        self._choices: Choices = {}
        if drawn := self._draw(case.record.choices, self.sizes):
            self._choices = drawn.record.choices

    def _draw(self, choices: Choices, sizes: NamedSizes) -> DrawnCase | None:
        drawn = try_draw(
            self._op, self._skip, Chooser(choices), self._record.longest, sizes, is_aimed=self._record.is_aimed
        )
        return drawn if drawn and drawn.input_elements <= self._limit else None

    def resized(self, sizes: NamedSizes) -> DrawnCase | None:
        wanted = {**self.sizes, **sizes}
        if not self._choices or nonzero_numel(_elements(size) for size in wanted.values()) > self._limit**2:
            return None
        return self._draw(self._choices, wanted)

    def other_sizes(self, name: str) -> list[int | Shape]:
        """Other values to try for a named size, the nearest first."""
        size = self.sizes[name]
        if isinstance(size, int):
            return [*_sizes_around(size, self.range_of(name))]
        sizes, small = self.range_of(name), self._fitted(name, 1)
        shapes = [(*size[:axis], *size[axis + 1 :]) for axis in range(len(size))]
        for axis, length in enumerate(size):
            shapes += [(*size[:axis], other, *size[axis + 1 :]) for other in _sizes_around(length, sizes)[:8]]
        for new in (small, self._fitted(name, 2)):
            shapes += [(new, *size), (*size, new), (new, small, *size), (new, small, small, *size)]
        ranks = self._op.sizes.get(name, DEFAULT_RANKS)
        shapes = [shape for shape in dict.fromkeys(shapes) if ranks.within(len(shape), len(shape))]
        return [
            *sorted(shapes, key=lambda shape: abs(math.prod(shape) - math.prod(size)) + abs(len(shape) - len(size)))
        ]

    @property
    def axes(self) -> list[Axis]:
        return [
            (name, at)
            for name, size in self.sizes.items()
            for at in ([None] if isinstance(size, int) else range(len(size)))
        ]

    def length_of(self, axis: Axis) -> int:
        size = self.sizes[axis[0]]
        return size if isinstance(size, int) else size[axis[1] or 0]

    def with_lengths(self, lengths: Mapping[Axis, int]) -> NamedSizes:
        """The sizes with these axes changed, each to the nearest length that it may have."""
        sizes = dict(self.sizes)
        for (name, at), length in lengths.items():
            length, size = self.range_of(name).nearest(length), sizes[name]
            sizes[name] = (
                length if isinstance(size, int) else tuple(length if n == at else old for n, old in enumerate(size))
            )
        return sizes

    def smaller_sizes(self, name: str) -> list[int | Shape]:
        """Smaller values to try for a named size, the smallest first."""
        limit = _elements(self.sizes[name])
        return sorted((size for size in self.other_sizes(name) if _elements(size) < limit), key=_elements)

    def range_of(self, name: str) -> Sizes:
        if self._record.is_aimed:
            return self._op.range_of(name)
        return self._op.sizes.get(name.removeprefix("*"), DEFAULT_SIZES)

    def _fitted(self, name: str, size: int) -> int:
        return self.range_of(name).least_from(size)

    def choices(self, matters: Callable[[DrawnCase], bool]) -> Iterator[Address]:
        """The choices whose other values give a case that `matters`.

        Most choices only make layouts and values, which are quicker to change on the tensor itself.
        """
        for address, choice in self._choices.items():
            values = _other_values(choice)
            probes = values if len(values) <= 3 else [min(values), sorted(values)[len(values) // 2], max(values)]
            if any(map(matters, self._with(address, probes))):
                yield address

    def by_choice(self, address: Address) -> Iterator[DrawnCase]:
        """The cases that a choice's other values give, the nearest first."""
        return self._with(address, _other_values(self._choices[address]))

    def _with(self, address: Address, values: list[Any]) -> Iterator[DrawnCase]:
        for value in values:
            choices = {**self._choices, address: self._choices[address]._replace(value=value)}
            if drawn := self._draw(choices, self.sizes):
                yield drawn


def _elements(size: int | Shape) -> int:
    return size if isinstance(size, int) else nonzero_numel(size)


def _sizes_around(size: int, sizes: Sizes) -> list[int]:
    power = 1 << size.bit_length()
    options = {size - 1, size // 2, *range(size + 1, size + 4), 2 * size, 2 * size + 1, sizes.low, *_COMMON_SIZES}
    options |= {power, power + 1, power * 3 // 4, power * 5 // 8, power * 3 // 2, sizes.high, *sizes.values[:_FEW]}
    allowed = [option for option in options - {size} if sizes.within(option, option)]
    return sorted(allowed, key=lambda option: (abs(option - size), option))


def _other_values(choice: Choice) -> list[Any]:
    value = choice.value
    if choice.kind == "boolean":
        options: set[Any] = {not value}
    elif choice.kind == "integer":
        low, high = choice.bounds
        low, high = min(value, 0) - 1024 if low is None else low, max(value, 0) + 1024 if high is None else high
        options = {low + (high - low) * step // _FEW for step in range(_FEW + 1)} | {0, 1, 2 * value}
        options |= {value + sign * step for step in (1, 2, 3, 4, 8, 16) for sign in (-1, 1)}
    elif choice.kind == "float":
        options = {0.0, 1.0, -1.0, 0.1, 0.5, 1e-3, 1e3, -value, value / 2, value * 2}
        options |= set(choice.bounds)
        options = {float(option) for option in options if math.isfinite(option)}
    else:
        options = {value[:0], value[:-1], value + value[-1:]}
    others = [option for option in options if option != value and choice.permits(option)]
    is_number = choice.kind in ("integer", "float") and math.isfinite(value)
    return sorted(others, key=lambda option: (abs(option - value) if is_number else 0, option))
