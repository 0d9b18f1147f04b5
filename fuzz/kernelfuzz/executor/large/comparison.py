"""Brings a large case's results down to samples, which the checks then judge as they do a small case's results."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from kernelfuzz.checks.evidence import Output, Sample
from kernelfuzz.checks.shapes import check_count, check_shape
from kernelfuzz.checks.tolerance.perturb_inputs import PerturbInput
from kernelfuzz.checks.tolerance.perturb_steps import StepPerturber, largest_in
from kernelfuzz.checks.tolerance.selections import Selector
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.harness.flatten_results import paired
from kernelfuzz.executor.harness.held import excerpt, sampled
from kernelfuzz.executor.large.reference import LargeReference, Results, Unaffordable
from kernelfuzz.executor.large.screen import worst_elements
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.executor.oracle.expected import Expected
from kernelfuzz.executor.oracle.scalar_rounding import scalar_slack
from kernelfuzz.executor.oracle.widened import cause_finder
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.protocol.executor_messages import SLOW_FACTOR, CaseOptions

#: One run of the reference may take this share of `--timeout`, and all probes of a case this multiple of it.
REFERENCE_SHARE, _PROBING = 0.5, 3.0
#: A right result that needs probes at all takes about this many times the reference's own time.
_USUAL_PROBES = 25
#: An error of this share of a result's largest value is hardly rounding, and is worth nearly all of the case's time.
_GROSS, _GROSS_PROBING = 0.25, 0.7 * SLOW_FACTOR


def with_gradients(reference: LargeReference, results: Results, call: Call, options: CaseOptions) -> Results:
    """Runs the reference again, and backward, if the call did."""
    sources = paired(call.returned or results.returned, results.returned) | {at: at for at in results.mutated}
    fed = {sources[at]: tensor for at, tensor in call.upstream.items() if sources.get(at) in results.differentiable}
    is_alike = all(tensor.shape == results.arrays[label].shape for label, tensor in fed.items())
    if not (fed and is_alike and len(fed) == len(call.upstream)):
        return results
    reference.upstream = fed
    wide = reference.results(REFERENCE_SHARE * options.seconds)
    return replace(results, gradients=wide.gradients) if reference.op.exact else wide


def _pairs(results: Results, call: Call) -> dict[str, str]:
    """The reference's label for each of the op's arrays that is compared."""
    in_place = {} if call.returned else results.echoed
    others = (at for at in (*results.mutated, *in_place, *results.gradients) if at in call.arrays)
    return paired(call.returned, results.returned) | {label: label for label in others}


def check_forms(results: Results, call: Call) -> Failure | None:
    """Checks the number of results and their shapes, which their samples no longer show."""
    is_in_place = not call.returned and len(results.echoed) == len(results.returned)
    if results.returned and not is_in_place and (failure := check_count(len(call.returned), len(results.returned))):
        return failure
    outputs = (
        Output(ours, call.arrays[ours], results.arrays[theirs]) for ours, theirs in _pairs(results, call).items()
    )
    return next(filter(None, map(check_shape, outputs)), None)


def sampled_comparator(
    reference: LargeReference, results: Results, call: Call, options: CaseOptions
) -> tuple[Comparator, Call]:
    """Returns the comparator, and the call's excerpt. The case's later calls are excerpts of the same elements too."""
    harness, op, pairs = reference.harness, reference.op, _pairs(results, call)
    ours = {label: worst_elements(call.arrays[label], results.arrays[source]) for label, source in pairs.items()}
    theirs = {pairs[label]: sample for label, sample in ours.items()}
    harness.stats.samples, call = ours, excerpt(call, ours)
    parts = (results.returned, results.mutated, results.echoed, results.gradients)
    returned, mutated, echoed, gradients = (sampled(part, theirs) for part in parts)
    arrays = returned | echoed | mutated | gradients
    is_gross = any(_is_gross(call.arrays[label], arrays[source]) for label, source in pairs.items())
    seconds = options.seconds * (_GROSS_PROBING if is_gross else _PROBING)
    until = time.monotonic() + (seconds if is_gross or _USUAL_PROBES * reference.seconds < seconds else 0)
    through = frozenset(source for label, source in pairs.items() if label in call.differentiable)
    expected = Expected(
        "the reference",
        partial(_probe, reference, theirs, until),
        returned,
        mutated,
        echoed,
        results.differentiable & through,
        gradients,
        samples=theirs,
        longest_sum=reference.longest_sum,
        formats=frozenset(["float32"] * reference.works_in_float32),
    )
    case = replace(reference.case, upstream=call.upstream)
    slack = partial(scalar_slack, harness, op, case, options, call)
    return Comparator(op, case, call, expected, slack, cause_finder(harness, op, case, options, call)), call


def _is_gross(got: Array, expected: Array) -> bool:
    ours, theirs = got.astype(np.float64), expected.astype(np.float64)
    return bool((np.isfinite(theirs) & ~(np.abs(ours - theirs) <= _GROSS * largest_in(theirs))).any())


def _probe(
    reference: LargeReference,
    samples: dict[str, Sample],
    until: float,
    perturb_input: PerturbInput | None,
    perturb_step: StepPerturber | None,
    select: Selector | None = None,
) -> dict[str, Array] | None:
    if time.monotonic() >= until:
        raise Unaffordable("working out the allowed error would take too long; raise --timeout")
    results = reference.probe(perturb_input, perturb_step, select)
    if results and select and select.steps:  # Only whole rows of indices show what the op picked.
        indices = (at for at, array in results.arrays.items() if at in samples and array.dtype.kind in "iu")
        reference.has_open_ties |= any(len(samples[at].indices) < samples[at].size for at in indices)
    return sampled(results.arrays, samples) if results else None
