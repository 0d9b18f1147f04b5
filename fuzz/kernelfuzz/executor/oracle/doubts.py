"""Measures a pass, so that a GPU's errors can be set beside the CPU's for the same case.

The CPU backend rounds as a GPU does. So an error that only the GPU has is no rounding, even under the ceiling.
"""

from collections.abc import Iterator

import numpy as np

from kernelfuzz.checks.evidence import Output
from kernelfuzz.checks.tolerance.perturb_steps import largest_in
from kernelfuzz.checks.values import check_values
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.model.case.dtypes import Array, family_of
from kernelfuzz.model.result.verdict import Suspect

#: Another order of the same sums does not cost this many allowed errors and this share of the ceiling at once.
_EXCESS, _SHARE = 4, 1 / 8


def largest_errors(comparator: Comparator, call: Call) -> dict[str, float]:
    return {output.label: largest_in(_errors(output)) for output in _floats(comparator, call)}


def suspect_in(comparator: Comparator, call: Call) -> Suspect | None:
    """For a call that passed in doubt. Atomics add in another order on the CPU, so with them nothing is suspect."""
    for output in _floats(comparator, call) if call.launches and not call.adds_atomically else ():
        excess, allowed = comparator.by_element(output)
        if excess.max(initial=0) > _EXCESS:
            is_far = (excess > _EXCESS) & (comparator.measure(output, _SHARE)[0] > _SHARE)
            if is_far.any() and (failure := check_values(output, excess, allowed)):
                return Suspect(failure, output.label, largest_in(_errors(output)[is_far]))
    return None


def _floats(comparator: Comparator, call: Call) -> Iterator[Output]:
    outputs = (output for output in comparator.outputs(call) if output.got.shape == output.expected.shape)
    return (output for output in outputs if family_of(output.got.dtype.name) == "float")


def _errors(output: Output) -> Array:
    return np.asarray(output.got.astype(np.float64) - output.expected.astype(np.float64))
