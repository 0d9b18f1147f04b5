"""Elementwise ops with torch's results."""

from typing import Any

import numpy as np
import numpy.typing as npt

from kernelfuzz import Invalid

Array = npt.NDArray[Any]

COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _check_pair(a: Array, b: Array) -> None:
    if a.dtype != b.dtype:
        raise Invalid(f"mixed dtypes {a.dtype} and {b.dtype}")
    if any(m != n and 1 not in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False)):
        raise Invalid(f"shapes {a.shape} and {b.shape} do not broadcast")


def _against_scalar(a: Array, scalar: bool | int | float) -> tuple[Array, Array]:
    """Both sides in the dtype that torch compares in. NumPy would compare them exactly."""
    if isinstance(scalar, int) and not -(2**63) <= scalar < 2**63:
        raise Invalid(f"the scalar {scalar} is beyond int64")
    b = np.array(scalar)
    if b.dtype == np.float64 and a.dtype.kind in "biu":
        a = a.astype(np.float32)
    elif b.dtype == np.int64 and a.dtype == np.bool_:
        a = a.astype(np.int64)
    with np.errstate(over="ignore"):
        if a.dtype.kind not in "biu" and a.itemsize < 4:
            b = b.astype(np.float32)  # torch rounds twice on the way to 16 bits.
        return a, b.astype(a.dtype)


def compare_strided(a: Array, b: Array | bool | int | float, op: str) -> Array:
    if op not in COMPARISONS:
        raise Invalid(f"unknown op {op!r}")
    a, b = (a, b) if isinstance(b, np.ndarray) else _against_scalar(a, b)
    _check_pair(a, b)
    return np.asarray(COMPARISONS[op](a, b))
