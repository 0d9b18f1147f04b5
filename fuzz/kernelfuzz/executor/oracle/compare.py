"""Compares a call's results with the expected ones, and finds the cause of a wrong value."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from kernelfuzz.checks.dtypes import check_dtype
from kernelfuzz.checks.evidence import Output
from kernelfuzz.checks.shapes import check_count, check_shape
from kernelfuzz.checks.values import check_values, check_variation
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.harness.gradients import SECOND
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.executor.oracle.properties import broken_property
from kernelfuzz.executor.oracle.result_dtypes import allowed_dtypes
from kernelfuzz.model.case.dtypes import Array, bits
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import WRONG_NUMBERS, Failure
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.util.stack_frames import text_at

Rerun = Callable[[Poison], Call]
#: A change is blamed on the poison only if it comes and goes with it this many times in a row. On a GPU, results that
#: vary by themselves do that by chance at most once in 4 to this power.
_TURNS, _TURNS_ON_A_GPU = 2, 8


def compare(comparator: Comparator, call: Call, rerun: Rerun, *, is_thorough: bool, varies: bool) -> Iterator[Failure]:
    """Yields the failures of a call's results: dtype and shape before values, and results before gradients.

    Values of the wrong shape or dtype family are not compared. If `is_thorough`, a call with right values is run again
    with zeros for poison whenever some poison is left in its allocations. `varies` is for a GPU.
    """
    expected = comparator.expected
    # An in-place op may return its argument where the reference returns None.
    if expected.returned and (failure := check_count(len(call.returned), len(expected.returned))):
        yield failure
        return
    turns = _TURNS_ON_A_GPU if varies else _TURNS
    rerun_once, measured = cache(rerun), comparator.measure_all(call)
    for output in comparator.outputs(call):
        if failure := check_dtype(output, allowed_dtypes(comparator, call, output)):
            yield failure
        if failure := check_shape(output):
            yield failure
        elif output.label in measured:
            excess, allowed = measured[output.label]
            if failure := check_values(output, excess, allowed):
                traced = _trace_to_poison(_named(failure, comparator, output), call, output, excess > 1, rerun, turns)
                yield _with_cause(traced, comparator, output)
            elif _may_be_poison(call, output, is_thorough=is_thorough):
                zeroed = rerun_once(Poison(fresh=False))
                yield from filter(None, [_right_by_poison(comparator, call, output, zeroed, rerun, turns)])
    wanted = [
        output.label for output in comparator.outputs(call) if comparator.source_of(output) in expected.differentiable
    ]
    if wanted and not call.differentiable:
        details = ("the reference's results do. If the op has no backward pass, drop grad=True",)
        yield Failure(Kind.WRONG_GRADIENT, "no result requires grad", details, group="detached")
    elif detached := [label for label in wanted if label not in call.differentiable]:
        title = f"{detached[0]} is detached, so a loss on it trains nothing"
        details = ("the reference's requires grad. If it is not meant to be differentiated, detach it there too",)
        yield Failure(Kind.WRONG_GRADIENT, title, details, group=f"detached {detached[0]}")


def _named(failure: Failure, comparator: Comparator, output: Output) -> Failure:
    """Retitles a wrong value whose cause is plain."""
    given = None if output.label in comparator.expected.returned else comparator.case.tensors().get(output.label)
    if (
        given
        and not output.sample
        and np.array_equal(given.numpy().astype(float), output.expected.astype(float), equal_nan=True)
    ):
        return replace(failure, title=f"{output.label} was written to, though the reference leaves it as it is")
    if output.label.endswith(SECOND):
        title = f"{output.label.removesuffix(SECOND)} is wrong after a second backward pass under retain_graph"
        advice = "with the upstream gradient negated, it should take off .grad what the first added, or else raise"
        return replace(failure, title=title, details=(advice, *failure.details), group="second backward")
    if (coarser := comparator.in_float32()) and coarser.measure(output)[0].max() <= 1:
        title = f"{output.label} has only the precision of float32, though the tensors are float64"
        advice = 'if the op is meant to work in float32, say so with precision="float32"'
        return replace(failure, title=title, details=(advice, *failure.details))
    return failure


def _with_cause(failure: Failure, comparator: Comparator, output: Output) -> Failure:
    cause = comparator.cause_of(output) if failure.kind in WRONG_NUMBERS and not failure.group else None
    return replace(failure, details=(*failure.details, cause.value)) if cause else failure


def wrong_values(comparator: Comparator, call: Call) -> Failure | None:
    """Checks the values alone, for a repeat of a call that has passed every other comparison."""
    if comparator.op.check:
        return broken_property(comparator.op, comparator.case, call)
    measured = comparator.measure_all(call)
    for output in comparator.outputs(call):
        if output.label in measured and (failure := check_values(output, *measured[output.label])):
            return _named(failure, comparator, output)
    return None


def variation(comparator: Comparator, first: Call, again: Call) -> Failure | None:
    """A race, if the results of two calls differ by more than rounding."""
    for output in comparator.outputs(first):
        other = again.arrays[output.label]
        if other.tobytes() != output.got.tobytes():
            runs = Output(output.label, other, output.got, sample=output.sample)
            if failure := check_variation(runs, comparator.apart(output, other)):
                return failure
    return None


def _trace_to_poison(failure: Failure, call: Call, output: Output, wrong: Array, rerun: Rerun, turns: int) -> Failure:
    """Files a wrong value under its cause: if it changes with the poison, the kernel read that poison."""
    changes = partial(_changes, output, wrong, rerun)
    if not _follows(changes, Poison(outside=False, fresh=False), turns):
        return failure
    if changes(Poison(outside=False)):
        title = f"{output.label} depends on memory outside the tensors' elements"
        return replace(failure, kind=Kind.OUT_OF_BOUNDS_READ, title=title, excess=None)
    return as_unwritten(failure, call, output.label, changes)


def _may_be_poison(call: Call, output: Output, *, is_thorough: bool) -> bool:
    """Poison can pass for a result: where the reference has NaN or that very integer, or once it is cast to a bool."""
    got = output.got
    fresh = np.full(got.itemsize, Poison().fresh_byte(got.dtype.name), np.uint8).view(got.dtype)
    return any(memory.holds_poison for memory in call.memories) and (is_thorough or (bits(got) == bits(fresh)).any())


def _right_by_poison(
    comparator: Comparator, call: Call, output: Output, zeroed: Call, rerun: Rerun, turns: int
) -> Failure | None:
    """Finds a result that was right only because of the poison. `zeroed` ran with zeros in fresh memory."""
    if (again := _output_of(zeroed, output)) is None:
        return None
    excess, allowed = comparator.measure(unpoisoned := replace(output, got=again))
    changes = partial(_changes, output, excess > 1, rerun)
    failure = check_values(unpoisoned, excess, allowed)
    if failure and _follows(changes, Poison(fresh=False), turns):
        return as_unwritten(failure, call, output.label, changes)
    return None


def _changes(output: Output, where: Array, rerun: Rerun, poison: Poison) -> bool:
    again = _output_of(rerun(poison), output)
    return again is None or bool((bits(again)[where] != bits(output.got)[where]).any())


def _follows(changes: Callable[[Poison], bool], other: Poison, turns: int) -> bool:
    """Whether results change each time with the other poison, and never with the same.

    The two take turns to go first, so that an op which switches between two buffers cannot keep step.
    """
    orders = ((other, Poison()), (Poison(), other))
    return all(changes(poison) == (poison is other) for turn in range(turns) for poison in orders[turn % 2])


def as_unwritten(failure: Failure, call: Call, label: str, changes: Callable[[Poison], bool]) -> Failure:
    """Refiles the failure as an unwritten output, at the line that allocated the memory the result depends on."""
    sites = list(dict.fromkeys(memory.site for memory in call.memories if memory.site and memory.fill is not None))
    site = next((site for site in sites if len(sites) == 1 or changes(Poison(spared=site))), None)
    details = (*filter(None, [text_at(site)]), *failure.details)
    title = f"{label} holds memory that nothing wrote"
    return Failure(Kind.UNWRITTEN_OUTPUT, title, details, site, f"{site}", wrong=failure.wrong)


def _output_of(call: Call, like: Output) -> Array | None:
    """Another call's result in the same place, if it has the same shape and dtype."""
    again = call.arrays.get(like.label)
    return again if again is not None and (again.shape, again.dtype) == (like.got.shape, like.got.dtype) else None
