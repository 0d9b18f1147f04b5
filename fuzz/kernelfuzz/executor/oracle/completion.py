"""Adds to a reference's results what depends on the op's call, or is worth working out only once the op has run."""

from dataclasses import replace

import numpy as np

from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call, CaseStats
from kernelfuzz.executor.harness.flatten_results import paired
from kernelfuzz.executor.oracle.expected import Expected, with_low_pages_unjudged
from kernelfuzz.executor.oracle.reference import Reference
from kernelfuzz.executor.oracle.special_values import has_one_answer, with_unjudged
from kernelfuzz.executor.oracle.written_arguments import ever_written, note_writes
from kernelfuzz.model.case.case import Case, argument_of
from kernelfuzz.model.case.dtypes import family_of
from kernelfuzz.model.case.tensor import Tensor


def completed(reference: Reference, expected: Expected, call: Call, stats: CaseStats) -> Expected:
    """Adds the arguments that must stay as they are, the gradients and the dtypes, and says what is not judged."""
    op, case = reference.op, reference.case
    note_writes(op, [] if case.always_compared else expected.mutated)
    if names := ever_written(op, _changed(case, call, expected)):
        stats.always_compared = tuple(sorted({*case.always_compared, *names}))
        reference = replace(reference, case=replace(case, always_compared=stats.always_compared))
        expected = reference.expect()
    sources = paired(call.returned or expected.returned, expected.returned)
    sources |= {label: label for label in stats.written_with_grad}
    detached = [theirs for ours, theirs in sources.items() if call.returned and ours not in call.differentiable]
    flat = {at for at in detached if at in expected.differentiable and _is_flat(reference, expected, at)}
    expected = replace(expected, differentiable=expected.differentiable - flat)
    fed = {sources[at]: tensor for at, tensor in call.upstream.items() if sources.get(at) in expected.differentiable}
    if fed and all(tensor.shape == expected.arrays[label].shape for label, tensor in fed.items()):
        expected = reference.with_gradients(expected, fed)
    if op.torch_reference and not op.exact and expected.returned:
        expected = replace(expected, dtypes=reference.own_dtypes())
    floats = {tensor.dtype for tensor in case.tensors().values() if family_of(tensor.dtype) == "float"}
    if op.torch_reference and not op.exact and floats == {"float64"} and reference.works_in_float32():
        expected = replace(expected, formats=frozenset(["float32"]))
    if case.has_specials:
        # Stale elements are filled in only where that has been shown to leave one answer.
        expected = with_unjudged(expected, has_answer=bool(stats.filled) or has_one_answer(reference))
    return with_low_pages_unjudged(expected, case)


def _is_flat(reference: Reference, expected: Expected, label: str) -> bool:
    """Whether a result's gradient is zero, like that of `round`. An op that detaches it loses nothing."""
    upstream = Tensor.of(np.asarray(1 + np.random.default_rng(0).random(expected.arrays[label].shape)))
    return not any(each.any() for each in reference.with_gradients(expected, {label: upstream}).gradients.values())


def _changed(case: Case, call: Call, expected: Expected) -> list[str]:
    """The tensors that the op changed and the reference left alone."""
    tensors = replace(case, tuning={}).tensors()
    free = (label for label in call.mutated if label in tensors and label not in expected.mutated)
    return [label for label in free if call.mutated[label].tobytes() != tensors[label].data]


def uncompared_writes(op: Op, case: Case, call: Call, expected: Expected) -> list[str]:
    """Those of them that are not returned either, as when the reference says `x = ...` for `x[...] = ...`."""
    changed = _changed(case, call, expected)
    compared = {array.tobytes() for at, array in call.arrays.items() if at not in changed} if changed else set()
    return [at for at in changed if call.mutated[at].tobytes() not in compared and argument_of(at) not in op.scratch]
