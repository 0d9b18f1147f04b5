"""Looks for parts of a declaration that have no effect, such as a misspelt size name, by drawing a few cases."""

from collections.abc import Sequence
from random import Random

from hypothesis import strategies as st

from kernelfuzz.declaration.case_strategy import cases, small_cases
from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import SameAs
from kernelfuzz.model.errors import DeclarationError, choose_from
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.hypothesis.provider import Chooser, draw_with
from kernelfuzz.strategies.scope import SCOPE, Scope
from kernelfuzz.worker.generate.fresh import blaming_the_declaration

#: The most cases that are drawn. A composite strategy may use a name only now and then, and a high limit costs little:
#: where all is well, the first draw or two show it.
_DRAWS = 300


def check_size_names(op: Op, skip: frozenset[Kind], same_file: Sequence[Op]) -> str | None:
    """Raises for a name that must be misspelt, and returns a warning for one that may be.

    Ops may share one dict of sizes, so a name is not held against an op if one of its `same_file` has it too.
    """
    declared = _bare(set(op.sizes))
    shared = _bare({name for other in same_file if other is not op for name in other.sizes})
    used, unseen = _names(op, skip, declared)
    if not (used or unseen or any(small_cases(op, 1))):  # The search says that its strategies reject every case.
        return None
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
    if case_mismatches := [(name, other) for name in idle for other in defaulted if name.lower() == other.lower()]:
        return "sizes= has {!r}, but the shapes have {!r}, which gets the default sizes".format(*case_mismatches[0])
    return None


def check_aliases(op: Op) -> str | None:
    """A warning if an argument under `may_alias` is never the other one."""
    left = {frozenset(pair): pair for pair in op.may_alias.items()}
    for case in small_cases(op, _DRAWS if left else 0):
        for name, value in case.inputs.items():
            left.pop(frozenset([name, value.label if isinstance(value, SameAs) else name]), None)
        if not left:
            break
    words = "may_alias= never made {!r} the same tensor as {!r}. They need one shape and dtype, and values in common"
    return next((words.format(*pair) + op.where for pair in left.values()), None)


def _bare(names: set[str]) -> set[str]:
    return {name.removeprefix("*") for name in names}


def _names(op: Op, skip: frozenset[Kind], declared: set[str]) -> tuple[set[str], set[str]]:
    """The size names that shapes use, and those that only `below=` does."""
    used: set[str] = set()
    unseen: set[str] = set()

    for scope in filter(None, (_draw_scope(op, skip, Random(seed)) for seed in range(_DRAWS))):
        used.update(_bare({*scope.bound, *scope.groups}) - scope.unseen)
        unseen.update(scope.unseen)
        if declared <= used | unseen and unseen <= used | declared:
            break
    return used, unseen


def _draw_scope(op: Op, skip: frozenset[Kind], random: Random) -> Scope | None:
    with blaming_the_declaration(op):
        drawn = draw_with(st.tuples(cases(op, skip), SCOPE), Chooser(random=random))
    return drawn[1] if drawn else None
