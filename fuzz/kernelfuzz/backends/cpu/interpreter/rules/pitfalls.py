"""Rules for operations whose binaries do not do what their names suggest."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.parser import Operation
from kernelfuzz.backends.cpu.interpreter.rounding import fma
from kernelfuzz.backends.cpu.interpreter.state import WARP_LANES, Evaluate, LaunchState
from kernelfuzz.model.result.pitfall import Pitfall
from kernelfuzz.model.versions import TRITON


def _remainder(operation: Operation, launch: LaunchState) -> Evaluate:
    """The quotient is rounded before it is cut, so `1.0 % 0.1` is just below 0. Halves are widened first."""

    def remainder(a: Any, b: Any) -> Any:
        if not launch.falls_into(Pitfall.REMAINDER, operation):
            return np.fmod(a, b)
        x, y = (value.astype(np.float32) if value.itemsize < 4 else value for value in (a, b))
        return np.where(np.isinf(y), x, fma(-np.trunc(x / y), y, x)).astype(a.dtype)

    return remainder


def _cat(operation: Operation, launch: LaunchState) -> Evaluate:
    """The order is the compiler's choice. Each thread keeps its elements of both halves, which interleaves them."""
    return lambda a, b: np.stack([a, b], -1 if launch.falls_into(Pitfall.CAT, operation) else 0).ravel()


def _histogram(operation: Operation, launch: LaunchState) -> Evaluate:
    """Before Triton 3.8 only a value's low bits pick its bin, of which there are at least as many as lanes."""
    (bins,), dtype, uses_low_bits = operation.result.shape, operation.result.dtype, TRITON.release < (3, 8)

    def histogram(values: Any, mask: Any = True) -> Any:
        if uses_low_bits and launch.falls_into(Pitfall.HISTOGRAM, operation):
            values = values.astype(np.int64) % max(bins, WARP_LANES)
        return np.bincount(values[mask & (values >= 0) & (values < bins)], minlength=bins).astype(dtype)

    return histogram


RULES: dict[str, Callable[..., Evaluate]] = {"arith.remf": _remainder, "tt.cat": _cat, "tt.histogram": _histogram}
