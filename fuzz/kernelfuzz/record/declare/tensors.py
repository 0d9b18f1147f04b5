"""Chooses a strategy for each tensor of a form, from its values: data, a mask, indices, lengths or offsets."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

from kernelfuzz.model.case.dtypes import family_of, float_info
from kernelfuzz.record.calls import Call, Integers, Seen
from kernelfuzz.record.declare.forms import main_dtype
from kernelfuzz.record.declare.scalars import STARTS, integers_of
from kernelfuzz.record.declare.sizes import Size, matches_of

#: The layouts of a tensor that is kept in a buffer of its own or in a flat one, as a parameter is.
DENSE = ["contiguous", "offset"]
_LENGTHS = re.compile(r"len|count|size", re.IGNORECASE)
_MAY_REPEAT = re.compile(r"label|target|token|input_ids|len|count|size|pos", re.IGNORECASE)
_MARKS_PADDING = re.compile(r"ignore|pad", re.IGNORECASE)
#: Indices that come this near to a size are taken to count along it.
_TIGHT = 0.75
#: Values below this that come near no size may be codes, such as zero points, and are not drawn any larger.
_SMALL_CODE = 256


@dataclass
class Slot:
    """A call of one of `kf`'s strategies. Sizes may be among its arguments."""

    strategy: str
    shape: list[Size]
    options: dict[str, Any] = field(default_factory=dict)
    #: What it takes in place of the shape.
    first: Any = None


class Unexplained(Exception):
    """The values of the integer tensor with this label follow a rule that no strategy has."""


def slot_for(
    label: str, calls: Sequence[Call], sizes: list[Size], tied: dict[str, Size], *, is_written: bool, as_seen: bool
) -> Slot:
    """With `as_seen`, integers that are no mere data keep the values of the only call."""
    seen = [call.tensors[label] for call in calls if label in call.tensors]
    shape = [matches_of(sizes, calls, label, axis)[0] for axis in range(len(seen[0].shape))]
    dtypes = sorted({each.dtype for each in seen})
    follows = all(call.tensors[label].dtype == main_dtype(call) for call in calls if label in call.tensors)
    options: dict[str, Any] = {} if follows else {"dtypes": dtypes[0] if len(dtypes) == 1 else dtypes}
    if all(each.is_parameter for each in seen):
        options["layouts"] = DENSE
    if family_of(dtypes[0]) == "float":
        if follows and len(shape) > 1 and any(each.is_additive_mask for each in seen):
            return Slot("attention_mask", shape, {"additive": True, "masked_rows": False})
        has_grad = any(each.requires_grad for each in seen)
        low, high = _float_bounds(seen, is_learnt=has_grad and not is_written)
        return Slot(
            "tensors", shape, options | {"min_value": low, "max_value": high} | ({"grad": True} if has_grad else {})
        )
    bounds = [each.bounds for each in seen if each.bounds] or [(0, 0)]
    low, high = int(min(low for low, _ in bounds)), int(max(high for _, high in bounds))
    if dtypes == ["bool"]:
        is_attention = len(shape) > 1 and "mask" in label.lower() and re.search("att|causal", label.lower())
        return (
            Slot("attention_mask", shape, {"masked_rows": False}) if is_attention else Slot("tensors", shape, options)
        )
    data = Slot("tensors", shape, options | {"min_value": low, "max_value": high})
    if not {*dtypes} <= {"int32", "int64"} or high <= 0 or (high == 1 and low >= 0 and "mask" in label.lower()):
        return data
    if as_seen:
        if (values := _facts(seen[0]).values) is None:
            raise Unexplained(label)
        return Slot("views", shape, {"layouts": DENSE}, (values, dtypes[0]))
    return _offsets(label, calls, sizes, shape, options) or _indices(label, calls, sizes, tied, shape, options) or data


def _facts(tensor: Seen) -> Integers:
    return tensor.integers or Integers((0,), 0, is_distinct=True, is_sorted=False, lengths=None)


def _float_bounds(seen: Sequence[Seen], *, is_learnt: bool) -> tuple[float, float]:
    """Rounded outward to one digit, which crosses neither 0 nor ±1."""
    if any(each.is_additive_mask for each in seen):
        return -100, 0
    if not (bounds := [each.bounds for each in seen if each.bounds]):
        return -1, 1
    low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
    if low == high:  # Such as a weight of ones, under which a kernel that ignores it would pass.
        low, high = sorted((low / 2, low)) if low else (-1, 1) if is_learnt else (0, 0)
    largest = min(float(float_info(each.dtype).max) for each in seen)
    return max(_rounded(low, ROUND_FLOOR), -largest), min(_rounded(high, ROUND_CEILING), largest)


def _rounded(value: float, rounding: str) -> float:
    near = float(Context(1, rounding).plus(Decimal(f"{value:.5g}")))
    return int(near) if near.is_integer() else near


