"""Computes a case's expected results and their allowed errors, for a repro script to check the op against."""

import contextlib
from dataclasses import replace
from typing import Literal

import numpy as np

from kernelfuzz.checks.dtypes import is_comparable
from kernelfuzz.checks.evidence import Output
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call, CaseStats, Mode
from kernelfuzz.executor.harness.gradients import SECOND
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.large.comparison import check_forms, sampled_comparator, with_gradients
from kernelfuzz.executor.large.reference import LargeReference, Unaffordable
from kernelfuzz.executor.large.rows import in_rows
from kernelfuzz.executor.oracle.aliasing import wrong_views
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.executor.oracle.completion import completed
from kernelfuzz.executor.oracle.expected import Expected
from kernelfuzz.executor.oracle.reference import Reference
from kernelfuzz.executor.oracle.result_dtypes import allowed_dtypes
from kernelfuzz.executor.oracle.scalar_rounding import scalar_slack
from kernelfuzz.executor.oracle.self_reference import contiguous, expected_from
from kernelfuzz.executor.oracle.widened import cause_finder
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.dtypes import DTYPES, Array, family_of, float_info
from kernelfuzz.model.errors import Invalid, Unspecified
from kernelfuzz.model.repro import ExpectedResult, ExpectedResults
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison

#: With these kinds skipped, an out-of-bounds access is diverted, and the op goes on to return its results.
_OUT_OF_BOUNDS = frozenset([Kind.OUT_OF_BOUNDS_READ, Kind.OUT_OF_BOUNDS_WRITE, Kind.OFFSET_OVERFLOW])
#: The elements of a large result that a script checks.
_SAMPLED = 8


@np.errstate(all="ignore")
def answers(harness: Harness, op: Op, case: Case, options: CaseOptions, *, may_call: bool) -> ExpectedResults:
    """What a repro script should expect. `may_call` is False for a case on which the op crashes or hangs."""
    known, options = (
        ExpectedResults(mutates=op.mutates),
        replace(options, skip=options.skip | _OUT_OF_BOUNDS),
    )
    if op.check:
        return known
    if case.is_large:
        harness.stats = CaseStats()
        with harness.large_case(), contextlib.suppress(Unaffordable, Invalid, Unspecified, MemoryError):
            return _sampled_answers(harness, op, case, options, known) if may_call and op.has_reference else known
        return known
    reference, call = Reference.of(op, case), Call(Mode.CHECKED)
    try:
        expected = reference.expect() if op.has_reference else None
    except (Invalid, Unspecified) as reason:
        return replace(known, rejects=isinstance(reason, Invalid))
    harness.stats = CaseStats()
    if expected:
        harness.stats.expect(expected.returned, expected.differentiable)
    if may_call:
        case = case if expected else contiguous(case)
        call = harness.call(op, case, options, Poison(), Mode.CHECKED)
    if expected is None:
        expected = expected_from(harness, op, case, call, options)
    else:
        expected = completed(reference, expected, replace(call, upstream=case.upstream), harness.stats)
    has_returned = may_call and call.error is None and call.fatal is None
    is_labelled = has_returned and len(call.returned) in (0, len(expected.returned))
    like = call if is_labelled else _as_if_right(call, expected, case)
    slack = (lambda: scalar_slack(harness, op, case, options, call)) if is_labelled else dict
    find_cause = cause_finder(harness, op, case, options, call) if is_labelled and op.has_reference else None
    comparator = Comparator(op, case, like, expected, slack, find_cause)
    comparator.measure_all(like)
    found = tuple(_answer(comparator, like, output) for output in comparator.outputs(like))
    results = (output for output in comparator.outputs(like) if output.label in like.returned)
    through = (output.label for output in results if comparator.source_of(output) in expected.differentiable)
    return replace(
        known,
        answers=found,
        is_labelled=is_labelled,
        differentiable=tuple(through),
        unshared=tuple(wrong_views(op, case, call, expected).items()),
    )


def _sampled_answers(
    harness: Harness, op: Op, case: Case, options: CaseOptions, known: ExpectedResults
) -> ExpectedResults:
    """The few elements of each result at which the op is furthest from the reference."""
    reference = LargeReference(harness, op, case)
    try:
        results = reference.results(options.seconds)
    except Unaffordable:
        if (some := in_rows(reference, options.seconds)) is None:
            raise
        reference, results = some, some.results(options.seconds)
    harness.stats.expect(results.returned, results.differentiable)
    call = harness.call(op, case, options, Poison(), Mode.CHECKED)
    if call.error or call.fatal or call.follows_sample:
        return known
    results = with_gradients(reference, results, call, options)
    if check_forms(results, call):
        shapes = (
            ExpectedResult("result", at, np.zeros(0), None, (), each.shape, np.zeros(0, int))
            for at, each in results.returned.items()
        )
        return replace(known, answers=tuple(shapes), is_labelled=False)
    comparator, call = sampled_comparator(reference, results, call, options)
    comparator.measure_all(call)
    found = []
    for output in comparator.outputs(call):
        assert output.sample is not None
        worst = np.sort(np.argsort(-comparator.measure(output)[0], kind="stable")[:_SAMPLED])
        answer = _answer(comparator, call, output)
        allowed = None if answer.allowed is None else answer.allowed[worst]
        shape, places = output.sample.shape, output.sample.indices[worst]
        found.append(replace(answer, expected=answer.expected[worst], allowed=allowed, shape=shape, places=places))
    return replace(known, answers=tuple(found))


def _as_if_right(call: Call, expected: Expected, case: Case) -> Call:
    """Stands in for a call that gave no usable results. Its floats get the coarsest of the inputs' dtypes."""
    floats = [tensor.dtype for tensor in case.tensors().values() if family_of(tensor.dtype) == "float"]
    dtype = DTYPES[max(floats or ["float32"], key=lambda name: float(float_info(name).eps))]

    def narrowed(arrays: dict[str, Array]) -> dict[str, Array]:
        return {label: a.astype(dtype) if family_of(a.dtype.name) == "float" else a for label, a in arrays.items()}

    returned, mutated, gradients = map(narrowed, (expected.returned, expected.mutated, expected.gradients))
    return replace(call, returned=returned, mutated=mutated, gradients=gradients)


def _answer(comparator: Comparator, call: Call, output: Output) -> ExpectedResult:
    expected, dtypes = output.expected, allowed_dtypes(comparator, call, output).names
    if not is_comparable(output):
        output = replace(output, got=expected)
    elif output.got.shape != expected.shape:
        output = replace(output, got=expected.astype(output.got.dtype))
    allowed = comparator.measure(output, enough=-1)[1] if expected.size else None
    if allowed is not None and comparator.is_judged(output):  # A value that its dtype cannot hold has no one answer.
        size = np.abs(expected.astype(np.float64))
        allowed = np.where(
            np.isfinite(size) & (size + allowed > float(float_info(output.got.dtype.name).max)), np.inf, allowed
        )
    if output.label.endswith(SECOND):
        return ExpectedResult("second gradient", output.label.removesuffix(f".grad{SECOND}"), expected, allowed)
    if output.is_gradient:
        return ExpectedResult("gradient", output.label.removesuffix(".grad"), expected, allowed)
    role: Literal["result", "mutated"] = "result" if output.label in call.returned else "mutated"
    return ExpectedResult(role, output.label, expected, allowed, dtypes)
