"""Computes a case's features, by aspect. Triggers are conditions on them, so corpus files hold their names."""

import itertools
import math
from collections import defaultdict
from typing import Any, Literal, NamedTuple

import numpy as np

from kernelfuzz.model.case.case import Case, SameAs, leaves
from kernelfuzz.model.case.dtypes import DTYPES, family_of
from kernelfuzz.model.case.layout import row_major
from kernelfuzz.model.case.tensor import Tensor, values_of

Category = Literal["strides", "offset", "values", "type", "argument", "backward", "config", "dtype", "size"]
#: A bool says whether the feature's name is a true statement. A value that is not a number is stored as its text.
Value = bool | int | float | str


class Aspect(NamedTuple):
    """A part of a case that an experiment can change."""

    category: Category
    #: A tensor's label, or the name of an argument, an autotuned kernel or a way to run backward.
    name: str = ""


SIZE, DTYPE = Aspect("size"), Aspect("dtype")
FROZEN, UNUSED, TWICE = (Aspect("backward", name) for name in ("frozen inputs", "unused results", "retain_graph"))
#: Within an aspect, the feature with the plainest wording comes first.
Features = dict[Aspect, dict[str, Value]]

_TRANSFORMS = {
    "stepped": "is stepped",
    "padded": "is padded",
    "permuted": "is permuted",
    "broadcast": "is broadcast",
    "overlapping": "is self-overlapping",
    "unit-strides": "has an unusual stride on an axis of size 1",
    "far": "is far",
}
#: For a statement about a tensor's layout, after its label, the next wider one.
_WIDER = {
    **dict.fromkeys((" is broadcast", " is self-overlapping"), " has a repeated address"),
    **dict.fromkeys((" has a repeated address", " is stepped", " is padded", " is far"), " has a gap or overlap"),
    **dict.fromkeys((" has a gap or overlap", " is permuted"), " is not contiguous"),
    **dict.fromkeys((" is not contiguous", f" {_TRANSFORMS['unit-strides']}"), ".stride() is not row-major"),
}
#: Shapes are compared pairwise among the first this many tensors, since the number of pairs grows quadratically.
_PAIRED = 4
#: Products are taken among this many named sizes, whose subsets grow exponentially. One below `_LARGE_PRODUCT` is left
#: out, so that a trigger that small cases can meet never names a feature which they lack.
_MULTIPLIED, _LARGE_PRODUCT = 6, 1 << 15


def features(case: Case) -> Features:
    found: Features = defaultdict(dict)
    tensors = case.tensors()
    if case.sizes:
        found[SIZE] = _products(case.sizes)
    for label, tensor in tensors.items():
        found[DTYPE][f"{label}.dtype"] = tensor.dtype
        found[SIZE] |= _sizes(label, tensor)
        found[Aspect("strides", label)] = _strides(label, tensor)
        found[Aspect("offset", label)] = {
            f"{label}.storage_offset()": tensor.layout.offset,
            f"{label} is aligned to 16 bytes": tensor.layout.offset * DTYPES[tensor.dtype].itemsize % 16 == 0,
        }
        found[Aspect("values", label)] = _values(label, tensor)
    for first, second in itertools.combinations(list(tensors)[:_PAIRED], 2):
        found[SIZE][f"{first}.shape == {second}.shape"] = tensors[first].shape == tensors[second].shape
    for name, value in case.arguments.items():
        found[Aspect("type", name)], found[Aspect("argument", name)] = _types(name, value), _argument(name, value)
    for kernel, config in case.configs.items():
        found[Aspect("config", kernel)] = {f"{kernel}'s {key}": _value(value) for key, value in config.items()}
    if inputs := [label for label, tensor in tensors.items() if tensor.wants_gradient or label in case.frozen]:
        found[FROZEN] = {f"{label} requires grad": label not in case.frozen for label in inputs}
        found[TWICE] = {"backward runs twice": case.retains_graph}
    for trap, is_there in case.traps.items():
        found[Aspect("argument", trap.value)] = {f"the case has {trap.words}": is_there}
    if case.upstream:
        found[UNUSED] = {"len(upstream)": len(case.upstream)}
    return dict(found)


