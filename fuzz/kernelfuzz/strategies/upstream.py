"""Draws how backward is run. The upstream gradients' shapes show only in a run, so a case holds a recipe for them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from hypothesis import strategies as st

from kernelfuzz.model.case.case import Case, Recipe
from kernelfuzz.model.case.layout import Layout, Shape
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.strategies.byte_choices import BYTE_VALUES, BYTES, pick, sometimes
from kernelfuzz.strategies.drawn import DrawnTensor, Freedom
from kernelfuzz.strategies.fills import fill_from, large_layouts
from kernelfuzz.strategies.layouts import SELF_OVERLAPPING, arrange, draw_transforms, may_overlap
from kernelfuzz.strategies.scope import Scope
from kernelfuzz.strategies.shapes import TENSOR_ELEMENTS
from kernelfuzz.strategies.values import NORMAL_BYTE, Domain, domain_of, values_from

#: Real upstream gradients are small. With the inputs' ±1000, correct float16 backward passes would overflow.
_BOUND = 4.0
#: `y.sum().backward()` sends one value with stride 0 on every axis, and `y.sum(-1)` on the last. These are codes of the
#: `broadcast` transform; None keeps the transforms that were drawn.
_EVERY_AXIS, _LAST_AXIS = -1, 0
_REDUCTIONS = (*[None] * 5, _LAST_AXIS, _EVERY_AXIS, _EVERY_AXIS)
#: Stands in for the result's unknown shape while transforms are drawn. Every transform takes effect on it.
_SOME_SHAPE = (3, 1, 3)
#: The shares of cases with frozen inputs, with unused results, and with a second backward pass. Each is large enough to
#: come up in a short run, and together they leave half of the cases as they are declared.
_FROZEN_SHARE, _UNUSED_SHARE, _TWICE_SHARE = 0.2, 0.25, 0.2
#: A set of inputs or results is drawn as this many bits, which repeat if there are more.
_BITS = 5


def with_plain_noise(recipe: Recipe, seed: int) -> Recipe:
    """The recipe with normal noise for values, in which no error hides."""
    return replace(recipe, choices=(NORMAL_BYTE, 0, seed))


def upstream_layouts(layouts: tuple[str, ...], *, is_written: bool) -> tuple[str, ...]:
    """The layouts that upstream gradients may have. One that the op writes to must not overlap itself."""
    return tuple(name for name in layouts if not (is_written and name in SELF_OVERLAPPING)) or ("contiguous",)


def with_backward(draw: st.DrawFn, scope: Scope, case: Case, layouts: tuple[str, ...]) -> Case:
    """The case as training may use it: with a recipe, and if small, maybe with frozen inputs or a second pass."""
    case = replace(case, recipe=_draw_recipe(draw, scope, layouts))
    is_small = not (scope.is_aimed or case.is_large)
    if (code := sometimes(draw(BYTES), _FROZEN_SHARE)) is not None and is_small:
        inputs = [label for label, tensor in case.tensors().items() if tensor.wants_gradient]
        # Mostly one input is frozen or one is not, which is where `needs_input_grad` is asked about the wrong one.
        one, others = (
            [inputs[code // 3 % len(inputs)]],
            [at for n, at in enumerate(inputs) if n != code // 3 % len(inputs)],
        )
        frozen = (one, others, _members(inputs, code))[code % 3]
        case = case.map(lambda at, leaf: replace(leaf, grad=False) if at in frozen else leaf)
        case = replace(case, frozen=tuple(frozen))
    is_twice = sometimes(draw(BYTES), _TWICE_SHARE) is not None
    return replace(case, retains_graph=is_twice and case.wants_gradients and is_small)


def _members(labels: list[str], bits: int) -> list[str]:
    return [label for number, label in enumerate(labels) if bits >> number % _BITS & 1]


def _draw_recipe(draw: st.DrawFn, scope: Scope, layouts: tuple[str, ...]) -> Recipe:
    """A small case ignores `scope.plain`, since in training contiguous inputs often meet a strided gradient."""
    layouts = large_layouts(layouts) if scope.is_aimed else layouts
    transforms = draw_transforms(
        draw, scope if scope.is_aimed else replace(scope, plain=False), _SOME_SHAPE, layouts
    ).transforms
    reduction = pick(draw(BYTES), _REDUCTIONS)
    if reduction is not None and "broadcast" in layouts:
        transforms = {"broadcast": reduction}
    pattern, structure, seed = scope.choose(draw, "values", (BYTE_VALUES,) * 3)
    code = sometimes(draw(BYTES), _UNUSED_SHARE)
    unused = 0 if code is None else code % ((1 << _BITS) - 1) + 1
    return Recipe(
        tuple(transforms.items()), (pattern, structure, seed), unused=unused, for_long_sums=scope.for_long_sums
    )


def _domain(dtype: str) -> Domain:
    return domain_of(dtype, -_BOUND, _BOUND, False, False)


def upstream_for(case: Case, forms: Mapping[str, tuple[Shape, str]]) -> dict[str, Tensor]:
    """The case's own upstream gradients if they fit results of these shapes and dtypes, and else its recipe's."""
    if case.upstream and all(forms.get(label) == (own.shape, own.dtype) for label, own in case.upstream.items()):
        return case.upstream
    labels, unused = [*forms], case.recipe.unused
    used = _members(labels, ~unused) or [labels[unused // 4 % len(labels)]]
    make = partial(_filled_from, is_large=case.is_large) if case.is_large or case.sizes else upstream_from
    return {label: make(case.recipe, labels.index(label), *forms[label]) for label in used}


def upstream_from(recipe: Recipe, position: int, shape: Shape, dtype: str) -> Tensor:
    """The gradient for the result at `position`. All zeros would check nothing, so they are replaced by ones."""
    transforms, (pattern, structure, seed) = dict(recipe.transforms), recipe.choices
    is_scalar = transforms.get("broadcast") == _EVERY_AXIS
    layout = Layout(shape, (0,) * len(shape)) if is_scalar else arrange(shape, transforms)
    values = values_from(_domain(dtype), shape, pattern, structure, (seed, position))
    if may_overlap(transforms):
        values = layout.as_stored(values)
    values = values if values.astype(np.float32).any() else np.ones_like(values)
    return Tensor.of(values, layout if recipe.is_laid_out else None)


def _filled_from(recipe: Recipe, position: int, shape: Shape, dtype: str, *, is_large: bool) -> Tensor:
    """As `upstream_from`, with a recipe's values. They are spelt out unless both the case and the result are large."""
    kept = large_layouts((*dict(recipe.transforms), "contiguous"))
    layout = arrange(shape, {name: code for name, code in recipe.transforms if name in kept})
    pattern, structure, seed = recipe.choices
    fill = fill_from(_domain(dtype), layout, pattern, structure, seed + position, for_long_sums=recipe.for_long_sums)
    tensor = Tensor(dtype, layout, fill)
    if is_large and layout.size > TENSOR_ELEMENTS:
        return tensor
    return Tensor.of(tensor.numpy(), layout if recipe.is_laid_out else None)


def with_free_upstream(case: Case, layouts: tuple[str, ...]) -> Case:
    """The case with upstream gradients that the shrinker may change."""

    def freedom(tensor: Tensor) -> Freedom:
        is_literal = isinstance(tensor.data, bytes)
        return Freedom(_domain(tensor.dtype), layouts) if is_literal else Freedom(None, large_layouts(layouts))

    free: dict[str, Tensor] = {
        label: DrawnTensor(tensor.dtype, tensor.layout, tensor.data, False, freedom(tensor))
        for label, tensor in case.upstream.items()
    }
    return replace(case, upstream=free)
