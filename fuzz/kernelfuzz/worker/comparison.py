"""Holds a call's results to the reference's, and finds the cause of a wrong value. Lives in an executor."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kernelfuzz.checks.dtypes import check_dtype
from kernelfuzz.checks.evidence import Output
from kernelfuzz.checks.shapes import check_count, check_shape
from kernelfuzz.checks.tolerance import precision_of, sensitivity
from kernelfuzz.checks.values import check_values, check_variation, wrong_elements
from kernelfuzz.declaration.op import Op
from kernelfuzz.hooks.frames import text_at
from kernelfuzz.inputs.poison import Poison
from kernelfuzz.model.case import Case
from kernelfuzz.model.dtypes import Array, bits, sort_of
from kernelfuzz.model.errors import DeclarationError, Invalid, Unspecified
from kernelfuzz.model.verdict import Failure, Kind
from kernelfuzz.worker.call import Call
from kernelfuzz.worker.reference import Expected, expect

Rerun = Callable[[Poison], Call]
#: A race may give the same result twice.
_CONTROLS = 4


def compare(
    op: Op, case: Case, call: Call, expected: Expected, rerun: Rerun, *, is_thorough: bool
) -> Iterator[Failure]:
    """Dtype and shape before values. The values of a result of the wrong shape or sort are not compared.

    If `is_thorough`, right values are tried with other poison whenever some of it is left.
    """
    # An in-place op may return its argument where the reference returns None.
    if expected.returned and (failure := check_count(len(call.returned), len(expected.returned))):
        yield failure
        return
    for source, output in _outputs(call, expected).items():
        if failure := check_dtype(output, exact=op.exact):
            yield failure
        if failure := check_shape(output):
            yield failure
        elif check_dtype(output, exact=False) is None:
            judge = partial(_judge_values, op, case, call, source=source)
            wrong, allowed = judge(output)
            if failure := check_values(output, wrong, allowed):
                yield _trace_to_poison(failure, call, output, wrong, rerun)
            elif failure := _right_by_poison(call, output, judge, rerun, is_thorough=is_thorough):
                yield failure


def wrong_values(op: Op, case: Case, call: Call, expected: Expected) -> Failure | None:
    """For a call whose like has passed every other comparison."""
    for source, output in _outputs(call, expected).items():
        if failure := check_values(output, *_judge_values(op, case, call, output, source)):
            return failure
    return None


def variation(op: Op, case: Case, first: Call, again: Call, expected: Expected) -> Failure | None:
    """Where two calls differ by more than rounding would make them, as atomic sums do even in an exact op."""
    for source, output in _outputs(first, expected).items():
        pair = Output(output.label, again.arrays[output.label], output.got)
        if pair.got.tobytes() != pair.expected.tobytes():
            allowed = None
            if sort_of(pair.got.dtype.name) == "float":
                finite = np.nan_to_num(pair.expected.astype(np.float64))
                allowed = _allowance(op, case, first, output, source, conditioned=True)
                allowed = 2 * np.fmax(allowed, precision_of([pair.got.dtype.name]).allowed(finite))
            if failure := check_variation(pair, wrong_elements(pair, allowed, None)):
                return failure
    return None


def _outputs(call: Call, expected: Expected) -> dict[str, Output]:
    """By the reference's labels. Results pair up by label if both sides have the same ones, else in order."""
    ours = expected.returned if call.returned.keys() == expected.returned.keys() else call.returned
    labels = dict(zip(expected.returned, ours, strict=False)) | {label: label for label in expected.mutated}
    return {source: Output(label, call.arrays[label], expected.arrays[source]) for source, label in labels.items()}


def _judge_values(op: Op, case: Case, call: Call, output: Output, source: str) -> tuple[Array, Array | None]:
    """The wrong elements, and the error that each was allowed."""
    dtype = output.got.dtype.name
    unwritten = Poison().fresh_byte(dtype)
    if op.exact or sort_of(dtype) != "float":
        return wrong_elements(output, None, unwritten), None
    for conditioned in (False, True):
        allowed = _allowance(op, case, call, output, source, conditioned=conditioned)
        if not (wrong := wrong_elements(output, allowed, unwritten)).any():
            break
    return wrong, allowed


