"""What the built-in ops' declarations share."""

import math

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

#: Simplest first.
DTYPES = ["float32", "int32", "int64", "int16", "int8", "uint8", "bool", "float16", "bfloat16", "float64"]

#: Every built-in launcher takes these. Small blocks put block boundaries inside small tensors.
LAUNCH = {
    "block_size": st.sampled_from([128, 32, 256, 1024]),
    "num_warps": st.sampled_from([4, 1, 2, 8]),
}


@st.composite
def fills(draw: st.DrawFn, dtype: str) -> float:
    """A fill value that the dtype can take: a plain one, one at its edges, or any with all its digits."""
    if dtype == "bool":
        return draw(st.sampled_from([0, 1, 0.5, -2]))
    low: float
    high: float
    if "int" in dtype:
        # A fill passes through float64, in which int64's largest value rounds up and out of range.
        low, high = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1024)
        edges = [2.9, max(-2.9, low), low, high]
    else:
        low, high = float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)
        edges = [0.1, -0.0, 1 + 2**-11 + 2**-30, low, high, -math.inf, math.inf, math.nan]
    share = draw(st.integers(0, 255)) / 257
    # An odd integer needs all its bits. It grows with the share, so that it shrinks toward the least that fails.
    arbitrary = int(high ** math.sqrt(share)) | 1 if "int" in dtype else 1 + 1000 * share
    arbitrary *= draw(st.sampled_from([1, -1])) if low else 1
    return draw(st.sampled_from([0, 1, arbitrary, arbitrary, draw(st.sampled_from(edges))]))
