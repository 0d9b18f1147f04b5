"""Checks that a result is a view of an input only where the reference's is."""

from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.harness.flatten_results import paired
from kernelfuzz.executor.oracle.expected import Expected
from kernelfuzz.executor.oracle.reference import Reference
from kernelfuzz.model.case.case import Case, argument_of, in_any_step
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure


def wrong_views(op: Op, case: Case, call: Call, expected: Expected) -> dict[str, str]:
    """Those of `call.views` that the reference does not have.

    `x.float()` and `x.T.contiguous()` copy for some dtypes and layouts only, so the reference gets the case's too.
    """
    if not (call.views and op.has_reference) or case.is_large:
        return {}
    sources = paired(call.returned, expected.returned)
    if op.reference:  # NumPy copies a single element where torch gives a view.
        sources = {label: source for label, source in sources.items() if call.returned[label].ndim}
    left = {
        label: given for label, given in call.views.items() if label in sources and argument_of(given) in case.inputs
    }
    for is_wide, keeps_layouts in ((False, False), (False, True), (True, False), (True, True)):
        theirs = Reference(op, case, is_wide, keeps_layouts=keeps_layouts).views() if left else set()
        left = {label: given for label, given in left.items() if (sources[label], given) not in theirs}
    return left


def aliased_output(op: Op, case: Case, call: Call, expected: Expected) -> Failure | None:
    for label, given in wrong_views(op, case, call, expected).items():
        details = (
            "the reference's result has memory of its own, so a caller may write to one and go on using the other",
            f"if that is meant, return a view in the reference too, or list {argument_of(given)!r} under mutates=",
        )
        return Failure(
            Kind.ALIASED_OUTPUT, f"{label} shares memory with {given}", details, group=in_any_step(f"{label} {given}")
        )
    return None
