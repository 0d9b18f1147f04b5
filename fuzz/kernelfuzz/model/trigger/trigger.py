"""What a failure needs of its input, and what it does not care about."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from kernelfuzz.model.trigger.features import Aspect, Features, Value

Relation = Literal["is", ">=", ">", "<=", "<", "in", "not in", "remainder", "no multiple of", "no power of two"]
Operator = Literal["-", "%", "//", "*"]

OPERATORS: dict[Operator, Callable[[Any, Any], Any]] = {
    "-": operator.sub,
    "%": operator.mod,
    "//": operator.floordiv,
    "*": operator.mul,
}
_TESTS: dict[Relation, Callable[..., bool]] = {
    "is": operator.is_,
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
    "in": lambda value, *options: value in options,
    "not in": lambda value, *options: value not in options,
    "remainder": lambda value, divisor, rest: type(value) is int and value % divisor == rest,
    "no multiple of": lambda value, divisor: type(value) is int and value % divisor != 0,
    "no power of two": lambda value: type(value) is int and value & (value - 1) != 0,
}
_BOUNDS = (">=", ">", "<=", "<")
_NEGATIONS = (
    (" == ", " != "),
    (" has an ", " has no "),
    (" has a ", " has no "),
    (" is ", " is not "),
    (" requires grad", " is frozen"),
    (" runs twice", " runs once"),
)
#: A lower bound of up to this is a circumstance and not a cause: the bug only needs a value large enough to show.
ROOM = 4


class Second(NamedTuple):
    """The other feature in a relation between two, such as the `% block` in `N % block != 0`."""

    operator: Operator
    aspect: Aspect
    feature: str
    #: What to call it. Empty if the condition's alias stands for both, as `G` may for `q.size(0) // k.size(0)`.
    alias: str


@dataclass(frozen=True)
class Condition:
    """A test of one feature, such as `x.size(-1) % 16 != 0`, or of two that an operator joins."""

    feature: str
    relation: Relation
    operands: tuple[Value, ...] = ()
    #: What the op calls the feature, such as `N` for `x.size(-1)`.
    alias: str = ""
    second: Second | None = None

    def holds(self, features: Features, aspect: Aspect) -> bool:
        """False if the case lacks a feature, or has text for a number. An argument that is None meets any bound."""
        try:
            value = features[aspect][self.feature]
            if second := self.second:
                other = features[second.aspect][second.feature]
                if isinstance(value, str) or isinstance(other, str):
                    return False
                value = OPERATORS[second.operator](value, other)
            return (self.relation in _BOUNDS and value == "None") or _TESTS[self.relation](value, *self.operands)
        except (KeyError, TypeError, ArithmeticError):
            return False

    def __str__(self) -> str:
        name = self.alias or self.feature
        if (second := self.second) and second.alias:
            if second.operator == "-" and (words := _comparison(name, self.relation, self.operands, second.alias)):
                return words
            name = f"{_factor(name)} {second.operator} {_factor(second.alias, '-+*')}"
        operands: tuple[Any, ...] = tuple(map(_rounded, self.operands))
        match self.relation, operands:
            case "is", (False,):
                return next((name.replace(yes, no, 1) for yes, no in _NEGATIONS if yes in name), f"not {name}")
            case "is", _:
                return name
            case "in" | "not in", (only,):
                return f"{name} {'==' if self.relation == 'in' else '!='} {only}"
            case "in" | "not in", _:
                return f"{name} {self.relation} ({', '.join(map(str, operands))})"
            case "remainder", (divisor, rest):
                return f"{_factor(name)} % {divisor} == {rest}"
            case "no multiple of", (divisor,):
                return f"{_factor(name)} % {divisor} != 0"
            case "no power of two", _:
                return f"{name} is not a power of two"
        return " ".join([name, self.relation, *map(str, operands)])


def _rounded(operand: Value) -> Value:
    """A whole number keeps its digits, so that a power of two can be recognised."""
    if not isinstance(operand, float):
        return operand
    return int(operand) if operand.is_integer() and abs(operand) <= 2**32 else f"{operand:.6g}"


def _factor(name: str, weaker: str = "-+") -> str:
    return f"({name})" if any(f" {sign} " in name for sign in weaker) else name


def _comparison(left: str, relation: Relation, operands: tuple[Value, ...], right: str) -> str:
    """A test of `left - right` as one would write it: `T < W - 1` for `T - W <= -2`."""
    if len(operands) != 1 or type(gap := operands[0]) is not int or relation not in (*_BOUNDS, "in", "not in"):
        return ""
    sign = {"in": "==", "not in": "!="}.get(relation, relation)
    if sign == ">=" and gap > 0:
        sign, gap = ">", gap - 1
    elif sign == "<=" and gap < 0:
        sign, gap = "<", gap + 1
    return f"{left} {sign} {right}" + (f" {'+' if gap > 0 else '-'} {abs(gap)}" if gap else "")


@dataclass(frozen=True)
class Need:
    """What a failure requires of one aspect of its case."""

    aspect: Aspect
    #: The first is the condition. Files in format 1 also have others that their experiments could not tell from it.
    #: Empty if the aspect matters in a way that no condition describes.
    forms: tuple[Condition, ...] = ()
    #: The nearest case that does not meet the need and passes, as its difference from the finding's case.
    passes: str = ""

    def is_met(self, features: Features) -> bool:
        return not self.forms or self.forms[0].holds(features, self.aspect)

    def applies_to(self, features: Features) -> bool:
        """Whether the case has what the condition is about. One of three axes says nothing about `x.size(-4)`."""
        form = self.forms[0]
        named = [(self.aspect, form.feature), *([(form.second.aspect, form.second.feature)] if form.second else [])]
        return all(feature in features.get(aspect, ()) for aspect, feature in named)

    @property
    def aspects(self) -> set[Aspect]:
        """Its own, and in a relation that of the other feature."""
        return {self.aspect, *(form.second.aspect for form in self.forms[:1] if form.second)}

    @property
    def is_circumstance(self) -> bool:
        """Whether the need only lets a bug show, as a dtype, room for two elements or non-blank values do."""
        category = self.aspect.category
        if category == "dtype" or not self.forms:
            return category in ("size", "dtype")
        form = self.forms[0]
        if category in ("values", "backward") and form.relation == "is":
            is_blank = category == "values" and form.operands == (False,)
            return is_blank or (form.feature.endswith(" requires grad") and form.operands == (True,))
        is_small = all(type(n) is not str and abs(float(n)) <= ROOM for n in form.operands)
        is_floor = form.relation in (">=", ">") and is_small and not form.second and ".ndim" not in form.feature
        return is_floor and category in ("size", "values", "argument")

    @property
    def is_cause(self) -> bool:
        """Whether the need is neither a circumstance nor an option, which only selects the code that runs."""
        is_choice = not self.forms or (self.forms[0].relation in ("in", "not in") and not self.forms[0].second)
        is_option = self.aspect.category == "config" or (self.aspect.category == "argument" and is_choice)
        return not (self.is_circumstance or is_option)

    def __str__(self) -> str:
        if self.forms:
            return str(self.forms[0])
        category, name = self.aspect
        if category in ("size", "dtype"):
            return f"certain {category}s"
        if category == "backward":
            return f"a certain choice of {name}"
        return f"a certain {name}" if category == "argument" else f"certain {category.removesuffix('s')}s of {name}"


def meets(needs: Iterable[Need], features: Features) -> bool:
    return all(need.is_met(features) for need in needs)


class Tally(NamedTuple):
    """How a trigger did on cases that were drawn after it had been inferred."""

    failed: int
    meeting: int
    passed: int
    breaking: int


@dataclass(frozen=True)
class Trigger:
    """The needs that a case must meet for a failure to show."""

    needs: tuple[Need, ...]
    #: What the experiments changed, in every way they tried, without making the failure go away.
    indifferent: tuple[str, ...] = ()
    #: The experiments were cut short, so it may name a coincidence.
    is_tentative: bool = False
    #: No short rule holds: failing cases meet the needs, and so do many that pass.
    is_partial: bool = False
    #: Where one of these is met the bug is still there, but leaves no trace, as when a tensor is all zeros.
    hidden_by: tuple[Need, ...] = ()
    tally: Tally | None = None

    def is_met(self, features: Features) -> bool:
        """Whether the case reaches the bug."""
        return meets(self.needs, features)

    def matches(self, features: Features) -> bool:
        """Whether the case is expected to fail."""
        return self.is_met(features) and not any(hider.is_met(features) for hider in self.hidden_by)

    @property
    def passes(self) -> list[str]:
        return [*dict.fromkeys(need.passes for need in self.needs if need.passes)]

    @property
    def condition(self) -> str:
        parts = [*map(str, self.needs)]
        if self.is_partial:
            parts.append(f"{'more' if parts else 'something'} that no short rule describes")
        return " and ".join(parts) or "nothing special"

    def __str__(self) -> str:
        return self.condition + (f"; any {', '.join(self.indifferent)}" if self.indifferent else "")
