"""A sample with what may vary in it. `fitting.py` makes templates once, and `drawing.py` draws from them."""

from dataclasses import dataclass, field
from typing import Any

from kernelfuzz.model.case.case import Arguments, leaves
from kernelfuzz.model.case.dtypes import Array

#: By size name, its range. A narrow one is for a size that a result grows faster than, as in `diag_embed`. The names
#: mean something else in each template, so they start with "_", which keeps them out of triggers and reports.
WIDE = dict.fromkeys(("_A", "_B", "_C", "_D", "_E", "_F"), (1, 20_000))
NARROW = dict.fromkeys(("_P", "_Q", "_R"), (1, 130))


@dataclass(frozen=True)
class Size:
    """An integer that follows a named size, such as `"_A+2"`."""

    expression: str


@dataclass(frozen=True)
class Data:
    """A tensor that takes any values within its bounds."""

    shape: tuple[int | str, ...]
    #: None for the case's.
    dtype: str | None
    low: float | None = None
    high: float | None = None
    is_differentiable: bool = False
    #: Whether torch itself needs it to be contiguous, since its own callers see to that.
    is_dense: bool = False


@dataclass(frozen=True)
class Index:
    """A tensor of indices, which lie below each of the sizes that they might count along."""

    shape: tuple[int | str, ...]
    dtype: str
    below: tuple[int | str, ...]
    #: Such as `ignore_index`.
    extra: tuple[int, ...]
    is_distinct: bool


@dataclass(frozen=True, eq=False)
class Fixed:
    """A tensor that keeps the sample's values."""

    values: Array
    follows_dtype: bool = False


@dataclass(frozen=True, eq=False)
class Template:
    #: With the classes above among the leaves. An `out=` is left out.
    arguments: Arguments
    dtypes: tuple[str, ...] = ()
    #: By argument, the values that it may have, the sample's first.
    choices: dict[str, list[Any]] = field(default_factory=dict)
    names: tuple[str, ...] = ()

    @property
    def is_differentiable(self) -> bool:
        return any(isinstance(leaf, Data) and leaf.is_differentiable for _, leaf in leaves(self.arguments))


@dataclass(frozen=True)
class Templates:
    """All that is known of one overload."""

    valid: tuple[Template, ...] = ()
    #: Calls that torch rejects whatever the values.
    errors: tuple[Template, ...] = ()
    #: Whether all its samples draw random numbers, and whether none has a float among its results.
    is_random: bool = False
    is_exact: bool = False
    #: The overloads that the backward pass of its samples calls.
    backward: frozenset[str] = frozenset()
    #: Why it has no valid template.
    lack: str = "no sample of torch's reaches it"
