"""Where a case has more than one right answer, finds the one that is nearest to what the op gave."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from kernelfuzz.checks.tolerance import perturb_inputs
from kernelfuzz.checks.tolerance.bound import Arrays, RerunReference, tie_break
from kernelfuzz.checks.tolerance.perturb_inputs import PerturbInput
from kernelfuzz.checks.tolerance.perturb_steps import StepPerturber
from kernelfuzz.checks.tolerance.precision import Precision
from kernelfuzz.checks.tolerance.selections import (
    Promise,
    Selection,
    Selector,
    are_indices,
    natural_order,
    repeating,
    with_mask,
    with_picks,
)
from kernelfuzz.model.case.dtypes import Array, family_of

#: A computed value may be off by as much as it moves in probes of this many units: in any of `_SLACK_RUNS` for what is
#: selected from, and in any of `_TIPPING_RUNS` for what is rounded or compared.
_SCALE, _SLACK_RUNS, _TIPPING_RUNS = 3.0, 4, 32
#: The most orders that are tried. Only a selection whose picks the op does not return needs more than a few. They are
#: sure to meet every answer of a row that has no more than `_FEW`.
_MAX_ORDERS, _FEW = 48, 4
#: Two runs of the reference that are nearer than this gave the same answer.
_APART = 1e-15
#: The weight of a result that all rows add to, such as a weight's gradient. It only decides between equals.
_WITHOUT_ROWS = 1e-6

Orders = list[Array | None]
#: The number of a step whose picks one of the results may show, and a function from that step and its values' slack to
#: the order in which it picks what the op did.
_Guess = tuple[int, Callable[[Selection, Array], Array]]


class Steered(NamedTuple):
    """The reference with its ties broken as the op broke them, as far as that is right."""

    probe: RerunReference
    #: Whether there are too many answers to try, so that the op's may be right though it was not found.
    is_open: bool


def with_nearest_ties(probe: RerunReference, got: Arrays, precision: Precision | None) -> Steered | None:
    """None if it selects nothing. Without a `precision` only equal values tie, and `argmax` takes the first."""
    first = Selector(lambda number, step: natural_order(step.values, 0, 0))
    if probe(None, None, first) is None or not first.steps:
        return None
    search = _Search(probe, got, first.steps, _slacks(probe, first, precision), is_exact=precision is None)
    orders, is_open = search.nearest()

    def steered(
        perturb_input: PerturbInput | None, perturb_step: StepPerturber | None, select: Selector | None = None
    ) -> Arrays | None:
        return probe(perturb_input, perturb_step, repeating(orders))

    return Steered(steered, is_open)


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

    def nearest(self) -> tuple[Orders, bool]:
        """The rows of a batch select apart from each other, so each keeps the orders that brought it nearest."""
        count, plain = math.gcd(*(step.outer for step in self.steps)), self._run(0, None)
        guesses, best, least = [*self._guesses(*plain)], plain[0].orders, np.full(count, np.inf)
        series: list[_Guess | None] = [*guesses, None]
        has_integers = any(family_of(array.dtype.name) != "float" for array in self.got.values())
        seen = [list[Array]() for _ in series]
        for number in range(_MAX_ORDERS):
            attempt, turn = divmod(number, len(series))
            selector, arrays = self._run(attempt, series[turn])
            distance = self._distance(arrays, count)
            seen[turn].append(distance)
            is_nearer, least = distance < least, np.minimum(distance, least)
            for step, (old, new) in enumerate(zip(best, selector.orders, strict=False)):
                if old is not None and new is not None and old.shape == new.shape:
                    best[step] = np.where(is_nearer.repeat(len(new) // count)[:, None], new, old)
            if guesses and has_integers and (least < 1).all():  # The op's picks are met.
                return best, False
        answers = (1 + (np.diff(np.sort(each, 0), axis=0) > _APART).sum(0) for each in seen)
        return best, bool((np.min([*answers], 0) > _FEW).any())

    def _guesses(self, plain: Selector, arrays: Arrays) -> Iterator[_Guess]:
        """A result may list the picks, or be zero or infinite wherever a value was not picked."""
        for (number, step), label in itertools.product(
            reversed([*enumerate(plain.steps)]), sorted(self.got.keys() & arrays)
        ):
            theirs, ours = (step.as_rows(each[label].astype(np.float64)) for each in (arrays, self.got))
            if (order := plain.orders[number]) is None or theirs is None or ours is None or ours.shape != theirs.shape:
                continue
            if family_of(arrays[label].dtype.name) == "integer" and are_indices(theirs, order.shape[1]).all():
                ranks = np.take_along_axis(np.argsort(order), theirs.astype(np.int64), 1)
                yield number, partial(with_picks, ranks=ranks, picks=ours.astype(np.int64))
            elif theirs.shape == order.shape:
                steps = np.diff(np.take_along_axis(_is_kept(theirs), order, 1).astype(np.int8))
                if steps.any(1).mean() >= 0.5 and (steps.min() >= 0 or steps.max() <= 0):
                    yield number, partial(with_mask, is_high=_is_kept(ours) == (steps.min() >= 0))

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
            return guess[1](step, slack)

        selector = Selector(choose)
        return selector, self.probe(None, None, selector) or {}

    def _distance(self, arrays: Arrays, count: int) -> Array:
        """For each row, how many integers differ, plus less than 1 for how far the floats are off."""
        total = np.zeros(count)
        for label, got in self.got.items():
            if label not in arrays or arrays[label].shape != got.shape:
                return total + np.inf
            leading = (1, *itertools.accumulate(got.shape, operator.mul))
            rows = count if count in leading or (got.ndim == 1 and got.size % count == 0) else 1
            ours, theirs = (each.reshape(rows, got.size // rows).astype(np.float64) for each in (got, arrays[label]))
            errors = (ours != theirs).astype(np.float64)
            if family_of(got.dtype.name) == "float":
                errors = np.fmin(np.abs(np.arctan(ours) - np.arctan(theirs)), errors) / (errors[0].size or 1)
                errors /= 1 + len(self.got)
            total += errors.sum(1) * (1 if rows == count else _WITHOUT_ROWS)
        return total


def _is_kept(values: Array) -> Array:
    return np.asarray(np.isfinite(values) & (values != 0))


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
