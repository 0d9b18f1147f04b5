"""The rule for `tl.dot_scaled`, as a binary for sm_90 computes it.

Each operand is converted to a 16-bit float and multiplied by its scales in that type. An ordinary dot follows. Axes are
counted from the end, so that those of a batch and of programs in lockstep may stand in front.
"""

from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.parser import ELEMENTS, Operation, Type
from kernelfuzz.backends.cpu.interpreter.rules.casts import converting
from kernelfuzz.backends.cpu.interpreter.state import Evaluate, PureRule
from kernelfuzz.model.errors import Unmodelled
from kernelfuzz.model.versions import TRITON

#: The value of each e2m1 code. The highest of its four bits is the sign.
_E2M1 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()
#: The two values in each byte, the one in the low bits first.
_E2M1_PAIRS = np.stack([np.tile(_E2M1, 16), np.repeat(_E2M1, 16)], -1)
_E8M0_BIAS = 127
#: Earlier releases shift a scale into a float's exponent and no more, so that the code 0 gives 0 and not 2^-127.
_KEEPS_LEAST_SCALE = (3, 9)


def _dot_scaled(operation: Operation) -> Evaluate:
    lhs, rhs, _, *scales = operation.operand_types
    has_lhs_scale, has_rhs_scale = operation.numbers("operandSegmentSizes")[-2:]
    if any(len(scale.shape) != len(lhs.shape) for scale in scales):
        raise Unmodelled("the CPU models a batched tl.dot_scaled only if its scales are batched too", operation.site)
    total = operation.result.dtype
    narrow = ELEMENTS["f16" if "f16" in (lhs.element, rhs.element) else "bf16"]
    # A launch reports the 16-bit type as one of its formats, so a run that widens the result is to widen that too.
    dtype = total if operation.result.is_widened else narrow
    left = _values(lhs, dtype, -1 if operation.attributes["lhs_k_pack"] == "true" else -2)
    right = _values(rhs, dtype, -2 if operation.attributes["rhs_k_pack"] == "true" else -1)
    factors = [_factors(scale, dtype, has_nan=operation.attributes["fastMath"] != "true") for scale in scales]

    def dot(a: Any, b: Any, c: Any, *given: Any) -> Any:
        a, b = left(a), right(b)
        if has_lhs_scale:
            a = _scaled(a, factors[0](given[0]))
        if has_rhs_scale:  # These scales have a row for each column of the operand.
            b = _scaled(b.swapaxes(-1, -2), factors[-1](given[-1])).swapaxes(-1, -2)
        # Large scales bring terms near float32's limit, where a float32 sum would overflow in an order of NumPy's own.
        return (a.astype(np.float64) @ b.astype(np.float64) + c).astype(total)

    return dot


def _values(operand: Type, dtype: np.dtype[Any], packed_axis: int) -> Evaluate:
    """Only e2m1 is held as integers. Triton casts the bits of any other format to its float type first."""
    if operand.element != "i8":
        return converting(operand.dtype, dtype)
    pairs = _E2M1_PAIRS.astype(dtype)

    def unpack(block: Any) -> Any:
        codes = block.view(np.uint8).swapaxes(packed_axis, -1)
        return pairs[codes].reshape(*codes.shape[:-1], -1).swapaxes(packed_axis, -1)

    return unpack


def _factors(scale: Type, dtype: np.dtype[Any], *, has_nan: bool) -> Evaluate:
    """An integer scale is e8m0, a power of two. One that is out of float16's range becomes 0 or infinite there."""
    if scale.element != "i8":
        return converting(scale.dtype, dtype)
    powers = np.ldexp(1.0, np.arange(256) - _E8M0_BIAS)
    powers[-1] = np.nan if has_nan else np.inf
    if TRITON.release < _KEEPS_LEAST_SCALE and dtype != np.float64:
        powers[0] = 0
    with np.errstate(over="ignore", under="ignore"):
        table = powers.astype(dtype)
    return lambda codes: table[codes.view(np.uint8)]


def _scaled(rows: Any, factors: Any) -> Any:
    """The elements of a row are shared evenly among its factors."""
    return rows * np.repeat(factors, rows.shape[-1] // factors.shape[-1], -1)


RULES: dict[str, PureRule] = {"tt.dot_scaled": _dot_scaled}
