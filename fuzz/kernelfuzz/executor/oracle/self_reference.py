"""For an op without a reference, takes the expected results from the op on contiguous copies of the inputs."""

from dataclasses import replace
from functools import cache

import numpy as np

from kernelfuzz.checks.tolerance.perturb_inputs import PerturbInput
from kernelfuzz.checks.tolerance.perturb_steps import StepPerturber, largest_in
from kernelfuzz.checks.tolerance.selections import Selector
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call, Mode
from kernelfuzz.executor.harness.gradients import SECOND
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.oracle.expected import Expected
from kernelfuzz.executor.oracle.special_values import float_values, holds_nan, is_finite, with_unjudged
from kernelfuzz.model.case.case import Case, argument_of
from kernelfuzz.model.case.dtypes import DTYPES, Array, family_of, float_info
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison

#: Perturbations are scaled up by this much. Both sides of the comparison round, and a smaller perturbation would round
#: back to the original value in the input's dtype.
_PERTURBATION_SCALE = 3.0
#: On a GPU, the order of atomics in 32 bits moves no result by this share of the case's largest value.
_GROSS = 0.1


def contiguous(case: Case) -> Case:
    def straightened(label: str, leaf: object) -> object:
        return (
            Tensor(leaf.dtype, Layout.contiguous(leaf.shape), leaf.data, leaf.grad)
            if isinstance(leaf, Tensor)
            else leaf
        )

    return replace(case.map(straightened).alone(), recipe=replace(case.recipe, is_laid_out=False))


def expected_from(harness: Harness, op: Op, plain: Case, call: Call, options: CaseOptions) -> Expected:
    """The expected results from `call`, which ran on the contiguous case `plain` and returned."""

    def called_on(case: Case) -> Call:
        upstream = harness.stats.upstream
        again = harness.call(op, case, options, Poison(), Mode.CHECKED)
        harness.stats.upstream = upstream  # The case keeps its own.
        return again

    @cache
    def drifts() -> bool:
        """Whether the same call gives other results each time. That must not widen its own allowed error."""
        again = called_on(plain).arrays
        floats = [*float_values(plain).values()]
        return any(
            _differ_grossly(first, again[label], floats)
            if harness.backend.runs_binaries
            else first.tobytes() != again[label].tobytes()
            for label, first in call.arrays.items()
            if label in again and again[label].shape == first.shape
        )

    def probe(
        perturb_input: PerturbInput | None, perturb_step: StepPerturber | None, select: Selector | None = None
    ) -> dict[str, Array] | None:
        if perturb_input is None or harness.is_device_dead or drifts():
            return None
        perturbed = plain.map(lambda _, leaf: _perturbed(leaf, perturb_input))
        again = called_on(perturbed) if perturbed != plain else call
        return None if again.oob_accesses else again.arrays

    tensors = plain.tensors()
    kept = {label: array for label, array in call.mutated.items() if argument_of(label) not in op.scratch}
    written = {label: array for label, array in kept.items() if array.tobytes() != tensors[label].data}
    expected = Expected(
        "the op's own on contiguous copies",
        probe,
        call.returned,
        written if call.returned else kept,
        differentiable=call.differentiable,
        gradients={label: array for label, array in call.gradients.items() if not label.endswith(SECOND)},
        formats=call.formats,
    )
    if not plain.has_specials:
        return expected
    results = expected.returned | expected.mutated
    return with_unjudged(
        expected, has_answer=bool(results) and all(map(is_finite, results.values())) and not holds_nan(plain)
    )


def _differ_grossly(first: Array, again: Array, inputs: list[Array]) -> bool:
    """Sums in 16 bits may differ by any amount."""
    wide = first.astype(np.float64)
    return first.itemsize > 2 and largest_in(again - wide) > _GROSS * max(map(largest_in, (wide, *inputs)))


def _perturbed(leaf: object, perturb_input: PerturbInput) -> object:
    if not isinstance(leaf, Tensor) or family_of(leaf.dtype) != "float":
        return leaf
    values, largest = leaf.numpy().astype(np.float64), float(float_info(leaf.dtype).max)
    moved = np.clip(values + _PERTURBATION_SCALE * (perturb_input(values) - values), -largest, largest)
    return replace(leaf, data=np.where(np.isfinite(values), moved, values).astype(DTYPES[leaf.dtype]).tobytes())
