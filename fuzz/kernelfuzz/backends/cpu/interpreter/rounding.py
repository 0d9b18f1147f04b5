"""Float arithmetic that rounds once, where NumPy's would round twice or in another direction."""

import math
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

#: Splits a float64 into two halves whose products are exact (Veltkamp's method).
_VELTKAMP = 2.0**27 + 1
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


def _to_odd(rounded: Any, error: Any) -> Any:
    """Rounds to the neighbour with an odd last bit if inexact. Rounding that again is as good as rounding once."""
    even = rounded.view(f"i{rounded.itemsize}") & 1 == 0
    toward = np.copysign(np.inf, error).astype(rounded.dtype)
    return np.where(even & (np.abs(error) > 0), np.nextafter(rounded, toward), rounded)


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def odd_sum(a: Any, b: Any) -> Any:
    """The sum of two float64s, rounded to odd so that it can be rounded again to a narrower dtype."""
    return _to_odd(*_two_sum(a, b))


def nearest(value: Any, dtype: np.dtype[Any]) -> Any:
    if value.itemsize == 8 and dtype.itemsize < 4:  # ml_dtypes goes through float32.
        single = value.astype(np.float32)
        value = _to_odd(single, value - single)
    return value.astype(dtype)


def directed(value: Any, dtype: np.dtype[Any], mode: str) -> Any:
    """`mode` is PTX's: n for nearest, z toward zero, d down, u up."""
    rounded = nearest(value, dtype)
    if mode == "n":
        return rounded
    back = rounded.astype(value.dtype)
    overshot = {"z": np.abs(back) > np.abs(value), "d": back > value, "u": back < value}[mode]
    toward = np.array({"z": 0, "d": -np.inf, "u": np.inf}[mode], dtype)
    return np.where(overshot, np.nextafter(rounded, toward), rounded)


def flushed(value: Any) -> Any:
    """With zeros for float32's subnormals, as in an instruction that has `.ftz`. Other dtypes are left as they are."""
    return value * (np.abs(value) >= _SMALLEST_NORMAL) if value.dtype == np.float32 else value


def saturated(value: Any, dtype: np.dtype[Any]) -> Any:
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(value.astype(np.float64), -largest, largest)


def fma(a: Any, b: Any, c: Any) -> Any:
    if a.itemsize < 8:
        return nearest(odd_sum(a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)), a.dtype)
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, rest = _two_sum(product, c)
    correction = odd_sum(rest, lost)
    result = np.where(np.abs(correction) > 0, total + correction, total)
    # The halves and their products overflow and underflow before the exact product does.
    is_extreme = (np.fmax(np.abs(product), np.fmax(np.abs(a), np.abs(b))) > 1e290) | (np.abs(product) < 1e-290)
    if (is_extreme := is_extreme & np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)).any():
        result[is_extreme] = [*map(_exact_fma, *(np.asarray(each)[is_extreme] for each in (a, b, c)))]
    return result


def _exact_fma(a: float, b: float, c: float) -> float:
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _halves(value: Any) -> tuple[Any, Any]:
    scaled = value * _VELTKAMP
    high = scaled - (scaled - value)
    return high, value - high
