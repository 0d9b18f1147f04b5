"""Rules for conversions."""

from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.parser import ELEMENTS, Operation
from kernelfuzz.backends.cpu.interpreter.rounding import directed, nearest, saturated
from kernelfuzz.backends.cpu.interpreter.rules.arithmetic import signed
from kernelfuzz.backends.cpu.interpreter.state import Evaluate, PureRule
from kernelfuzz.model.case.dtypes import bits

_TOWARD_ZERO = "0"


def _from_integer(read: Evaluate) -> PureRule:
    def rule(operation: Operation) -> Evaluate:
        dtype = operation.result.dtype
        if dtype.kind == "b":
            return lambda value: value & 1 != 0
        if dtype.kind == "i" or dtype.itemsize >= 4:
            return lambda value: read(value).astype(dtype)
        return lambda value: nearest(read(value).astype(np.float64), dtype)

    return rule


def to_integer(value: Any, dtype: np.dtype[Any]) -> Any:
    """Casts a float. Out of range that is undefined; like an NVIDIA GPU, this saturates at 16 bits or more."""
    info = np.iinfo(f"{dtype.kind}{max(dtype.itemsize, 2)}")
    wide = value.astype(np.float64)
    inside = np.clip(wide, info.min, np.nextafter(info.max + 1.0, 0)).astype(info.dtype)
    for_nan = np.array(1 << 63 if dtype.itemsize == 8 else 0, np.uint64).astype(info.dtype)
    whole = np.where(wide >= info.max, info.dtype.type(info.max), np.where(np.isnan(wide), for_nan, inside))
    return whole.astype(f"i{dtype.itemsize}")


def _from_float(kind: str) -> PureRule:
    def rule(operation: Operation) -> Evaluate:
        dtype = np.dtype(f"{kind}{operation.result.dtype.itemsize}")
        return lambda value: to_integer(value, dtype)

    return rule


def _between_floats(operation: Operation) -> Evaluate:
    mode = "z" if operation.attributes.get("rounding") == _TOWARD_ZERO else "n"
    return converting(operation.operand_types[0].dtype, operation.result.dtype, mode)


def converting(source: np.dtype[Any], dtype: np.dtype[Any], mode: str = "n") -> Evaluate:
    """A cast from one float dtype to another. `mode` is as for `directed`."""
    if dtype.itemsize == 1:
        return lambda value: directed(saturated(value, dtype), dtype, mode)
    if (source, dtype) == (ELEMENTS["f8E5M2"], ELEMENTS["bf16"]):
        return lambda value: _e5m2_without_specials(value).astype(dtype)
    if source.itemsize < 4:  # Not every pair of narrow dtypes has a cast of its own.
        return lambda value: directed(value.astype(np.float32), dtype, mode)
    return lambda value: directed(value, dtype, mode)


def _e5m2_without_specials(value: Any) -> Any:
    """Triton 3.6 to 3.9 convert this pair by shifting bits, so that infinity becomes 65536 and NaN a little more."""
    wide, code = value.astype(np.float32), value.view(np.int8)
    return np.where(np.isfinite(wide), wide, np.copysign(65536 + 16384.0 * (code & 3), code))


def _bitcast(operation: Operation) -> Evaluate:
    dtype = operation.result.dtype
    return lambda value: value.view(dtype)


RULES: dict[str, PureRule] = {
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.sitofp"), _from_integer(signed)),
    **dict.fromkeys(("arith.extui", "arith.uitofp"), _from_integer(bits)),
    "arith.fptosi": _from_float("i"),
    "arith.fptoui": _from_float("u"),
    **dict.fromkeys(("arith.extf", "arith.truncf", "tt.fp_to_fp"), _between_floats),
    **dict.fromkeys(("tt.bitcast", "arith.bitcast", "tt.int_to_ptr", "tt.ptr_to_int"), _bitcast),
}
