"""Draws a few cases without running them, to see which size names an op's strategies use. Lives in a searcher."""

import contextlib
from collections.abc import Sequence

import hypothesis
from hypothesis import Phase
from hypothesis import strategies as st

from kernelfuzz.declaration.cases import cases
from kernelfuzz.declaration.op import Op
from kernelfuzz.engine.rounds import SETTINGS, Over
from kernelfuzz.inputs.scope import SCOPE, Scope
from kernelfuzz.model.case import Case
from kernelfuzz.model.errors import DeclarationError, choose_from

#: A composite may use a name only now and then. Where all is well, the first draw or two show it.
_DRAWS = 300


def check_size_names(op: Op, neighbours: Sequence[Op]) -> str | None:
    """Raises for a name that must be misspelt, and returns a warning for one that may be.

    Ops may share one dict of sizes, so a name is not held against an op if one of its `neighbours` has it too.
    """
    declared = _bare(set(op.sizes))
    shared = _bare({name for other in neighbours if other is not op for name in other.sizes})
    used, unseen = _names(op, declared)
    idle, defaulted = sorted(declared - used - unseen), sorted(used - declared)
    if unknown := sorted(unseen - used - declared):
        raise DeclarationError(
            f"below={unknown[0]!r} is the size of no axis{op.where}. {choose_from(unknown[0], sorted(used))} "
            "If it is meant to stand alone, give it a range in sizes=."
        )
    if (unknown := [name for name in idle if name not in shared]) and defaulted:
        raise DeclarationError(
            f"sizes= has {unknown[0]!r}, which no shape uses{op.where}. {choose_from(unknown[0], defaulted)} "
            "If it is meant to be unused, give those a range too."
        )
    if unknown:
        return f"sizes= has {unknown[0]!r}, which no shape used{op.where}"
    if twins := [(name, other) for name in idle for other in defaulted if name.lower() == other.lower()]:
        return "sizes= has {!r}, but the shapes have {!r}, which gets the default sizes".format(*twins[0])
    return None


def _bare(names: set[str]) -> set[str]:
    return {name.removeprefix("*") for name in names}


def _names(op: Op, declared: set[str]) -> tuple[set[str], set[str]]:
    """Those that shapes use, and those that only `below=` does."""
    used: set[str] = set()
    unseen: set[str] = set()

    @hypothesis.seed(0)
    @hypothesis.settings(SETTINGS, max_examples=_DRAWS, phases=[Phase.generate])
    @hypothesis.given(st.tuples(cases(op), SCOPE))
    def look(drawn: tuple[Case, Scope]) -> None:
        scope = drawn[1]
        used.update(_bare({*scope.bound, *scope.groups}) - scope.unseen)
        unseen.update(scope.unseen)
        if declared <= used | unseen and unseen <= used | declared:
            raise Over

    try:
        with contextlib.suppress(Over):
            look()
    except Exception:  # The search reports it.
        return declared, set()
    return used, unseen