def contiguity(label: str) -> str:
    return f"{label} is contiguous"


def row_majority(label: str) -> str:
    """The name of a feature that, unlike contiguity, requires the usual strides on axes of size 1 too."""
    return f"{label}.stride() is row-major"


def implied_by(statement: str, label: str) -> set[str]:
    """The statement, and what follows from it about the layout of the tensor with this label."""
    wider = _WIDER.get(statement.removeprefix(label))
    return {statement, *(implied_by(label + wider, label) if wider else ())}


def lengths(label: str, tensor: Tensor) -> dict[str, Value]:
    return {f"{label}.size({axis})": tensor.shape[axis] for axis in range(-1, -len(tensor.shape) - 1, -1)}


def _sizes(label: str, tensor: Tensor) -> dict[str, Value]:
    shape = tensor.shape
    sizes = {f"{label}.numel()": tensor.layout.size, **lengths(label, tensor), f"{label}.ndim": len(shape)}
    if shape:
        sizes |= {f"{label}.size(0)": shape[0], f"{label}.shape[:-1].numel()": math.prod(shape[:-1])}
        sizes[f"max({label}.shape)"] = max(shape)
        sizes[f"{label}.size(-1) * {label}.element_size()"] = shape[-1] * DTYPES[tensor.dtype].itemsize
    if len(shape) > 1:
        sizes[f"{label}.size(-2) - {label}.size(-1)"] = shape[-2] - shape[-1]
    return sizes


def _products(sizes: dict[str, int]) -> dict[str, Value]:
    """The large products of named sizes. They stand for grids, results and workspaces, which a case does not hold."""
    names = sorted(sizes)[:_MULTIPLIED]
    subsets = (subset for count in range(len(names), 1, -1) for subset in itertools.combinations(names, count))
    products = {
        " * ".join(name.lstrip("*") for name in each): math.prod(map(sizes.__getitem__, each)) for each in subsets
    }
    return {name: product for name, product in products.items() if product >= _LARGE_PRODUCT}


def _strides(label: str, tensor: Tensor) -> dict[str, Value]:
    layout, transforms, itemsize = tensor.layout, tensor.layout.transforms(), DTYPES[tensor.dtype].itemsize
    axes = range(-1, -len(layout.shape) - 1, -1)
    strides: dict[str, Value] = {f"{label}.stride({axis})": layout.strides[axis] for axis in axes}
    strides[contiguity(label)] = not transforms - {"offset", "unit-strides"}
    # All that matters to a kernel which takes the elements in any order, as a full reduction does.
    strides[f"{label} has a gap or overlap"] = bool(transforms - {"offset", "unit-strides", "permuted"})
    strides[f"{label} has a repeated address"] = bool(transforms & {"broadcast", "overlapping"})
    strides[row_majority(label)] = layout.strides == row_major(layout.shape)
    for axis in axes[1:]:
        strides[f"{label}.stride({axis}) * {label}.element_size()"] = layout.strides[axis] * itemsize
        is_packed = layout.strides[axis] == layout.shape[axis + 1] * layout.strides[axis + 1]
        strides[f"{label}.stride({axis}) == {label}.size({axis + 1}) * {label}.stride({axis + 1})"] = is_packed
    return strides | {f"{label} {words}": name in transforms for name, words in _TRANSFORMS.items()}


