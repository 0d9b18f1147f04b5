"""Names what is unusual about a failing case. Shrinking drops all that the failure does not need."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from kernelfuzz.executor.oracle.special_values import float_values
from kernelfuzz.model.case.case import Case, SameAs, leaves
from kernelfuzz.model.case.trap import OPEN_TRAPS
from kernelfuzz.model.result.verdict import WRONG_NUMBERS, Failure
from kernelfuzz.strategies.values import DEFAULT_FLOAT_BOUND


def with_circumstances(failure: Failure, case: Case, unused: Sequence[str]) -> Failure:
    """`unused` are the results that got no upstream gradient."""
    traps = [trap for trap, is_there in case.traps.items() if is_there]
    remedies = (f"it has {trap.words}; if the op never gets that, {trap.remedy}" for trap in traps)
    failure = replace(failure, details=(*failure.details, *remedies))
    specials = [*_special_values(case)] if case.has_specials and OPEN_TRAPS.isdisjoint(traps) else []
    words = [f"{' and '.join(at)} {state}" for at, state in ((case.frozen, "frozen"), (unused, "unused")) if at]
    words += (f"{label} {leaf}" for label, leaf in leaves(case.arguments) if isinstance(leaf, SameAs))
    if not (circumstances := ", ".join([*specials, *words])):
        return failure
    advice = (
        ["if it never gets such values, give it bounds, or allow_nan=False and allow_infinity=False"]
        if specials
        else []
    )
    if failure.kind in WRONG_NUMBERS:
        return replace(failure, title=f"{failure.title}, with {circumstances}", details=(*failure.details, *advice))
    return replace(failure, details=(*failure.details, f"with {circumstances}", *advice))


def _special_values(case: Case) -> Iterator[str]:
    for label, values in float_values(case).items():
        if (odd := values[~np.isfinite(values)]).size:
            yield f"{'NaN' if np.isnan(odd[0]) else odd[0]} in {label}"
        elif (huge := values[np.abs(values) > DEFAULT_FLOAT_BOUND]).size:
            yield f"values such as {huge[0]:.3g} in {label}"
