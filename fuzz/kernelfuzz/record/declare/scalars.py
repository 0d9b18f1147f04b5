"""Ties the integer arguments of a form's calls to its sizes, and keeps the sizes within what the others allow."""

import itertools
import math
import re
from collections.abc import Sequence

from kernelfuzz.record.calls import Call
from kernelfuzz.record.declare.sizes import Size, formulas_for

_AXIS = re.compile(r"(^|[._])(dims?\d?|ax[ie]s)(\[\d\])?$", re.IGNORECASE)
_UNRELATED = re.compile(r"seed|ignore|pad(ding)?_?(id|idx|index|value)|warps|stages|mode|version", re.IGNORECASE)
_TILE = re.compile(r"block|chunk|tile", re.IGNORECASE)
_DIVISOR = re.compile(r"group|head|page|factor", re.IGNORECASE)
#: An integer that is only in proportion to an axis may be an option, as the bits of a packed weight are.
_SCALED = re.compile(r"\{\}//(?!2$)\d+|(?!2\*)\d+\*\{\}")
#: Where a part of an axis begins. Its length has to fit behind it.
STARTS = re.compile(r"start|begin|offset|(^|_)pos$", re.IGNORECASE)
#: An integer up to this that is named like an axis is one, and no size.
_MAX_AXIS = 4


def integers_of(calls: Sequence[Call]) -> dict[str, tuple[int | None, ...]]:
    """By label, the value in each call of an argument that may have to do with a size."""
    labels = dict.fromkeys(label for call in calls for label, leaf in call.leaves.items() if type(leaf) is int)
    columns = {at: tuple(leaf if type(leaf := call.leaves.get(at)) is int else None for call in calls) for at in labels}
    return {at: seen for at, seen in columns.items() if not (_UNRELATED.search(at) or is_axis(at, seen))}


def is_axis(label: str, seen: Sequence[object]) -> bool:
    return bool(_AXIS.search(label)) and all(not isinstance(each, int) or each <= _MAX_AXIS for each in seen)


def tie_integers(calls: Sequence[Call], sizes: list[Size], taken: Sequence[str]) -> dict[str, Size]:
    """By label, the size that an integer is. Those in `taken` have theirs. It adds to `sizes`, and narrows them."""
    tied: dict[str, Size] = {}
    columns = {label: seen for label, seen in integers_of(calls).items() if label not in taken}
    for label, column in columns.items():
        given = {number: value for number, value in enumerate(column) if value is not None}
        if max(given.values()) > 1 and (size := _size_of(label, given, sizes, len(calls))):
            tied[label] = size
    for label, column in columns.items():
        for size in sizes if label not in tied else ():
            pairs = [(value, own) for value, own in zip(column, size.seen, strict=True) if value and value > 1]
            if pairs and size.places:
                _keep_order(label, size, pairs)
        if label not in tied and STARTS.search(label):
            _keep_room([value or 0 for value in column], sizes)
    _freeze_sums(calls, sizes)
    return tied


def _keep_room(starts: list[int], sizes: Sequence[Size]) -> None:
    for part, whole in itertools.permutations([size for size in sizes if size.places], 2):
        fits = all(start + own <= room for start, own, room in zip(starts, part.seen, whole.seen, strict=True))
        if fits and max(starts) > 0:
            _raise_low(whole, max(whole.seen))
            part.high = min(part.high, max(whole.seen) - max(starts))


def _size_of(label: str, given: dict[int, int], sizes: list[Size], count: int) -> Size | None:
    if same := next((size for size in sizes if all(size.seen[n] == value for n, value in given.items())), None):
        return _dividing(same, sizes) if _DIVISOR.search(label) and "dim" not in label and same.is_free else same
    if len(given) < count or min(given.values()) < 1 or _TILE.search(label):
        return None
    own = Size(tuple(given.values()))
    axes = [size for size in sizes if size.places]
    if own.is_constant and (formula := next(formulas_for(own.seen, axes, is_bold=False), None)):
        formula = formula if formula[0] == "{}*{}" else None
    elif not own.is_constant:
        formula = next(formulas_for(own.seen, axes, is_bold=True), None)
    if not formula and len(axes) > 2 and own.seen == tuple(map(math.prod, zip(*(s.seen for s in axes), strict=True))):
        formula = "*".join(["{}"] * len(axes)), tuple(axes)
    if formula:
        own.follow(*formula)
        if _SCALED.fullmatch(own.formula) and (axis := own.operands[0]).is_free:
            axis.values = tuple(sorted({*axis.seen}))
        return own
    if not (_DIVISOR.search(label) and (divided := _divided(own, sizes))):
        return None
    if own.is_constant:
        for size in divided:
            size.step = math.lcm(size.step, own.seen[0])
        return None
    sizes.append(own)
    return _dividing(own, sizes)


def _divided(divisor: Size, sizes: Sequence[Size]) -> list[Size]:
    free = (size for size in sizes if size.places and size.is_free and size is not divisor and size.step == 1)
    return [size for size in free if all(b and a % b == 0 for a, b in zip(size.seen, divisor.seen, strict=True))]


def _dividing(divisor: Size, sizes: list[Size]) -> Size:
    for size in _divided(divisor, sizes):
        sizes.append(rest := Size(tuple(a // b for a, b in zip(size.seen, divisor.seen, strict=True))))
        size.follow("{}*{}", (divisor, rest))
    return divisor


def _keep_order(label: str, size: Size, pairs: list[tuple[int, int]]) -> None:
    """A `k` may have to be within a size, and a size within a block. A kernel must cope with a last, partial block."""
    if all(value <= own for value, own in pairs) and not (_TILE.search(label) or _DIVISOR.search(label)):
        _raise_low(size, max(value for value, _ in pairs))
    elif all(value >= own for value, own in pairs) and size.is_free:
        size.high = min(size.high, *(value for value, _ in pairs))


def _raise_low(size: Size, low: int) -> None:
    if size.is_free:
        size.low = max(size.low, low)
    for operand in size.operands:
        _raise_low(operand, min(min(operand.seen), low))


def _freeze_sums(calls: Sequence[Call], sizes: Sequence[Size]) -> None:
    """A list of integers may split an axis, or half of it, into sections."""
    for name in calls[0].arguments:
        lists = [call.arguments[name] for call in calls]
        if all(isinstance(each, list | tuple) and len(each) > 1 and {*map(type, each)} == {int} for each in lists):
            for size in sizes:
                if any(size.seen == tuple(factor * sum(each) for each in lists) for factor in (1, 2)):
                    freeze(size)


def freeze(size: Size) -> None:
    """At its value in the first call. Calls that have another are then dropped."""
    size.values = size.seen[:1]
    for operand in size.operands:
        freeze(operand)
