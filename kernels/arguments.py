"""Scalar arguments, checked and converted on the host."""

import math
import operator
from typing import Any

import torch


def as_int(name: str, value: Any) -> int:
    """From a Python int, a NumPy int or a one-element integer tensor. Triton would take a tensor for a pointer."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None


def as_count(name: str, value: Any) -> int:
    if (count := as_int(name, value)) < 0:
        raise ValueError(f"{name} must not be negative, but is {count}")
    return count


def fill_like(x: torch.Tensor, value: float) -> torch.Tensor:
    """`value`, by way of float64, as one element of x's dtype. A Python float argument would be cut to float32."""
    value = float(value)
    if x.is_floating_point():
        fits = not math.isfinite(value) or abs(value) <= torch.finfo(x.dtype).max
    else:
        fits = x.dtype == torch.bool or torch.iinfo(x.dtype).min <= value <= torch.iinfo(x.dtype).max
    if not fits:
        raise ValueError(f"the fill value {value} overflows {x.dtype}")
    return narrow(torch.tensor([value], dtype=torch.float64), x.dtype).to(x.device)


def narrow(exact: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Casts as torch casts a scalar, which reaches 16 bits through float32."""
    return (exact.float() if dtype in (torch.float16, torch.bfloat16) else exact).to(dtype)
