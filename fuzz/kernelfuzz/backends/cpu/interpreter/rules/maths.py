"""Rules for maths functions, Triton's own and libdevice's. Each is computed in float64 and rounded once."""

import ctypes
import math
import re
from functools import reduce
from typing import Any

import numpy as np
import torch

from kernelfuzz.backends.cpu.interpreter.parser import Operation
from kernelfuzz.backends.cpu.interpreter.rounding import directed, flushed, fma, odd_sum
from kernelfuzz.backends.cpu.interpreter.rules.arithmetic import high_product
from kernelfuzz.backends.cpu.interpreter.rules.casts import to_integer
from kernelfuzz.backends.cpu.interpreter.state import Evaluate, PureRule
from kernelfuzz.model.case.dtypes import bits
from kernelfuzz.model.errors import Unmodelled

_LOG2_E = np.float32(math.log2(math.e))
_LIBM = ctypes.CDLL("libm.so.6")


def _special(name: str) -> Evaluate:
    return lambda value: getattr(torch.special, name)(torch.from_numpy(np.array(value))).numpy()


def _bessel(name: str) -> Evaluate:
    """The C library's, since torch's are good to ten digits only."""
    return np.vectorize(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)((name, _LIBM)), [float])


def _gamma(x: Any) -> Any:
    sign = np.where(x < 0, np.where(x == np.floor(x), np.nan, 1 - 2 * (np.floor(x) % 2)), np.copysign(1, x))
    return sign * np.exp(_special("gammaln")(x))


def _round(x: Any) -> Any:
    return np.where(np.abs(x - np.trunc(x)) >= 0.5, np.trunc(x) + np.sign(x), np.trunc(x))


def _remainder(x: float, y: float) -> float:
    return math.remainder(x, y) if math.isfinite(x) and y else math.nan


def _sinpi(x: Any) -> Any:
    return np.sin(np.pi * (x - np.rint(x))) * (1 - 2 * (np.rint(x) % 2))


def _logb(x: Any) -> Any:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


def _norm(*sides: Any) -> Any:
    return reduce(np.hypot, sides)


_NUMPY_NAMES = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh asin acos atan atan2
    asinh acosh atanh hypot pow floor ceil trunc rint fmod fabs copysign isnan isinf isfinite signbit"""
_FUNCTIONS: dict[str, Evaluate] = {
    **{name: getattr(np, name) for name in _NUMPY_NAMES.split()},
    **{name: _special(name) for name in ("erf", "erfc", "erfcx", "erfinv", "i0", "i1")},
    **{name: _bessel(name) for name in ("j0", "j1", "y0", "y1")},
    **{f"cyl_bessel_{name}": _special(name) for name in ("i0", "i1")},
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("round", "llround"), _round),
    **dict.fromkeys(("powi", "pown"), np.pow),
    **dict.fromkeys(("ldexp", "scalbn"), lambda x, n: np.ldexp(x, n.astype(np.int32))),
    "logb": _logb,
    "ilogb": lambda x: np.where(np.isnan(x), -np.inf, _logb(x)),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *sides: 1 / _norm(*sides)),
    "lgamma": _special("gammaln"),
    "tgamma": _gamma,
    "normcdf": lambda x: _special("erfc")(-x / math.sqrt(2)) / 2,
    "normcdfinv": _special("ndtri"),
    "erfcinv": lambda x: -_special("ndtri")(x / 2) / math.sqrt(2),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "exp10": lambda x: 10.0**x,
    "sinpi": _sinpi,
    "cospi": lambda x: _sinpi(0.5 - np.abs(np.fmod(x, 2))),
    "remainder": np.vectorize(_remainder, [float]),
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "fdivide": np.divide,
    "finite": np.isfinite,
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
}


def _on_bits(function: Any) -> Evaluate:
    """`function` gets each element as a string of binary digits."""
    return lambda x: np.vectorize(lambda n: function(f"{n:0{8 * x.itemsize}b}"), [np.uint64])(bits(x))


#: These take their operands as they are, without widening to float64.
_UNWIDENED: dict[str, Evaluate] = {
    "fma": fma,
    "nextafter": np.nextafter,
    **dict.fromkeys(("abs", "llabs", "iabs"), np.abs),
    **dict.fromkeys(("popc", "popcount"), lambda x: np.bitwise_count(bits(x))),
    "clz": _on_bits(lambda digits: len(digits) - len(digits.lstrip("0"))),
    "ffs": _on_bits(lambda digits: digits[::-1].find("1") + 1),
    "brev": _on_bits(lambda digits: int(digits[::-1], 2)),
    **dict.fromkeys(("mulhi", "mul64hi"), high_product),
    **dict.fromkeys(("umulhi", "umul64hi"), lambda x, y: high_product(bits(x), bits(y))),
}
#: The functions that have a rounding mode in their name, as in `fdiv_rz`.
_BASIC: dict[str, Evaluate] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": _FUNCTIONS["rsqrt"],
    "double2float": np.positive,
}
#: A float32 sum need not be exact in float64.
_BASIC_FLOAT32 = _BASIC | {"add": odd_sum, "sub": lambda x, y: odd_sum(x, -y)}
_TO_WHOLE = {"n": np.rint, "z": np.trunc, "d": np.floor, "u": np.ceil}


def _widened(function: Evaluate, dtype: np.dtype[Any], mode: str = "n") -> Evaluate:
    def evaluate(*operands: Any) -> Any:
        result = np.asarray(function(*(operand.astype(np.float64) for operand in operands)))
        return to_integer(result, dtype) if dtype.kind in "iu" else directed(result, dtype, mode)

    return evaluate


def _with_mode(name: str, mode: str, dtype: np.dtype[Any]) -> Evaluate | None:
    if to_whole := re.fullmatch(r"(?:float|double)2(u?)(?:int|ll)", name):
        return _widened(_TO_WHOLE[mode], np.dtype(f"{to_whole[1] or 'i'}{dtype.itemsize}"))
    if mode == "n" and re.fullmatch(r"u?(int|ll)2(float|double)", name):
        return lambda x: (bits(x) if name.startswith("u") else x).astype(dtype)
    if mode == "n" and name in ("fma", "fmaf"):
        return fma
    function = (_BASIC_FLOAT32 if dtype.itemsize == 4 else _BASIC).get(name if name in _BASIC else name[1:])
    if function and mode == "d" and dtype.itemsize == 4 and name.endswith(("add", "sub")):  # An exact 0 is then -0.
        upward = _widened(function, dtype, "u")
        return lambda x, y: -upward(-x, -y)
    return _widened(function, dtype, mode) if function and (mode == "n" or dtype.itemsize == 4) else None


def _library_function(name: str, dtype: np.dtype[Any]) -> Evaluate | None:
    if "_as_" in name:
        return lambda x: x.view(dtype)
    if with_mode := re.fullmatch(r"(.*)_r([nzdu])", name):
        return _with_mode(with_mode[1], with_mode[2], dtype)
    for spelling in (name, re.sub(r"(f|d|ll)$", "", name)):
        if spelling in _FUNCTIONS:
            return _widened(_FUNCTIONS[spelling], dtype)
        if function := _UNWIDENED.get(spelling):
            return lambda *operands: function(*operands).astype(dtype)
    return None


def _in_turns(function: Evaluate) -> Evaluate:
    """The hardware's sine takes the angle as a float32 number of turns, which leaves a large one no fraction."""

    def evaluate(x: Any) -> Any:
        turns = directed(x.astype(np.float64) * np.float32(0.5 / math.pi), np.dtype(np.float32), "z")
        return function(2 * math.pi * np.fmod(turns.astype(np.float64), 1)).astype(np.float32)

    return evaluate


