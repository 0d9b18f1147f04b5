"""Turns a kernel's IR into Python closures over one list of values, and runs them for each program of a grid."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.coverage import lines_of, outcomes, points_of
from kernelfuzz.backends.cpu.interpreter.grid import run_grid
from kernelfuzz.backends.cpu.interpreter.hints import has_hint
from kernelfuzz.backends.cpu.interpreter.lockstep import common
from kernelfuzz.backends.cpu.interpreter.parser import Block, Operation, parse
from kernelfuzz.backends.cpu.interpreter.provenance import Provenance
from kernelfuzz.backends.cpu.interpreter.rules import (
    arithmetic,
    blocks,
    casts,
    control,
    descriptors,
    maths,
    memory,
    pitfalls,
    reductions,
    scaled_dot,
)
from kernelfuzz.backends.cpu.interpreter.state import Evaluate, LaunchState
from kernelfuzz.backends.cpu.interpreter.widening import floats_in, keeping_bits, widen
from kernelfuzz.model.errors import Unmodelled
from kernelfuzz.util.stack_frames import Place

_PURE = arithmetic.RULES | casts.RULES | maths.RULES | blocks.RULES | scaled_dot.RULES
_OTHERS = control.RULES | reductions.RULES | memory.RULES | descriptors.RULES | pitfalls.RULES
_NAMES = {
    "tt.elementwise_inline_asm": "inline assembly",
    "tt.atomic_poll": "tl.atomic_poll",
}
#: A kernel with one of these runs one program at a time. Its programs may depend on each other's progress, or the rule
#: knows only one program's block.
_NO_LOCKSTEP = ("tt.atomic", "scf.while", "tt.descriptor", "tt.make_tensor_descriptor", "tt.cat", "tt.histogram")

Step = Callable[[], None]


class Program:
    """A kernel's IR, translated once and then run for each launch."""

    def __init__(self, text: str, *, fuses: bool, has_tma: bool, widened: frozenset[str] = frozenset()) -> None:
        """With `fuses`, a product is added without being rounded first, as the compiler does by default.

        The dtypes in `widened` are held as float64, and each launch then needs a shadow.
        """
        module, self._size = parse(text)
        self._text, self._widened, self.floats = text, dict[frozenset[str], Program](), floats_in(module)
        if widened:
            widen(module, widened)
        functions = module.regions[0][0].operations
        kernel = next(function for function in functions if function.text("sym_visibility") == "public")
        operations = [operation for operation in module.walk() if operation.name != "tt.func"]
        self.has_hints = any(map(has_hint, operations))
        self.makes_descriptors = any(operation.name == "tt.make_tensor_descriptor" for operation in operations)
        self.lines, self.points = lines_of(operations), points_of(operations)
        self._functions = {function.text("sym_name"): function.regions[0] for function in functions}
        self._uses = Counter(operand for operation in operations for operand in operation.operands)
        self._products = {op.results[0]: op.operands for op in operations if fuses and op.name == "arith.mulf"}
        self._parameters = kernel.regions[0][0].arguments
        may_poll = any(operation.name == "scf.while" for operation in operations)
        self.launch = LaunchState(Provenance(operations, self._parameters), self._uses, may_poll, has_tma)
        self._values = self.launch.values
        self._lanes = None
        if not any(operation.name.startswith(_NO_LOCKSTEP) for operation in operations):
            self._lanes = max([1, *(math.prod(each.shape) for op in operations for each in op.result_types)])
        # What depends on the arguments alone is computed once a launch.
        self._invariant = set(self._parameters)
        self._prologue: list[Step] = []
        self._body = self._region(kernel.regions[0])
        del self._functions, self._uses, self._products, self._invariant

    def widened(self, dtypes: frozenset[str]) -> "Program":
        if dtypes not in self._widened:
            self._widened[dtypes] = Program(self._text, fuses=False, has_tma=self.launch.has_tma, widened=dtypes)
        return self._widened[dtypes]

    def run(self, grid: Sequence[int], arguments: Sequence[Any]) -> bool:
        """Returns whether every program ran."""
        launch = self.launch
        launch.grid = [np.int32(size) for size in grid]
        self._values[:] = [None] * self._size
        try:
            with np.errstate(all="ignore"):
                for number, argument in zip(self._parameters, arguments, strict=True):
                    self._values[number] = argument
                for step in self._prologue:
                    step()
                is_whole = run_grid(launch, lambda: self._body(*arguments), self._lanes)
            if launch.checker:
                launch.checker.finish()
            return is_whole
        finally:
            launch.checker = launch.shadow = None
            self._values.clear()

    def _region(self, region: list[Block]) -> Evaluate:
        """A function from the first block's arguments to what the region yields or returns."""
        if not region:
            return lambda: ()
        values, hits = self._values, self.launch.hits
        translated = {block.label: self._block(block) for block in region}
        entry = translated[region[0].label]

        def run(*arguments: Any) -> Sequence[Any]:
            parameters, steps, ending, lines = entry
            while True:
                hits.add(lines)
                for number, argument in zip(parameters, arguments, strict=False):
                    values[number] = argument
                for step in steps:
                    step()
                arguments = tuple([values[number] for number in ending.operands])
                if not ending.name.startswith("cf."):
                    return arguments
                if ending.name == "cf.cond_br":
                    arguments = (*common(arguments[0]), *arguments[1:])
                    hits.add(outcomes(ending)[bool(arguments[0])])
                label, arguments = _branch(ending, arguments)
                parameters, steps, ending, lines = translated[label]

        return run

    def _block(self, block: Block) -> tuple[list[int], list[Step], Operation, frozenset[Place]]:
        *operations, ending = block.operations
        steps = []
        for operation in operations:
            operands, is_pure = operation.operands, operation.name in _PURE
            try:
                evaluate, operands = self._fused(operation) or (self._evaluator(operation), operands)
            except Unmodelled as reason:  # Raised only if a program reaches the operation.
                evaluate, is_pure = _raising(str(reason)), False
            if operation.name == "arith.select" and not operation.operand_types[0].shape:
                evaluate = _recording_hits(evaluate, self.launch, operation)  # It may be all that is left of an `if`.
            step = _step(self._values, evaluate, operands, operation)
            if is_pure and self._invariant.issuperset(operands):
                self._invariant.update(operation.results)
                self._prologue.append(step)
            else:
                steps.append(step)
        return block.arguments, steps, ending, lines_of(block.operations)

    def _evaluator(self, operation: Operation) -> Evaluate:
        if operation.name in _PURE:
            return keeping_bits(_PURE[operation.name], operation)
        if operation.name in _OTHERS:
            return _OTHERS[operation.name](operation, self.launch, *map(self._region, operation.regions))
        if operation.name == "tt.call":
            return self._region(self._functions[operation.text("callee")])
        raise Unmodelled(f"the CPU does not model {_NAMES.get(operation.name, operation.name)}", operation.site)

    def _fused(self, operation: Operation) -> tuple[Evaluate, list[int]] | None:
        """Fuses a product into a sum. Of two products, LLVM fuses the one with fewer uses, else the first."""
        products = [operand for operand in operation.operands if operand in self._products]
        if not products or operation.name not in ("arith.addf", "arith.subf"):
            return None
        product, (left, right) = min(products, key=self._uses.__getitem__), operation.operands
        other = right if product == left else left
        return arithmetic.fused(operation, product == left), [*self._products[product], other]


