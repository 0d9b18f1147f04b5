"""Holds a call's results to the reference's, and finds the cause of a wrong value. Lives in an executor."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from kernelfuzz.checks.dtypes import check_dtype
from kernelfuzz.checks.evidence import Output
from kernelfuzz.checks.shapes import check_count, check_shape
from kernelfuzz.checks.tolerance import precision_of, sensitivity
from kernelfuzz.checks.values import check_values, wrong_elements
from kernelfuzz.declaration.op import Op
from kernelfuzz.inputs.poison import Poison
from kernelfuzz.model.case import Case
from kernelfuzz.model.dtypes import Array, bits, sort_of
from kernelfuzz.model.errors import DeclarationError, Invalid, Unspecified
from kernelfuzz.model.verdict import Failure, Kind
from kernelfuzz.worker.call import Call
from kernelfuzz.worker.reference import Expected, expect

Rerun = Callable[[Poison], Call]


def compare(op: Op, case: Case, call: Call, expected: Expected, rerun: Rerun) -> Iterator[Failure]:
    """Dtype and shape before values. The values of a result of the wrong shape or sort are not compared."""
    if expected.returned and (failure := check_count(len(call.returned), len(expected.returned))):
        yield failure
        return
    for position, output in enumerate(_outputs(call, expected)):
        if failure := check_dtype(output, exact=op.exact):
            yield failure
        if failure := check_shape(output):
            yield failure
        elif check_dtype(output, exact=False) is None:
            wrong, allowed = _judge_values(op, case, output, position)
            if failure := check_values(output, wrong, allowed):
                yield _trace_to_poison(failure, output, wrong, rerun)


def _outputs(call: Call, expected: Expected) -> list[Output]:
    """In the order of `Expected.arrays`. An in-place op may return its argument where the reference returns None."""
    returned = zip(call.returned.items(), expected.returned.values(), strict=False)
    return [
        *(Output(label, got, wanted) for (label, got), wanted in returned),
        *(Output(label, call.mutated[label], wanted) for label, wanted in expected.mutated.items()),
    ]


def _judge_values(op: Op, case: Case, output: Output, position: int) -> tuple[Array, Array | None]:
    """The wrong elements, and the error that each was allowed."""
    dtype = output.got.dtype.name
    unwritten = Poison().fresh_byte(dtype)
    if op.exact or sort_of(dtype) != "float":
        return wrong_elements(output, None, unwritten), None
    precision = precision_of([dtype, *(tensor.dtype for tensor in case.tensors().values())])
    given = {name: value for name, value in (("atol", op.atol), ("rtol", op.rtol)) if value is not None}
    allowed = replace(precision, **given).allowed(output.expected)
    wrong = wrong_elements(output, allowed, unwritten)
    if wrong.any() and not given:

        def nudged(seed: int, amount: float) -> Array | None:
            rng = np.random.default_rng(seed)
            try:
                arrays = expect(op, case, lambda x: np.asarray(x * rng.uniform(1 - amount, 1 + amount, x.shape))).arrays
            except (Invalid, Unspecified, DeclarationError):
                return None  # The nudge left the reference's domain.
            return arrays[position] if position < len(arrays) and arrays[position].shape == wrong.shape else None

        allowed = np.asarray(allowed + sensitivity(output.expected, nudged, precision.wobble))
        wrong = wrong_elements(output, allowed, unwritten)
    return wrong, allowed


def _trace_to_poison(failure: Failure, output: Output, wrong: Array, rerun: Rerun) -> Failure:
    """Files a wrong value under its cause: if it changes with the poison, the kernel read that poison."""

    def changes(poison: Poison) -> bool:
        call = rerun(poison)
        again = (call.returned | call.mutated).get(output.label)
        if again is None or again.shape != wrong.shape or again.dtype != output.got.dtype:
            return True
        return bool((bits(again)[wrong] != bits(output.got)[wrong]).any())

    # The second run is the control: a kernel whose results vary on their own proves nothing here.
    if not changes(Poison(outside=False, fresh=False)) or changes(Poison()):
        return failure
    if changes(Poison(outside=False)):
        kind, title = Kind.OUT_OF_BOUNDS_READ, f"{output.label} depends on memory outside the tensors' elements"
    else:
        kind, title = Kind.UNWRITTEN_OUTPUT, f"{output.label} holds memory that nothing wrote"
    return replace(failure, kind=kind, title=title)
