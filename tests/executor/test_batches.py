"""Cases that are judged side by side get the verdicts that they would get alone."""

from itertools import islice

import numpy as np

import kernelfuzz as kf
from kernelfuzz.executor.batches import judge_together
from kernelfuzz.model.case.case import Case
from kernelfuzz.ops.jagged import dense_to_jagged
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.worker.generate.fresh import fresh_cases
from samples import out_of_bounds, planted
from support import DEVICE, harness, tensor, verdict


def together(op, cases, **options):
    harness().has_dirty_state = False
    runs = [(case, CaseOptions(seed=seed, **options)) for seed, case in enumerate(cases)]
    verdicts = judge_together(harness(), op, runs)
    while DEVICE == "cpu" and None in verdicts:  # There a batch ends at a failure.
        verdicts[verdicts.index(None) :] = judge_together(harness(), op, runs[verdicts.index(None) :])
    return verdicts


def rows(*lengths, dtype="float32"):
    return [Case({"x": tensor(range(1, length + 1), dtype)}) for length in lengths]


def kinds(verdicts):
    return [each and (each.failure.kind if each.failure else each.status) for each in verdicts]


def test_every_case_gets_every_check():
    cases = [plain_case(case) for case in islice(fresh_cases(dense_to_jagged, frozenset(), 1), 12)]
    alone = [verdict(dense_to_jagged, case, options=CaseOptions(seed=seed)) for seed, case in enumerate(cases)]
    facts = [
        [(v.status, v.checks, v.compared, v.launches) for v in each]
        for each in (alone, together(dense_to_jagged, cases))
    ]
    assert facts[0] == facts[1]
    assert sum(bool(each.compared) for each in alone) > 3


def test_a_wrong_value_stays_with_its_case():
    expected = ["passed", "wrong-value", "passed", "wrong-value", "passed"]
    assert kinds(together(planted.wrong_from_five, rows(2, 7, 4, 9, 3))) == expected


def test_each_bad_access_is_found_though_a_gpu_logs_only_the_first():
    op = kf.op(inputs={}, reference=lambda x: x)(
        lambda x: out_of_bounds.in_helper.faulty(x=x) if len(x) % 2 else out_of_bounds.in_helper.right(x=x)
    )
    verdicts = together(op, rows(2, 3, 4, 5, 7, 6, dtype="int32"))
    assert kinds(verdicts) == [
        "passed",
        *["out-of-bounds-write", "passed", "out-of-bounds-write", "out-of-bounds-write"],
        "passed",
    ]
    assert [each.failure.details[1].rpartition("past the ")[2][0] for each in verdicts if each.failure] == [
        "3",
        "5",
        "7",
    ]


def test_upstream_gradients_stay_with_their_case():
    op = kf.op(inputs={"x": kf.tensors("N", grad=True)}, torch_reference=lambda x: x * x)(lambda x: x * x)
    drawn = (case for case in fresh_cases(op, frozenset(), 1) if not (case.frozen or case.has_specials))
    cases = [*map(plain_case, islice(drawn, 6))]
    verdicts = together(op, cases)
    assert all(each.has_gradients for each in verdicts)
    assert [each.upstream["result"].shape for each in verdicts] == [case.inputs["x"].shape for case in cases]


def test_a_compile_is_charged_to_the_case_that_needs_it():
    op = kf.op(inputs={}, reference=lambda x: x)(lambda x: out_of_bounds.in_helper.right(x=x))
    verdicts = together(op, rows(3, 5, 1, 7, dtype="uint16"))
    assert [(each.status, each.cost.compile_seconds > 0) for each in verdicts] == [
        ("passed", compiles) for compiles in (True, False, True, False)
    ]


def test_more_than_the_staging_room_is_still_judged():
    op = kf.op(inputs={}, reference=lambda x: x + 1)(lambda x: x + 1 + x * (x[0] == 11))
    cases = [Case({"x": tensor(np.arange(150_000) + first)}) for first in range(12)]
    assert kinds(together(op, cases)) == [*["passed"] * 11, "wrong-value"]
