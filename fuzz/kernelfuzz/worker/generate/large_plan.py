"""Lists the sizes at which an op is tried beyond its small cases. The list depends on the op alone."""

import bisect
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.dtypes import family_of
from kernelfuzz.model.case.layout import Shape, nonzero_numel
from kernelfuzz.strategies.drawn import NamedSizes
from kernelfuzz.strategies.sizes import DEFAULT_RANKS, DEFAULT_SIZES

#: Products of sizes that are just past a limit: of a grid's second axis, of one wave of 128 x 128 tiles on a GPU's
#: multiprocessors, and of a 32-bit offset. All sizes together also get one that a GPU can still compare in full, and
#: one past an unsigned offset. Nothing new lies beyond that.
_GRID, _WAVE, _COMPARED, _OFFSET = 70_000, 1 << 22, 1 << 26, int(2**31 * 1.03)
#: The products at which sums get values that drift. The least that shows it is the cheapest to judge and to shrink.
_LONG_SUMS = (1 << 16, 1 << 18, 1 << 20)
#: Tiles are taken to be this long if the op's code does not say.
_USUAL_BLOCK = 128
#: The most block sizes that get a step, and the most names whose pairs do.
_MAX_BLOCKS, _MAX_PAIRED = 6, 6


@dataclass(frozen=True)
class Step:
    sizes: NamedSizes
    for_long_sums: bool = False

    @property
    def volume(self) -> int:
        return nonzero_numel(length for size in self.sizes.values() for length in _lengths(size))


class LargePlan:
    """`names` are those that the op's strategies use, each `*name` with its star."""

    def __init__(self, op: Op, names: Collection[str]) -> None:
        self._op, self._names = op, sorted(names)
        steps = (*sorted(self._promised(), key=_cost), *sorted(self._further(), key=_cost)) if names else ()
        self.steps = [*{repr(step): step for step in steps}.values()]

    def at_random(self, random: Random) -> Step | None:
        """A step for when the plan is done: some of the sizes long, and anywhere in their ranges."""
        long = random.sample(self._names, random.randint(1, len(self._names))) if self._names else []
        volume, sizes = 2 ** random.uniform(12, math.log2(_WAVE)), dict[str, int | Shape]()
        for name in [*long, *(name for name in self._names if name not in long)]:
            room = volume / Step(sizes).volume if name in long else random.randint(1, 8)
            share = 1 if name not in long or name == long[-1] else random.random()
            most = self._op.range_of(name).high
            level = int(min(max(room, 1) ** (share / max(self._rank(name), 1)), most * random.uniform(0.3, 1.1)))
            sizes[name] = self._at(name, level)
        return Step(sizes, random.random() < 0.2) if sizes else None

    def _promised(self) -> Iterator[Step]:
        """All sizes past two tiles, each at its upper end, and all past a grid's and an offset's limit."""
        for block in (self._op.blocks or (_USUAL_BLOCK,))[-_MAX_BLOCKS:]:
            step = self._step(self._names, 2 * block + 1)
            yield step if step.volume <= _COMPARED else self._reaching(self._names, _WAVE)
        for name in self._names:
            sizes, high = dict(self._step((), 0).sizes), self._op.range_of(name).high
            if not name.startswith("*"):
                yield Step(sizes | {name: high})
            elif ranks := self._op.sizes.get(name, DEFAULT_RANKS).within(1, self._rank(name)):
                yield Step(sizes | {name: (*_lengths(self._at(name, 1))[: ranks.low - 1], high)})
        yield from (self._reaching(self._names, product) for product in (_GRID, _OFFSET))

    def _further(self) -> Iterator[Step]:
        """Some sizes long and the others short, since a grid, a tensor or a sum has only some of them."""
        names, op = self._names, self._op
        counts = {1, 2 if len(names) <= _MAX_PAIRED else 1, max(len(names) - 1, 1), len(names)}
        has_floats = op.has_reference and not op.exact and any(family_of(dtype) == "float" for dtype in op.dtypes)
        for long in (subset for count in sorted(counts) for subset in itertools.combinations(names, count)):
            yield from (self._reaching(long, product) for product in (_GRID, _WAVE, _OFFSET))
            yield from (Step(self._reaching(long, product).sizes, True) for product in _LONG_SUMS if has_floats)
        yield from (self._reaching(names, product) for product in (_COMPARED, 2 * _OFFSET))

    def _reaching(self, long: Sequence[str], product: int) -> Step:
        """The `long` sizes as equal as their ranges allow, and just so long that they have this product, if they can.

        Past `_WAVE`, only declared ranges grow further: nobody has promised that much for the others.
        """

        def step(level: int) -> Step:
            return self._step(long, level, level if product <= _WAVE else min(level, DEFAULT_SIZES.high))

        def is_enough(level: int) -> bool:
            return Step({name: step(level).sizes[name] for name in long}).volume >= product

        highest = max(self._op.range_of(name).high for name in long)
        return step(bisect.bisect_left(range(highest), True, key=is_enough))

    def _step(self, long: Collection[str], level: int, undeclared: int | None = None) -> Step:
        sizes: dict[str, int | Shape] = {}
        for name in self._names:
            is_declared = undeclared is None or name.removeprefix("*") in self._op.sizes
            if name in long:
                sizes[name] = self._at(name, level if is_declared else undeclared or 1)
            else:
                size = self._at(name, 1)
                sizes[name] = size if isinstance(size, int) else size[: self._op.sizes.get(name, DEFAULT_RANKS).low]
        return Step(sizes)

    def _at(self, name: str, level: int) -> int | Shape:
        """The least size from `level` on, or else the greatest. A `*name` has it along every axis it can have."""
        length = self._op.range_of(name).least_from(max(level, 1))
        return (length,) * self._rank(name) if name.startswith("*") else length

    def _rank(self, name: str) -> int:
        return self._op.sizes.get(name, DEFAULT_RANKS).high if name.startswith("*") else 1


def _lengths(size: int | Shape) -> Shape:
    return (size,) if isinstance(size, int) else size


def _cost(step: Step) -> int:
    """A huge case is too large to compare, and so costs about as much as one of medium size."""
    return step.volume if step.volume < _OFFSET / 2 else _WAVE
