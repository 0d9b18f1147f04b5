"""Judges an op that asks for it as a server runs it: captured in a CUDA graph, and replayed with new values."""

from dataclasses import replace

from kernelfuzz.executor.harness.call import Mode
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.executor.oracle.compare import wrong_values
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import describe
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure, Verdict, failed, not_checked
from kernelfuzz.process.out_of_resources import shortage_behind
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.util.stack_frames import raised_at, user_site


def judge_in_graph(harness: Harness, comparator: Comparator, options: CaseOptions) -> Verdict | None:
    """For a case that has passed when it was called as usual. None if that verdict stands."""
    case, stats = comparator.case, harness.stats
    if not case.second or Kind.CUDA_GRAPH in options.skip or not harness.can_continue:
        return None
    if not harness.backend.runs_binaries:
        stats.caveat = stats.caveat or "it was not captured in a CUDA graph, which needs a GPU"
        return None
    forward_only = case.map(lambda _, leaf: replace(leaf, grad=False) if isinstance(leaf, Tensor) else leaf)
    call = harness.call(comparator.op, forward_only, options, Poison(), Mode.GRAPH)
    if call.fatal is not None:
        return _refiled("it crashes in a CUDA graph", call.death())
    if call.error is not None:
        harness.has_dirty_state = True  # A capture that fails leaves torch's allocator and generators in its midst.
        if shortage := shortage_behind(call.error):
            return not_checked(shortage)
        site = user_site(raised_at(call.error))
        return _refiled(
            "it cannot be captured in a CUDA graph", Failure(Kind.EXCEPTION, describe(call.error), (), site)
        )
    if failure := wrong_values(comparator, call):
        return _refiled("it is wrong when its CUDA graph is replayed with new values", failure)
    return None


def _refiled(title: str, symptom: Failure) -> Verdict:
    details = (f"an ordinary call passes; as it is: {symptom.title}", *symptom.details)
    return failed(replace(symptom, kind=Kind.CUDA_GRAPH, title=title, details=details, group=f"{title} {symptom.site}"))
