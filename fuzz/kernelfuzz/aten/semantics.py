"""What torch's schemas do not say: where it leaves an answer open, and which overloads are for its own use."""

import re

import torch

from kernelfuzz.aten.overload import Overload, all_overloads
from kernelfuzz.model.case.case import Arguments

_UNDEFINED = re.compile(r"(^|_)(empty|resize)(_|$)")
#: These depend on strides, and a reference gets contiguous copies.
_READS_LAYOUT = re.compile(r"as_strided|^(_unsafe_)?view$|_reshape_alias|^set$|^is_(set_to|contiguous)$")
_NOT_UNIQUE = re.compile(r"(^|_)(eig|eigh|eigvals|svd|qr|geqrf|lu|ldl|lstsq)(_|$)")
_WRITES_BY_INDEX = re.compile(r"^_?(unsafe_)?(scatter|put|index_put(_impl)?|index_copy|max_unpool\dd)$")
_DIM = re.compile(r"(start_|end_)?dims?\d?|dimension|axis\d?")


def why_no_reference(overload: Overload) -> str | None:
    if _UNDEFINED.search(overload.family):
        return "torch leaves its values undefined"
    if _READS_LAYOUT.search(overload.family):
        return "its result depends on the strides"
    if _NOT_UNIQUE.search(overload.family):
        return "it has many right answers"
    if overload.outs and torch.Tag.dynamic_output_shape in overload.function.tags:
        return "the shape of its out= depends on the values"
    return None


def is_internal(overload: Overload) -> bool:
    """Whether torch calls it only with arguments that it has checked, and keeps its further results for backward.

    Those results differ between torch's own devices.
    """
    return re.search(r"^_[^_]|^native_|_forward$", overload.family) is not None


def needs_distinct_indices(overload: Overload, arguments: Arguments) -> bool:
    """Whether two equal indices would write to one element, in an order that torch leaves open."""
    return bool(_WRITES_BY_INDEX.match(overload.family)) and not (arguments.get("accumulate") or "reduce" in arguments)


def asks_for_sparse(arguments: Arguments) -> bool:
    return any(name.startswith("sparse") and value is True for name, value in arguments.items())


def is_dim(name: str) -> bool:
    return _DIM.fullmatch(name) is not None


def is_backward(overload: Overload) -> bool:
    return "_backward" in overload.base


def possible_forwards(backward: Overload) -> list[Overload]:
    """By name, the overloads whose gradient it may compute."""
    stem = backward.base.partition("_backward")[0]
    bases = [stem, f"{stem}_forward", f"{stem}_with_indices", stem.rpartition("_")[0]]
    return [each for base in bases for each in all_overloads().values() if each.base == base and not each.written]
