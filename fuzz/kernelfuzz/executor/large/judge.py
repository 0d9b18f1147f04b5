"""Decides what a large case can afford, and gives its verdict.

Small cases check the rest: dtypes, detached results, special values, a second backward pass and guard pages.
"""

from collections.abc import Generator
from dataclasses import replace

from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call, CallRequest, Judgement, Mode
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.judge_call import (
    BESIDE_THE_RESULTS,
    faults_in,
    judge_by_check,
    judge_call,
    judge_error,
    judge_mishap,
    judge_without_oracle,
    without_answer,
)
from kernelfuzz.executor.large.comparison import REFERENCE_SHARE, check_forms, sampled_comparator, with_gradients
from kernelfuzz.executor.large.reference import LargeReference, Results, Unaffordable
from kernelfuzz.executor.large.rows import in_rows
from kernelfuzz.executor.repeats import repeat
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.errors import Invalid, Unspecified, describe
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import (
    WRONG_NUMBERS,
    Accuracy,
    Check,
    Depth,
    Failure,
    Status,
    Verdict,
    exempt,
    failed,
    not_checked,
    unless_skipped,
)
from kernelfuzz.patches.triton.classify_error import failure_from
from kernelfuzz.process.out_of_resources import shortage_behind
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.util.stack_frames import own_raise

#: A `Recipe.unused` that leaves only the first result.
_ALL_BUT_THE_FIRST = 0b11110
#: A `check` function runs on the host, and gets no more elements than this.
_CHECKED_ELEMENTS = 1 << 24


def judge_large(harness: Harness, op: Op, options: CaseOptions, case: Case) -> Judgement:
    """Run it within `Harness.large_case`."""
    reference, results, reason = LargeReference(harness, op, case), None, "it has no reference"
    harness.stats.samples, harness.stats.caveat = None, ""
    try:
        try:
            if options.depth is Depth.ROWS:
                raise Unaffordable("the op and the reference did not fit in memory together")
            if options.depth is not Depth.COMPARED:
                raise Unaffordable("that was not asked for")
            results = reference.results(REFERENCE_SHARE * options.seconds) if op.has_reference else None
        except Unaffordable as error:
            reason = str(error)
            if op.may_reject:
                reference.glance()
            # Any other result may be one that the reference detaches.
            case = replace(case, recipe=replace(case.recipe, unused=_ALL_BUT_THE_FIRST))
    except (Invalid, Unspecified) as rejection:
        return exempt(f"the reference does not take so large a case{f': {rejection}' if str(rejection) else ''}")
    if results:
        harness.stats.expect(results.returned, results.differentiable)

    call = yield CallRequest(case, Mode.CHECKED)
    case = replace(case, upstream=call.upstream)
    if call.follows_sample:
        return _judge_sampled(harness, op, case, call, options)
    faults = faults_in(call)
    if fault := next((fault for fault in faults if fault.kind not in options.skip), None):
        return failed(fault)
    if harness.backend.runs_binaries and call.was_sanitized and not (faults or call.fatal):
        call.returned, call.mutated, call.gradients = {}, {}, {}  # They take memory.
        call = yield CallRequest(case, Mode.PLAIN)
        harness.stats.checks.add(Check.PLAIN_BUILD)
    if verdict := judge_mishap(harness, call, options.skip):
        return verdict
    if call.error is not None:
        if not (results or call.launches) and op.may_reject and own_raise(call.error):
            return not_checked(f"the op raised {describe(call.error)}, which may be right, but {reason}")
        return judge_error(harness, op, call, options)

    if op.check and options.depth is Depth.COMPARED:
        reason = "it is too large for a check on the host"
        if case.input_elements + sum(array.size for array in call.arrays.values()) <= _CHECKED_ELEMENTS:
            try:
                return judge_by_check(harness, op, case, call, options)
            except Unspecified as rejection:
                return without_answer("check", rejection)
    verdict = judge_without_oracle(harness, op, case, call, options)
    if verdict is None and results:
        try:
            verdict = yield from _judge_values(reference, results, call, options)
        except (Unaffordable, MemoryError, RuntimeError) as error:
            if not (reason := str(error) if isinstance(error, Unaffordable) else shortage_behind(error) or ""):
                raise
    if verdict is None and options.depth in (Depth.COMPARED, Depth.ROWS):
        results = harness.stats.samples = None
        verdict = yield from _judge_rows(LargeReference(harness, op, case), call, options, reason)
    # A race or a load that was given zeros may be the cause, though its kind is skipped.
    if verdict and verdict.failure and (causes := [each for each in faults if each.kind not in BESIDE_THE_RESULTS]):
        return unless_skipped(causes[0], options.skip)
    return verdict or _passed(harness, call, Depth.UNCOMPARED, reason)


