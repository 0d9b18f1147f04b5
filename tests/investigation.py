"""Takes a failure to its trigger, with predicates in place of an executor."""

import math
from itertools import islice

from hypothesis import strategies as st

import kernelfuzz as kf
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.protocol.worker_messages import Shrunk
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.generate.fresh import fresh_cases
from kernelfuzz.worker.shrink.passes import run_passes
from kernelfuzz.worker.shrink.shrink_tensors import shrink_tensors
from kernelfuzz.worker.shrink.shrinker import Shrinker
from kernelfuzz.worker.triage.infer_trigger import name_trigger
from kernelfuzz.worker.triage.observations import Outcome

WRONG = Failure(Kind.WRONG_VALUE, "")
MATRIX = {"x": kf.tensors("M N", allow_nan=True), "mode": st.sampled_from(["sum", "max", "min"])}


def investigate(
    fails,
    inputs=MATRIX,
    seed=0,
    tried=None,
    trials=math.inf,
    is_empty=None,
    otherwise=None,
    other_outcome=Outcome.FAILS_OTHERWISE,
    earlier=(),
    **declared,
):
    """`otherwise` says which inputs fail with another kind instead."""
    op = kf.op(inputs=inputs, **{"dtypes": ["float32", "float16"], **declared})(lambda: 0)
    tried = [] if tried is None else tried

    def run(case):
        inputs = plain_case(case).inputs
        return case, WRONG if fails(**inputs) and not (otherwise and otherwise(**inputs)) else None

    def trial(case, seed):
        if len(tried) >= trials:
            raise OutOfTime
        tried.append(plain_case(case).inputs)
        if otherwise and otherwise(**tried[-1]):
            return case, other_outcome
        if run(case)[1]:
            return case, Outcome.FAILS
        return case, Outcome.PASSES_EMPTY if is_empty and is_empty(**tried[-1]) else Outcome.PASSES

    first = next(case for case in islice(fresh_cases(op, frozenset(), seed), 2000) if run(case)[1])
    shrinker = Shrinker(first, WRONG, run, lambda *improvement: None)
    run_passes(op, frozenset(), seed, shrinker)
    shrink_tensors(shrinker.best, shrinker.still_fails)
    case = shrinker.best
    return Shrunk(
        plain_case(case), WRONG, True, trigger=name_trigger(op, frozenset(), case, trial, seed=seed, earlier=earlier)
    )