def _allowance(op: Op, case: Case, call: Call, output: Output, source: str, *, conditioned: bool) -> Array:
    """The case's conditioning takes many calls of the reference."""
    dtypes = [output.got.dtype.name, *(tensor.dtype for tensor in case.tensors().values())]
    precision = precision_of([*dtypes, "float16"] if call.used_tf32 else dtypes)  # Both have 10 bits.
    given = {name: value for name, value in (("atol", op.atol), ("rtol", op.rtol)) if value is not None}
    allowed = replace(precision, **given).allowed(output.expected)
    if given or not conditioned:
        return allowed

    def nudged(seed: int, amount: float) -> Array | None:
        rng = np.random.default_rng(seed)
        try:
            arrays = expect(op, case, lambda x: np.asarray(x * rng.uniform(1 - amount, 1 + amount, x.shape))).arrays
        except (Invalid, Unspecified, DeclarationError):
            return None  # The nudge left the reference's domain.
        return arrays[source] if source in arrays and arrays[source].shape == output.got.shape else None

    return np.asarray(allowed + sensitivity(output.expected, nudged, precision.wobble))


def _trace_to_poison(failure: Failure, call: Call, output: Output, wrong: Array, rerun: Rerun) -> Failure:
    """Files a wrong value under its cause: if it changes with the poison, the kernel read that poison."""
    changes = partial(_changes, output, wrong, rerun)
    if not changes(Poison(outside=False, fresh=False)) or _varies(changes):
        return failure
    if changes(Poison(outside=False)):
        title = f"{output.label} depends on memory outside the tensors' elements"
        return replace(failure, kind=Kind.OUT_OF_BOUNDS_READ, title=title)
    return _as_unwritten(failure, call, output.label, changes)


def _right_by_poison(
    call: Call,
    output: Output,
    judge: Callable[[Output], tuple[Array, Array | None]],
    rerun: Rerun,
    *,
    is_thorough: bool,
) -> Failure | None:
    """Poison can pass for a result: where the reference has NaN or that very integer, or once it is cast to a bool."""
    got = output.got
    fresh = np.full(got.itemsize, Poison().fresh_byte(got.dtype.name), np.uint8).view(got.dtype)
    if not any(memory.holds_poison for memory in call.memories) or not (
        is_thorough or (bits(got) == bits(fresh)).any()
    ):
        return None
    if (again := _output_of(rerun(Poison(fresh=False)), output)) is None:
        return None
    wrong, allowed = judge(zeroed := replace(output, got=again))
    changes = partial(_changes, output, wrong, rerun)
    failure = check_values(zeroed, wrong, allowed)
    return _as_unwritten(failure, call, output.label, changes) if failure and not _varies(changes) else None


def _changes(output: Output, where: Array, rerun: Rerun, poison: Poison) -> bool:
    again = _output_of(rerun(poison), output)
    return again is None or bool((bits(again)[where] != bits(output.got)[where]).any())


def _varies(changes: Callable[[Poison], bool]) -> bool:
    """The control: a kernel whose results vary on their own proves nothing about poison."""
    return any(changes(Poison()) for _ in range(_CONTROLS))


def _as_unwritten(failure: Failure, call: Call, label: str, changes: Callable[[Poison], bool]) -> Failure:
    """At the line that allocated the poison which the result depends on."""
    sites = list(dict.fromkeys(memory.site for memory in call.memories if memory.site and memory.was_fresh))
    site = next((site for site in sites if len(sites) == 1 or changes(Poison(spared=site))), None)
    details = (*filter(None, [text_at(site)]), *failure.details)
    return Failure(Kind.UNWRITTEN_OUTPUT, f"{label} holds memory that nothing wrote", details, site, f"{site}")


def _output_of(call: Call, like: Output) -> Array | None:
    """Another call's result in the same place, if it has the same shape and dtype."""
    again = call.arrays.get(like.label)
    return again if again is not None and (again.shape, again.dtype) == (like.got.shape, like.got.dtype) else None
