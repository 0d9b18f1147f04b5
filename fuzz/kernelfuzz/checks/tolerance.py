"""The error that an inexact float result may have.

It is a tolerance per dtype, plus how far the reference itself moves when the inputs move by a few
ulps. Without the second part every right sum would fail on a row that cancels.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from kernelfuzz.model.dtypes import Array, sort_of


@dataclass(frozen=True, order=True)
class Precision:
    rtol: float
    atol: float
    #: The relative change of the inputs that stands for the kernel's own roundings.
    wobble: float

    def allowed(self, expected: Array) -> Array:
        return np.asarray(self.atol + self.rtol * np.abs(expected.astype(np.float64)))


#: 16-bit kernels compute in float32 and round a few times. Wider ones round at every step of a long sum.
_PRECISIONS = {
    "float64": Precision(1e-7, 1e-7, 1e-9),
    "float32": Precision(1e-4, 1e-5, 4e-6),
    "float16": Precision(4e-3, 1e-3, 2e-3),
    "bfloat16": Precision(3e-2, 8e-3, 1.6e-2),
    "float8_e4m3fn": Precision(0.13, 4e-3, 1.6e-2),
    "float8_e5m2": Precision(0.26, 4e-3, 1.6e-2),
}
_PROBES = 8
#: A change this much smaller than the wobble moves a smooth function by next to nothing.
_HAIR = 2.0**-20


def precision_of(dtypes: Iterable[str]) -> Precision:
    """That of the coarsest float among a result's dtype and the inputs'."""
    return max(_PRECISIONS[dtype] for dtype in dtypes if sort_of(dtype) == "float")


def sensitivity(expected: Array, rerun: Callable[[int, float], Array | None], wobble: float) -> Array:
    """Per element, the allowance for the case's conditioning.

    `rerun(seed, amount)` is the reference on inputs scaled at random by up to 1 ± amount, if it has an answer.
    """
    allowance = np.zeros(expected.shape)
    for seed in range(_PROBES):
        far, near = rerun(seed, wobble), rerun(seed, wobble * _HAIR)
        if far is not None and near is not None:
            moved, jumped = (np.abs(result.astype(np.float64) - expected) for result in (far, near))
            # A tie that breaks at a hair is no rounding error: `>` for `>=` must stay a finding.
            smooth = np.isfinite(moved) & (jumped < moved / 2)
            allowance = np.maximum(allowance, np.where(smooth, 2 * moved, 0))
    return allowance
