"""Finds which sizes of a sample can change, and which must change together, by asking torch."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import torch

from kernelfuzz.aten.overload import Overload
from kernelfuzz.aten.semantics import is_dim, is_internal
from kernelfuzz.model.case.case import Arguments, argument_of, leaves, map_leaves

#: A tensor's label and axis, or an integer's label and None.
Place = tuple[str, int | None]
#: The most subsets of equal sizes that are tried, before all of them together.
_MAX_SUBSETS = 48


@dataclass(frozen=True)
class FreeSize:
    """The places hold `factor * n + offset`, for any n from 1."""

    places: tuple[Place, ...]
    factor: int = 1
    offset: int = 0
    #: Whether a result grows faster than it does.
    is_steep: bool = False

    def expression(self, name: str) -> str:
        return f"{self.factor}*" * (self.factor > 1) + name + f"+{self.offset}" * (self.offset > 0)


def resized(arguments: Arguments, sizes: Mapping[Place, int]) -> Arguments:
    """A tensor whose shape changes is filled with its first value, or with zeros if those may be indices."""

    def convert(label: str, leaf: object) -> object:
        if not isinstance(leaf, torch.Tensor):
            return sizes.get((label, None), leaf)
        shape = tuple(sizes.get((label, axis), size) for axis, size in enumerate(leaf.shape))
        is_index = leaf.dtype in (torch.int64, torch.int32) and has_floats
        if is_index or shape != leaf.shape:
            return leaf.new_full(shape, 0 if is_index else next((v for v in leaf.flatten()[:8].tolist() if v), 1))
        return leaf

    has_floats = any(isinstance(leaf, torch.Tensor) and leaf.is_floating_point() for _, leaf in leaves(arguments))
    converted: Arguments = map_leaves(convert, arguments)
    return converted


def at_sizes(arguments: Arguments, free: Collection[FreeSize], numbers: Iterator[int]) -> Arguments:
    pairs = zip(free, numbers, strict=False)
    return resized(arguments, {place: each.factor * n + each.offset for each, n in pairs for place in each.places})


def apart(arguments: Arguments, free: Collection[FreeSize]) -> Arguments:
    """With sizes that all differ, so that torch accepts nothing by coincidence."""
    return at_sizes(arguments, free, itertools.count(7))


def free_sizes(overload: Overload, arguments: Arguments, fixed: Collection[str]) -> list[FreeSize]:
    """`fixed` has the labels of the tensors that keep their values, and so their shapes."""
    by_size, free = _places(overload, arguments, fixed), list[FreeSize]()
    tensors = [leaf for _, leaf in leaves(arguments) if isinstance(leaf, torch.Tensor)]
    large = 2 * max([*by_size, 4]) + 3
    # An internal overload may not check one tensor against another, and would then read out of bounds.
    may_split = len(tensors) < 2 or not is_internal(overload)
    for size, places in by_size.items():
        left = set(places)
        for group in _subsets(places) if may_split else [tuple(places)]:
            is_own = not tensors or any(axis is not None for _, axis in group)
            if is_own and left.issuperset(group) and (found := _freed(overload, arguments, group, size, large)):
                free.append(found)
                left -= set(group)
    kept: list[FreeSize] = []
    for each in free:
        trials = (itertools.count(7), itertools.repeat(1))
        kept += [each] * all(overload.accepts(at_sizes(arguments, [*kept, each], numbers)) for numbers in trials)
    return kept


def _places(overload: Overload, arguments: Arguments, fixed: Collection[str]) -> dict[int, list[Place]]:
    """Sizes of 0 and 1 stay, since a sample has them for their own sake."""
    by_size, types = defaultdict[int, list[Place]](list), {each.name: each.type for each in overload.parameters}
    for label, leaf in leaves(arguments):
        name = argument_of(label)
        if isinstance(leaf, torch.Tensor) and label not in fixed:
            for axis, size in enumerate(leaf.shape):
                by_size[size].append((label, axis))
        elif type(leaf) is int and ("SymInt" in types[name] or name in ("steps", "size")) and not is_dim(name):
            by_size[leaf].append((label, None))
    return {size: places for size, places in by_size.items() if size > 1}


def _subsets(places: list[Place]) -> list[tuple[Place, ...]]:
    """Smallest first."""
    subsets = (each for count in range(1, len(places)) for each in itertools.combinations(places, count))
    return [*itertools.islice(subsets, _MAX_SUBSETS), tuple(places)]


def _freed(
    overload: Overload, arguments: Arguments, group: tuple[Place, ...], size: int, large: int
) -> FreeSize | None:
    def result_at(length: int) -> object:
        return overload.attempt(resized(arguments, dict.fromkeys(group, length)))

    for factor in dict.fromkeys((1, 2, size)):
        if size % factor or isinstance(grown := result_at(factor * large), Exception):
            continue
        found = FreeSize(group, factor, size - factor if isinstance(result_at(factor), Exception) else 0)
        limit = 1.5 * _elements(overload.attempt(arguments)) * factor * large / size
        return replace(found, is_steep=_elements(grown) > limit)
    return None


def _elements(result: object) -> int:
    return sum(leaf.numel() for _, leaf in leaves(result) if isinstance(leaf, torch.Tensor))
