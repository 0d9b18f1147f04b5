"""Computes the errors that an inexact result is allowed. docs/tolerances.md gives the reasons.

Both bounds come from probes. A probe is a run of the reference with its inputs or its steps perturbed. Each can only
widen a bound, so probing stops as soon as a result is within it: most need no probe, and only a failure needs all.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Protocol

import numpy as np

from kernelfuzz.checks.tolerance import perturb_inputs
from kernelfuzz.checks.tolerance.perturb_inputs import MakePerturbation, PerturbInput
from kernelfuzz.checks.tolerance.perturb_steps import StepPerturber, largest_in
from kernelfuzz.checks.tolerance.precision import UNITS, Precision, underflow_of
from kernelfuzz.checks.tolerance.selections import Selector
from kernelfuzz.model.case.dtypes import Array, float_info

Arrays = Mapping[str, Array]
IsEnough = Callable[[Array], bool]

#: The roundings that an element itself is allowed. A float16 that went through bfloat16 is off by up to 8.
_OWN = 5.0
#: For each kind of probe (inputs at random, equal inputs alike, steps): its runs, and the multiple of their root mean
#: square that is allowed. A probe errs by a whole unit where a rounding errs by 0.4 on average, so the multiples 3.5
#: and 2 lie 8 and 5 standard deviations out.
_RANDOM, _ALIKE, _STEPS = (10, 3.5), (4, 3.5), (4, 2.0)
#: `_JUMP_RUNS` probes, `_JUMP_SCALE` times the usual size, look for a threshold nearby, as in `floor`. An element that
#: moves by more than `_JUMP` allowed errors has crossed one.
_JUMP_SCALE, _JUMP_RUNS, _JUMP = 4.0, 6, 6.0
#: A perturbation scaled by this moves a smooth function by next to nothing, but still breaks a tie.
_TIE_BREAK = 2.0**-20
#: A perturbation that moves a result by more than this many allowed errors is checked for having broken a tie.
_SUDDEN = 2.0
#: The kernel may land where any single probe did. This margin on top covers its other errors.
_LANDING = 1.1
#: The ceiling is this multiple of the most that the probes allow any element, with `_CEILING_RUNS` harsher ones. More
#: would hide a 16-bit accumulator, which is off by one unit for each of its steps at most.
_HEADROOM, _CEILING_RUNS = 2.0, 4


class RerunReference(Protocol):
    def __call__(
        self, perturb_input: PerturbInput | None, perturb_step: StepPerturber | None, select: Selector | None = None
    ) -> Arrays | None:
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
    """The bounds for one case's float results, by label. Where one is infinite, any value passes."""

    def __init__(
        self,
        expected: Arrays,
        gradients: Collection[str],
        precision: Precision,
        probe: RerunReference,
        sizes: Mapping[str, float],
    ) -> None:
        """`sizes` has the largest magnitude of each input, and of each result's upstream gradient."""
        #: As in StepPerturber, once the steps have been probed.
        self.most_scattered = 0.0
        self._given = expected
        self._expected = {label: array.astype(np.float64) for label, array in expected.items()}
        self._gradients, self._precision, self._probe, self._sizes = gradients, precision, probe, sizes
        self._spread = {label: np.zeros(array.shape) for label, array in expected.items()}
        self._highest = dict.fromkeys(expected, 0.0)
        self._element_probes, self._ceiling_probes = self._probe_elements(), self._probe_ceiling()

    def allowed(self, label: str, dtype: str, is_enough: IsEnough) -> Array:
        """Each element's error in a kernel that follows the reference's formula."""
        relative, absolute = own_error(self._given[label], dtype, self._precision)
        last = _last_rounding(self._given[label], dtype, self._precision)
        return _widest(
            lambda: np.maximum(relative, self._spread[label] + last) + absolute, self._element_probes, is_enough
        )

    def ceiling(self, label: str, dtype: str, is_enough: IsEnough) -> Array:
        """The most that any element may be off in a kernel with another formula, if only by rounding."""
        relative, absolute = own_error(self._given[label], dtype, self._precision)

        def so_far() -> float:
            probed = max(largest_in(self._spread[label]), self._highest[label])
            return max(largest_in(np.asarray(relative)), _HEADROOM * probed) + _HEADROOM * absolute

        return _widest(so_far, self._ceiling_probes, is_enough)

    def _probe_elements(self) -> Iterator[None]:
        summed, unit = self._precision.summed, self._precision.unit
        yield from self._gathered(*_RANDOM, lambda seed: self._moved_by(perturb_inputs.at_random, seed, summed))
        yield from self._gathered(*_STEPS, self._moved_by_steps)
        yield from self._gathered(*_ALIKE, lambda seed: self._moved_by(perturb_inputs.by_value, seed, summed))
        for seed in range(2):
            self._widen(self._moved_by(perturb_inputs.by_sign, seed, unit))
            yield
        # At a kink, such as a maximum of equals, the gradient of either side will do.
        for seed in range(2 if self._gradients else 0):
            moved = self._moved(self._probe(perturb_inputs.off_ties(seed, self._precision.fine), None))
            self._widen({label: _LANDING * moved[label] for label in moved if label in self._gradients})
            yield
        for jump in [self._jumps(seed) for seed in range(_JUMP_RUNS)]:
            self._widen(jump)
        yield

    def _probe_ceiling(self) -> Iterator[None]:
        """A gradient may be zero for these very inputs, or by its formula, while another formula's terms are not."""
        self._raise(self._lost_in_the_loss(self._expected))
        yield
        for seed in range(0, 2 * _CEILING_RUNS, 2):
            self._raise(self._moved(self._probe(None, StepPerturber(self._precision, seed, _STEPS[1], is_harsh=True))))
            if self._gradients and (start := self._comparable(self._probe(perturb_inputs.shaken(seed), None))):
                steps = StepPerturber(self._precision, seed, _STEPS[1], is_harsh=True)
                moved = self._moved(self._probe(perturb_inputs.shaken(seed), steps), start)
                self._raise({label: moved[label] for label in moved if label in self._gradients})
                self._raise(self._lost_in_the_loss(start))
            yield

    def _lost_in_the_loss(self, arrays: Arrays) -> Arrays:
        """Each `x * x.grad` is a term of one loss, so a backward pass may get one gradient from the others' terms."""
        sizes = {label: self._sizes.get(label.removesuffix(".grad"), 0) for label in arrays}
        loss = max((sizes[label] * largest_in(array) for label, array in arrays.items()), default=0)
        error = self._precision.summed * loss
        return {label: np.asarray(error / max(sizes[label], 1)) for label in arrays if label in self._gradients}

    def _gathered(self, runs: int, factor: float, move: Callable[[int], Arrays]) -> Iterator[None]:
        """Runs one kind of probe, and widens the allowed error and yields after each run."""
        squares = dict.fromkeys(self._expected, np.zeros(()))
        for seed in range(0, 2 * runs, 2):
            for label, moved in move(seed).items():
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
        return self._moved(far, self._probe(make(seed, tie_break(amount)), None))

    def _smooth(self, label: str) -> Array:
        return np.asarray(
            np.maximum(self._spread[label], _OWN * self._precision.summed * np.abs(self._expected[label]))
        )

    def _moved_by_steps(self, seed: int) -> Arrays:
        perturb_step = StepPerturber(self._precision, seed)
        results = self._comparable(self._probe(None, perturb_step))
        self.most_scattered = perturb_step.most_scattered
        if not (results and perturb_step.saw_all):  # This stands in for the error of steps that cannot be traced.
            unseen = (self._precision.fine + self._precision.tiny) * max([1, *self._sizes.values()])
            self._widen(dict.fromkeys(self._expected, np.asarray(_OWN * unseen)))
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

    def _raise(self, errors: Arrays) -> None:
        for label, error in errors.items():
            self._highest[label] = max(self._highest[label], largest_in(error))


def tie_break(amount: float) -> float:
    """A perturbation that breaks the same ties as one by `amount`, and does nothing else."""
    return float(np.copysign(max(abs(amount) * _TIE_BREAK, 2.0**-50), amount))


def _widest(so_far: Callable[[], Array | float], probes: Iterator[None], is_enough: IsEnough) -> Array:
    for _ in itertools.chain([None], probes):
        if is_enough(np.asarray(so_far())):
            break
    return np.asarray(so_far())


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0).astype(np.float64)
