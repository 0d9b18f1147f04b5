"""Computes the allowed error of each element of an inexact result. docs/tolerances.md gives the reasons.

It is the largest of a few roundings of the element itself, and of how far the reference moves in several kinds of
probe. A probe is a run of the reference with its inputs or its steps perturbed. Each probe can only widen the allowed
error, so probing stops as soon as a result is within it: most need no probe, and only a failure needs all.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Protocol

import numpy as np

from kernelfuzz.checks.tolerance import perturb_inputs
from kernelfuzz.checks.tolerance.perturb_inputs import MakePerturbation, PerturbInput
from kernelfuzz.checks.tolerance.perturb_steps import StepPerturber
from kernelfuzz.checks.tolerance.precision import UNITS, Precision, underflow_of
from kernelfuzz.model.case.dtypes import Array, float_info

Arrays = Mapping[str, Array]

#: The roundings that an element itself is allowed. A float16 that went through bfloat16 is off by up to 8, and must
#: fail.
_OWN = 5.0
#: For each kind of probe (inputs at random, equal inputs alike, steps): the runs in a round, and the multiple of their
#: root mean square that is allowed. A probe errs by a whole unit where a rounding errs by 0.4 on average, so the
#: multiples 3.5 and 2 lie 8 and 5 standard deviations out.
_RANDOM, _ALIKE, _STEPS = (16, 3.5), (8, 3.5), (12, 2.0)
#: A probe of the steps costs as much as ten of the others, so those come last. But where the steps are what matters,
#: one is often enough, and it comes after this many.
_BEFORE_A_STEP = 12
#: A result whose worst error is between `CLOSE` and `_CLEARLY_WRONG` times the allowed one gets up to `_ROUNDS` rounds,
#: so that an unlucky estimate does not fail it or make it look close. Two steps' errors of equal size cancel throughout
#: a round for one element in 64.
CLOSE, _CLEARLY_WRONG, _ROUNDS = 0.7, 4.0, 4
#: `_JUMP_RUNS` probes, `_JUMP_SCALE` times the usual size, look for a threshold nearby, as in `floor`. An element that
#: moves by more than `_JUMP` allowed errors has crossed one.
_JUMP_SCALE, _JUMP_RUNS, _JUMP = 4.0, 6, 6.0
#: A perturbation scaled by this moves a smooth function by next to nothing, but still breaks a tie.
_TIE_BREAK = 2.0**-20
#: A perturbation that moves a result by more than this many allowed errors is checked for having broken a tie.
_SUDDEN = 2.0
#: The kernel may land where any single probe did. This margin on top covers its other errors.
_LANDING = 1.1


class RerunReference(Protocol):
    def __call__(self, perturb_input: PerturbInput | None, perturb_step: StepPerturber | None) -> Arrays | None:
        """Runs the reference again with these perturbations. Returns None if it then has no answer."""


def own_error(expected: Array, dtype: str, precision: Precision) -> tuple[Array, float]:
    """The error that a result is allowed whatever its conditioning: a relative part and an absolute one."""
    relative = _OWN * precision.summed * _finite(np.abs(expected.astype(np.float64)))
    return relative + _last_rounding(expected, dtype, precision), underflow_of(dtype)


def _last_rounding(expected: Array, dtype: str, precision: Precision) -> Array:
    """The error of a final rounding to 8 bits, which may go by way of 16.

    If the reference rounds to 8 bits too, the two may fall on different sides of a midpoint, a whole step apart.
    """
    place = float(float_info(dtype).eps)
    if place / 2 <= precision.unit:
        return np.zeros(())
    share = place if expected.itemsize == 1 else place / 2 + UNITS["bfloat16"]
    return share * _finite(np.abs(expected.astype(np.float64)))


class Tolerance:
    """The allowed errors of one case's float results, by label. Where one is infinite, any value passes."""

    def __init__(
        self,
        expected: Arrays,
        gradients: Collection[str],
        precision: Precision,
        probe: RerunReference,
        largest_input: float,
    ) -> None:
        self._given = expected
        self._expected = {label: array.astype(np.float64) for label, array in expected.items()}
        self._gradients, self._precision, self._probe = gradients, precision, probe
        #: Stands in for the error of the reference's steps, where those cannot be traced.
        self._unseen = (precision.fine + precision.tiny) * max(largest_input, 1)
        self._spread = {label: np.zeros(array.shape) for label, array in expected.items()}
        self._rounds = [self._first_round(), *map(self._round, range(1, _ROUNDS))]

    def allowed(self, label: str, dtype: str, excess: Callable[[Array], float], enough: float) -> Array:
        """Probes until `excess`, the worst error as a multiple of the allowed one, is at most `enough`."""
        relative, absolute = own_error(self._given[label], dtype, self._precision)
        last = _last_rounding(self._given[label], dtype, self._precision)

        def so_far() -> Array:
            return np.asarray(np.maximum(relative, self._spread[label] + last) + absolute)

        for number, probes in enumerate(self._rounds):
            worst = excess(so_far())
            if worst <= enough or (number and not CLOSE < worst <= _CLEARLY_WRONG):
                break
            for _ in probes:
                if excess(so_far()) <= enough:
                    break
        return so_far()

    def _first_round(self) -> Iterator[None]:
        yield from self._round(0)
        for seed in range(2):
            self._widen(self._moved_by(perturb_inputs.by_sign, seed, self._precision.unit))
            yield
        # At a kink, such as a maximum of equals, the gradient of either side will do.
        for seed in range(2 if self._gradients else 0):
            moved = self._moved(self._probe(perturb_inputs.off_ties(seed, self._precision.fine), None))
            self._widen({label: _LANDING * moved[label] for label in moved if label in self._gradients})
            yield
        jumps = [self._jumps(seed) for seed in range(_JUMP_RUNS)]
        for jump in jumps:
            self._widen(jump)
        yield

    def _round(self, number: int) -> Iterator[None]:
        summed, first = self._precision.summed, 100 * number
        at_random = self._gathered(*_RANDOM, lambda run: self._moved_by(perturb_inputs.at_random, first + run, summed))
        alike = self._gathered(*_ALIKE, lambda run: self._moved_by(perturb_inputs.by_value, first + run, summed))
        steps = self._gathered(*_STEPS, lambda run: self._moved_by_steps(first + run))
        yield from itertools.islice(at_random, _BEFORE_A_STEP)
        yield from itertools.islice(steps, 1)
        yield from itertools.chain(at_random, alike, steps)

    def _gathered(self, runs: int, factor: float, move: Callable[[int], Arrays]) -> Iterator[None]:
        """Runs one kind of probe, and widens the allowed error and yields after each run."""
        squares = dict.fromkeys(self._expected, np.zeros(()))
        for run in range(runs):
            for label, moved in move(run).items():
                squares[label] = np.hypot(squares[label], moved)
                self._widen({label: np.maximum(factor * squares[label] / np.sqrt(runs), _LANDING * moved)})
            yield

    def _moved_by(
        self, make: MakePerturbation, seed: int, amount: float, perturb_step: StepPerturber | None = None
    ) -> Arrays:
        """How far a perturbation of the inputs moves the results, leaving out the effect of breaking a tie.

        Rounding does not break an exact tie between inputs, and `>` for `>=` must stay a finding.
        """
        far = self._probe(make(seed, amount), perturb_step)
        moved = self._moved(far)
        if not any((moved[label] > _SUDDEN * self._smooth(label)).any() for label in moved):
            return moved
        return self._moved(
            far, self._probe(make(seed, np.copysign(max(abs(amount) * _TIE_BREAK, 2.0**-50), amount)), None)
        )

    def _smooth(self, label: str) -> Array:
        return np.asarray(
            np.maximum(self._spread[label], _OWN * self._precision.summed * np.abs(self._expected[label]))
        )

    def _moved_by_steps(self, seed: int) -> Arrays:
        perturb_step = StepPerturber(self._precision, seed)
        results = self._comparable(self._probe(None, perturb_step))
        if not (results and perturb_step.saw_all):
            self._widen(dict.fromkeys(self._expected, np.asarray(_OWN * self._unseen)))
        for label, result in results.items():
            is_open = np.isfinite(result) != np.isfinite(self._expected[label])
            self._widen({label: np.where(is_open | (perturb_step.overflowed & ~np.isfinite(result)), np.inf, 0)})
        return self._moved(results)

    def _jumps(self, seed: int) -> Arrays:
        perturb_step = StepPerturber(self._precision, seed, _JUMP_SCALE)
        moved = self._moved_by(
            perturb_inputs.at_random, 1000 + seed // 2, (-1) ** seed * _JUMP_SCALE * self._precision.unit, perturb_step
        )
        return {label: np.where(moved[label] > _JUMP * self._smooth(label), 2 * moved[label], 0) for label in moved}

    def _comparable(self, results: Arrays | None) -> Arrays:
        found = {label: results[label] for label in self._expected if results and label in results}
        return {label: a.astype(np.float64) for label, a in found.items() if a.shape == self._expected[label].shape}

    def _moved(self, results: Arrays | None, start: Arrays | None = None) -> Arrays:
        """How far results are from `start`, or from the expected ones. Leaving the reference's domain counts as 0."""
        origin = {**self._expected, **self._comparable(start)}
        return {label: _finite(np.abs(array - origin[label])) for label, array in self._comparable(results).items()}

    def _widen(self, allowed_errors: Arrays) -> None:
        for label, allowed in allowed_errors.items():
            self._spread[label] = np.maximum(self._spread[label], allowed)


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0).astype(np.float64)
