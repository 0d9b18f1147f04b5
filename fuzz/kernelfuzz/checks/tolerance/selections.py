"""Decides the order in which a reference's top-k, sort or argmax sees values that are equal, or nearly so.

The step then runs on the values' ranks, which have no ties. Whatever order is chosen here, the reference's results are
a right answer, provided that the order is one which rounding the values could give.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from kernelfuzz.model.case.dtypes import DTYPES, Array

_ROUNDED_TO = ("float64", "float32", "float16", "bfloat16")


class Promise(Enum):
    """What a step says about the order of its results, beyond that of their values."""

    NOTHING = auto()
    #: As in `argmax`: of equal values it takes the first.
    FIRST = auto()
    #: As in a stable sort.
    STABLE = auto()
    #: As in `topk(sorted=False)`: not even the values are in order.
    UNSORTED = auto()


@dataclass(frozen=True)
class Selection:
    #: A row for each choice that the step makes.
    values: Array
    promise: Promise
    #: The product of the axes before the one that it selects along, and of those after.
    outer: int
    inner: int

    def as_rows(self, array: Array) -> Array | None:
        """An array that is laid out like the step's operand or its result. None if its size rules that out."""
        if not array.size or array.size % (self.outer * self.inner):
            return None
        return array.reshape(self.outer, -1, self.inner).swapaxes(1, 2).reshape(self.outer * self.inner, -1)


#: Gets the step's number. Returns each row's indices from the smallest value up, or None to leave the step alone.
ChooseOrder = Callable[[int, Selection], Array | None]


@dataclass
class Selector:
    """Listens to one run of a reference."""

    choose: ChooseOrder
    steps: list[Selection] = field(default_factory=list)
    orders: list[Array | None] = field(default_factory=list)

    def __call__(self, operand: Array, axis: int | None, promise: Promise) -> Array | None:
        """Returns the ranks that the step is to run on."""
        values = operand if operand.dtype.kind in "iub" else operand.astype(np.float64)
        if not (operand.size and operand.ndim):
            return None
        length = operand.size if axis is None else operand.shape[axis]
        inner = 1 if axis is None else int(np.prod(operand.shape[axis:])) // length
        outer = operand.size // length // inner
        rows = values.reshape(outer, length, inner).swapaxes(1, 2).reshape(-1, length)
        self.steps.append(Selection(rows, promise, outer, inner))
        order = None if np.isnan(rows).any() else self.choose(len(self.orders), self.steps[-1])
        self.orders.append(order if order is not None and order.shape == rows.shape else None)
        if (order := self.orders[-1]) is None:
            return None
        ranks = np.argsort(order).astype(np.float64)
        return np.ascontiguousarray(ranks.reshape(outer, inner, length).swapaxes(1, 2)).reshape(operand.shape)


def repeating(orders: list[Array | None]) -> Selector:
    return Selector(lambda number, step: orders[number] if number < len(orders) else None)


def natural_order(values: Array, slack: Array | float, attempt: int) -> Array:
    """The first attempts are what kernels do: they round to some dtype, and the first or the last of equals wins.

    Later ones move each value at random within its slack.
    """
    rng, places = np.random.default_rng(attempt), np.broadcast_to(np.arange(values.shape[1]), values.shape)
    if attempt < 2 * len(_ROUNDED_TO):
        keys, rounded = places * (-1.0) ** attempt, values.astype(DTYPES[_ROUNDED_TO[attempt // 2]])
        moves = np.clip(np.nan_to_num(rounded.astype(np.float64) - values, posinf=0, neginf=0), -slack, slack)
    else:
        keys, moves = rng.random(values.shape), slack * rng.uniform(-1, 1, values.shape)
    return np.lexsort((keys, values + moves if moves.any() else values))


def with_mask(step: Selection, slack: Array, is_high: Array) -> Array:
    """The order in which the values under the mask come as late as their slack allows."""
    return np.lexsort((is_high, step.values + np.where(is_high, slack, -slack) if slack.any() else step.values))


def with_picks(step: Selection, slack: Array, ranks: Array, picks: Array) -> Array:
    """An order with the indices `picks` at `ranks`, in the rows where the values allow that.

    Failing that, the picks share those ranks by their values, for a reference that goes on to sort its indices.
    """
    order = natural_order(step.values, 0, 0)
    picks = np.where(are_indices(picks, order.shape[1])[:, None], picks, np.take_along_axis(order, ranks, 1))
    by_value = np.take_along_axis(picks, np.argsort(np.take_along_axis(step.values, picks, 1), kind="stable"), 1)
    as_given, as_set = _placed(order, ranks, picks), _placed(order, np.sort(ranks), by_value)
    is_set_right = _could_ascend(step.values, slack, as_set)
    is_right = is_set_right if step.promise is Promise.UNSORTED else _could_ascend(step.values, slack, as_given)
    return np.where(is_right[:, None], as_given, np.where(is_set_right[:, None], as_set, order))


def are_indices(rows: Array, length: int) -> Array:
    """For each row, whether it names distinct places of an axis."""
    ordered = np.sort(rows)
    return np.asarray((ordered[:, 0] >= 0) & (ordered[:, -1] < length) & np.diff(ordered).all(1))


def _placed(order: Array, ranks: Array, picks: Array) -> Array:
    is_free, is_left, placed = np.ones(order.shape, bool), np.ones(order.shape, bool), np.empty_like(order)
    for target, places, values in ((is_free, ranks, False), (is_left, picks, False), (placed, ranks, picks)):
        np.put_along_axis(target, places, values, 1)
    placed[is_free] = order[np.take_along_axis(is_left, order, 1)]
    return placed


def _could_ascend(values: Array, slack: Array, order: Array) -> Array:
    ends = (values - slack, values + slack) if slack.any() else (values, values)
    lowest, highest = (np.take_along_axis(each, order, 1) for each in ends)
    return np.asarray((np.maximum.accumulate(lowest, 1) <= highest).all(1))