def _offsets(
    label: str, calls: Sequence[Call], sizes: list[Size], shape: list[Size], options: dict[str, Any]
) -> Slot | None:
    facts = [_facts(call.tensors[label]) for call in calls]
    lengths = [each.lengths for each in facts if each.lengths]
    totals = tuple(each.ends[-1] for each in facts)
    total = next((size for size in sizes if size.seen == totals and size is not shape[0]), None) if shape else None
    if len(lengths) < len(facts) or total is None:
        return None
    points = shape[0]
    if points.formula != "{}+1":
        if len(points.places) > 1 or total.depends_on(points):
            raise Unexplained(label)
        sizes.append(segments := Size(tuple(each - 1 for each in points.seen)))
        points.follow("{}+1", (segments,))
    shortest = {"min_length": 1} if min(least for least, _ in lengths) else {}
    return Slot("offsets", shape, {"total": total, **shortest, **options, "layouts": DENSE}, points.operands[0])


def _indices(
    label: str,
    calls: Sequence[Call],
    sizes: list[Size],
    tied: dict[str, Size],
    shape: list[Size],
    options: dict[str, Any],
) -> Slot | None:
    facts = [_facts(call.tensors[label]) for call in calls]
    marks = [
        {leaf for at, leaf in call.leaves.items() if type(leaf) is int and _MARKS_PADDING.search(at)} for call in calls
    ]
    negatives = [{value for value in each.ends if value < 0} for each in facts]
    if any(len(some) > 1 for some in negatives):
        return None
    tops = [max({*each.ends} - own, default=0) for each, own in zip(facts, marks, strict=True)]
    is_long = any(len(each.ends) > 3 for each in facts)
    has_sum = is_long and any(size.seen == tuple(each.total for each in facts) for size in sizes)
    is_sorted = is_long and all(each.is_sorted for each in facts) and not re.search("pos|len|table", label.lower())
    is_length = bool(_LENGTHS.search(label))
    if has_sum or is_sorted or (STARTS.search(label) and not is_length):
        raise Unexplained(label)
    if not (below := _limits(tops, calls, sizes, tied, shape, is_length=is_length)):
        return None
    # A mark is valid only beside the argument that names it.
    extra = {value for some, own in zip(negatives, marks, strict=True) for value in some if value not in own}
    extra |= {value for value in set.intersection(*marks) if any(value in each.ends for each in facts)}
    options = {} if options.get("dtypes") == "int64" else options
    is_read_table = len(shape) > 1 and not any(call.mutated for call in calls)
    if all(each.is_distinct for each in facts) and shape and not (_MAY_REPEAT.search(label) or is_read_table):
        if len(extra) > 1 or len(below) > 1:
            raise Unexplained(label)
        return Slot("distinct_indices", shape, {"below": below[0], "padding": min(extra, default=None), **options})
    lowest = {"min_value": 1} if is_length and all(each.ends[0] > 0 for each in facts) else {}
    padding = {"extra": sorted(extra)} if extra else {}
    return Slot("indices", shape, {"below": below if len(below) > 1 else below[0], **lowest, **padding, **options})


def _limits(
    tops: list[int],
    calls: Sequence[Call],
    sizes: list[Size],
    tied: dict[str, Size],
    own: list[Size],
    *,
    is_length: bool,
) -> list[Size]:
    """Each size that the values may have to stay below."""

    def made(formula: str, *operands: Size) -> Size:
        values = zip(*(each.seen for each in operands), strict=True)
        return Size(tuple(eval(formula.format(*each)) for each in values), formula=formula, operands=operands)

    def holds(size: Size) -> bool:
        return all(top < value + is_length for top, value in zip(tops, size.seen, strict=True))

    axes = [size for size in sizes if size.places and max(size.seen) > 1]
    small = [size for size in axes if not holds(size)]
    columns = {at: tuple(filter(None, seen)) for at, seen in integers_of(calls).items() if all(seen)}
    numbers = (tied.get(at) or Size(seen, values=(min(seen),)) for at, seen in columns.items())
    limits = [size for size in dict.fromkeys((*axes, *numbers)) if holds(size)]
    pairs = (pair for pair in itertools.combinations(small, 2) if is_length or (not limits and _adjoin(*pair)))
    limits += filter(holds, (made("{}*{}", *pair) for pair in pairs))
    nearness = {size: max(top / max(value, 1) for top, value in zip(tops, size.seen, strict=True)) for size in limits}
    if (best := max(nearness.values(), default=0)) >= _TIGHT:
        limits = [size for size in limits if nearness[size] >= best * _TIGHT]
    elif limits and max(tops) < _SMALL_CODE:
        limits.append(Size((max(tops) + 1,) * len(calls), values=(max(tops) + 1,)))
    if not is_length:
        foreign = [size for size in limits if size not in own or len(size.places) > 1]
        limits = foreign or (limits if best >= _TIGHT else [])
    reached = any(top == value for size in limits for top, value in zip(tops, size.seen, strict=True))
    return [made("{}+1", size) for size in limits] if reached or is_length else limits


def _adjoin(first: Size, second: Size) -> bool:
    return any(at == other and abs(axis - its) == 1 for at, axis in first.places for other, its in second.places)


def elements_of(call: Call) -> int:
    return sum(math.prod(each.shape) for each in call.tensors.values())
