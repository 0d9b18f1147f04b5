"""Rewrites a kernel's IR so that its floats are float64 in registers. In memory they keep their dtypes."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.parser import ELEMENTS, Operation, Type
from kernelfuzz.backends.cpu.interpreter.state import Evaluate
from kernelfuzz.sanitizer.shadow import rounded

#: These depend on a float's bits, so they work on the rounded value.
_ON_BITS = ("arith.constant", "tt.bitcast", "arith.bitcast")
_FUNCTIONS_ON_BITS = re.compile(r"_as_|nextafter|_r[zdu]$")
_FLOATS = {element: dtype.name for element, dtype in ELEMENTS.items() if not element.startswith("i")}


def floats_in(module: Operation) -> frozenset[str]:
    """The float dtypes that the kernel computes with."""
    types = (each for operation in module.walk() for each in (*operation.operand_types, *operation.result_types))
    return frozenset(_FLOATS[each.element] for each in types if each.element in _FLOATS)


def widen(module: Operation, dtypes: frozenset[str]) -> None:
    for operation in module.walk():
        operation.operand_types, operation.result_types = (
            tuple(replace(each, is_widened=_FLOATS.get(each.element) in dtypes) for each in types)
            for types in (operation.operand_types, operation.result_types)
        )


def keeping_bits(rule: Callable[[Operation], Evaluate], operation: Operation) -> Evaluate:
    """Applies a pure rule. One that depends on a float's bits sees the operation as it was before widening."""
    symbol = operation.text("symbol") if operation.name == "tt.extern_elementwise" else ""
    given, made = operation.operand_types, operation.result_types
    if not (operation.name in _ON_BITS or _FUNCTIONS_ON_BITS.search(symbol)) or not any(map(_is_wide, given + made)):
        return rule(operation)
    narrow = [tuple(replace(each, is_widened=False) for each in types) for types in (given, made)]
    evaluate = rule(replace(operation, operand_types=narrow[0], result_types=narrow[1]))

    def on_rounded(*operands: Any) -> Any:
        result = evaluate(*(rounded(x, t.target) if _is_wide(t) else x for x, t in zip(operands, given, strict=True)))
        return result.astype(np.float64) if _is_wide(made[0]) else result

    return on_rounded


def _is_wide(kind: Type) -> bool:
    return kind.is_widened and not kind.is_pointer
