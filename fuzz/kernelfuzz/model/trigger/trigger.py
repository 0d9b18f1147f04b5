"""What a failure needs of its input, and what it does not care about."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from kernelfuzz.model.trigger.features import Aspect, Features, Value

Relation = Literal["is", ">=", ">", "<=", "<", "in", "not in", "remainder", "no multiple of", "no power of two"]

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
_ROOM = 4


@dataclass(frozen=True)
class Condition:
    """A test of one feature, such as `x.size(-1) % 16 != 0`."""

    feature: str
    relation: Relation
    operands: tuple[Value, ...] = ()
    #: What the op calls the feature, such as `N` for `x.size(-1)`.
    alias: str = ""

    def holds(self, values: dict[str, Value]) -> bool:
        """False if the case lacks the feature, or has text for a number. An argument that is None meets any bound."""
        if self.relation in _BOUNDS and values.get(self.feature) == "None":
            return True
        try:
            return _TESTS[self.relation](values[self.feature], *self.operands)
        except (KeyError, TypeError, ZeroDivisionError):
            return False

    def __str__(self) -> str:
        name = self.alias or self.feature
        operands: tuple[Any, ...] = tuple(f"{item:.6g}" if type(item) is float else item for item in self.operands)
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
                return f"{name} % {divisor} == {rest}"
            case "no multiple of", (divisor,):
                return f"{name} % {divisor} != 0"
            case "no power of two", _:
                return f"{name} is not a power of two"
        return " ".join([name, self.relation, *map(str, operands)])


@dataclass(frozen=True)
class Need:
    """What a failure requires of one aspect of its case."""

    aspect: Aspect
    #: Conditions that the experiments could not tell apart. The first one counts; the others help to recognise a
    #: duplicate of the same bug. Empty if the aspect matters in a way that no condition describes.
    forms: tuple[Condition, ...] = ()
    #: The nearest case that does not meet the need and passes, as its difference from the finding's case.
    passes: str = ""

    def is_met(self, features: Features) -> bool:
        return not self.forms or self.forms[0].holds(features.get(self.aspect, {}))

    def forms_met(self, features: Features) -> tuple[Condition, ...]:
        return tuple(form for form in self.forms if form.holds(features.get(self.aspect, {})))

    @property
    def is_circumstance(self) -> bool:
        """Whether the need only lets a bug show, as certain sizes, dtypes or non-blank values do."""
        if self.aspect.category in ("size", "dtype") or not self.forms:
            return self.aspect.category in ("size", "dtype")
        form = self.forms[0]
        if self.aspect.category == "values" and form.operands == (False,) and form.relation == "is":
            return True
        if (
            self.aspect.category == "values" and form.relation == "<="
        ):  # An upper bound is on integers such as offsets, which act as sizes.
            return True
        is_floor = form.relation in (">=", ">") and all(
            type(n) is not str and abs(float(n)) <= _ROOM for n in form.operands
        )
        return is_floor and self.aspect.category in ("values", "argument")

    @property
    def is_cause(self) -> bool:
        """Whether the need is neither a circumstance nor an option, which only selects the code that runs."""
        is_option = self.aspect.category == "argument" and (
            not self.forms or self.forms[0].relation in ("in", "not in")
        )
        return not (self.is_circumstance or is_option or self.aspect.category == "config")

    def __str__(self) -> str:
        if self.forms:
            return str(self.forms[0])
        category, name = self.aspect
        if category in ("size", "dtype"):
            return f"certain {category}s"
        if category == "backward":
            return f"a certain choice of {name}"
        return f"a certain {name}" if category == "argument" else f"certain {category.removesuffix('s')}s of {name}"


@dataclass(frozen=True)
class Trigger:
    """The needs that a case must meet for a failure to show."""

    needs: tuple[Need, ...]
    #: What the experiments changed, in every way they tried, without making the failure go away.
    indifferent: tuple[str, ...] = ()
    #: The experiments were cut short, so it may name a coincidence.
    is_tentative: bool = False

    def matches(self, features: Features) -> bool:
        return all(need.is_met(features) for need in self.needs)

    @property
    def passes(self) -> list[str]:
        return [*dict.fromkeys(need.passes for need in self.needs if need.passes)]

    @property
    def condition(self) -> str:
        return " and ".join(map(str, self.needs)) or "nothing special"

    def __str__(self) -> str:
        return self.condition + (f"; any {', '.join(self.indifferent)}" if self.indifferent else "")