def _judge_values(reference: LargeReference, results: Results, call: Call, options: CaseOptions) -> Judgement:
    harness = reference.harness
    results = with_gradients(reference, results, call, options)
    if failure := check_forms(results, call):
        return unless_skipped(failure, options.skip)
    comparator, call = sampled_comparator(reference, results, call, options)
    verdict = judge_call(harness, comparator, call, options)
    if reference.has_open_ties and verdict.failure and (wrong := verdict.failure.wrong):
        is_index = call.arrays[wrong.label].dtype.kind in "iu"
        if verdict.failure.kind is Kind.WRONG_GRADIENT or (is_index and verdict.failure.kind is Kind.WRONG_VALUE):
            raise Unaffordable("it has too many values to tell which of them are tied")
    if harness.backend.runs_binaries and verdict.failure and verdict.failure.kind in WRONG_NUMBERS:
        return (yield from repeat(harness, comparator, call, options, verdict, suspect=False))
    if blank := sorted(verdict.accuracy.masked):
        raise Unaffordable(f"all zeros would have passed for {', '.join(blank)}")
    return replace(verdict, accuracy=Accuracy())


def _judge_rows(
    whole: LargeReference, call: Call, options: CaseOptions, reason: str
) -> Generator[CallRequest, Call, Verdict | None]:
    """Compares some rows of a case whose reference cannot be afforded whole. None if that cannot be done either."""
    seconds = REFERENCE_SHARE * options.seconds
    if (reference := in_rows(whole, seconds)) is None:
        return None
    try:
        verdict = yield from _judge_values(reference, reference.results(seconds), call, options)
    except (Unaffordable, Invalid, Unspecified):
        return None
    if verdict.status is Status.PASSED:
        return _passed(whole.harness, call, Depth.ROWS, f"{reason}; a sample of its rows was right")
    return replace(verdict, failure=verdict.failure and replace(verdict.failure, is_in_rows=True))


def _judge_sampled(harness: Harness, op: Op, case: Case, call: Call, options: CaseOptions) -> Verdict:
    """Whatever followed a sampled grid worked on incomplete results, so most failures there prove nothing.

    An overflow or a launch limit does, if it comes again with other contents in what was left unwritten.
    """

    def by_size(call: Call) -> Failure | None:
        failures = [*faults_in(call), *([failure_from(call.error)] if isinstance(call.error, Exception) else [])]
        return next((each for each in failures if each.kind in (Kind.OFFSET_OVERFLOW, Kind.LAUNCH_LIMIT)), None)

    if failure := by_size(call):
        again = by_size(harness.call(op, case, options, Poison(fresh=False), Mode.CHECKED))
        if again and again.signature == failure.signature:
            return unless_skipped(failure, options.skip)
    if call.error is None:
        return _passed(harness, call, Depth.SAMPLED, "the CPU ran only the first, last and boundary programs of a grid")
    return judge_mishap(harness, call, options.skip) or not_checked(
        "it needs the results of a grid that is too large for the CPU"
    )


def _passed(harness: Harness, call: Call, depth: Depth, reason: str) -> Verdict:
    harness.stats.caveat = f"the values of a large case were not compared: {reason}"
    return Verdict(Status.PASSED, depth=depth, launches=call.launches)
