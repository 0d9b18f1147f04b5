"""Refiles a failure under the cause behind its symptom: a race, a pitfall, a wrong formula, an overflow, or state."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.tensor import Tensor, with_low_pages
from kernelfuzz.model.result.cause import Cause, as_state
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.pitfall import Pitfall
from kernelfuzz.model.result.verdict import IN_DOUBT, WRONG_NUMBERS, Failure, Status, Verdict, unless_skipped
from kernelfuzz.protocol.executor_messages import CaseOptions

#: How a wrapped offset shows where no check inside the kernel recognises it.
_OVERFLOW_SYMPTOMS = (
    *(*WRONG_NUMBERS, Kind.UNWRITTEN_OUTPUT, Kind.INPUT_MODIFIED, Kind.CRASH),
    *(Kind.OUT_OF_BOUNDS_READ, Kind.OUT_OF_BOUNDS_WRITE),
)
#: How a race shows on a GPU. Two programs that store to one element often leave another unwritten.
RACE_SYMPTOMS = (*WRONG_NUMBERS, Kind.UNWRITTEN_OUTPUT, Kind.RACE)
#: The elements of gap that an axis keeps when a far layout's rows are moved together. The gaps stay long, so that a bug
#: which needs only long gaps is not taken for an overflow.
_NEAR_ROOM = 2**18
#: A GPU's rounding error is never this many times the CPU's largest in the same result.
_BEYOND_THE_CPUS = 16
_FIRST_CALL = "it fails only on the first call in a process"


def with_cpus_cause(verdict: Verdict, cpu_failure: Failure | None, options: CaseOptions) -> Verdict:
    """A GPU's verdict, with the race or the pitfall that the CPU has seen in the same case.

    A GPU shows a race only by its results, which may well be right, or wrong in the same way each time. The CPU knows
    which program touched what, and on which line.
    """
    if cpu_failure and cpu_failure.group in [*Pitfall] and (seen := verdict.failure):
        named = replace(seen, title=cpu_failure.title, site=cpu_failure.site, group=cpu_failure.group)
        return replace(verdict, failure=named) if seen.kind is cpu_failure.kind else verdict
    if cpu_failure is None or cpu_failure.kind is not Kind.RACE:
        return verdict
    if verdict.failure is None:
        race = replace(cpu_failure, details=(*cpu_failure.details, "this GPU's results were right"))
        return _with_failure(verdict, race, options)
    return _with_failure(verdict, replace(cpu_failure, reproduces=verdict.failure.reproduces), options)


def with_widened_run(verdict: Verdict, on_cpu: Verdict | None, options: CaseOptions) -> Verdict:
    """A GPU's verdict, with what the CPU has learnt by widening the floats of the same case."""
    theirs, ours = on_cpu.failure if on_cpu else None, verdict.failure
    cause = next((Cause(line) for line in theirs.details if line in [*Cause]), None) if theirs else None
    errors = on_cpu.errors if on_cpu else {}
    cause = Cause.BINARY if ours and errors else cause
    if ours and cause and ours.kind in WRONG_NUMBERS and not ours.group:
        return replace(verdict, failure=replace(ours, details=(*ours.details, cause.value)))
    if ours or not verdict.is_in_doubt:
        return verdict
    if theirs and cause in (Cause.LOGIC, Cause.COARSE):
        details = (*theirs.details, "these are the CPU's numbers; the GPU's were off too")
        return _with_failure(verdict, replace(theirs, details=details), options)
    if (suspect := verdict.suspect) and suspect.error > _BEYOND_THE_CPUS * errors.get(suspect.label, math.inf):
        details = (*suspect.failure.details, Cause.BINARY.value)
        return _with_failure(verdict, replace(suspect.failure, details=details), options)
    if on_cpu and on_cpu.status is Status.PASSED and not on_cpu.is_in_doubt:
        return replace(verdict, is_in_doubt=False, reason=verdict.reason.removeprefix(IN_DOUBT))
    return verdict


def in_sequence(verdict: Verdict, before: Sequence[Case | None], options: CaseOptions) -> Verdict:
    """The verdict on a case that ran in a new process, after these calls."""
    if verdict.failure is None:
        return verdict
    title = "it fails only after earlier calls in the same process" if before else _FIRST_CALL
    return _with_failure(verdict, as_state(verdict.failure, title), options)


def look_for_overflow(run: Callable[[Case], Verdict], case: Case, options: CaseOptions, verdict: Verdict) -> Verdict:
    """A far case's failure is an offset overflow if the case passes with its rows close together."""
    failure = verdict.failure
    if not (failure and failure.kind in _OVERFLOW_SYMPTOMS and case.is_far):
        return verdict
    # The unchanged case runs again too, to show that the failure does not come and go.
    if run(case.map(_with_near_rows)).status is Status.PASSED and run(case).failure:
        return _with_failure(verdict, _as_overflow(failure), options)
    return verdict


def _with_near_rows(label: str, leaf: object) -> object:
    if isinstance(leaf, Tensor) and leaf.layout.is_far:
        return replace(leaf, layout=leaf.layout.with_near_rows(_NEAR_ROOM))
    return with_low_pages(leaf) if isinstance(leaf, Tensor) else leaf


def _as_overflow(symptom: Failure) -> Failure:
    details = (f"with rows that are near, it passes; as it is: {symptom.title}", *symptom.details)
    title = "it fails only where an element's offset needs more than 31 bits"
    overflow = Failure(Kind.OFFSET_OVERFLOW, title, details, symptom.site, f"{symptom.site}")
    return replace(overflow, wrong=symptom.wrong, storage=symptom.storage)


def _with_failure(verdict: Verdict, failure: Failure, options: CaseOptions) -> Verdict:
    outcome = unless_skipped(failure, options.skip)
    return replace(
        verdict, status=outcome.status, failure=outcome.failure, reason=outcome.reason, is_exempt=outcome.is_exempt
    )
