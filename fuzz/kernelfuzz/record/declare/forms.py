"""Sorts a function's calls into forms. One declaration describes all calls of a form, and no mixture of two forms."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from kernelfuzz.model.case.case import SameAs
from kernelfuzz.model.case.dtypes import family_of
from kernelfuzz.record.calls import Call, Named, Seen
from kernelfuzz.record.declare.sizes import matches_of, tied_sizes


def forms_of(calls: Sequence[Call]) -> list[list[Call]]:
    """The commonest first."""
    alike = (form for group in _grouped(calls, _outline) for form in _of_like_tensors(group))
    return sorted((form for each in alike for form in _with_steady_ties(each)), key=len, reverse=True)


def _grouped(calls: Iterable[Call], key: Callable[[Call], Hashable]) -> list[list[Call]]:
    groups = defaultdict(list)
    for call in calls:
        groups[key(call)].append(call)
    return [*groups.values()]


def _outline(call: Call) -> Hashable:
    """An integer tensor such as `cu_seqlens` changes what the other sizes mean."""
    fixed = frozenset((label, leaf) for label, leaf in call.leaves.items() if isinstance(leaf, Named | SameAs))
    special = (label for label, each in call.tensors.items() if each.is_on_host or "int" in each.dtype or "[" in label)
    return call.autocast, tuple(call.arguments), fixed, frozenset(special)


def main_dtype(call: Call) -> str | None:
    floats = [each.dtype for each in call.tensors.values() if family_of(each.dtype) == "float"]
    return next((name for name in floats if "float8" not in name), None)


def _of_like_tensors(calls: Sequence[Call]) -> list[list[Call]]:
    """In a form, a tensor has one rank, and either one dtype or that of the call's first float tensor."""
    groups: list[tuple[list[Call], dict[str, set[object]]]] = []
    for call in calls:
        own = {label: _readings(each, main_dtype(call)) for label, each in call.tensors.items()}
        for members, readings in groups:
            if all(readings.get(label, some) & some for label, some in own.items()):
                members.append(call)
                readings |= {label: readings.get(label, some) & some for label, some in own.items()}
                break
        else:
            groups.append(([call], own))
    return [members for members, _ in groups]


def _readings(tensor: Seen, main: str | None) -> set[object]:
    dtypes = ["index" if tensor.dtype in ("int32", "int64") else tensor.dtype, *["main"] * (tensor.dtype == main)]
    return {(len(tensor.shape), tensor.is_on_host, dtype) for dtype in dtypes}


def _with_steady_ties(calls: list[Call]) -> Iterator[list[Call]]:
    for key in _unsteady(calls):
        if len(groups := _grouped(calls, key)) > 1:
            yield from (form for group in groups for form in _with_steady_ties(group))
            return
    yield calls


def _unsteady(calls: Sequence[Call]) -> Iterator[Callable[[Call], Hashable]]:
    """What to tell calls apart by, if a size would be taken as free though something decides it."""
    sizes, numbers = tied_sizes(calls), {id(call): number for number, call in enumerate(calls)}
    always = {label for size in sizes for label, _ in size.places}
    for label in dict.fromkeys(label for call in calls for label in call.tensors if label not in always):
        rank = next(len(call.tensors[label].shape) for call in calls if label in call.tensors)
        if any(len(matches_of(sizes, calls, label, axis)) != 1 for axis in range(rank)):
            yield lambda call, label=label: label in call.tensors  # type: ignore[misc]
    for size in (size for size in sizes if len({*size.seen}) > 1):
        # It equals one axis in some calls and another in the rest, as for a weight that may be transposed or broadcast.
        others = [other for other in sizes if {at for at, _ in other.places} - {at for at, _ in size.places}]
        may_broadcast = size.places[0][0] != sizes[0].places[0][0]
        partners = [
            next((other for other in others if other.seen[number] == value), may_broadcast and value == 1)
            for number, value in enumerate(size.seen)
        ]
        if all(partners):
            yield lambda call, partners=partners: id(partners[numbers[id(call)]])  # type: ignore[misc]
