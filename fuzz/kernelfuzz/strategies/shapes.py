"""Parses shapes written as text, such as `"*batch 2*D"`, and draws sizes for their names within an element budget."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from kernelfuzz.model.case.layout import Shape, nonzero_numel
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.byte_choices import BYTE_VALUES, BYTES, integer_class, pick, sometimes
from kernelfuzz.strategies.scope import SCOPE, Scope
from kernelfuzz.strategies.sizes import DEFAULT_RANKS, DEFAULT_SIZES, Sizes

#: The element budget of one tensor: several blocks of any common size, and still milliseconds for a reference. A wide
#: declared range raises it up to `_STRETCHED_ELEMENTS`, so that one axis can be long. Large cases go further.
TENSOR_ELEMENTS, _STRETCHED_ELEMENTS = 1 << 14, 1 << 18
#: The budget for the product of all named sizes. It bounds tensors that are not inputs, such as the "M N" result of
#: "M K" and "K N".
CASE_ELEMENTS = 1 << 22
#: Budgets for the product of a `*name`'s axes. Most are small: those axes tend to become programs, which cost time.
_GROUP_ELEMENTS = (32, 32, 32, 256, 256, 256, 2048, TENSOR_ELEMENTS)

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


@dataclass(frozen=True, eq=False)
class ShapeSpec:
    #: Each term is a `*name` as text, or one axis as an expression.
    terms: tuple[str | ast.expr, ...]
    names: tuple[str, ...]

    def evaluate(self, sizes: Mapping[str, int], groups: Mapping[str, Shape]) -> Shape:
        """An axis that divides by zero is -1. A group that is not bound has no axes."""
        shape: list[int] = []
        for term in self.terms:
            try:
                shape += groups.get(term, ()) if isinstance(term, str) else [_evaluate(term, sizes)]
            except ZeroDivisionError:
                shape.append(-1)
        return tuple(shape)


def parse_shape(shape: object) -> ShapeSpec:
    if isinstance(shape, str):
        return _parse(shape)
    items = list(shape) if isinstance(shape, Sequence) else [shape]
    if all(isinstance(item, str) or (isinstance(item, int | np.integer) and item >= 0) for item in items):
        return _parse(" ".join(map(str, items)))
    raise DeclarationError(f'shape={shape!r} is not a shape. Give a tuple of sizes or a string such as "B D".')


def joined(*specs: ShapeSpec) -> ShapeSpec:
    names = dict.fromkeys(name for spec in specs for name in spec.names)
    return ShapeSpec(tuple(term for spec in specs for term in spec.terms), tuple(names))


def last_axis(spec: ShapeSpec) -> ShapeSpec:
    last = spec.terms[-1]
    return _parse(last if isinstance(last, str) else ast.unparse(last).replace(" ", ""))


def is_shape(text: str) -> bool:
    try:
        return bool(_parse(text).terms)
    except DeclarationError:
        return False


@lru_cache(maxsize=4096)
def _parse(text: str) -> ShapeSpec:
    terms: list[str | ast.expr] = []
    names: dict[str, None] = {}
    for word in text.split():
        if word.startswith("*") and word[1:].isidentifier():
            terms.append(word)
            continue
        try:
            tree = _expression(word)
        except SyntaxError:
            tree = ast.Constant(None)
        if not _is_arithmetic(tree):
            raise DeclarationError(
                f"shape={text!r}: {word!r} is not a size. Separate axes by spaces, and write each as a name, "
                'a number, a *name, or + - * // % of names and numbers without spaces: "*batch 2*D".'
            )
        terms.append(tree)
        if not isinstance(tree, ast.Constant):
            names |= {node.id: None for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return ShapeSpec(tuple(terms), tuple(names))


@lru_cache(maxsize=4096)
def _expression(word: str) -> ast.expr:
    """Cached by word, since a composite strategy makes a new tuple of numbers for nearly every case."""
    return ast.parse(word, mode="eval").body


def _is_arithmetic(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return type(node.op) in _OPERATORS and _is_arithmetic(node.left) and _is_arithmetic(node.right)
    return isinstance(node, ast.Name) or (isinstance(node, ast.Constant) and type(node.value) is int)


def _evaluate(node: Any, sizes: Mapping[str, int]) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left, sizes), _evaluate(node.right, sizes))
    return sizes[node.id] if isinstance(node, ast.Name) else int(node.value)


def draw_shape(draw: st.DrawFn, scope: Scope, spec: ShapeSpec) -> Shape:
    """Draws a shape, binding the names of `spec` that are still free. The element count is capped by construction."""
    ranges = {name: scope.sizes_of(name) for name in spec.names}
    scope.unseen -= ranges.keys()
    lowest = {name: max(sizes.low, 1) for name, sizes in ranges.items()}

    def room() -> int:
        """By what factor the tensor may still grow."""
        least = nonzero_numel(spec.evaluate(lowest, {}))
        stretch = max((4 * sizes.high // lowest[name] for name, sizes in ranges.items()), default=1)
        now = nonzero_numel(spec.evaluate(lowest | scope.bound, scope.groups))
        in_case = nonzero_numel([*scope.bound.values(), *map(nonzero_numel, scope.groups.values())])
        declared = nonzero_numel([sizes.low for name, sizes in scope.sizes.items() if name in scope.bound])
        budget = max(TENSOR_ELEMENTS, min(least * max(stretch, 16), max(least, _STRETCHED_ELEMENTS)))
        return min(budget // now, CASE_ELEMENTS * declared // in_case)

    for name, sizes in ranges.items():
        if name not in scope.bound:
            outcomes = (BYTE_VALUES, sizes.widest_side) if sizes.widest_side > 1 else (BYTE_VALUES,)
            choose = partial(sizes.choose, room=lowest[name] * room())
            choices = scope.choose(draw, f"size {name}", outcomes, partial(_size_class, choose))
            scope.bound[name] = scope.wanted.get(name, choose(*choices))
    for term in spec.terms:
        if isinstance(term, str) and term not in scope.groups:
            scope.groups[term] = scope.wanted.get(term, _draw_group(draw, scope, term, room()))
    shape = spec.evaluate(scope.bound, scope.groups)
    if min(shape, default=0) < 0:
        reject()  # "N-K" describes no tensor for these sizes.
    return shape


def _size_class(choose: Callable[..., int], *choices: int) -> tuple[int, int | None]:
    size = choose(*choices)
    return integer_class(size), size if size > 1 else None


def _axis_class(sizes: Sizes, is_needed: bool, presence: int, *choices: int) -> tuple[int | None, int | None]:
    return _size_class(sizes.choose, *choices) if is_needed or sometimes(presence, 0.5) is not None else (None, None)


def _draw_group(draw: st.DrawFn, scope: Scope, term: str, room: int) -> Shape:
    ranks, sizes = scope.sizes.get(term, DEFAULT_RANKS), scope.sizes_of(term[1:])
    # As for a single name, a wide declared range raises the budget.
    ceiling = room * max(min(4 * sizes.high, _STRETCHED_ELEMENTS) // TENSOR_ELEMENTS, 1)
    budgets = (*_GROUP_ELEMENTS[:-2], *(max(budget, 2 * sizes.high) for budget in _GROUP_ELEMENTS[-2:]))
    room = min(ceiling, pick(draw(BYTES), budgets), scope.longest or ceiling)
    # Each possible axis is drawn, with a byte for whether it is present. So the shrinker can drop any of them, whereas
    # a rank drawn first would let it drop only the last.
    outcomes = (BYTE_VALUES,) * (3 if sizes.widest_side > 1 else 2)
    slots = [
        scope.choose(draw, f"axis {term}", outcomes, partial(_axis_class, sizes, n < ranks.low))
        for n in range(ranks.high)
    ]
    axes = [slot[1:] for n, slot in enumerate(slots) if n < ranks.low or sometimes(slot[0], 0.5) is not None]
    rank = max(r for r in ranks.values or [len(axes)] if r <= len(axes))
    shape = [sizes.choose(*axis) for axis in axes[:rank]]
    while nonzero_numel(shape) > room and max(shape, default=0) > max(sizes.low, 1):
        axis = shape.index(max(shape))
        smaller = partial(sizes.choose, room=shape[axis] - 1)(*axes[axis])
        shape[axis] = smaller if smaller or sizes.values else 1
    return tuple(shape)


def parse_size(argument: str, given: object) -> ShapeSpec:
    """One axis: a number, a name, or arithmetic of them."""
    spec = parse_shape(given)
    if len(spec.terms) != 1 or isinstance(spec.terms[0], str):
        raise DeclarationError(f'{argument}={given!r} is not one size. Give a number or a name such as "D".')
    return spec


def draw_size(draw: st.DrawFn, scope: Scope, spec: ShapeSpec, low: int = 0, high: int = 1 << 62) -> int:
    """One size from `low` to `high`. An unbound name is drawn there. Any other rejects a case that misses."""
    if isinstance(term := spec.terms[0], ast.Name) and term.id not in scope.bound:
        if (fitting := scope.sizes.get(term.id, DEFAULT_SIZES).within(low, high)) is None:
            reject()
        scope.bound[term.id] = scope.wanted.get(term.id, scope.limited(fitting).choose(draw(BYTES), draw(BYTES)))
    (drawn,) = draw_shape(draw, scope, spec)
    if not low <= drawn <= high:
        reject()
    return drawn


def draw_ordered(draw: st.DrawFn, scope: Scope, smaller: ShapeSpec, larger: ShapeSpec, low: int = 0) -> tuple[int, int]:
    """Two sizes from `low` on, the first at most the second, whichever of them other strategies have bound."""
    if all(name in scope.bound for name in smaller.names):
        first = draw_size(draw, scope, smaller, low)
        return first, draw_size(draw, scope, larger, first)
    least = smaller.evaluate({name: scope.sizes_of(name).low for name in smaller.names} | scope.bound, {})[0]
    second = draw_size(draw, scope, larger, max(least, low))
    return draw_size(draw, scope, smaller, low, second), second


def size(name: str) -> st.SearchStrategy[Any]:
    """The size that `name` has in this case. Arithmetic works as in a shape; a `*name` yields a tuple."""
    spec = parse_shape(name)
    if len(spec.terms) != 1:
        raise DeclarationError(f'size({name!r}) needs exactly one size, such as "D" or "*batch".')
    return _size(spec)


@lru_cache(maxsize=1024)
@st.composite
def _size(draw: st.DrawFn, spec: ShapeSpec) -> int | Shape:
    shape = draw_shape(draw, draw(SCOPE), spec)
    return shape if isinstance(spec.terms[0], str) else shape[0]
