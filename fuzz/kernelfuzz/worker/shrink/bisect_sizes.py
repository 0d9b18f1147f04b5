"""Lowers each size of a case that was drawn at given sizes, to just where it starts to fail."""

import bisect
from collections.abc import Sequence

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.drawn import DrawnCase
from kernelfuzz.worker.generate.redraw import Axis, Redrawer
from kernelfuzz.worker.shrink.shrinker import Shrinker


def bisect_sizes(op: Op, skip: frozenset[Kind], shrinker: Shrinker) -> None:
    """Most sizes do not matter, so all get their least first. The others are bisected, the longest first."""

    def redrawer() -> Redrawer:
        assert isinstance(shrinker.best, DrawnCase)
        return Redrawer(op, skip, shrinker.best)

    def fails_at(axis: Axis, length: int) -> bool:
        drawn = (again := redrawer()).resized(again.with_lengths({axis: length}))
        return drawn is not None and shrinker.still_fails(drawn)

    def lower(axis: Axis, lengths: Sequence[int]) -> int:
        """Takes the first of the rising lengths that fails. Returns the one before it, or 0."""
        index = bisect.bisect_left(lengths, True, key=lambda length: fails_at(axis, length))
        return lengths[index - 1] if index else 0

    first = redrawer()
    axes = sorted(first.axes, key=first.length_of)
    for axis in [axis for axis in axes if not fails_at(axis, 1)][::-1]:
        length, sizes = redrawer().length_of(axis), op.range_of(axis[0])
        marks = sizes.values or ((length // 4, length // 2) if shrinker.is_gradual else _landmarks(op, length))
        passing = lower(axis, [mark for mark in marks if max(sizes.low, 1) <= mark < length])
        if not (sizes.values or shrinker.is_gradual):
            lower(axis, range(max(passing, sizes.low) + 1, redrawer().length_of(axis)))


def _landmarks(op: Op, length: int) -> list[int]:
    """Most boundaries are at a power of two or a constant of the op, and among those a search takes few steps."""
    marks = (*(1 << power for power in range(length.bit_length() + 1)), *op.constants)
    return sorted({mark + step for mark in marks for step in (-1, 0, 1)} - {0})
