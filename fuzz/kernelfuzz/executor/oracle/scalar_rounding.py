"""Measures how far results may move because Triton rounds a Python float to float32.

No probe of the reference shows that: it computes `1 - 0.999` in Python, where a kernel loses three digits.
"""

import numpy as np

from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.dtypes import Array, family_of
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison

#: Only the first this many scalars are tried, since each costs a call of the op.
_MAX_SCALARS = 12
#: A result must move this many times as far with a scalar as it does by itself from call to call.
_ABOVE_NOISE = 4.0


def scalar_slack(harness: Harness, op: Op, case: Case, options: CaseOptions, call: Call) -> dict[str, Array]:
    """The extra allowed error by label: the sum of how far a result moves as each scalar is rounded the other way.

    A scalar's true value lies between its two roundings.
    """

    def moved_by(scalar: float | None) -> dict[str, Array]:
        again = harness.call_again(op, case, options, call, Poison(), flipped=scalar)
        if again.oob_accesses or again.forms != call.forms:
            return {}
        floats = (label for label, array in call.arrays.items() if family_of(array.dtype.name) == "float")
        return {label: _distance(call.arrays[label], again.arrays[label]) for label in floats}

    slack: dict[str, Array] = {}
    for scalar in call.rounded_scalars[:_MAX_SCALARS]:
        for label, moved in moved_by(scalar).items():
            slack[label] = slack.get(label, 0) + moved
    if not any(moved.any() for moved in slack.values()):
        return {}
    # A race moves results too, and must not widen its own allowed error.
    noise = moved_by(None)
    return {
        label: slack[label]
        for label in noise
        if slack[label].max(initial=0) > _ABOVE_NOISE * noise[label].max(initial=0)
    }


def _distance(first: Array, second: Array) -> Array:
    distance = np.abs(first.astype(np.float64) - second.astype(np.float64))
    return np.where(np.isfinite(distance), distance, 0)
