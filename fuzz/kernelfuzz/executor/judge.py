"""Decides which calls and checks a case needs, and turns their outcomes into its verdict."""

from dataclasses import replace
from functools import partial

from kernelfuzz.checks.in_kernel import race_failure
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.autotuning import with_autotuners
from kernelfuzz.executor.circumstances import with_circumstances
from kernelfuzz.executor.cuda_graph import judge_in_graph
from kernelfuzz.executor.harness.call import Call, CallRequest, Judgement, Mode
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.judge_call import (
    BESIDE_THE_RESULTS,
    faults_in,
    judge_call,
    judge_mishap,
    judge_rejection,
    without_answer,
)
from kernelfuzz.executor.large.judge import judge_large
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.executor.oracle.compare import variation, wrong_values
from kernelfuzz.executor.oracle.completion import completed
from kernelfuzz.executor.oracle.expected import Expected, with_low_pages_unjudged
from kernelfuzz.executor.oracle.reference import Reference
from kernelfuzz.executor.oracle.scalar_rounding import scalar_slack
from kernelfuzz.executor.oracle.self_reference import contiguous, expected_from
from kernelfuzz.executor.oracle.special_values import stale_values
from kernelfuzz.executor.oracle.widened import cause_finder
from kernelfuzz.executor.repeats import repeat
from kernelfuzz.executor.sequences import judge_in_sequence, with_second_call
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.model.errors import DeclarationError, Invalid, Unspecified
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import (
    WRONG_NUMBERS,
    Check,
    Failure,
    Status,
    Verdict,
    exempt,
    failed,
    unless_skipped,
)
from kernelfuzz.process.out_of_resources import NO_MEMORY
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison

#: The kinds that a race, or an out-of-bounds load that was given zeros, may cause in turn.
_SYMPTOMS = (*WRONG_NUMBERS, Kind.UNWRITTEN_OUTPUT)


def judgement(harness: Harness, op: Op, case: Case, options: CaseOptions) -> Judgement:
    """Judges a case against the op's reference or check or, if it has neither, against the op on contiguous inputs."""
    stats = harness.stats
    stats.upstream, stats.always_compared = case.upstream, case.always_compared
    if case.stale and (filled := stale_values(Reference.of(op, case), options.seed)):
        case, stats.filled = replace(case.with_data(filled), has_specials=True), filled
        harness.tell(filled=filled)
    judge = partial(_judge_within_rights, harness, op, options)
    if case.before is not None:
        verdict = yield from judge_in_sequence(judge, harness, op, case, options)
    else:
        judge = partial(with_second_call, judge, harness, op, options)
        verdict = yield from with_autotuners(judge, stats, op, case, options, lambda: harness.can_continue)
    if verdict.reason == NO_MEMORY and case.traps.get(Trap.FAR_PAGES):
        return replace(verdict, reason=f"the op took in a whole pool of 2^31 elements; {Trap.FAR_PAGES.remedy}")
    return (
        replace(verdict, failure=with_circumstances(verdict.failure, case, stats.unused))
        if verdict.failure
        else verdict
    )


def _judge_within_rights(harness: Harness, op: Op, options: CaseOptions, case: Case) -> Judgement:
    """An op may raise under `retain_graph`, and it or its reference may insist that an input requires grad."""
    if case.is_large:
        return (yield from judge_large(harness, op, options, case))
    oracle = _judge_by_reference if op.has_reference else _judge_by_check if op.check else _judge_by_itself
    judge = partial(oracle, harness, op, options)
    try:
        verdict = yield from judge(case)
    except DeclarationError:
        if case.has_specials and op.has_reference and Reference.of(op, case).probe(None, None) is None:
            return exempt("the reference raised on special values")
        if not case.frozen:
            raise
        return (yield from _judge_within_rights(harness, op, options, case.thawed()))
    if verdict.failure and verdict.failure.kind is Kind.EXCEPTION and harness.can_continue:
        if case.frozen and harness.stats.demands_grad:
            return (yield from _judge_within_rights(harness, op, options, case.thawed()))
        if case.retains_graph:
            return (yield from judge(replace(case, retains_graph=False)))
    return verdict


def _judge_by_reference(harness: Harness, op: Op, options: CaseOptions, case: Case) -> Judgement:
    stats, skip, reference = harness.stats, options.skip, Reference.of(op, case)
    try:
        expected = reference.expect()
    except Unspecified as reason:
        return without_answer("reference", reason)
    except Invalid as invalid:
        if Kind.ACCEPTED_INVALID in skip:
            return exempt(f"the input is invalid, and {Kind.ACCEPTED_INVALID} is skipped")
        call = yield CallRequest(case, Mode.CHECKED)
        return judge_mishap(harness, call, skip) or judge_rejection(op, invalid, call)
    stats.expect(expected.returned, expected.differentiable)
    call = yield CallRequest(case, Mode.CHECKED)
    case, expected = replace(case, upstream=call.upstream), completed(reference, expected, call, stats)
    slack = partial(scalar_slack, harness, op, case, options, call)
    comparator = Comparator(op, case, call, expected, slack, cause_finder(harness, op, case, options, call))
    return (yield from _judge_checked(harness, comparator, call, options))


def _judge_by_check(harness: Harness, op: Op, options: CaseOptions, case: Case) -> Judgement:
    call = yield CallRequest(case, Mode.CHECKED)
    nothing = Expected("its check", lambda *_: None, {}, {})
    comparator = Comparator(op, replace(case, upstream=call.upstream), call, nothing)
    try:
        return (yield from _judge_checked(harness, comparator, call, options))
    except Unspecified as reason:
        return without_answer("check", reason)


