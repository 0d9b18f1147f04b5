"""Gives the verdict on one call of the op, from what it raised, what it returned and what it left in memory."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kernelfuzz.checks.in_kernel import out_of_bounds_failure, race_failure
from kernelfuzz.checks.redzones import check_redzones
from kernelfuzz.checks.unchanged import check_unchanged
from kernelfuzz.declaration.errors import declaration_error
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.oracle.accuracy import accuracy_of
from kernelfuzz.executor.oracle.aliasing import aliased_output
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.executor.oracle.compare import compare
from kernelfuzz.executor.oracle.completion import uncompared_writes
from kernelfuzz.executor.oracle.doubts import largest_errors, suspect_in
from kernelfuzz.executor.oracle.properties import broken_property
from kernelfuzz.executor.oracle.unwritten import find_unwritten
from kernelfuzz.model.case.case import Case, argument_of
from kernelfuzz.model.errors import Invalid, OwnAssertion, Unspecified, describe
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import (
    Failure,
    Status,
    Verdict,
    exempt,
    failed,
    not_checked,
    unless_skipped,
)
from kernelfuzz.patches.triton.classify_error import failure_from, is_own_assertion
from kernelfuzz.process.out_of_resources import shortage_behind, shortage_in
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.util.stack_frames import condition_at, own_raise, raised_at, user_site

#: When a failure of one of these kinds is skipped, the results are still worth comparing.
BESIDE_THE_RESULTS = (
    Kind.OUT_OF_BOUNDS_WRITE,
    Kind.INPUT_MODIFIED,
    Kind.ALIASED_OUTPUT,
    Kind.WRONG_DTYPE,
    Kind.WRONG_GRADIENT,
)
#: One drawn case in this many is thorough: if it passes with poison left in fresh memory, it runs again with zeros
#: there, which costs a call. Shrinking and replays have the seed 0, so they are always thorough.
_THOROUGH_EVERY = 4
_WANTS_GRAD = re.compile(r"requires?[ _]grad|needs_input_grad")


def faults_in(call: Call) -> list[Failure]:
    """What the checks inside kernels saw."""
    races = (race_failure(race) for race in call.races if not race.is_peek)
    return [*map(out_of_bounds_failure, call.oob_accesses), *races]


def judge_mishap(harness: Harness, call: Call, skip: frozenset[Kind]) -> Verdict | None:
    """The verdict if the device died or the backend could not run the op, else None."""
    if call.fatal is not None:
        shortage = shortage_in(call.fatal)
        return not_checked(shortage) if shortage else unless_skipped(call.death(), skip)
    reason = _unsupported_reason(harness, call.error) if call.error is not None else None
    return not_checked(reason) if reason else None


def judge_call(harness: Harness, comparator: Comparator, call: Call, options: CaseOptions) -> Verdict:
    if verdict := judge_mishap(harness, call, options.skip):
        return verdict
    if call.error is None and comparator.op.check:
        return judge_by_check(harness, comparator.op, comparator.case, call, options)
    if call.error is None:
        return _judge_results(harness, comparator, call, options)
    return judge_error(harness, comparator.op, call, options, has_no_answer=comparator.expected.has_no_answer)


def judge_error(harness: Harness, op: Op, call: Call, options: CaseOptions, *, has_no_answer: bool = False) -> Verdict:
    """For a call that raised. With `has_no_answer`, the op may refuse the case."""
    assert call.error is not None
    is_asserted = OwnAssertion in op.refuses and is_own_assertion(call.error)
    if is_asserted or (call.launches == 0 and isinstance(call.error, op.refuses)):
        return Verdict(Status.REFUSED, reason=describe(call.error))
    failure = failure_from(call.error)
    place = own_raise(call.error)
    harness.stats.demands_grad = bool(place and _WANTS_GRAD.search(f"{condition_at(place)} {call.error}"))
    if has_no_answer and failure.kind is Kind.EXCEPTION and place:
        return Verdict(Status.REFUSED, reason=f"on special values: {describe(call.error)}")
    if call.upstream:
        failure = replace(failure, details=(*failure.details, "raised in the backward pass"))
    return unless_skipped(failure, options.skip)


def memory_failures(op: Op, call: Call) -> Iterator[Failure | None]:
    yield from map(check_redzones, call.memories)
    for memory in call.memories:
        if memory.label is not None and argument_of(memory.label) not in op.mutates:
            yield check_unchanged(memory, call.layouts[memory.label])


def judge_without_oracle(harness: Harness, op: Op, case: Case, call: Call, options: CaseOptions) -> Verdict | None:
    """The verdict if a call that returned has a fault which shows without knowing the right values, else None."""

    def failures() -> Iterator[Failure | None]:
        yield from memory_failures(op, call)
        yield find_unwritten(call, partial(harness.call_again, op, case, options, call))

    for failure in filter(None, failures()):
        if failure.kind not in options.skip or failure.kind not in BESIDE_THE_RESULTS:
            return unless_skipped(failure, options.skip)
    return None


def judge_by_check(harness: Harness, op: Op, case: Case, call: Call, options: CaseOptions) -> Verdict:
    """Raises Unspecified as the check does."""
    if verdict := judge_without_oracle(harness, op, case, call, options):
        return verdict
    if not call.returned:
        return not_checked("the op returned nothing for its check")
    if failure := broken_property(op, case, call):
        return unless_skipped(failure, options.skip)
    has_grad = any(tensor.grad for tensor in case.tensors().values())
    return Verdict(
        Status.PASSED,
        compared=sum(array.size for array in call.returned.values()),
        has_gradients=bool(call.gradients) and op.checks_gradients if has_grad else None,
        launches=call.launches,
    )


def without_answer(role: str, reason: Unspecified) -> Verdict:
    return exempt(f"the {role} defines no answer{f': {reason}' if str(reason) else ''}")


def _judge_results(harness: Harness, comparator: Comparator, call: Call, options: CaseOptions) -> Verdict:
    op, case, expected, skip = comparator.op, comparator.case, comparator.expected, options.skip
    rerun = partial(harness.call_again, op, case, options, call)

    def failures() -> Iterator[Failure | None]:
        """Yields causes before their symptoms."""
        yield from memory_failures(op, call)
        yield from compare(
            comparator,
            call,
            rerun,
            is_thorough=options.seed % _THOROUGH_EVERY == 0,
            varies=harness.backend.runs_binaries,
        )
        yield aliased_output(op, case, call, expected)

    verdict, has_grad = None, any(tensor.grad for tensor in case.tensors().values())
    if not expected.arrays and not op.mutates:
        verdict = not_checked(f"the {'reference' if op.has_reference else 'op'} returned nothing")
    for failure in filter(None, failures()):
        if failure.kind not in skip:
            return failed(failure)
        if failure.kind not in BESIDE_THE_RESULTS:
            verdict = unless_skipped(failure, skip)
    if comparator.has_open_ties:
        return verdict or exempt("ties leave too many right answers to try; return the indices that the op picks")
    if not (verdict or case.is_large) and (free := uncompared_writes(op, case, call, expected)):
        note = f"what the op wrote to {', '.join(free)} was not compared, since the reference never writes there"
        harness.stats.caveat = harness.stats.caveat or note
    judged = (expected.samples.get(at, array) for at, array in expected.arrays.items() if at not in expected.unjudged)
    return verdict or Verdict(
        Status.PASSED,
        compared=sum(each.size for each in judged),
        accuracy=accuracy_of(comparator, call),
        has_gradients=bool(expected.gradients) if has_grad and not expected.unjudged else None,
        launches=call.launches,
        is_in_doubt=comparator.is_in_doubt,
        suspect=suspect_in(comparator, call) if comparator.is_in_doubt and harness.backend.runs_binaries else None,
        errors=largest_errors(comparator, call) if options.measures else {},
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


def judge_rejection(op: Op, invalid: Invalid, call: Call) -> Verdict:
    """For an input that the reference calls invalid: the op must raise before it launches a kernel.

    An override of torch's may first launch others, as for a copy, if those do no harm.
    """
    is_harmless = bool(op.overrides) and not call.oob_accesses and all(each.is_intact for each in call.memories)
    if call.error is not None and (call.launches == 0 or is_harmless):
        return Verdict(Status.PASSED, is_rejection=True)
    outcome = "returned a result" if call.error is None else f"raised only after a launch: {describe(call.error)}"
    if call.oob_accesses:
        access = call.oob_accesses[0].access_site
        outcome = f"went on to a {access.verb} out of bounds at {access.site}"
    site = user_site(raised_at(invalid))
    title = f"accepted an invalid input{f': {invalid}' if str(invalid) else ''}"
    details = (*([f"the reference rejects it at {site}"] if site else []), f"the op {outcome}")
    return failed(Failure(Kind.ACCEPTED_INVALID, title, details, group=site or ""))
