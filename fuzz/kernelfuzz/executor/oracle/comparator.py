"""Measures a call's results against the expected ones, in multiples of the allowed error."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from kernelfuzz.checks.dtypes import is_comparable
from kernelfuzz.checks.evidence import Output
from kernelfuzz.checks.tolerance.bound import Arrays, Tolerance, own_error
from kernelfuzz.checks.tolerance.nearest_answer import tipped, with_nearest_ties
from kernelfuzz.checks.tolerance.perturb_inputs import PerturbInput
from kernelfuzz.checks.tolerance.perturb_steps import StepPerturber, largest_in
from kernelfuzz.checks.tolerance.precision import UNITS, Precision, precision_of
from kernelfuzz.checks.tolerance.selections import Selector
from kernelfuzz.checks.values import excesses
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.harness.flatten_results import paired
from kernelfuzz.executor.harness.gradients import SECOND
from kernelfuzz.executor.oracle.expected import Expected
from kernelfuzz.executor.oracle.widened import FindCause
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.dtypes import Array, family_of, float_info
from kernelfuzz.model.case.tensor import distinct_values
from kernelfuzz.model.result.cause import Cause
from kernelfuzz.sanitizer.poison import Poison

#: A result whose worst error is above this multiple of the allowed one is close to failing.
CLOSE = 0.7
#: A widened run still has its kernels' float32 constants. They may cost it this share of the ceiling that one
#: float32 rounding would give.
_CONSTANTS = 1 / 16
_WORKED_ON_IN = {"float8_e4m3fn": "bfloat16", "float8_e5m2": "bfloat16"}


class Comparator:
    """Holds one case's expected results and allowed errors, for all of its calls."""

    def __init__(
        self,
        op: Op,
        case: Case,
        first: Call,
        expected: Expected,
        slack: Callable[[], Mapping[str, Array]] = dict,
        find_cause: FindCause | None = None,
    ) -> None:
        """`slack` gives extra allowed error by label. Like `find_cause` it runs the op, so it is asked last."""
        self._slack, self._find_cause = cache(slack), find_cause
        #: Whether a result has passed that only a widened run could tell from a slightly wrong one, and none was made.
        self.is_in_doubt = False
        #: Whether the results went unjudged, since ties left too many right answers to try.
        self.has_open_ties = False
        self.op, self.case, self.expected = op, case, expected if first.returned else expected.in_place()
        self._first, self._as_given, self.probes = first, self.expected, 0
        self._tolerances: dict[Precision, Tolerance] = {}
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

    def measure_all(self, call: Call) -> dict[str, tuple[Array, Array | None]]:
        """Measures each result that can be compared. If one is off, the nearest right answer is expected instead."""

        def compared() -> list[Output]:
            outputs = (each for each in self.outputs(call) if each.got.shape == each.expected.shape)
            return [output for output in outputs if is_comparable(output) and self.is_judged(output)]

        measured = {}
        for output in sorted(compared(), key=self._is_exact, reverse=True):  # Those that need no probe come first.
            measured[output.label] = self.by_element(output)
            if measured[output.label][0].max(initial=0) > 1:
                is_open = self._expect_nearest(compared())
                measured = {output.label: self.measure(output) for output in compared()}
                if is_open and any(excess.max(initial=0) > 1 for excess, _ in measured.values()):
                    self.expected = replace(self.expected, unjudged=frozenset(self.expected.arrays))
                    self.has_open_ties = True
                    return {}
                break
        return measured

    def _expect_nearest(self, outputs: list[Output]) -> bool:
        """Returns whether there were too many answers to try."""
        got = {self.source_of(output): output.got for output in outputs if SECOND not in output.label}
        expected, precision = self._as_given, None if self.op.exact else self._precision
        if steered := with_nearest_ties(expected.probe, got, precision):
            expected = replace(expected.with_arrays(steered.probe(None, None) or {}), probe=steered.probe)
            self._tolerances = {}
        whole = (label for label in got if family_of(got[label].dtype.name) != "float")
        differing = {at: expected.arrays[at] for at in whole if (got[at] != expected.arrays[at]).any()}
        if precision and differing:
            expected = expected.with_arrays(tipped(expected.probe, differing, got, precision))
        self.expected = expected
        vars(self).pop("_floats", None)
        return steered is not None and steered.is_open

    def measure(self, output: Output, enough: float = 1.0) -> tuple[Array, Array | None]:
        """Returns each element's error as a multiple of its allowed error, and that allowed error.

        The latter is None if the result must be equal. Probing stops once the worst multiple is at most `enough`.
        """
        excess, allowed = self.by_element(output, enough)
        if allowed is None or self._is_declared or excess.max(initial=0) <= 1:
            return excess, allowed
        if (cause := self.cause_of(output)) not in (Cause.ROUNDING, None):
            return excess, allowed
        allowed = self._up_to_the_ceiling(output, allowed, enough)
        excess = excesses(output, allowed)
        self.is_in_doubt |= cause is None and self._find_cause is not None and bool(excess.max() <= 1)
        return excess, allowed

    def by_element(self, output: Output, enough: float = 1.0) -> tuple[Array, Array | None]:
        """As `measure`, for a kernel that follows the reference's formula."""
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

    def cause_of(self, output: Output) -> Cause | None:
        """For a result that is not within its elements' allowed errors."""
        if self._find_cause is None or (allowed := self.by_element(output)[1]) is None:
            return None
        precision = self._elements_precision
        ceiling = self._tolerance(precision).ceiling(self.source_of(output), output.got.dtype.name, lambda _: True)
        allowed = allowed + _CONSTANTS * ceiling * precision.fine / precision.summed
        return self._find_cause(output, allowed, self._precision, self._tolerance(precision).most_scattered)

    def _up_to_the_ceiling(self, output: Output, allowed: Array, enough: float) -> Array:
        def is_enough(ceiling: Array) -> bool:
            return bool(excesses(output, np.maximum(allowed, ceiling)).max(initial=0) <= enough)

        ceiling = self._tolerance(self._precision).ceiling(self.source_of(output), output.got.dtype.name, is_enough)
        return np.asarray(np.maximum(allowed, ceiling))

    def apart(self, output: Output, other: Array) -> Array:
        """A mask of where two calls differ by more than rounding. Atomic sums vary that much even in an exact op."""
        if not self.is_judged(output):
            return np.zeros(output.got.shape, bool)
        pair, allowed = replace(output, got=other, expected=output.got), None
        if family_of(other.dtype.name) == "float":
            relative, absolute = own_error(output.got, other.dtype.name, self._precision)
            allowed = np.maximum(self._allowed(output, 0), relative + absolute)
            is_derived = not (self._is_declared or self._is_exact(output))
            allowed = 2 * (self._up_to_the_ceiling(output, allowed, 0) if is_derived else allowed)
        return np.asarray(excesses(pair, allowed) > 1)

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

        def is_enough(allowed: Array) -> bool:
            return bool(excesses(output, np.where(is_open, np.inf, allowed)).max(initial=0) <= enough)

        return np.where(is_open, np.inf, self._tolerance(self._elements_precision).allowed(source, dtype, is_enough))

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
        return self._precision_with({})

    @cached_property
    def _elements_precision(self) -> Precision:
        """An 8-bit input is exact, and is worked on in 16 bits or more. Rounding to 8 again comes under the ceiling."""
        return self._precision_with(_WORKED_ON_IN)

    def _precision_with(self, stand_ins: Mapping[str, str]) -> Precision:
        tensors = self.case.tensors().values()
        # A result in 8 bits is rounded once, at the end, which `own_error` allows for.
        results = (array for output in self._floats for array in (output.got, output.expected) if array.itemsize > 1)
        formats = {
            *(stand_ins.get(tensor.dtype, tensor.dtype) for tensor in tensors if family_of(tensor.dtype) == "float"),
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

    def _tolerance(self, precision: Precision) -> Tolerance:
        if precision not in self._tolerances:
            self._tolerances[precision] = self._new_tolerance(precision)
        return self._tolerances[precision]

    def _new_tolerance(self, precision: Precision) -> Tolerance:
        expected = {self.source_of(output): output.expected for output in self._floats}
        upstream = {self._sources.get(label, label): tensor for label, tensor in self.case.upstream.items()}
        tensors = upstream | replace(self.case, upstream={}).tensors()
        floats = {label: tensor for label, tensor in tensors.items() if family_of(tensor.dtype) == "float"}
        sizes = {label: largest_in(distinct_values(tensor).astype(np.float64)) for label, tensor in floats.items()}
        return Tolerance(expected, self.expected.gradients, precision, self._probe, sizes)

    def _probe(
        self, perturb_input: PerturbInput | None, perturb_step: StepPerturber | None, select: Selector | None = None
    ) -> Arrays | None:
        self.probes += 1
        return self.expected.probe(perturb_input, perturb_step, select)
