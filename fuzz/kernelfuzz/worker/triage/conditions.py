"""Lists the conditions that a failing case meets, each with a price and with the runs that meet it too.

The price is in bits, and says how much evidence it takes to believe the condition. What a kernel has a reason to care
about is cheap: contiguity, a multiple of a block, one size against another. A constant that only the runs suggest is
dear, since among many such constants one always fits by chance.
"""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.trigger.features import SIZE, Value
from kernelfuzz.model.trigger.trigger import ROOM, Condition, Need, Relation
from kernelfuzz.worker.triage.columns import MAX_LISTED, NAMED_BITS, Column, Columns
from kernelfuzz.worker.triage.observations import Observation, Outcome

#: Block sizes and alignments are powers of two. The widest condition comes first, and wins a tie.
_DIVISORS = tuple(1 << power for power in range(12, 0, -1))
_MAX_ALIGNMENT = 128
#: Values that hide bugs of any kind. That a tensor has others is no need of one bug.
BLANK = re.compile(r" is (all zeros|constant)")
#: No kernel needs a tensor to lack one of these layouts. To say so only carves passes out of a rule that is too wide.
_ODDITIES = (" is stepped", " is padded", " is permuted", " is far", " on an axis of size 1")
_SHARING = (" is broadcast", " is self-overlapping", " has a repeated address")
#: The price of a bound: at a small number, at a power of two or a constant of the op, where the shrinker stopped, and
#: anywhere else.
_SMALL_BITS, _LANDMARK_BITS, _OWN_BITS, _CHANCE_BITS = 1.0, 1.5, 2.0, 4.0
#: A wrong stride shows only along two elements. So `N >= 2` is cheaper than a second fact about the strides.
_TWO_BITS = 0.4
#: A bug needs some value far more often than it needs the lack of one.
_LACK_BITS = 2.0
#: The price up to which a condition is a common one. Of bounds, that takes in only those on a landmark.
_COMMON_BITS, _COMMON_BOUND_BITS = 5.7, 4.8
#: The most bounds on each side of a feature.
_MAX_BOUNDS = 10
#: It takes this many values that fail to tell a remainder from chance.
_PATTERN_VALUES = 3

_Test = tuple[Relation, tuple[Value, ...], float, Array]


@dataclass(frozen=True)
class Candidates:
    _parts: list[tuple[Column, Relation, tuple[Value, ...]]]
    bits: Array
    #: For each condition and each run, whether the run meets it.
    met: Array

    def need(self, index: int) -> Need:
        column, relation, operands = self._parts[index]
        return Need(column.aspect, (Condition(column.feature, relation, operands, column.alias, column.second),))

    def plain(self) -> "Candidates":
        """Those that kernels commonly depend on. Where failures come and go, any other is more likely to be chance."""
        limits = (_COMMON_BOUND_BITS if how == ">=" and not of.second else _COMMON_BITS for of, how, _ in self._parts)
        kept = [n for n, limit in enumerate(limits) if self.bits[n] <= limit and is_plain(self.need(n))]
        return Candidates([self._parts[index] for index in kept], self.bits[kept], self.met[kept])


