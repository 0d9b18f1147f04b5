"""Names the sizes of a form's calls, and keeps each relation between them that held in all calls.

A relation that held by chance only narrows the inputs. One that is missed makes invalid ones.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kernelfuzz.record.calls import Call

#: The factors between a size and a packed or grouped one.
_FACTORS = (2, 3, 4, 8, 16, 32, 64, 128, 256)


@dataclass(eq=False)
class Size:
    #: Its value in each call.
    seen: tuple[int, ...]
    #: The labels and axes that have it.
    places: list[tuple[str, int]] = field(default_factory=list)
    name: str = ""
    #: For a size that follows from others: text such as "{}+1", and what goes into it.
    formula: str = ""
    operands: tuple["Size", ...] = ()
    #: For a free size: the multiples of `step` from `low` to `high`, or only `values` if there are any.
    step: int = 1
    low: int = 1
    high: int = 1 << 62
    values: tuple[int, ...] = ()
    #: Whether several axes may stand in its place.
    is_group: bool = False

    @property
    def is_free(self) -> bool:
        return not self.formula and len(self.values) != 1

    @property
    def is_constant(self) -> bool:
        return len({*self.seen}) == 1

    def value(self, at: Mapping["Size", int]) -> int:
        if self.formula:
            return int(eval(self.formula.format(*(each.value(at) for each in self.operands))))
        return at[self] if self.is_free else self.values[0]

    def nearest(self, value: int) -> int:
        """Of the values that it may have, other than 0."""
        if self.values:
            return min(self.values, key=lambda each: abs(each - value))
        return -(-max(min(value, self.high - self.step + 1), self.low, 1) // self.step) * self.step

    def text(self) -> str:
        if not self.formula:
            if not self.is_free:
                return str(self.values[0])
            return "*" * self.is_group + f"{self.step}*" * (self.step > 1 and not self.values) + self.name
        parts = (each.text() for each in self.operands)
        text = self.formula.format(*(f"({part})" if re.search(r"[-+/]", part) else part for part in parts))
        if (whole := re.fullmatch(r"(\d+)\*(\w+)//(\d+)", text)) and int(whole[1]) % int(whole[3]) == 0:
            return f"{int(whole[1]) // int(whole[3])}*{whole[2]}".removeprefix("1*")
        return text if re.search(r"[A-Za-z]", text) else str(eval(text))

    def follow(self, formula: str, operands: tuple["Size", ...]) -> None:
        self.formula, self.operands = formula, operands
        if whole := re.fullmatch(r"\{\}//(\d+)", formula):
            operands[0].step = math.lcm(operands[0].step, int(whole[1]))

    def depends_on(self, other: "Size") -> bool:
        return self is other or any(each.depends_on(other) for each in self.operands)


def tied_sizes(calls: Sequence[Call]) -> list[Size]:
    """One for each set of axes that are equal in all calls, of the tensors that all calls have."""
    sizes: dict[tuple[int, ...], Size] = {}
    for label, tensor in calls[0].tensors.items():
        for axis in range(len(tensor.shape)) if all(label in call.tensors for call in calls) else ():
            seen = tuple(call.tensors[label].shape[axis] for call in calls)
            sizes.setdefault(seen, Size(seen, values=seen[:1] if {*seen} in ({0}, {1}) else ())).places.append(
                (label, axis)
            )
    return [*sizes.values()]


def matches_of(sizes: Sequence[Size], calls: Sequence[Call], label: str, axis: int) -> list[Size]:
    """The sizes that an axis equals in all calls that have its tensor."""
    own = {number: call.tensors[label].shape[axis] for number, call in enumerate(calls) if label in call.tensors}
    return [size for size in sizes if all(size.seen[number] == value for number, value in own.items())]


def formulas_for(
    seen: Sequence[int], sizes: Sequence[Size], *, is_bold: bool
) -> Iterator[tuple[str, tuple[Size, ...]]]:
    """The ways to get these values from `sizes`. Those for `is_bold` often hold by chance among powers of two."""
    sizes = [size for size in sizes if max(size.seen) > 1]
    singles = ["{}+1", "{}//2", "2*{}"]
    if is_bold:
        singles += [text.replace("k", str(k)) for k in _FACTORS[1:] for text in ("{}//k", "k*{}")]
        singles += [f"({{}}+{k - 1})//{k}" for k in _FACTORS] + ["{}-1"]
    neighbours = [pair for pair in itertools.pairwise(sizes) if pair[0].places[:1] and _share_a_tensor(*pair)]
    pairs = [*itertools.combinations(sizes, 2)] if is_bold else neighbours
    candidates = [*(("{}*{}", pair) for pair in pairs), *((text, (size,)) for text in singles for size in sizes)]
    candidates += [(text, pair) for pair in pairs for text in ("{}+{}",) if is_bold]
    for formula, operands in candidates:
        is_exact = not (whole := re.fullmatch(r"\{\}//(\d+)", formula)) or (
            not operands[0].formula and all(value % int(whole[1]) == 0 for value in operands[0].seen)
        )
        rows = {(value, *(each.seen[number] for each in operands)) for number, value in enumerate(seen)}
        if is_exact and all(eval(formula.format(*given)) == value for value, *given in rows):
            yield formula, operands


def _share_a_tensor(first: Size, second: Size) -> bool:
    return bool({label for label, _ in first.places} & {label for label, _ in second.places})


def earlier(size: Size, sizes: Sequence[Size]) -> list[Size]:
    """Those that it may follow from. The axes of the tensor that has it first are taken to be independent."""
    before = [each for each in sizes[: sizes.index(size)] if each.places and not each.depends_on(size)]
    return [each for each in before if size.places and each.places[0][0] != size.places[0][0]]


def relate(sizes: list[Size], calls: Sequence[Call]) -> None:
    """Gives sizes their formulas, and adds the free sizes that those need."""
    for size in [size for size in sizes if size.is_free]:
        if found := next(formulas_for(size.seen, earlier(size, sizes), is_bold=not size.is_constant), None):
            size.follow(*found)
    for one, other in _counterparts(sizes, calls[0]):
        small, large = sorted((one, other), key=lambda size: size.seen)
        pairs = [*zip(small.seen, large.seen, strict=True)]
        if not large.is_free or large.step > 1 or small.depends_on(large) or not min(small.seen):
            continue
        if all(big % little == 0 for little, big in pairs):
            sizes.append(factor := Size(tuple(big // little for little, big in pairs)))
            large.follow("{}*{}", (small, factor))
        elif all(big >= little for little, big in pairs):
            sizes.append(rest := Size(tuple(big - little for little, big in pairs)))
            large.follow("{}+{}", (small, rest))
    for one, other in _near_ones(sizes):
        for small, large in ((one, other), (other, one)):
            gaps = tuple(big - little for little, big in zip(small.seen, large.seen, strict=True))
            if min(gaps) >= -1 and large.is_free and large.step == 1 and not small.depends_on(large):
                sizes.append(rest := Size(tuple(gap - min(*gaps, 0) for gap in gaps)))
                large.follow("{}+{}" + "-1" * (min(gaps) < 0), (small, rest))
                break
    for size in sizes:
        size.low = min(size.low, *size.seen)


def _near_ones(sizes: Sequence[Size]) -> Iterator[tuple[Size, Size]]:
    """Sizes of different tensors that are at most one apart in some calls, and never far apart."""
    for one, other in itertools.combinations([size for size in sizes if size.places and size.is_free], 2):
        pairs = {*zip(one.seen, other.seen, strict=True)}
        is_near = any(abs(a - b) <= 1 < min(a, b) for a, b in pairs) and all(a <= 2 * b <= 4 * a for a, b in pairs)
        if is_near and len(pairs) > 1 and not _share_a_tensor(one, other):
            yield one, other


def _counterparts(sizes: Sequence[Size], call: Call) -> Iterator[tuple[Size, Size]]:
    """The sizes at one axis of two tensors that agree in their last, such as the heads of queries and of keys."""
    at = {place: size for size in sizes for place in size.places}
    ranks = {label: len(call.tensors[label].shape) for label, _ in at}
    for first, second in itertools.combinations(ranks, 2):
        if (rank := ranks[first]) == ranks[second] > 2:
            pairs = [(at[first, axis], at[second, axis]) for axis in range(rank)]
            if pairs[-1][0] is pairs[-1][1] and (rank == 3 or pairs[0][0] is pairs[0][1]):
                yield from (pair for pair in pairs[1:] if pair[0] is not pair[1] and all(max(s.seen) > 1 for s in pair))
