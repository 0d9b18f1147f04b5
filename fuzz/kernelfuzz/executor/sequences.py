"""Judges a case among other calls: with a second one after its forward pass, or after given ones in a new process."""

from dataclasses import replace

from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.autotuning import Judge
from kernelfuzz.executor.harness.call import Call, CallRequest, Judgement, Mode
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.judge_call import faults_in, judge_call, judge_error, judge_mishap, judge_without_oracle
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.executor.oracle.reference import Reference
from kernelfuzz.executor.oracle.self_reference import expected_from
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.cause import as_state
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Status, Verdict, failed, unless_skipped
from kernelfuzz.protocol.executor_messages import CaseOptions

#: By the kind that shows, what a second call has done. Any other kind gets `_SPOILT`.
_BY_SECOND_CALL = {
    Kind.WRONG_VALUE: "a later call overwrites the results of an earlier one",
    Kind.WRONG_GRADIENT: "the gradients are wrong if a second forward pass comes before the backward pass",
}
_SPOILT = "it fails only if a second call follows its forward pass"


def with_second_call(judge: Judge, harness: Harness, op: Op, options: CaseOptions, case: Case) -> Judgement:
    """The second call is to blame only if both calls pass alone, and they fail again together."""
    if not case.second:
        return (yield from judge(case))
    other = replace(case.with_data(case.second.data).alone(), upstream={})
    if op.may_reject and Reference.of(op, other).probe(None, None) is None:
        return (yield from judge(case.alone()))
    together = yield from judge(case)
    if not (together.failure and harness.can_continue) or together.failure.kind is Kind.CUDA_GRAPH:
        return together
    if Kind.STATE in options.skip:
        return together
    if (alone := (yield from judge(case.alone()))).status is not Status.PASSED:
        return alone
    if (yield from judge(other)).status is not Status.PASSED and harness.can_continue:
        harness.stats.upstream = case.upstream
        return (yield from judge(case.alone()))
    again = (yield from judge(case)).failure if harness.can_continue else None
    if again is None or again.signature != together.failure.signature:
        return together
    return failed(as_state(again, _BY_SECOND_CALL.get(again.kind, _SPOILT)))


def judge_in_sequence(judge: Judge, harness: Harness, op: Op, case: Case, options: CaseOptions) -> Judgement:
    """Run it in an executor that has not called the op. The verdict is that of the one call after `case.before`."""
    first: Call | None = None
    for earlier in case.before or ():
        call = yield CallRequest(earlier or case, Mode.CHECKED)
        if call.fatal is not None:
            return unless_skipped(call.death(), options.skip)
        first = first or (call if earlier is None and call.error is None else None)
    if op.has_reference or op.check:
        return (yield from judge(case))
    call = yield CallRequest(case, Mode.CHECKED)
    if fault := next((fault for fault in faults_in(call) if fault.kind not in options.skip), None):
        return failed(fault)
    # Without a reference, a call is compared with the same call earlier on, and a second backward pass with its first.
    if first := first or (call if case.retains_graph and call.error is None and call.fatal is None else None):
        case = replace(case, upstream=call.upstream)
        expected = expected_from(harness, op, case, first, options)
        return judge_call(harness, Comparator(op, case, call, expected), call, options)
    if verdict := judge_mishap(harness, call, options.skip):
        return verdict
    if call.error is not None:
        return judge_error(harness, op, call, options)
    return judge_without_oracle(harness, op, case, call, options) or Verdict(Status.PASSED, launches=call.launches)
