"""Rewrites a kernel's IR so that its floats are float64 in registers. In memory they keep their dtypes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.parser import ELEMENTS, Operation, Type
from kernelfuzz.backends.cpu.interpreter.state import Evaluate
from kernelfuzz.sanitizer.shadow import ACCUMULATORS, rounded

#: These depend on a float's bits, so they work on the rounded value.
_ON_BITS = ("arith.constant", "tt.bitcast", "arith.bitcast")
_FUNCTIONS_ON_BITS = re.compile(r"_as_|nextafter|_r[zdu]$")
#: A loop's sum goes through these.
_DOTS = ("tt.dot", "tt.dot_scaled")
_ADDING = ("arith.addf", "arith.subf", "math.fma", *_DOTS)
_CARRYING = (*_ADDING, "arith.mulf", "arith.select", "arith.extf", "arith.truncf", "tt.fp_to_fp")
#: Attributes of our own: on an operation that is not widened, and on a store of a sum with what its place held.
_STAYS, ADDS_IN_PLACE = "kernelfuzz.stays", "kernelfuzz.adds_in_place"
_FLOATS = {element: dtype.name for element, dtype in ELEMENTS.items() if not element.startswith("i")}


def floats_in(module: Operation) -> frozenset[str]:
    """The float dtypes that the kernel computes with."""
    types = (each for operation in module.walk() for each in (*operation.operand_types, *operation.result_types))
    floats = frozenset(_FLOATS[each.element] for each in types if each.element in _FLOATS)
    return floats | {ACCUMULATORS} if any(_narrow_sums(module)) else floats


def widen(module: Operation, dtypes: frozenset[str]) -> None:
    for operation in [] if ACCUMULATORS in dtypes else _narrow_sums(module):
        operation.attributes[_STAYS] = ""
    operations = [*module.walk()]
    for load in (operation for operation in operations if operation.name == "tt.load"):
        stores = [each for each in operations if each.name == "tt.store" and each.operands[0] == load.operands[0]]
        for store in stores:
            if _sum_from(load.results[0], store.operands[1], operations):
                store.attributes[ADDS_IN_PLACE] = ""
    for operation in operations:
        operation.operand_types, operation.result_types = (
            tuple(replace(each, is_widened=_FLOATS.get(each.element) in dtypes) for each in types)
            for types in (operation.operand_types, operation.result_types)
        )


def _narrow_sums(module: Operation) -> Iterator[Operation]:
    """The operations that round a sum to 16 bits or fewer on its way from one turn of a loop to the next."""
    for loop in (operation for operation in module.walk() if operation.name == "scf.for"):
        body = loop.regions[0][0]
        for given, yielded in zip(body.arguments[1:], body.operations[-1].operands, strict=True):
            yield from (step for step in _sum_from(given, yielded, body.operations) if step.result.target.itemsize <= 2)


def _sum_from(start: int, end: int, operations: list[Operation]) -> list[Operation]:
    """The operations that carry one value into another. Empty unless one of them adds to it."""
    paths: dict[int, list[Operation]] = {start: []}
    for step in (step for step in operations if step.name in _CARRYING):
        carried = step.operands[2:3] if step.name in _DOTS else step.operands
        if (source := next((value for value in carried if value in paths), None)) is not None:
            paths[step.results[0]] = [*paths[source], step]
    return paths[end] if any(step.name in _ADDING for step in paths.get(end, [])) else []


def keeping_bits(rule: Callable[[Operation], Evaluate], operation: Operation) -> Evaluate:
    """Applies a pure rule. One that depends on a float's bits, or is to stay narrow, works as before widening."""
    symbol = operation.text("symbol") if operation.name == "tt.extern_elementwise" else ""
    given, made = operation.operand_types, operation.result_types
    stays = operation.name in _ON_BITS or _STAYS in operation.attributes or _FUNCTIONS_ON_BITS.search(symbol)
    if not (stays and any(map(_is_wide, given + made))):
        return rule(operation)
    narrow = [tuple(replace(each, is_widened=False) for each in types) for types in (given, made)]
    evaluate = rule(replace(operation, operand_types=narrow[0], result_types=narrow[1]))

    def on_rounded(*operands: Any) -> Any:
        result = evaluate(*(rounded(x, t.target) if _is_wide(t) else x for x, t in zip(operands, given, strict=True)))
        return result.astype(np.float64) if _is_wide(made[0]) else result

    return on_rounded


def _is_wide(kind: Type) -> bool:
    return kind.is_widened and not kind.is_pointer
