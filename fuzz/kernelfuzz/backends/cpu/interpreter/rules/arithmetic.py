"""Rules for operators and constants."""

import operator
from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.parser import Operation
from kernelfuzz.backends.cpu.interpreter.rounding import fma
from kernelfuzz.backends.cpu.interpreter.state import Evaluate, PureRule
from kernelfuzz.model.case.dtypes import bits


def signed(value: Any) -> Any:
    """Reads an `i1` as signed, so that true is -1. Other integers are signed already."""
    return -value.astype(np.int8) if value.dtype == bool else value


def _on_signed(function: Evaluate) -> PureRule:
    def rule(operation: Operation) -> Evaluate:
        if operation.result.element != "i1":
            return function
        return lambda *flags: function(*map(signed, flags)) & 1 != 0

    return rule


def as_unsigned(function: Evaluate) -> Evaluate:
    return lambda a, b: function(bits(a), bits(b)).view(a.dtype)


def _quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def high_product(a: Any, b: Any) -> Any:
    """The high half of the product, signed or unsigned as the operands' dtype is."""
    wide = np.dtype(f"{a.dtype.kind}8") if a.itemsize < 8 else np.dtype(object)
    return np.asarray(np.asarray(a).astype(wide) * np.asarray(b).astype(wide) >> 8 * a.itemsize, a.dtype)


def _extremum(choose: Evaluate, merge: Evaluate) -> Evaluate:
    """Builds a maximum or minimum that takes -0 as smaller than +0, as a GPU does."""
    return lambda a, b: np.where(a == b, merge(bits(a), bits(b)).view(a.dtype), choose(a, b))


maxnum, minnum = _extremum(np.fmax, operator.and_), _extremum(np.fmin, operator.or_)
_maximum, _minimum = _extremum(np.maximum, operator.and_), _extremum(np.minimum, operator.or_)


def _clamp(operation: Operation) -> Evaluate:
    if operation.number("propagateNan"):
        return lambda value, low, high: _minimum(_maximum(value, low), high)
    # Bounds of ±high compile to one minimum of magnitudes, which turns NaN into the upper bound, not the lower.
    return lambda value, low, high: np.where((value != value) & (low == -high), high, minnum(maxnum(value, low), high))


def _compare_integers(operation: Operation) -> Evaluate:
    predicate = operation.number("predicate")
    compare = (operator.eq, operator.ne, *(operator.lt, operator.le, operator.gt, operator.ge) * 2)[predicate]
    if predicate < 6 and operation.operand_types[0].element != "i1":
        return compare
    read = signed if predicate < 6 else bits
    return lambda a, b: compare(read(a), read(b))


#: MLIR's predicates 0 to 7, which are false for a NaN.
_ORDERED: tuple[Evaluate, ...] = (
    lambda a, b: (a < b) & (a > b),
    operator.eq,
    operator.gt,
    operator.ge,
    operator.lt,
    operator.le,
    lambda a, b: (a < b) | (a > b),
    lambda a, b: (a == a) & (b == b),
)
#: For predicates 8 to 15, which hold for a NaN, the ordered one that they negate.
_NEGATED = (6, 5, 4, 3, 2, 1, 7, 0)


def _compare_floats(operation: Operation) -> Evaluate:
    predicate = operation.number("predicate")
    if predicate < 8:
        return _ORDERED[predicate]
    opposite = _ORDERED[_NEGATED[predicate - 8]]
    return lambda a, b: ~opposite(a, b)


def _constant(operation: Operation) -> Evaluate:
    """Also for `ub.poison`, whose value nothing may use."""
    shape, dtype = operation.result.shape, operation.result.dtype
    text = operation.attributes["value"] if operation.name == "arith.constant" else "0"
    text = text.removeprefix("dense<").removesuffix(">")
    if text.startswith('"0x'):
        value = np.frombuffer(bytes.fromhex(text[3:-1]), dtype).reshape(shape)
        return lambda: value
    words = text.replace("[", "").replace("]", "").split(", ")
    value = np.concatenate([_number(word, dtype) for word in words])
    return lambda: np.resize(value, shape)[()] if len(words) > 1 else np.full(shape, value[0], dtype)[()]


def _number(word: str, dtype: np.dtype[Any]) -> Any:
    if word.startswith("0x"):
        return np.array([int(word, 16)], f"u{dtype.itemsize}").view(dtype)
    exact = word == "true" if word in ("true", "false") else int(word) if dtype.kind in "bi" else float(word)
    return np.array([exact]).astype(dtype)


def _add_to_pointer(operation: Operation) -> Evaluate:
    size = np.int64(operation.result.target.itemsize)
    read = signed if operation.operand_types[1].element == "i1" else lambda offset: offset
    return lambda pointer, offset: pointer + read(offset) * size


def fused(operation: Operation, product_first: bool) -> Evaluate:
    """An fma for a sum or difference with a product in it. It takes the two factors, then the other term."""
    if operation.name == "arith.addf":
        return fma
    return (lambda a, b, c: fma(a, b, -c)) if product_first else lambda a, b, c: fma(-a, b, c)


def always(function: Evaluate) -> PureRule:
    return lambda operation: function


_SIGNED: dict[str, Evaluate] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": _quotient,
    "arith.remsi": np.fmod,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.shli": operator.lshift,
    "arith.shrsi": operator.rshift,
    "math.absi": np.abs,
}
_UNSIGNED: dict[str, Evaluate] = {
    "arith.divui": operator.floordiv,
    "arith.remui": operator.mod,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.shrui": operator.rshift,
    "tt.mulhiui": high_product,
}
_PLAIN: dict[str, Evaluate] = {
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.select": np.where,
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    **dict.fromkeys(("arith.divf", "tt.precise_divf", "tt.approx_divf"), operator.truediv),
    "arith.negf": operator.neg,
    "arith.maxnumf": maxnum,
    "arith.minnumf": minnum,
    "arith.maximumf": _maximum,
    "arith.minimumf": _minimum,
    "math.absf": np.abs,
    "math.fma": fma,
}
RULES: dict[str, PureRule] = {
    **{name: _on_signed(function) for name, function in _SIGNED.items()},
    **{name: always(as_unsigned(function)) for name, function in _UNSIGNED.items()},
    **{name: always(function) for name, function in _PLAIN.items()},
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "arith.constant": _constant,
    "ub.poison": _constant,
    "tt.clampf": _clamp,
    "tt.addptr": _add_to_pointer,
}
