"""Tabulates the features of all runs, and pairs of them, each with the price in bits of naming it in a condition."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.trigger.features import SIZE, Aspect, Value
from kernelfuzz.model.trigger.trigger import OPERATORS, Operator, Second
from kernelfuzz.worker.triage.aliases import Aliases
from kernelfuzz.worker.triage.observations import Observation, Outcome

#: The price of naming a feature, by the first pattern that its name has.
_FEATURE_BITS = tuple(
    (re.compile(pattern), bits)
    for pattern, bits in (
        (r"element_size|\) - |^max\(.*shape|\.shape == |\[\d+\]$|^abs\(| is a whole|^len\(upstream", 5.0),
        (r"\.(abs\(\)\.max|max|min)\(\)$", 5.5),
        (r" is (stepped|padded|permuted|self-overlapping)| has an unusual| is constant| row", 4.5),
        (r"\.numel\(\)$|\.size\(0\)$| is row-major| == | has | is all", 3.8),
        (r" is broadcast", 3.6),
    )
)
_PLAIN_BITS, NAMED_BITS = 3.2, 3.0
#: The price of naming two features. It makes `N % block != 0` cheaper than `N % 32 != 0`, and `T < W` cheaper than a
#: bound at a constant that is not in the op's code.
_PAIR_BITS = 5.2
#: The most features that are paired, since pairs grow quadratically.
_MAX_PAIRED = 12
#: A number that was seen with no more values than this is an option, and its values may be listed.
MAX_LISTED = 6
_PAIR_ORDER = ("values", "size", "argument", "config")
_DIVISIONS: tuple[Operator, ...] = ("%", "//")


@dataclass(frozen=True)
class Column:
    """A feature, or two that an operator joins, in all runs. A number that a run lacks is NaN."""

    aspect: Aspect
    feature: str
    alias: str
    bits: float
    values: Array
    is_whole: bool = True
    #: The runs in which it is None.
    nones: Array | bool = False
    second: Second | None = None

    @property
    def is_known(self) -> Array:
        if self.values.dtype == object:
            return np.array([value is not None for value in self.values])
        return np.asarray(~np.isnan(self.values))


class Columns:
    """Those that some failing run has. A pair's price includes the `surcharge`."""

    def __init__(self, seen: Sequence[Observation], surcharge: float) -> None:
        self._aliases, self._surcharge = Aliases(seen), surcharge
        self._passing = np.array([each.outcome is Outcome.PASSES for each in seen])
        self.options: list[Column] = []
        self.facts: list[Column] = []
        numbers: list[Column] = []
        failures = [each.features for each in seen if each.outcome is Outcome.FAILS]
        for aspect in dict.fromkeys(aspect for each in failures for aspect in each):
            rows = [each.features.get(aspect, {}) for each in seen]
            for feature in dict.fromkeys(name for each in failures for name in each.get(aspect, ())):
                numbers += self._read(aspect, feature, [row.get(feature) for row in rows])
        distinct: dict[object, Column] = {}
        for column in sorted(
            numbers, key=lambda column: (column.bits, column.aspect != SIZE, "numel" in column.feature)
        ):
            group = column.aspect if column.aspect.category in ("strides", "offset", "values") else None
            distinct.setdefault((group, column.values.tobytes()), column)
        self.numbers = [*distinct.values()]
        self.pairs = [*self._joined()]

    def _read(self, aspect: Aspect, feature: str, raw: list[Any]) -> Iterator[Column]:
        """Files a feature as a fact or an option. If it is a number, it is yielded too."""
        types = {*map(type, raw)} - {type(None)}
        bits = next((bits for pattern, bits in _FEATURE_BITS if pattern.search(feature)), _PLAIN_BITS)
        if types == {bool}:
            if len({*raw}) > 1:
                values = np.array(raw, float)
                self.facts.append(Column(aspect, feature, self._aliases.of(aspect, feature), bits, values))
            return
        is_choice = aspect.category in ("dtype", "argument", "config")
        if is_choice and len({*raw}) > 1 and (str in types or len({*raw}) <= MAX_LISTED):
            values = np.array(raw, object)
            self.options.append(Column(aspect, feature, self._aliases.of(aspect, feature), bits, values))
        if types - {str}:
            nones = np.array([value == "None" for value in raw]) if str in types else False
            values = np.array([_number(value) for value in raw] if is_choice else raw, float)
            alias = self._aliases.of(aspect, feature, values)
            bits = NAMED_BITS if alias.isidentifier() else bits
            yield Column(aspect, feature, alias, bits, values, float not in types, nones)

    def _joined(self) -> Iterator[Column]:
        """Relations among sizes, numeric arguments and autotuned constants, and a stride against its like."""
        paired = [column for column in self.numbers if _may_pair(column)][:_MAX_PAIRED]
        paired.sort(key=lambda column: (_PAIR_ORDER.index(column.aspect.category), column.alias))
        for left, right in itertools.combinations(paired, 2):
            if left.aspect == right.aspect == SIZE and any("numel" in each.feature for each in (left, right)):
                continue
            if left.aspect == right.aspect and left.aspect.category == "argument":
                continue  # `min(a) < max(a) - 1` only runs two plain bounds together.
            if not {*left.alias.split(" * ")} & {*right.alias.split(" * ")} - {""}:  # Not `H < H * G`.
                yield self._join(left, "-", right)
            if all(each.is_whole and np.nanmin(each.values) >= 0 for each in (left, right)):
                yield self._join(left, "*", right)
                yield from (self._join(a, op, b) for a, b in ((left, right), (right, left)) for op in _DIVISIONS)
        strides = [each for each in self.numbers if each.aspect.category == "strides" and each.bits == _PLAIN_BITS]
        # A stride that is the same in every pass is a constant. To name it would only take in another bug's failures.
        varying = [each for each in strides if np.unique(each.values[self._passing & each.is_known]).size > 1]
        for left, right in itertools.combinations(varying, 2):
            if left.aspect == right.aspect or left.feature.rpartition(".")[2] == right.feature.rpartition(".")[2]:
                yield self._join(left, "-", right)
        sizes = [each for each in paired if each.aspect == SIZE]
        yield from (self._join(a, "-", b) for a in strides if not a.feature.endswith("(-1)") for b in sizes)

    def _join(self, left: Column, operator: Operator, right: Column) -> Column:
        with np.errstate(all="ignore"):
            values = OPERATORS[operator](left.values, right.values)
        values[~np.isfinite(values)] = np.nan
        second = Second(operator, right.aspect, right.feature, right.alias or right.feature)
        alias, bits = left.alias, _PAIR_BITS + self._surcharge + (left.bits + right.bits - 2 * NAMED_BITS) / 2
        if operator == "//" and (name := self._aliases.of_size(values, may_lack=True)).isidentifier():
            alias, bits, second = name, NAMED_BITS + 0.1, second._replace(alias="")
        return Column(left.aspect, left.feature, alias, bits, values, left.is_whole and right.is_whole, False, second)


def _number(value: Value | None) -> float:
    return math.nan if value is None or isinstance(value, str) or abs(value) > 1e308 else value


def _may_pair(column: Column) -> bool:
    """A constant pairs only if it may be a block's size, so that `N >= 2` is never put as `N > dim`."""
    category = column.aspect.category
    if category == "values":
        return column.feature.endswith(".diff().max()")
    if category not in ("size", "argument", "config") or column.bits > 4 or column.feature.endswith(".ndim"):
        return False
    low, high = np.nanmin(column.values), np.nanmax(column.values)
    return bool(low < high or (category != "size" and low >= 8))