def _branch(ending: Operation, operands: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    if ending.name == "cf.br":
        return ending.successors[0], operands
    if ending.name != "cf.cond_br":
        raise Unmodelled(f"the CPU does not model {ending.name}", ending.site)
    split = 1 + ending.numbers("operandSegmentSizes")[1]
    return (ending.successors[0], operands[1:split]) if operands[0] else (ending.successors[1], operands[split:])


def _recording_hits(select: Evaluate, launch: LaunchState, operation: Operation) -> Evaluate:
    """Wraps a select to record which way its condition went, for coverage."""
    points, axes = outcomes(operation), (1,) * len(operation.result.shape)

    def recorded(condition: Any, *values: Any) -> Any:
        if condition.ndim:  # A reduction's function of scalars is given whole arrays, as is a kernel in lockstep.
            launch.hits.update(points[outcome] for outcome in {bool(condition.any()), bool(condition.all())})
            condition = condition.reshape(condition.shape + axes)
        else:
            launch.hits.add(points[bool(condition)])
        return select(condition, *values)

    return recorded


def _raising(reason: str) -> Evaluate:
    def stop(*operands: Any) -> None:
        raise Unmodelled(reason)

    return stop


def _step(values: list[Any], evaluate: Evaluate, operands: list[int], operation: Operation) -> Step:
    """The common arities have closures of their own, which halves the cost of a step."""
    results = operation.results

    def general() -> None:
        outcome = evaluate(*[values[number] for number in operands])
        for number, value in zip(results, [outcome] if is_single else outcome or (), strict=False):
            values[number] = value

    def unary() -> None:
        values[result] = evaluate(values[first])

    def binary() -> None:
        values[result] = evaluate(values[first], values[last])

    is_single = len(results) == 1 and not operation.regions and operation.name != "tt.call"
    if not is_single or len(operands) not in (1, 2):
        return general
    result, first, last = results[0], operands[0], operands[-1]
    return unary if len(operands) == 1 else binary
