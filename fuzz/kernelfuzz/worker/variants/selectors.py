"""The facts about a case that may select a kernel's variant."""

from collections.abc import Hashable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kernelfuzz.model.case.case import UPSTREAM, Case, leaves
from kernelfuzz.model.case.dtypes import DTYPES
from kernelfuzz.model.case.layout import Layout, row_major
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.strategies.byte_choices import integer_class


class Aspect(int, Enum):
    #: A tensor's dtype and rank, a number's type, or the value of any other argument.
    KIND = auto()
    #: What a wrapper may branch on: contiguity, alignment, `requires_grad`, the results that get a gradient.
    PATH = auto()
    #: What Triton itself tells apart in an integer.
    CLASS = auto()
    #: The class of a tensor's number of elements, and the layout of the upstream gradients.
    DERIVED = auto()
    #: The next power of two, from which block sizes are made.
    BUCKET = auto()
    #: The number itself, which matters where it is a `tl.constexpr`.
    NUMBER = auto()
    STRIDE = auto()


class Selector(NamedTuple):
    label: str
    #: Such as "dtype", or "size -1" for the last axis.
    name: str
    aspect: Aspect


Selectors = dict[Selector, Hashable]


def selectors(case: Case) -> Selectors:
    found: Selectors = {}
    for label, leaf in leaves(case.arguments):
        if isinstance(leaf, Tensor):
            found |= _of_tensor(label, leaf.dtype, leaf.layout, leaf.grad)
        else:
            found |= _of_scalar(label, leaf)
    if any(case.recipe.choices):
        found[Selector(UPSTREAM, "unused", Aspect.PATH)] = case.recipe.unused
        found[Selector(UPSTREAM, "layout", Aspect.DERIVED)] = case.recipe.transforms
    return found


def changes(before: Selectors, after: Selectors) -> list[Selector]:
    changed = [selector for selector, value in after.items() if before.get(selector) != value]
    return [*changed, *before.keys() - after.keys()] if len(before) != len(after) else changed


def _bucket(number: int) -> int:
    return 1 << (abs(number) - 1).bit_length()


def _of_scalar(label: str, value: object) -> Selectors:
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        return {Selector(label, "value", Aspect.KIND): repr(value)}
    number = Selector(label, "value", Aspect.NUMBER)
    if not isinstance(value, int | np.integer):
        return {Selector(label, "type", Aspect.KIND): "float", number: value if value == value else "nan"}
    return {
        Selector(label, "type", Aspect.KIND): "int32" if -(2**31) <= value < 2**31 else "int64",
        Selector(label, "value", Aspect.CLASS): integer_class(int(value)),
        Selector(label, "value", Aspect.BUCKET): _bucket(int(value)),
        number: value,
    }


@lru_cache(maxsize=256)
def _of_tensor(label: str, dtype: str, layout: Layout, grad: bool) -> Selectors:
    is_aligned = layout.offset * DTYPES[dtype].itemsize % 16 == 0
    values: list[Hashable] = [dtype, len(layout.shape), grad, is_aligned, layout.strides == row_major(layout.shape)]
    values += layout.is_far, integer_class(layout.size), _bucket(layout.size)
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        values += integer_class(size), _bucket(size), size, integer_class(stride), stride
    return dict(zip(_tensors_selectors(label, len(layout.shape)), values, strict=True))


@lru_cache(maxsize=1024)
def _tensors_selectors(label: str, rank: int) -> list[Selector]:
    named = [("dtype", Aspect.KIND), ("rank", Aspect.KIND)]
    named += [(name, Aspect.PATH) for name in ("grad", "aligned", "contiguous", "far")]
    named += [("elements", Aspect.DERIVED), ("elements", Aspect.BUCKET)]
    for axis in range(-rank, 0):
        named += [(f"size {axis}", aspect) for aspect in (Aspect.CLASS, Aspect.BUCKET, Aspect.NUMBER)]
        named += [(f"stride {axis}", aspect) for aspect in (Aspect.CLASS, Aspect.STRIDE)]
    return [Selector(label, *each) for each in named]
