"""Works out how much a pass says: its worst error, and for which results all zeros would have passed too."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from kernelfuzz.checks.dtypes import is_comparable
from kernelfuzz.checks.evidence import Output
from kernelfuzz.checks.tolerance import perturb_inputs
from kernelfuzz.checks.tolerance.perturb_steps import largest_in
from kernelfuzz.checks.values import excesses
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.harness.gradients import SECOND
from kernelfuzz.executor.oracle.comparator import CLOSE, Comparator
from kernelfuzz.model.result.verdict import Accuracy
from kernelfuzz.util.limits import BUDGET

#: To show that all zeros would have failed takes the full allowed error, and so every probe. Once the workers between
#: them have shown it for this many cases of a result, the part of the allowed error that is already known is used.
#: With a slow reference, one case is enough.
_PROVEN = 4
#: A passing result is probed until it is not close to failing. More probes only serve the figure for the worst error.
#: The workers share this many for it, and each case adds this many. A probe counts once for each `_PROBE_SECONDS`.
_FIRST_PROBES, _PROBES_PER_CASE, _PROBE_SECONDS = 1000, 0.25, 0.002
#: A result that is zero but for the reference's rounding changes altogether when the inputs move by `_NUDGE`. Any other
#: changes by less than `_STEADY` of its size.
_NUDGE, _STEADY = 2.0**-16, 0.05


@dataclass
class _Record:
    """An op's accuracy so far in this executor. A passing case is probed only while it might change that."""

    #: The probes that are left for `worst`.
    probes: float
    worst: float = 0.0
    zeros_fail: Counter[str] = field(default_factory=Counter)


@cache
def _record_of(op: Op) -> _Record:
    return _Record(_FIRST_PROBES / BUDGET.workers)


def accuracy_of(comparator: Comparator, call: Call) -> Accuracy:
    record, worst, is_large = _record_of(comparator.op), None, comparator.case.is_large
    zeros_fail, zeros_pass, masked, noise = set[str](), set[str](), set[str](), set[str]()
    record.probes += _PROBES_PER_CASE
    is_sampled = record.probes > 0
    for output in comparator.outputs(call):
        if not (output.got.size and is_comparable(output) and comparator.is_judged(output)) or SECOND in output.label:
            continue
        blank = replace(output, got=np.zeros_like(output.got))
        excess, allowed = comparator.by_element(output, 1 if is_large else CLOSE)
        zeros = excesses(blank, allowed).max()
        if allowed is not None and not is_large:
            proofs = _PROVEN if record.probes > 0 else 1
            is_unproven = zeros > 1 and record.zeros_fail[output.label] * BUDGET.workers < proofs
            if is_unproven or (is_sampled and excess.max() > record.worst):
                before, start = comparator.probes, time.perf_counter()
                excess, allowed = comparator.by_element(output, -1 if is_unproven else record.worst)
                zeros = excesses(blank, allowed).max()
                record.probes -= max(comparator.probes - before, (time.perf_counter() - start) // _PROBE_SECONDS)
        is_hidden = zeros <= 1 and output.expected.astype(bool).any()
        if is_large:  # Its probes cost too much to spend on a figure, and a rough one would mislead.
            masked.update([output.label] if is_hidden else [])
            continue
        if excess.max() > 1:
            excess = comparator.measure(output, min(record.worst, CLOSE))[0]
        if allowed is not None and excess.max() <= 1 and (is_sampled or excess.max() > CLOSE):
            worst = max(worst or 0, float(excess.max()))
        (zeros_fail if zeros > 1 else zeros_pass).add(output.label)
        if is_hidden and not record.zeros_fail[output.label]:
            (noise if _is_noise(comparator, output) else masked).add(output.label)
    record.worst = max(record.worst, worst or 0)
    record.zeros_fail.update(zeros_fail)
    return Accuracy(worst, *map(frozenset, (zeros_fail, zeros_pass, masked, noise)))


def _is_noise(comparator: Comparator, output: Output) -> bool:
    """Whether the expected values are zero but for rounding, like the gradient of a softmax's sum."""
    expected = output.expected.astype(np.float64)
    probes = (comparator.expected.probe(perturb_inputs.at_random(seed, _NUDGE), None) or {} for seed in range(2))
    nudged = (arrays.get(comparator.source_of(output)) for arrays in probes)
    moves = (largest_in(a.astype(np.float64) - expected) for a in nudged if a is not None and a.shape == expected.shape)
    return any(move >= _STEADY * largest_in(expected) for move in moves)
