"""From a case to its verdict. Lives in an executor."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from kernelfuzz.checks.bounds import check_bounds
from kernelfuzz.checks.unchanged import check_unchanged
from kernelfuzz.declaration.loading import mistake
from kernelfuzz.declaration.op import Op
from kernelfuzz.hooks.frames import raised_at, user_site
from kernelfuzz.hooks.raised import failure_from
from kernelfuzz.inputs.poison import Poison
from kernelfuzz.model.case import Case, argument_of
from kernelfuzz.model.errors import Invalid, Unspecified, describe
from kernelfuzz.model.verdict import Failure, Kind, Status, Verdict, failed, not_checked, unless_skipped
from kernelfuzz.worker.call import Bench, Call
from kernelfuzz.worker.comparison import compare
from kernelfuzz.worker.protocol import Terms
from kernelfuzz.worker.reference import Expected, expect

_OUT_OF_MEMORY = (MemoryError, torch.OutOfMemoryError)
#: Skipping one of these leaves the results still worth comparing.
_BESIDE_THE_RESULTS = (Kind.OUT_OF_BOUNDS_WRITE, Kind.INPUT_MODIFIED, Kind.WRONG_DTYPE)


def judge(bench: Bench, op: Op, case: Case, terms: Terms) -> Verdict:
    bench.pins.used.clear()
    try:
        with np.errstate(all="ignore"):
            verdict = _judge(bench, op, case, terms)
    except _OUT_OF_MEMORY:
        verdict = not_checked("memory ran out")
    return bench.backend.annotate(replace(verdict, configs=dict(bench.pins.used)))


def _judge(bench: Bench, op: Op, case: Case, terms: Terms) -> Verdict:
    skip = terms.skip
    expected: Expected | Invalid
    try:
        expected = expect(op, case)
    except Unspecified as reason:
        return not_checked(f"the reference defines no answer{f': {reason}' if str(reason) else ''}")
    except Invalid as invalid:
        if Kind.ACCEPTED_INVALID in skip:
            return not_checked(f"the input is invalid, and {Kind.ACCEPTED_INVALID} is skipped")
        expected = invalid
    call = bench.call(op, case, terms, Poison())
    if call.fatal is not None:
        return unless_skipped(_dead_device(call.fatal, call), skip)
    if call.error is not None and (reason_to_excuse := _excuse(bench, call.error)):
        return not_checked(reason_to_excuse)
    if isinstance(expected, Invalid):
        return _judge_rejection(expected, call)
    if call.error is not None:
        if call.launches == 0 and isinstance(call.error, op.refuses):
            return Verdict(Status.REFUSED, reason=describe(call.error))
        return unless_skipped(failure_from(call.error), skip)
    return _judge_results(bench, op, case, call, expected if call.returned else expected.in_place(), terms)


def _judge_results(bench: Bench, op: Op, case: Case, call: Call, expected: Expected, terms: Terms) -> Verdict:
    skip = terms.skip

    def failures() -> Iterator[Failure | None]:
        """Causes before symptoms."""
        yield from map(check_bounds, call.memories)
        for memory in call.memories:
            if memory.label is not None and argument_of(memory.label) not in op.mutates:
                yield check_unchanged(memory, call.layouts[memory.label])
        yield from compare(
            op, case, call, expected, lambda poison: call if bench.spent else bench.call(op, case, terms, poison)
        )

    verdict = Verdict(
        Status.PASSED, compared=sum(array.size for array in expected.arrays.values()), launches=call.launches
    )
    if not expected.arrays and not op.mutates:
        verdict = not_checked("the reference returned nothing")
    for failure in filter(None, failures()):
        if failure.kind not in skip:
            return failed(failure)
        if failure.kind not in _BESIDE_THE_RESULTS:
            verdict = unless_skipped(failure, skip)
    return verdict


def _excuse(bench: Bench, error: BaseException) -> str | None:
    """Why the error is no verdict on the kernel, if it is not."""
    if isinstance(error, _OUT_OF_MEMORY) or "out of memory" in str(error):
        return "memory ran out"
    if "storage that is not resizable" in str(error):
        return "the op grows a tensor through out=, which guarded memory does not allow"
    if isinstance(error, ImportError):
        raise mistake("an import inside the op failed", error)
    return bench.backend.excuse(error)


def _judge_rejection(invalid: Invalid, call: Call) -> Verdict:
    if call.error is not None and call.launches == 0:
        return Verdict(Status.PASSED)
    outcome = "returned a result" if call.error is None else f"raised only after a launch: {describe(call.error)}"
    site = user_site(raised_at(invalid))
    title = f"accepted an invalid input{f': {invalid}' if str(invalid) else ''}"
    details = (f"the reference rejects it at {site}", f"the op {outcome}")
    return failed(Failure(Kind.ACCEPTED_INVALID, title, details, group=site or ""))


def _dead_device(cause: str, call: Call) -> Failure:
    """The device reports a fault some time after it, so the latest launch is a hint and no part of the signature."""
    kernel = call.latest_kernel
    site = kernel and user_site([(kernel.__code__.co_filename, kernel.__code__.co_firstlineno)])
    details = (f"the last kernel launched was {kernel.__name__}",) if kernel else ()
    return Failure(Kind.CRASH, cause, details, site, group=cause)