def _values(label: str, tensor: Tensor) -> dict[str, Value]:
    if not tensor.layout.size or not isinstance(tensor.data, bytes):
        return {}
    values = values_of(tensor).astype(np.float64)
    rows = values.reshape(-1, (1, *tensor.shape)[-1])
    finite = rows[np.isfinite(rows)]
    tops = rows.max(-1, keepdims=True)
    facts = {
        f"{label} has a NaN": np.isnan(rows).any(),
        f"{label} has an infinity": np.isinf(rows).any(),
        f"{label} has a -inf": np.isneginf(rows).any(),
        f"{label} has a negative value": (rows < 0).any(),
        f"{label} has a row that is all negative": (tops < 0).any(),
        f"{label} has a positive value": (rows > 0).any(),
        f"{label} has a row that is all positive": (rows > 0).all(-1).any(),
        f"{label} has a zero": (rows == 0).any(),
        f"{label} is all zeros": not rows.any(),
        f"{label} is constant": rows.size > 1 and (rows == rows[0, 0]).all(),
        **{
            f"{label} is constant along dim {axis}": values.shape[axis] > 1 and (values == values.take([0], axis)).all()
            for axis in (-1, -2)[: values.ndim * (values.ndim > 1)]
        },
        f"{label} has a constant row": (rows == tops).all(-1).any(),
        f"{label} has a tie for a row's maximum": ((rows == tops).sum(-1) > 1).any(),
        f"{label} has a repeated value": len(np.unique(finite)) < len(finite),
        f"{label} has a fraction": (finite != np.rint(finite)).any(),
    }
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    extremes = {f"{label}.abs().max()": max(-low, high), f"{label}.max()": high, f"{label}.min()": low}
    number = float if family_of(tensor.dtype) == "float" else int
    if number is int and values.ndim == 1 and values.size > 1 and (lengths := np.diff(values)).min() >= 0:
        extremes[f"{label}.diff().max()"] = lengths.max()  # Offsets: the longest segment.
    return {name: bool(fact) for name, fact in facts.items()} | {name: number(n) for name, n in extremes.items()}


def _types(name: str, value: object) -> dict[str, Value]:
    def form(leaf: object) -> str:
        if isinstance(leaf, Tensor | SameAs):
            return "Tensor"
        return "NumPy scalar" if isinstance(leaf, np.generic) else "plain"

    forms = {form(leaf) for _, leaf in leaves(value)}
    verb = "has" if isinstance(value, list | tuple | dict) else "is"
    types: dict[str, Value] = {
        f"{name} {verb} a tensor": "Tensor" in forms,
        f"{name} {verb} a NumPy scalar": "NumPy scalar" in forms,
        f"{name} {verb} a tensor or NumPy scalar": bool(forms - {"plain"}),
    }
    if "Tensor" in forms:
        types[f"{name} {verb} an alias"] = any(isinstance(leaf, SameAs) for _, leaf in leaves(value))
    return types | {f"{name} is a tuple": isinstance(value, tuple)} if verb == "has" else types


def _argument(name: str, value: object) -> dict[str, Value]:
    parts = {label: _value(leaf) for label, leaf in leaves(value, name) if not _is_data(leaf)}
    numbers = [part for part in parts.values() if not isinstance(part, str)]
    if isinstance(value, list | tuple | dict):
        extremes = {f"min({name})": min(numbers), f"max({name})": max(numbers)} if numbers else {}
        return {f"len({name})": len(value)} | parts | extremes
    parts[f"{name} is None"] = value is None
    if not numbers:
        return parts
    with np.errstate(over="ignore"):
        is_exact = abs(numbers[0]) < 2**128 and float(np.float32(numbers[0])) == numbers[0]
    return parts | {
        f"{name} is exact in float32": is_exact,
        f"{name} is a whole number": numbers[0] == int(numbers[0]),
        f"abs({name})": abs(numbers[0]),
    }


def _is_data(leaf: object) -> bool:
    """Whether the leaf is a tensor of data. A tensor of one integer is not: it may stand for that integer."""
    if isinstance(leaf, SameAs):
        return True
    return isinstance(leaf, Tensor) and (leaf.shape not in ((), (1,)) or family_of(leaf.dtype) != "integer")


def _value(leaf: Any) -> Value:
    if isinstance(leaf, Tensor):
        leaf = values_of(leaf).flat[0]
    leaf = leaf.item() if isinstance(leaf, np.generic) else leaf
    is_number = type(leaf) is int or (type(leaf) is float and math.isfinite(leaf))
    return leaf if is_number else repr(leaf)
