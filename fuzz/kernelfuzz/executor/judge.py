"""Decides which calls and checks a case needs, and turns their outcomes into its verdict."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kernelfuzz.checks.in_kernel import out_of_bounds_failure, race_failure
from kernelfuzz.checks.redzones import check_redzones
from kernelfuzz.checks.unchanged import check_unchanged
from kernelfuzz.declaration.errors import declaration_error
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.autotuning import with_autotuners
from kernelfuzz.executor.circumstances import with_circumstances
from kernelfuzz.executor.harness.call import Call, CallRequest, Judgement, Mode
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.executor.oracle.compare import compare, variation, wrong_values
from kernelfuzz.executor.oracle.completion import completed, uncompared_writes
from kernelfuzz.executor.oracle.reference import Reference
from kernelfuzz.executor.oracle.scalar_rounding import scalar_slack
from kernelfuzz.executor.oracle.self_reference import contiguous, expected_from
from kernelfuzz.executor.oracle.special_values import stale_values
from kernelfuzz.executor.repeats import repeat
from kernelfuzz.model.case.case import Case, argument_of
from kernelfuzz.model.errors import DeclarationError, Invalid, Unspecified, describe
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import (
    WRONG_NUMBERS,
    Check,
    Failure,
    Status,
    Verdict,
    exempt,
    failed,
    not_checked,
    unless_skipped,
)
from kernelfuzz.patches.triton.classify_error import failure_from
from kernelfuzz.process.out_of_resources import shortage_behind, shortage_in
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.util.stack_frames import condition_at, own_raise, raised_at, user_site

#: When a failure of one of these kinds is skipped, the results are still worth comparing.
_BESIDE_THE_RESULTS = (Kind.OUT_OF_BOUNDS_WRITE, Kind.INPUT_MODIFIED, Kind.WRONG_DTYPE, Kind.WRONG_GRADIENT)
#: The kinds that a race, or an out-of-bounds load that was given zeros, may cause in turn.
_SYMPTOMS = (*WRONG_NUMBERS, Kind.UNWRITTEN_OUTPUT)
#: One drawn case in this many is thorough: if it passes with poison left in fresh memory, it runs again with zeros
#: there, which costs a call. Shrinking and replays have the seed 0, so they are always thorough.
_THOROUGH_EVERY = 4
_WANTS_GRAD = re.compile(r"requires?[ _]grad|needs_input_grad")


def judgement(harness: Harness, op: Op, case: Case, options: CaseOptions) -> Judgement:
    """Judges a case against the op's reference or, if it has none, against the op on contiguous inputs."""
    stats = harness.stats
    stats.upstream, stats.always_compared = case.upstream, case.always_compared
    if case.stale and (filled := stale_values(Reference.of(op, case), options.seed)):
        case, stats.filled = replace(case.with_data(filled), has_specials=True), filled
        harness.tell(filled=filled)
    judge = partial(_judge_within_rights, harness, op, options)
    verdict = yield from with_autotuners(judge, stats, op, case, options, lambda: harness.can_continue)
    return (
        replace(verdict, failure=with_circumstances(verdict.failure, case, stats.unused))
        if verdict.failure
        else verdict
    )


def _judge_within_rights(harness: Harness, op: Op, options: CaseOptions, case: Case) -> Judgement:
    """An op may raise under `retain_graph`, and it or its reference may insist that an input requires grad."""
    judge = partial(_judge_by_reference if op.has_reference else _judge_by_itself, harness, op, options)
    try:
        verdict = yield from judge(case)
    except DeclarationError:
        if case.has_specials and Reference.of(op, case).probe(None, None) is None:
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
        return exempt(f"the reference defines no answer{f': {reason}' if str(reason) else ''}")
    except Invalid as invalid:
        if Kind.ACCEPTED_INVALID in skip:
            return exempt(f"the input is invalid, and {Kind.ACCEPTED_INVALID} is skipped")
        call = yield CallRequest(case, Mode.CHECKED)
        return _judge_mishap(harness, call, skip) or _judge_rejection(invalid, call)
    stats.expect(expected.returned, expected.differentiable)
    call = yield CallRequest(case, Mode.CHECKED)
    case, expected = replace(case, upstream=call.upstream), completed(reference, expected, call, stats)
    slack = partial(scalar_slack, harness, op, case, options, call)
    return (yield from _judge_checked(harness, Comparator(op, case, call, expected, slack), call, options))


def _judge_by_itself(harness: Harness, op: Op, options: CaseOptions, case: Case) -> Judgement:
    """Compares the op with itself on contiguous copies of the inputs, which get every check first.

    A case that is already contiguous is compared with a run without poison.
    """
    plain = contiguous(case)
    is_plain = plain == case and not case.recipe.transforms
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
    comparator = Comparator(op, replace(case, upstream=call.upstream), call, expected)
    return (yield from _judge_checked(harness, comparator, call, options))


