"""Where a case has more than one right answer, finds the one that is nearest to what the op gave."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelfuzz.checks.tolerance import perturb_inputs
from kernelfuzz.checks.tolerance.bound import Arrays, RerunReference, tie_break
from kernelfuzz.checks.tolerance.perturb_inputs import PerturbInput
from kernelfuzz.checks.tolerance.perturb_steps import StepPerturber, largest_in
from kernelfuzz.checks.tolerance.precision import Precision
from kernelfuzz.checks.tolerance.selections import (
    Promise,
    Selection,
    Selector,
    are_indices,
    natural_order,
    repeating,
    with_picks,
)
from kernelfuzz.model.case.dtypes import Array, family_of

#: A computed value may be off by as much as it moves in probes of this many units: in any of `_SLACK_RUNS` for what is
#: selected from, and in any of `_TIPPING_RUNS` for what is rounded or compared.
_SCALE, _SLACK_RUNS, _TIPPING_RUNS = 3.0, 4, 32
#: The most orders that are tried. Only a selection whose indices the op does not return needs more than a few.
_MAX_ORDERS = 40
#: A row's floats are as near as they will get once they are this many units from the op's, on average.
_NEAR = 8

Orders = list[Array | None]
#: The number of a step whose picks may be one of the results, their ranks, and the op's own picks.
_Guess = tuple[int, Array, Array]


def with_nearest_ties(probe: RerunReference, got: Arrays, precision: Precision | None) -> RerunReference | None:
    """The reference with its ties broken as the op broke them, as far as that is right. None if it selects nothing.

    Without a `precision` only equal values tie, and an `argmax` must take the first.
    """
    first = Selector(lambda number, step: natural_order(step.values, 0, 0))
    if probe(None, None, first) is None or not first.steps:
        return None
    search = _Search(probe, got, first.steps, _slacks(probe, first, precision), is_exact=precision is None)
    orders = search.nearest(_NEAR * (precision.unit if precision else 0))

    def steered(
        perturb_input: PerturbInput | None, perturb_step: StepPerturber | None, select: Selector | None = None
    ) -> Arrays | None:
        return probe(perturb_input, perturb_step, repeating(orders))

    return steered


def _slacks(probe: RerunReference, first: Selector, precision: Precision | None) -> list[Array]:
    """How far rounding may move each value that is selected from. One that comes straight from an input is exact."""
    slacks = [np.zeros(step.values.shape) for step in first.steps]

    def widen(perturb_input: PerturbInput | None, perturb_step: StepPerturber | None) -> None:
        probe(perturb_input, perturb_step, again := repeating(first.orders))
        for slack, step, moved in zip(slacks, first.steps, again.steps, strict=False):
            if moved.values.shape == slack.shape and step.values.dtype.kind == "f" and (perturb_step or slack.any()):
                np.maximum(slack, np.nan_to_num(np.abs(moved.values - step.values), posinf=0), out=slack)

    for seed in range(0, 2 * _SLACK_RUNS, 2) if precision else ():
        assert precision is not None
        widen(None, StepPerturber(precision, seed, _SCALE))
        if not any(slack.any() for slack in slacks):
            break
        widen(perturb_inputs.at_random(seed, _SCALE * precision.summed), None)
    return slacks


@dataclass
class _Search:
    probe: RerunReference
    got: Arrays
    steps: list[Selection]
    slacks: list[Array]
    is_exact: bool

    def nearest(self, near: float) -> Orders:
        """The rows of a batch select apart from each other, so each keeps the orders that brought it nearest."""
        count = math.gcd(*(step.outer for step in self.steps))
        best, least = Orders(), np.full(count, np.inf)
        for _, (selector, arrays) in zip(range(_MAX_ORDERS), self._attempts(), strict=False):
            distance = self._distance(arrays, count)
            is_nearer, least = distance < least, np.minimum(distance, least)
            best = best or selector.orders
            for number, (old, new) in enumerate(zip(best, selector.orders, strict=False)):
                if old is not None and new is not None and old.shape == new.shape:
                    best[number] = np.where(is_nearer.repeat(len(new) // count)[:, None], new, old)
            if (least <= near).all():
                break
        return best

    def _attempts(self) -> Iterator[tuple[Selector, Arrays]]:
        yield (plain := self._run(0, None))
        guesses: list[_Guess | None] = [*self._guesses(*plain)]
        for attempt in range(_MAX_ORDERS):
            yield from (self._run(attempt, guess) for guess in guesses or [None])

    def _guesses(self, plain: Selector, arrays: Arrays) -> Iterator[_Guess]:
        indices = [at for at, array in self.got.items() if family_of(array.dtype.name) == "integer" and at in arrays]
        for number, step in reversed([*enumerate(plain.steps)]):
            for label in indices if (order := plain.orders[number]) is not None else ():
                theirs, ours = (step.as_rows(each[label].astype(np.int64)) for each in (arrays, self.got))
                if theirs is None or ours is None or order is None or ours.shape != theirs.shape:
                    continue
                if are_indices(theirs, order.shape[1]).all():
                    yield number, np.take_along_axis(np.argsort(order), theirs, 1), ours

    def _run(self, attempt: int, guess: _Guess | None) -> tuple[Selector, Arrays]:
        def choose(number: int, step: Selection) -> Array | None:
            if number >= len(self.steps) or step.values.shape != self.slacks[number].shape:
                return None
            known = self.slacks[number]
            if not known.any() and step.promise in (Promise.STABLE, self.is_exact and Promise.FIRST):
                return None
            # Another order in an earlier step may have brought other values here.
            slack = np.where(step.values == self.steps[number].values, known, known.max(1, keepdims=True))
            if guess is None or guess[0] != number:
                return natural_order(step.values, slack, attempt)
            return with_picks(step, slack, natural_order(step.values, 0, 0), *guess[1:])

        selector = Selector(choose)
        return selector, self.probe(None, None, selector) or {}

    def _distance(self, arrays: Arrays, count: int) -> Array:
        """For each row, how many integers differ, plus the mean error of each float result relative to its size."""
        total = np.zeros(count)
        for label, got in self.got.items():
            if label not in arrays or arrays[label].shape != got.shape:
                return total + np.inf
            if not got.size:
                continue
            errors = (got != arrays[label]).astype(np.float64)
            if family_of(got.dtype.name) == "float":
                theirs = arrays[label].astype(np.float64)
                relative = np.abs(got.astype(np.float64) - theirs) / (largest_in(theirs) or 1)
                errors = np.fmin(relative, errors) * count / got.size
            total += errors.sum() / count if got.size % count else errors.reshape(count, -1).sum(1)
        return total


def tipped(probe: RerunReference, expected: Arrays, got: Arrays, precision: Precision) -> dict[str, Array]:
    """The expected integers and bools, each moved as far toward the op's as rounding could tip it."""
    nearest = dict(expected)
    for arrays in _tipping_probes(probe, expected, precision):
        for label, so_far in nearest.items():
            if label in arrays and arrays[label].shape == so_far.shape:
                lowest, highest = np.minimum(so_far, arrays[label]), np.maximum(so_far, arrays[label])
                nearest[label] = np.asarray(np.clip(got[label], lowest, highest)).astype(so_far.dtype)
        if all((nearest[label] == got[label]).all() for label in nearest):
            break
    return nearest


def _tipping_probes(probe: RerunReference, expected: Arrays, precision: Precision) -> Iterator[Arrays]:
    for seed in range(_TIPPING_RUNS):
        yield probe(None, steps := StepPerturber(precision, seed, _SCALE)) or {}
        if not steps.has_rounded:
            return
        # As for floats, no rounding breaks an exact tie between inputs.
        amount = (-1) ** seed * _SCALE * precision.summed
        far, near = (probe(perturb_inputs.at_random(seed // 2, by), None) or {} for by in (amount, tie_break(amount)))
        yield {
            label: np.where(near[label] == array, far[label], array)
            for label, array in expected.items()
            if all(label in each and each[label].shape == array.shape for each in (far, near))
        }
