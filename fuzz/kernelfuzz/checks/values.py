"""Each element equals the reference's, or is within its allowed error. NaN and infinity stand where they should."""

import numpy as np

from kernelfuzz.checks.evidence import SHOWN, Output, index_text, value_text
from kernelfuzz.model.dtypes import Array, float_info, sort_of
from kernelfuzz.model.verdict import Failure, Kind


def wrong_elements(output: Output, allowed: Array | None, unwritten_byte: int | None) -> Array:
    """A mask of the wrong elements. `allowed` is each float's allowed error, or None for equality."""
    got, expected = output.got, output.expected
    sort = sort_of(got.dtype.name)
    if sort == "bool":
        # torch reads any non-zero byte as True, which would let poison pass for a result.
        raw = got.view(np.uint8)
        return np.asarray(((raw != 0) != expected) | (raw == unwritten_byte))
    if sort == "integer":
        return np.asarray(got != expected)
    largest = float(float_info(got.dtype.name).max)
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    right = (got == expected) | (np.isnan(got) & np.isnan(expected))
    if allowed is not None:
        close = np.abs(got - expected) <= allowed
        overflowed = np.isinf(got) & (np.sign(got) == np.sign(expected)) & (np.abs(expected) + allowed > largest)
        right |= np.isfinite(expected) & (close | overflowed)
    return np.asarray(~right)


def check_values(output: Output, wrong: Array, allowed: Array | None) -> Failure | None:
    indices = np.argwhere(wrong)
    if not len(indices):
        return None
    details = [f"{len(indices)} of {wrong.size} element(s) differ, in shape {wrong.shape}"]
    for index in indices[:SHOWN]:
        margin = allowed[tuple(index)] if allowed is not None else np.nan
        details.append(
            f"{output.label}{index_text(index)}: got {value_text(output.got, index)}, "
            f"expected {value_text(output.expected, index)}" + (f" ± {margin:.2g}" if np.isfinite(margin) else "")
        )
    return Failure(Kind.WRONG_VALUE, f"{output.label} differs from the reference", tuple(details))


def check_variation(runs: Output, differing: Array) -> Failure | None:
    """`runs` holds the results of two calls."""
    indices = np.argwhere(differing)
    details = [
        f"{runs.label}{index_text(index)}: {value_text(runs.expected, index)} in one run, "
        f"{value_text(runs.got, index)} in another"
        for index in indices[:SHOWN]
    ]
    return Failure(Kind.RACE, f"{runs.label} differs from run to run", tuple(details)) if details else None