def _judge_checked(harness: Harness, comparator: Comparator, call: Call, options: CaseOptions) -> Judgement:
    """Judges a call that ran with the checks inside kernels. A fault that they saw outranks a wrong value."""
    skip = options.skip
    faults = [
        *map(out_of_bounds_failure, call.oob_accesses),
        *(race_failure(race) for race in call.races if not race.is_peek),
    ]
    if fault := next((fault for fault in faults if fault.kind not in skip), None):
        return failed(fault)
    verdict = _judge_call(harness, comparator, call, options)
    if harness.backend.runs_binaries and not faults:
        verdict = yield from _judge_as_shipped(harness, comparator, call, options, verdict)
    if verdict.failure and verdict.failure.kind in _SYMPTOMS:
        causes = [fault for fault in faults if fault.kind not in _BESIDE_THE_RESULTS]
        if not causes and call.races and _order_matters(harness, comparator, call, options):
            race = race_failure(call.races[0])
            causes = [replace(race, details=(*race.details, *verdict.failure.details))]
        if causes:
            return unless_skipped(causes[0], skip)
    if verdict.failure and verdict.failure.kind in WRONG_NUMBERS and call.pitfalls:
        harness.stats.may_decline = False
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
            verdict = _judge_call(harness, comparator, call, options)
        if earlier:  # The checked build's failure. A caveat is shown only if the plain builds pass.
            harness.stats.caveat = f"it fails with {earlier.kind} where its kernels are checked, and not as they ship"
    if verdict.status is Status.PASSED or (verdict.failure and verdict.failure.kind in WRONG_NUMBERS):
        return (yield from repeat(harness, comparator, call, options, verdict, suspect=earlier is not None))
    return verdict


def _is_alike(call: Call, passed: Call) -> bool:
    """Whether `call` has bit for bit the results of a call that passed, and has left all other memory alone."""
    if call.error or call.fatal or call.forms != passed.forms or call.layouts != passed.layouts:
        return False
    same = (array.tobytes() == passed.arrays[label].tobytes() for label, array in call.arrays.items())
    return all(same) and all(memory.is_intact for memory in call.memories)


def _judge_mishap(harness: Harness, call: Call, skip: frozenset[Kind]) -> Verdict | None:
    """The verdict if the device died or the backend could not run the op, else None."""
    if call.fatal is not None:
        shortage = shortage_in(call.fatal)
        return not_checked(shortage) if shortage else unless_skipped(call.death(), skip)
    reason = _unsupported_reason(harness, call.error) if call.error is not None else None
    return not_checked(reason) if reason else None


def _judge_call(harness: Harness, comparator: Comparator, call: Call, options: CaseOptions) -> Verdict:
    if verdict := _judge_mishap(harness, call, options.skip):
        return verdict
    if call.error is None:
        return _judge_results(harness, comparator, call, options)
    if call.launches == 0 and isinstance(call.error, comparator.op.refuses):
        return Verdict(Status.REFUSED, reason=describe(call.error))
    failure = failure_from(call.error)
    place = own_raise(call.error)
    harness.stats.demands_grad = bool(place and _WANTS_GRAD.search(f"{condition_at(place)} {call.error}"))
    if comparator.expected.has_no_answer and failure.kind is Kind.EXCEPTION and place:
        return Verdict(Status.REFUSED, reason=f"on special values: {describe(call.error)}")
    if call.upstream:
        failure = replace(failure, details=(*failure.details, "raised in the backward pass"))
    return unless_skipped(failure, options.skip)


def _judge_results(harness: Harness, comparator: Comparator, call: Call, options: CaseOptions) -> Verdict:
    op, case, expected, skip = comparator.op, comparator.case, comparator.expected, options.skip

    def rerun(poison: Poison) -> Call:
        return call if harness.is_device_dead else harness.call(op, case, options, poison, call.mode)

    def failures() -> Iterator[Failure | None]:
        """Yields causes before their symptoms."""
        yield from map(check_redzones, call.memories)
        for memory in call.memories:
            if memory.label is not None and argument_of(memory.label) not in op.mutates:
                yield check_unchanged(memory, call.layouts[memory.label])
        yield from compare(comparator, call, rerun, is_thorough=options.seed % _THOROUGH_EVERY == 0)

    verdict, has_grad = None, any(tensor.grad for tensor in case.tensors().values())
    if not expected.arrays and not op.mutates:
        verdict = not_checked(f"the {'reference' if op.has_reference else 'op'} returned nothing")
    for failure in filter(None, failures()):
        if failure.kind not in skip:
            return failed(failure)
        if failure.kind not in _BESIDE_THE_RESULTS:
            verdict = unless_skipped(failure, skip)
    if not verdict and (free := uncompared_writes(case, call, expected)):
        note = f"what the op wrote to {', '.join(free)} was not compared, since the reference never writes there"
        harness.stats.caveat = harness.stats.caveat or note
    judged = {label: array for label, array in expected.arrays.items() if label not in expected.unjudged}
    return verdict or Verdict(
        Status.PASSED,
        compared=sum(array.size for array in judged.values()),
        accuracy=comparator.accuracy(call),
        has_gradients=bool(expected.gradients) if has_grad and not expected.unjudged else None,
        launches=call.launches,
    )


def _unsupported_reason(harness: Harness, error: BaseException) -> str | None:
    """Why the error says nothing about the kernel, or None if it counts against the op."""
    if shortage := shortage_behind(error):
        return shortage
    if "storage that is not resizable" in str(error):
        return "the op grows a tensor through out=, which a tensor with red zones does not allow"
    if isinstance(error, ImportError):
        raise declaration_error("an import inside the op failed", error)
    return harness.backend.unsupported_reason(error)


def _judge_rejection(invalid: Invalid, call: Call) -> Verdict:
    """For an input that the reference calls invalid: the op must raise before it launches a kernel."""
    if call.error is not None and call.launches == 0:
        return Verdict(Status.PASSED, is_rejection=True)
    outcome = "returned a result" if call.error is None else f"raised only after a launch: {describe(call.error)}"
    if call.oob_accesses:
        access = call.oob_accesses[0].access_site
        outcome = f"went on to a {access.verb} out of bounds at {access.site}"
    site = user_site(raised_at(invalid))
    title = f"accepted an invalid input{f': {invalid}' if str(invalid) else ''}"
    details = (f"the reference rejects it at {site}", f"the op {outcome}")
    return failed(Failure(Kind.ACCEPTED_INVALID, title, details, group=site or ""))
