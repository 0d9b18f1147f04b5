"""Measures a call's results against the expected ones, in multiples of the allowed error."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from kernelfuzz.checks.dtypes import is_comparable
from kernelfuzz.checks.evidence import Output
from kernelfuzz.checks.tolerance import perturb_inputs
from kernelfuzz.checks.tolerance.bound import CLOSE, Arrays, Tolerance, own_error
from kernelfuzz.checks.tolerance.perturb_inputs import PerturbInput
from kernelfuzz.checks.tolerance.perturb_steps import StepPerturber, largest_in
from kernelfuzz.checks.tolerance.precision import UNITS, Precision, precision_of
from kernelfuzz.checks.values import excesses
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.harness.flatten_results import paired
from kernelfuzz.executor.harness.gradients import SECOND
from kernelfuzz.executor.oracle.expected import Expected
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.dtypes import Array, family_of, float_info
from kernelfuzz.model.case.tensor import distinct_values
from kernelfuzz.model.result.verdict import Accuracy
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.util.limits import BUDGET

#: To show that all zeros would have failed takes the full allowed error, and so every probe. Once the workers between
#: them have shown it for this many cases of a result, the part of the allowed error that is already known is used.
_PROVEN = 4
#: A passing result is probed until it is not close to failing. More probes only serve the figure for the worst error.
#: The workers share this many for it, and each case adds this many.
_FIRST_PROBES, _PROBES_PER_CASE = 1000, 0.25
#: A result that is zero but for the reference's rounding changes altogether when the inputs move by `_NUDGE`. Any other
#: changes by less than `_STEADY` of its size.
_NUDGE, _STEADY = 2.0**-16, 0.05


@dataclass
class _Record:
    """An op's accuracy so far in this executor. A passing case is probed only while it might change that."""

    #: The probes that are left for `worst`.
    probes: float
    worst: float = 0.0
    zeros_fail: Counter[str] = field(default_factory=Counter)


@cache
def _record_of(op: Op) -> _Record:
    return _Record(_FIRST_PROBES / BUDGET.workers)