def _judge_by_itself(harness: Harness, op: Op, options: CaseOptions, case: Case) -> Judgement:
    """Compares the op with itself on contiguous copies of the inputs, which get every check first.

    A case that is already contiguous is compared with a run without poison.
    """
    plain = contiguous(case)
    is_plain = plain == case.alone() and not case.recipe.transforms
    poison = Poison(outside=False, fresh=False) if is_plain else Poison()
    baseline = yield CallRequest(plain, Mode.CHECKED, poison)
    plain = replace(plain, upstream=baseline.upstream)
    expected = expected_from(harness, op, plain, baseline, options)
    if not is_plain or baseline.oob_accesses or baseline.error or baseline.fatal:
        verdict = yield from _judge_checked(harness, Comparator(op, plain, baseline, expected), baseline, options)
        if verdict.failure and not is_plain:
            details = (*verdict.failure.details, "it fails on contiguous copies of these inputs")
            return failed(replace(verdict.failure, details=details))
        if verdict.status is not Status.PASSED:
            return verdict
    call = yield CallRequest(case, Mode.CHECKED)
    comparator = Comparator(op, replace(case, upstream=call.upstream), call, with_low_pages_unjudged(expected, case))
    return (yield from _judge_checked(harness, comparator, call, options))


def _judge_checked(harness: Harness, comparator: Comparator, call: Call, options: CaseOptions) -> Judgement:
    """Judges a call that ran with the checks inside kernels. A fault that they saw outranks a wrong value."""
    skip = options.skip
    faults = faults_in(call)
    if fault := next((fault for fault in faults if fault.kind not in skip), None):
        return failed(fault)
    verdict = judge_call(harness, comparator, call, options)
    if comparator.case.before is not None:  # Any further call would find other state.
        return verdict
    if harness.backend.runs_binaries and not faults:
        verdict = yield from _judge_as_shipped(harness, comparator, call, options, verdict)
    if comparator.op.cuda_graph and verdict.status is Status.PASSED:
        verdict = judge_in_graph(harness, comparator, options) or verdict
    if verdict.failure and verdict.failure.kind in _SYMPTOMS:
        causes = [fault for fault in faults if fault.kind not in BESIDE_THE_RESULTS]
        if not causes and call.races and _order_matters(harness, comparator, call, options):
            race = race_failure(call.races[0])
            causes = [replace(race, details=(*race.details, *verdict.failure.details))]
        if causes:
            return unless_skipped(causes[0], skip)
    if verdict.failure and verdict.failure.kind in WRONG_NUMBERS and call.pitfalls and wrong_values(comparator, call):
        for pitfall, site in call.pitfalls.items():
            again = yield CallRequest(comparator.case, Mode.CHECKED, avoided=pitfall)
            if again.forms == call.forms and not wrong_values(comparator, again):
                title = f"{verdict.failure.title}, because {pitfall}"
                return failed(replace(verdict.failure, title=title, site=site, group=pitfall))
    return verdict


def _order_matters(harness: Harness, comparator: Comparator, call: Call, options: CaseOptions) -> bool:
    again = harness.call(comparator.op, comparator.case, options, Poison(), Mode.BACKWARDS)
    return again.forms == call.forms and variation(comparator, call, again) is not None


def _judge_as_shipped(
    harness: Harness, comparator: Comparator, checked: Call, options: CaseOptions, verdict: Verdict
) -> Judgement:
    """On a GPU, runs the case again with the plain builds, which decide the verdict, and checks if values vary."""
    call, earlier = checked, verdict.failure
    if verdict.status is Status.PASSED or (earlier and checked.was_sanitized and not harness.is_device_dead):
        guard_page = harness.backend.has_guard_pages and not earlier and Kind.OUT_OF_BOUNDS_READ not in options.skip
        call = yield CallRequest(comparator.case, Mode.GUARD_PAGE if guard_page else Mode.PLAIN)
        if guard_page and call.error is not None and call.fatal is None:
            # Before a guard page, an input is aligned to 16 bytes only, which may be less than the op asserts.
            call, guard_page = (yield CallRequest(comparator.case, Mode.PLAIN)), False
        harness.stats.checks |= {Check.PLAIN_BUILD} if checked.was_sanitized else set()
        if guard_page and call.fatal and "illegal memory access" in call.fatal:
            # It must be a load: a store would have changed the red zone that the first call had in that place.
            details = ("the op passed with a red zone after each tensor, and crashed with a guard page there",)
            return failed(
                Failure(Kind.OUT_OF_BOUNDS_READ, "load past the end of a tensor", details, group="guard page")
            )
        if earlier or not _is_alike(call, checked):
            verdict = judge_call(harness, comparator, call, options)
        if earlier:  # The checked build's failure. A caveat is shown only if the plain builds pass.
            harness.stats.caveat = f"it fails with {earlier.kind} where its kernels are checked, and not as they ship"
            verdict = replace(verdict, first_failure=earlier)
    if verdict.status is Status.PASSED or (verdict.failure and verdict.failure.kind in WRONG_NUMBERS):
        return (yield from repeat(harness, comparator, call, options, verdict, suspect=earlier is not None))
    return verdict


def _is_alike(call: Call, passed: Call) -> bool:
    """Whether `call` has bit for bit the results of a call that passed, and has left all other memory alone."""
    if call.error or call.fatal or call.forms != passed.forms or call.layouts != passed.layouts:
        return False
    same = (array.tobytes() == passed.arrays[label].tobytes() for label, array in call.arrays.items())
    return all(same) and all(memory.is_intact for memory in call.memories)