class Conditions:
    """`constants` are the integers in the op's code. If runs are `few`, a divisor always fits, and is dear."""

    def __init__(self, seen: Sequence[Observation], constants: Sequence[int], *, few: bool) -> None:
        self._surcharge = 3.0 * few
        self._columns = Columns(seen, self._surcharge)
        self._divisors = [*dict.fromkeys((*_DIVISORS, *constants))]
        self._constants = constants
        self._passing = np.array([each.outcome is Outcome.PASSES for each in seen])
        self._failing = np.array([each.outcome is Outcome.FAILS for each in seen])
        topics = np.array([each.topic for each in seen])
        self._series = [np.flatnonzero(topics == topic) for topic in np.unique(topics) if topic]

    def met_by(self, run: int) -> Candidates:
        """The conditions that this run meets, and that some passing run breaks, other than by lacking the feature."""
        parts, bits, met, known = [], [], [], []
        groups = (
            (self._columns.facts, self._of_fact),
            (self._columns.options, self._of_option),
            (self._columns.numbers, self._of_number),
            (self._columns.pairs, self._of_pair),
        )
        with np.errstate(invalid="ignore"):
            for columns, tests in groups:
                for column in columns:
                    if (own := column.values[run]) is None or own != own:
                        continue
                    has_it = column.is_known
                    for relation, operands, price, holds in tests(column, own):
                        parts.append((column, relation, operands))
                        bits.append(column.bits + price)
                        met.append(holds)
                        known.append(has_it)
        table, having = (np.array(rows, bool).reshape(len(met), len(self._passing)) for rows in (met, known))
        is_kept = table[:, run] & (having & ~table & self._passing).any(1)
        kept = np.flatnonzero(is_kept & ~self._refuted(table) if run == 0 else is_kept)
        return Candidates([parts[index] for index in kept], np.array(bits)[kept], table[kept])

    def _refuted(self, met: Array) -> Array:
        """The conditions that one series of the finding's neighbours breaks, with failures and never a pass.

        New cases are crosses of each other, so what they share by descent can look like a cause. A neighbour differs in
        one thing, and outweighs any number of them.
        """
        refuted = np.zeros(len(met), bool)
        for runs in self._series:
            broken = ~met[:, runs]
            refuted |= (broken & self._failing[runs]).any(1) & ~(broken & self._passing[runs]).any(1)
        return refuted

    def _of_fact(self, column: Column, own: float) -> Iterator[_Test]:
        if own or not (BLANK.search(column.feature) or column.feature.endswith(_ODDITIES)):
            is_rare = not own and (column.aspect.category == "values" or column.feature.endswith(_SHARING))
            yield "is", (bool(own),), 0.5 + _LACK_BITS * is_rare + self._surcharge / 2, column.values == own

    def _of_option(self, column: Column, own: Value) -> Iterator[_Test]:
        price = 0.8 if isinstance(own, str) else 2.0
        values = column.values.tolist()
        failing = [*dict.fromkeys([own, *(v for v in itertools.compress(values, self._failing) if v is not None)])]
        others = [value for value in dict.fromkeys(values) if value is not None and value != own]
        never = [value for value in others if value not in failing]
        if sum(not isinstance(value, str) for value in others) >= MAX_LISTED:  # A list would only recite the runs.
            failing, never = [own], []
        for listed in ([own], failing, *([own, other] for other in others[:MAX_LISTED])):
            yield "in", tuple(listed), price + 1.2 * (len(listed) - 1), np.array([v in listed for v in values])
        for listed in filter(None, (never, *([other] for other in others[:MAX_LISTED]))):
            holds = np.array([v is not None and v not in listed for v in values])
            yield "not in", tuple(listed), price + 0.4 + 1.2 * (len(listed) - 1), holds

    def _of_number(self, column: Column, own: float) -> Iterator[_Test]:
        values, category = column.values, column.aspect.category
        if category == "strides":
            yield from self._at(values, own, (0,), 1.0 + _LACK_BITS * bool(own))
            yield from self._at(values, own, (1,), 1.0)
            yield ">=", (2,), 2.0, values >= 2
        else:
            yield from self._at(values, own, (0, 1), _LANDMARK_BITS - 0.1) if column.is_whole else ()
            yield from self._bounds(column, own)
            if column.is_whole and category != "values":
                yield "in", (int(own),), _CHANCE_BITS + self._surcharge, values == own
        if category == "strides":  # A larger divisor only tells the strides of 0 from the rest.
            tests = self._multiples(values, int(own))
            yield from (test for test in tests if test[1] and int(test[1][0]) <= _MAX_ALIGNMENT)
        elif column.is_whole and category != "values":
            yield from self._multiples(values, int(own))

    def _of_pair(self, column: Column, own: float) -> Iterator[_Test]:
        assert column.second is not None
        values, operator = column.values, column.second.operator
        if not column.second.alias:
            yield from self._of_number(column, own)
        elif operator == "%":
            # A block's tail is a commoner cause than one size that does not divide another.
            yield from self._at(values, own, (0,), 0.3 * (column.second.aspect == SIZE))
            yield "in", (1,), 2.0, values == 1
        elif operator == "//":
            yield from ((">=", (times,), 2.0, values >= times) for times in (2, 3, 4, 8) if times <= own)
            yield from (("<=", (times - 1,), 2.5, values < times) for times in (2, 4) if times > own)
        elif operator == "*":
            # A low bound on a product only runs two plain ones together.
            yield from (test for test in self._bounds(column, own) if float(test[1][0]) > ROOM**2)
            yield from self._multiples(values, int(own))
        else:
            yield from self._at(values, own, (0,), 0.2)
            if column.aspect.category != "strides" and not column.is_whole:
                yield from ((">", (0,), 0, values > 0), ("<", (0,), 0, values < 0))
            elif column.aspect.category != "strides":
                for gap in range(-2, 3):
                    yield ">=", (gap,), 1.2 * max(gap - 1, -gap), values >= gap
                    yield "<=", (gap,), 1.2 * max(gap, -gap - 1), values <= gap

    def _at(self, values: Array, own: float, special: tuple[int, ...], price: float) -> Iterator[_Test]:
        for value in special:
            if own == value:
                yield "in", (value,), price, values == value
            else:
                yield "not in", (value,), price + 0.1, (values != value) & ~np.isnan(values)

    def _multiples(self, values: Array, own: int) -> Iterator[_Test]:
        known, top, price = ~np.isnan(values), np.nanmax(np.abs(values)), 2.4 + self._surcharge
        price += _CHANCE_BITS * (np.unique(values[self._failing & known]).size < _PATTERN_VALUES)
        whole = np.where(known, values, 0).clip(-(2**62), 2**62).astype(np.int64)
        for divisor in (divisor for divisor in self._divisors if divisor <= min(top, 2**62)):
            rests, rest = whole % divisor, own % divisor
            if rest:
                yield "no multiple of", (divisor,), price, known & (rests != 0)
            if rest in (0, 1, divisor - 1):
                yield "remainder", (divisor, rest), price + (1 if rest < 2 else 3), known & (rests == rest)
        yield "no power of two", (), price, known & (whole & (whole - 1) != 0)

    def _bounds(self, column: Column, own: float) -> Iterator[_Test]:
        """A bound lies next to a value that passed, or on a landmark. So it includes the values that were not tried."""
        values, passed = column.values, np.unique(column.values[self._passing])
        for sign, strict, loose in _SIDES:
            beyond = passed[sign * passed < sign * own][::-sign]
            if not beyond.size:
                continue
            failed = np.sort(sign * values[self._failing])
            # Of the passes between two failures, only the last can be next to a boundary.
            _, firsts = np.unique(np.searchsorted(failed, sign * beyond, "right"), return_index=True)
            for edge in beyond[np.sort(firsts)][:_MAX_BOUNDS].tolist():
                inner = sign * failed[np.searchsorted(failed, sign * edge, "right")]
                if not column.is_whole:
                    mark = _round_between(edge, inner)
                    bound = edge if mark is None else mark
                    relation = strict if bound in (edge, 0) and bound != inner else loose
                    price = _CHANCE_BITS if mark is None else _SMALL_BITS if mark == 0 else _OWN_BITS
                    holds = sign * values > sign * bound if relation == strict else sign * values >= sign * bound
                    yield relation, (bound,), price, holds | column.nones
                    continue
                for bound, price in self._whole_bounds(int(edge), int(inner), int(own), sign):
                    price = _TWO_BITS if (column.bits, loose, bound) == (NAMED_BITS, ">=", 2) else price
                    yield loose, (bound,), price, (sign * values >= sign * bound) | column.nones

    def _whole_bounds(self, edge: int, inner: int, own: int, sign: int) -> Iterator[tuple[int, float]]:
        """Places for a bound between a value that passed and one that failed, with their prices."""
        power = 1 << max(abs(min(edge, inner)) - 1, 0).bit_length()
        marks = (mark + step for mark in (power, 2 * power, *self._constants) for step in (-1, 0, 1) if step != -sign)
        inside = [mark for mark in marks if sign * edge < sign * mark <= sign * inner]
        first, extra = edge + sign, 0.5 * (sign < 0)  # Kernels go wrong above a size more often than below one.
        if abs(first) <= ROOM:
            yield first, _SMALL_BITS + extra
        elif inside:
            yield min(inside, key=lambda mark: sign * mark), _LANDMARK_BITS + extra
        else:
            yield first, (_OWN_BITS if first == own or self._surcharge else _CHANCE_BITS) + extra