class Comparator:
    """Holds one case's expected results and allowed errors, for all of its calls."""

    def __init__(
        self, op: Op, case: Case, first: Call, expected: Expected, slack: Callable[[], Mapping[str, Array]] = dict
    ) -> None:
        """`slack` gives extra allowed error by label. It runs the op, so only a result near failing asks for it."""
        self._slack = cache(slack)
        self.op, self.case, self.expected = op, case, expected if first.returned else expected.in_place()
        self._first, self._probes = first, 0
        self._sources = paired(first.returned, self.expected.returned)
        self._sources |= {label: label for label in self.expected.mutated}
        passes = {label: label.removesuffix(SECOND) for label in first.gradients}
        self._sources |= {label: source for label, source in passes.items() if source in self.expected.gradients}

    def outputs(self, call: Call) -> list[Output]:
        expected, arrays = self.expected, call.arrays
        return [
            Output(
                label,
                arrays[label],
                expected.arrays[source],
                expected.oracle,
                source in expected.gradients,
                expected.samples.get(source),
            )
            for label, source in self._sources.items()
            if label in arrays
        ]

    def source_of(self, output: Output) -> str:
        """The oracle's label for the output."""
        return self._sources[output.label]

    def is_judged(self, output: Output) -> bool:
        return self.source_of(output) not in self.expected.unjudged

    def in_float32(self) -> "Comparator | None":
        """For a case that is held to float64's precision, one that allows for float32's."""
        if self._is_declared or self.op.exact or self._precision.unit >= UNITS["float32"]:
            return None
        return Comparator(replace(self.op, precision="float32"), self.case, self._first, self.expected, self._slack)

    def measure(self, output: Output, enough: float = 1.0) -> tuple[Array, Array | None]:
        """Returns each element's error as a multiple of its allowed error, and that allowed error.

        The latter is None if the result must be equal. Probing stops once the worst multiple is at most `enough`.
        """
        dtype = output.got.dtype.name
        if not self.is_judged(output):
            return np.zeros(output.got.shape), np.full(output.got.shape, np.inf)
        if self._is_exact(output):
            return excesses(output, None, Poison().fresh_byte(dtype)), None
        allowed = self._allowed(output, enough)
        excess = excesses(output, allowed)
        if not self._is_declared and excess.max(initial=0) > max(enough, CLOSE) and output.label in self._slack():
            allowed = allowed + self._slack()[output.label]
            excess = excesses(output, allowed)
        return excess, allowed

    def apart(self, output: Output, other: Array) -> Array:
        """A mask of where two calls differ by more than rounding. Atomic sums vary that much even in an exact op."""
        if not self.is_judged(output):
            return np.zeros(output.got.shape, bool)
        pair, allowed = replace(output, got=other, expected=output.got), None
        if family_of(other.dtype.name) == "float":
            relative, absolute = own_error(output.got, other.dtype.name, self._precision)
            allowed = 2 * np.maximum(self._allowed(output, 0), relative + absolute)
        return np.asarray(excesses(pair, allowed) > 1)

    def accuracy(self, call: Call) -> Accuracy:
        """For a call that passed: its worst error, and for which results all zeros would have passed too."""
        record, worst, zeros_fail, zeros_pass = _record_of(self.op), None, set[str](), set[str]()
        masked, noise = set[str](), set[str]()
        record.probes += _PROBES_PER_CASE
        is_sampled = record.probes > 0
        for output in self.outputs(call):
            if not (output.got.size and is_comparable(output) and self.is_judged(output)) or SECOND in output.label:
                continue
            blank = replace(output, got=np.zeros_like(output.got))
            excess, allowed = self.measure(output, 1 if self.case.is_large else CLOSE)
            zeros = excesses(blank, allowed).max()
            if allowed is not None and not self.case.is_large:
                is_unproven = zeros > 1 and record.zeros_fail[output.label] * BUDGET.workers < _PROVEN
                if is_unproven or (is_sampled and excess.max() > record.worst):
                    before = self._probes
                    excess, allowed = self.measure(output, -1 if is_unproven else record.worst)
                    zeros = excesses(blank, allowed).max()
                    record.probes -= 0 if is_unproven else self._probes - before
            is_hidden = zeros <= 1 and output.expected.astype(bool).any()
            if self.case.is_large:  # Its probes cost too much to spend on a figure, and a rough one would mislead.
                masked.update([output.label] if is_hidden else [])
                continue
            if allowed is not None and excess.max() <= 1 and (is_sampled or excess.max() > CLOSE):
                worst = max(worst or 0, float(excess.max()))
            (zeros_fail if zeros > 1 else zeros_pass).add(output.label)
            if is_hidden and not record.zeros_fail[output.label]:
                (noise if self._is_noise(output) else masked).add(output.label)
        record.worst = max(record.worst, worst or 0)
        record.zeros_fail.update(zeros_fail)
        return Accuracy(worst, *map(frozenset, (zeros_fail, zeros_pass, masked, noise)))

    def _is_noise(self, output: Output) -> bool:
        """Whether the expected values are zero but for rounding, like the gradient of a softmax's sum."""
        expected = output.expected.astype(np.float64)
        nudged = (arrays.get(self.source_of(output)) for arrays in self._nudged)
        moves = (
            largest_in(a.astype(np.float64) - expected) for a in nudged if a is not None and a.shape == expected.shape
        )
        return any(move >= _STEADY * largest_in(expected) for move in moves)

    @cached_property
    def _nudged(self) -> list[Mapping[str, Array]]:
        return [self.expected.probe(perturb_inputs.at_random(seed, _NUDGE), None) or {} for seed in range(2)]

    @property
    def _is_declared(self) -> bool:
        return self.op.atol is not None or self.op.rtol is not None

    def _is_exact(self, output: Output) -> bool:
        return (self.op.exact and not output.is_gradient) or family_of(output.got.dtype.name) != "float"

    def _allowed(self, output: Output, enough: float) -> Array:
        op, dtype, source = self.op, output.got.dtype.name, self.source_of(output)
        is_open = np.zeros(output.got.shape, bool)
        if output.is_gradient:
            # Any value passes where the reference is not finite, which is usually autograd's 0 * inf. A kernel's NaN
            # also passes if a forward result overflowed, since the kernel may have saved that result.
            is_open = ~np.isfinite(output.expected) | (self._overflows & ~np.isfinite(output.got))
        if self._is_declared or self._is_exact(output):
            relative, absolute = own_error(output.expected, dtype, self._precision)
            if op.rtol is not None:
                relative = op.rtol * np.abs(np.nan_to_num(output.expected.astype(np.float64), posinf=0, neginf=0))
            return np.where(is_open, np.inf, relative + (absolute if op.atol is None else op.atol))

        def excess(allowed: Array) -> float:
            return float(excesses(output, np.where(is_open, np.inf, allowed)).max(initial=0))

        return np.where(is_open, np.inf, self._tolerance.allowed(source, dtype, excess, enough))

    @cached_property
    def _floats(self) -> list[Output]:
        outputs = self.outputs(self._first)
        return [
            out for out in outputs if family_of(out.got.dtype.name) == family_of(out.expected.dtype.name) == "float"
        ]

    @cached_property
    def _overflows(self) -> bool:
        results = (output for output in self._floats if not output.is_gradient)
        return any(largest_in(o.expected.astype(np.float64)) > float(float_info(o.got.dtype.name).max) for o in results)

    @cached_property
    def _precision(self) -> Precision:
        tensors = self.case.tensors().values()
        # A result in 8 bits is rounded once, at the end, which `own_error` allows for.
        results = (array for output in self._floats for array in (output.got, output.expected) if array.itemsize > 1)
        formats = {
            *(tensor.dtype for tensor in tensors if family_of(tensor.dtype) == "float"),
            *(array.dtype.name for array in results),
        }
        if formats == {"float64"}:  # A kernel may then work in less only if that is declared, or the reference does.
            formats |= self.expected.formats & {"float32"}
        else:
            formats |= self._first.formats | self.expected.formats
        formats.update(filter(None, [self.op.precision]))
        fewest = max(min((output.size for output in self._floats), default=1), 1)
        terms = max((max([*tensor.shape, tensor.layout.size // fewest]) for tensor in tensors), default=1)
        return precision_of(formats, min(terms, self.expected.longest_sum or terms))

    @cached_property
    def _tolerance(self) -> Tolerance:
        expected = {self.source_of(output): output.expected for output in self._floats}
        floats = (tensor for tensor in self.case.tensors().values() if family_of(tensor.dtype) == "float")
        largest = max((largest_in(distinct_values(tensor).astype(np.float64)) for tensor in floats), default=0)
        return Tolerance(expected, self.expected.gradients, self._precision, self._probe, largest)

    def _probe(self, perturb_input: PerturbInput | None, perturb_step: StepPerturber | None) -> Arrays | None:
        self._probes += 1
        return self.expected.probe(perturb_input, perturb_step)
