"""A scout's answer about a case: which variants it would launch."""

from kernelfuzz.backends.dry.backend import DryBackend
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import CaseStats, Mode
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.oracle.self_reference import contiguous
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.verdict import Status, Verdict
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison


def scout(harness: Harness, backend: DryBackend, op: Op, case: Case, options: CaseOptions) -> Verdict:
    """It has passed if the op returned. What the op allocates holds zeros, so a size that it reads back is small."""
    harness.stats = CaseStats()
    backend.launched.clear()
    for each in [case] if op.has_reference or op.check else [contiguous(case), case]:
        call = harness.call(op, each, options, Poison(outside=False, fresh=False), Mode.PLAIN)
    if options.compilers:
        backend.compile_ahead(options.compilers)
    variants = frozenset(kernel.hash for kernel in backend.launched)
    return Verdict(Status.NOT_CHECKED if call.error else Status.PASSED, launches=call.launches, variants=variants)
