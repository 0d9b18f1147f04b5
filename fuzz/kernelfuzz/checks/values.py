"""Checks that each element equals the reference's or is within its allowed error, NaN and infinities included."""

import math

import numpy as np

from kernelfuzz.checks.evidence import SHOWN, Output, value_text
from kernelfuzz.model.case.dtypes import Array, family_of, float_info
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure


def excesses(output: Output, allowed: Array | None, unwritten_byte: int | None = None) -> Array:
    """Each element's error as a multiple of the allowed one, so above 1 is wrong. `allowed` is None for equality."""
    got, expected = output.got, output.expected
    family = family_of(got.dtype.name)
    if family == "bool":
        # torch reads any non-zero byte as True, which would let poison pass for a result.
        raw = got.view(np.uint8)
        return np.where(((raw != 0) != expected) | (raw == unwritten_byte), np.inf, 0)
    if family == "integer":
        return np.where(got != expected, np.inf, 0)
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    right = (got == expected) | (np.isnan(got) & np.isnan(expected))
    if allowed is None:
        return np.where(right, 0, np.inf)
    ratios = np.abs(got - expected) / allowed
    if not (ratios <= 1).all():
        right |= np.isinf(allowed) | _overflowed(got, expected, allowed, output.got.dtype.name)
    return np.where(right, 0, np.where(np.isnan(ratios), np.inf, ratios))


def _overflowed(got: Array, expected: Array, allowed: Array, dtype: str) -> Array:
    """A result that its dtype cannot hold may be infinite, or stop at the largest value, or be NaN."""
    largest = float(float_info(dtype).max)
    beyond = np.abs(expected) > largest
    outward = (np.isinf(got) | (beyond & (np.abs(got) == largest))) & (np.sign(got) * expected + allowed > largest)
    return np.asarray(np.isfinite(expected) & (outward | (beyond & np.isnan(got))))


def check_values(output: Output, excess: Array, allowed: Array | None) -> Failure | None:
    """Fails if any excess is above 1. The message lists the worst elements first."""
    if not (excess > 1).any():
        return None
    indices = np.argwhere(excess > 1)
    worst = float(excess.max())
    size = f", by up to {_times(worst)} times the allowed error" if math.isfinite(worst) else ""
    shape, which = (output.sample.shape if output.sample else excess.shape), "sampled " * (excess.size < output.size)
    details = [f"{len(indices)} of {excess.size} {which}element(s) differ{size}, in shape {shape}"]
    for index in indices[np.argsort(-excess[excess > 1], kind="stable")[:SHOWN]]:
        margin = allowed[tuple(index)] if allowed is not None else np.nan
        details.append(
            f"{output.name_of(index)}: got {value_text(output.got, index)}, "
            f"expected {value_text(output.expected, index)}" + (f" ± {margin:.2g}" if np.isfinite(margin) else "")
        )
    kind = Kind.WRONG_GRADIENT if output.is_gradient else Kind.WRONG_VALUE
    title = f"{output.label} differs from {output.oracle}"
    wrong = output.map_of(np.asarray(excess > 1))
    return Failure(kind, title, tuple(details), excess=worst if math.isfinite(worst) else None, wrong=wrong)


def _times(excess: float) -> str:
    return f"{excess:,.0f}" if 100 <= excess < 1e6 else f"{excess:.3g}"


def check_variation(runs: Output, differing: Array) -> Failure | None:
    """Reports a race if any element is `differing`. `runs` holds two calls' results as `got` and `expected`."""
    indices = np.argwhere(differing)
    details = [
        f"{runs.name_of(index)}: {value_text(runs.expected, index)} in one run, "
        f"{value_text(runs.got, index)} in another"
        for index in indices[:SHOWN]
    ]
    title = f"{runs.label} differs from run to run"
    return Failure(Kind.RACE, title, tuple(details), wrong=runs.map_of(differing)) if details else None