_SIDES: tuple[tuple[int, Relation, Relation], ...] = ((1, ">", ">="), (-1, "<", "<="))


def is_lack(need: Need) -> bool:
    """Whether it says which values a tensor must not have, or that its elements must not share addresses."""
    form, category = need.forms[0], need.aspect.category
    if form.relation != "is":
        return (category, form.relation, form.operands, form.second) == ("strides", "not in", (0,), None)
    return not form.operands[0] and (category == "values" or form.feature.endswith(_SHARING))


def is_plain(need: Need) -> bool:
    """Whether kernels commonly depend on the like. Of the many other facts about a case, some always fit a few runs."""
    form, category = need.forms[0], need.aspect.category
    if category == "values":
        return form.feature.endswith(("NaN", "infinity", "-inf")) and not is_lack(need)
    if category == "strides" and form.relation == "is":
        return form.feature.endswith(("contiguous", "row-major", ")")) or bool(form.operands[0])
    return not is_ceiling(need)


def is_ceiling(need: Need) -> bool:
    """Whether it is an upper bound on a size."""
    return need.aspect == SIZE and need.forms[0].relation == "<=" and need.forms[0].second is None


def joins_sizes(need: Need) -> bool:
    """Whether it is about a product of sizes, or the remainder of one by another."""
    form = need.forms[0]
    is_joint = form.second is not None and form.second.aspect == SIZE and form.second.operator in ("*", "%")
    return need.aspect == SIZE and (is_joint or "numel" in form.feature)


def _round_between(edge: float, inner: float) -> float | None:
    """Zero or a power of two, from a value that passed to one that failed."""
    low, high = sorted((edge, inner))
    if low <= 0 <= high:
        return 0.0
    power = math.copysign(2.0 ** math.floor(math.log2(max(abs(low), abs(high)))), low)
    return power if low <= power <= high else None
