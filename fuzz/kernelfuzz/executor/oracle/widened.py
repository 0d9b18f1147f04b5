"""Tells a wrong formula from rounding, by running the op again on the CPU with its floats widened to float64."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from kernelfuzz.checks.evidence import Output
from kernelfuzz.checks.tolerance.precision import UNITS, Precision
from kernelfuzz.checks.values import excesses
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call, CallRequest, Mode
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.dtypes import DTYPES, Array
from kernelfuzz.model.result.cause import MAX_WIDENED, Cause
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.shadow import ACCUMULATORS, FEW_ADDITIONS, Shadow

#: Gets an output, each element's allowed error, the case's precision, and the most terms that the reference
#: scatters into one element. None if the experiment cannot be made.
FindCause = Callable[[Output, Array, Precision, float], Cause | None]

_NARROW = frozenset(UNITS.keys() & DTYPES.keys() - {"float64"})
#: An element's error has vanished if no more than this share of it is left. A float that went through a copy of its
#: bytes, or was compiled in as a constant, is still rounded.
_LEFT = 0.25


def cause_finder(harness: Harness, op: Op, case: Case, options: CaseOptions, first: Call) -> FindCause:
    """Narrow accumulators and formats coarser than the case's are faults, so only a second run widens them."""

    @cache
    def widened(dtypes: frozenset[str]) -> tuple[Call | None, set[str]]:
        shadow = Shadow(dtypes)
        request = CallRequest(case, Mode.CHECKED, shadow=shadow)
        call = harness.answer(op, request, replace(options, skip=options.skip | {Kind.RACE}))
        return call if call.forms == first.forms and not call.follows_sample else None, shadow.spared

    def find(output: Output, allowed: Array, precision: Precision, scattered: float) -> Cause | None:
        dtypes = frozenset(name for name in _NARROW if UNITS[name] <= precision.of_dtypes)
        if harness.backend.runs_binaries or not (dtypes and harness.can_continue) or case.input_elements > MAX_WIDENED:
            return None
        may_accumulate = op.precision is not None or scattered >= FEW_ADDITIONS
        call, spared = widened(dtypes | {ACCUMULATORS} if may_accumulate else dtypes)
        if call is None:
            return None
        if _vanishes(output, call.arrays[output.label], allowed):
            return Cause.ROUNDING
        call = widened(_NARROW | {ACCUMULATORS})[0] if spared else None
        return Cause.COARSE if call and _vanishes(output, call.arrays[output.label], allowed) else Cause.LOGIC

    return find


def _vanishes(output: Output, wide: Array, allowed: Array) -> bool:
    expected = output.expected.astype(np.float64)
    before, after = (np.abs(each.astype(np.float64) - expected) for each in (output.got, wide))
    is_wrong = (excesses(output, allowed) > 1) & (excesses(replace(output, got=wide), allowed) > 1)
    return not (is_wrong & ~(after < _LEFT * before)).any()