_exp2, _log2 = (_widened(function, np.dtype(np.float32)) for function in (np.exp2, np.log2))
#: Fast functions whose steps make them differ from the precise ones by more than their last bits.
_APPROXIMATIONS: dict[str, Evaluate] = {
    "__nv_fast_expf": lambda x: _exp2(x * _LOG2_E),
    "__nv_fast_exp10f": lambda x: _exp2(x * np.float32(math.log2(10))),
    "__nv_fast_powf": lambda x, y: _exp2(y * _log2(x)),
    "__nv_fast_fdividef": lambda x, y: x * flushed(1 / y),
    "__nv_fast_sinf": _in_turns(np.sin),
    "__nv_fast_cosf": _in_turns(np.cos),
}
#: Of the float32 functions, Triton's own and libdevice's, those that take a subnormal for zero and return none.
_FLUSHING = re.compile(
    r"fast_.*|.*_r[nzdu]|(exp2|r?sqrt|floor|ceil|fabs|fmod|remainder|pow|erfc|asin|atan2?|lgamma|ilogb|saturate)f?"
)


def _flushing(name: str, function: Evaluate) -> Evaluate:
    if not _FLUSHING.fullmatch(name):
        return function
    if "pow" in name:  # Its exponent stays as it is.
        return lambda x, y: flushed(function(flushed(x), y))
    return lambda *operands: flushed(function(*map(flushed, operands)))


def _extern(operation: Operation) -> Evaluate:
    symbol = operation.text("symbol")
    name = re.fullmatch(r"__(?:nv|ocml|ockl|triton_hip)_(?:fast_)?(.*?)(?:_[fu]\d\d)?", symbol)
    approximation = None if operation.result.is_widened else _APPROXIMATIONS.get(symbol)
    if function := approximation or (name and _library_function(name[1], operation.result.dtype)):
        return _flushing(symbol.removeprefix("__nv_"), function) if symbol.startswith("__nv_") else function
    raise Unmodelled(f"the CPU does not model the library function {symbol}", operation.site)


def _own(operation: Operation) -> Evaluate:
    name, dtype = operation.name.partition(".")[2], operation.result.dtype
    if name == "exp" and dtype == np.float32:
        # A GPU has only exp2, and the product's rounding costs exp(80) some 30 ulps.
        return lambda x: _exp2(x * _LOG2_E)
    return _flushing(name, _widened(_FUNCTIONS[name.removeprefix("precise_")], dtype))


_OWN = ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "erf", "floor", "ceil")
RULES: dict[str, PureRule] = {
    **{f"math.{name}": _own for name in _OWN},
    "tt.precise_sqrt": _own,
    "tt.extern_elementwise": _extern,
}
