import numpy as np
import pytest

import kernelfuzz as kf
from support import outcome, saved_and_read, search, tensor, verdict

INPUTS = {"cache": kf.tensors("S"), "slot": kf.indices("1", below="S", extra=[-1])}


def reference(cache, slot):
    if slot[0] >= 0:
        cache[int(slot[0])] = 7


def storing(skips_padding, **declared):
    def op(cache, slot):
        if slot[0] >= 0 or not skips_padding:
            cache[int(slot[0])] = 7

    return kf.op(mutates="cache", **declared)(op)


@pytest.mark.parametrize("kind", ["reference", "torch_reference"])
def test_what_the_reference_writes_in_other_cases_is_compared_in_this_one(kind):
    right, faulty = (storing(skips, inputs=INPUTS, **{kind: reference}) for skips in (True, False))
    case, failure = search(faulty)
    assert failure.title == "cache was written to, though the reference leaves it as it is"
    assert (case.inputs["slot"].numpy()[0], search(right, 40)) == (-1, (None, None))


def test_a_file_remembers_it_for_a_replay_that_meets_no_write():
    case, _ = search(storing(False, inputs=INPUTS, reference=reference))
    replayed = [
        outcome(storing(skips, inputs=case.inputs, reference=reference), saved_and_read(case))
        for skips in (True, False)
    ]
    assert replayed == ["passed", "wrong-value"]


def test_an_older_file_is_judged_by_what_the_reference_does_to_other_inputs():
    padding = {"cache": tensor([1, 2]), "slot": tensor([-1], np.int64)}
    assert outcome(storing(False, inputs=INPUTS, reference=reference), **padding) == "wrong-value"


@pytest.mark.parametrize(
    ("function", "reference", "is_named"),
    [
        (lambda x: x.mul_(2).sum(), lambda x: (x * 2).sum(), True),
        (lambda x: x.mul_(2).sum(), lambda x: x.mul_(2).sum(), False),
        (lambda x: x.mul_(2), lambda x: x * 2, False),
        (lambda x: x.sum(), lambda x: x.sum(), False),
    ],
    ids=["free", "compared", "returned", "unchanged"],
)
def test_an_argument_that_the_reference_never_writes_is_scratch_and_is_named(function, reference, is_named):
    x = tensor([1, 2])
    judged = verdict(kf.op(inputs={"x": x}, torch_reference=reference, mutates="x")(function), x=x)
    assert (judged.status, "wrote to x was not compared" in judged.reason) == ("passed", is_named)
