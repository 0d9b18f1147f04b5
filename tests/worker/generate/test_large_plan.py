"""The sizes that an op is promised, and the cases that are drawn for them."""

import math
from random import Random

import numpy as np
import pytest
from hypothesis import strategies as st

import kernelfuzz as kf
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.worker.generate.large_plan import Step
from kernelfuzz.worker.large_cases import LargeCases
from samples import large as samples
from support import as_op, drawn_cases, outcome


def planned(op):
    return [step.sizes for step in LargeCases(op, frozenset()).plan.steps]


def cases_of(op):
    cases, random = LargeCases(op, frozenset()), Random(0)
    return [next(cases.attempts(step, random), None) for step in cases.plan.steps]


def test_declared_ranges_are_reached_and_never_left():
    ranges = {"B": (1, 64), "T": (3, 100_000), "D": [16, 48, 512]}
    steps = planned(as_op(kf.tensors("B T D"), sizes=ranges))
    assert all(1 <= s["B"] <= 64 and 3 <= s["T"] <= 100_000 and s["D"] in (16, 48, 512) for s in steps)
    for alone in ({"B": 64, "T": 3, "D": 16}, {"B": 1, "T": 100_000, "D": 16}, {"B": 1, "T": 3, "D": 512}):
        assert alone in steps[:8]
    assert {"B": 64, "T": 257, "D": 512} in steps and {"B": 64, "T": 100_000, "D": 512} in steps
    assert any(2**31 < math.prod(s.values()) < 1.1 * 2**31 for s in steps[:8])
    assert any(65_535 < s["B"] * s["T"] < 80_000 and s["D"] == 16 for s in steps)


def test_a_size_without_a_range_goes_past_two_blocks_in_large_cases_only():
    assert max(step["N"] for step in planned(samples.one_block.right)) == 1025
    assert max(step["N"] for step in planned(as_op(kf.tensors("N")))) == 64
    assert max(case.record.sizes["N"] for case in drawn_cases(samples.one_block.right, 900)) == 64


def test_a_group_gets_its_longest_axis_and_its_most_axes():
    steps = [
        step["*batch"] for step in planned(as_op(kf.tensors("*batch"), sizes={"*batch": (2, 4), "batch": (2, 90)}))
    ]
    assert {(2, 90), (90,) * 4} <= {*steps} and all(2 <= len(axes) <= 4 for axes in steps)


def test_random_steps_stay_in_the_ranges():
    plan, random = (
        LargeCases(as_op(kf.tensors("*b N"), sizes={"N": (5, 9000), "b": (2, 7)}), frozenset()).plan,
        Random(0),
    )
    steps = [plan.at_random(random).sizes for _ in range(200)]
    assert all(5 <= step["N"] <= 9000 and all(2 <= axis <= 7 for axis in step["*b"]) for step in steps)
    assert len({step["N"] for step in steps}) > 50


@pytest.mark.parametrize("bounds", [(0.5, 0.75), (-9, -3), (None, -1), (100, None), (0, 0.001)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_large_values_keep_their_bounds(bounds, dtype):
    low, high = bounds
    x = kf.tensors("M N", dtypes=dtype, min_value=low, max_value=high)
    op = as_op(x, sizes={"M": (1, 300), "N": (1, 300)}, reference=abs)
    for case in cases_of(op):
        values = case.inputs["x"].numpy().astype(float)
        assert (low or -math.inf) <= values.min() and values.max() <= (high or math.inf)


def test_large_indices_are_valid_and_some_are_extra():
    inputs = {"w": kf.tensors("V"), "at": kf.indices("T", below="V", extra=-100)}
    cases = cases_of(kf.op(inputs=inputs, sizes={"V": (1, 50_000), "T": (1, 50_000)}, reference=print)(print))
    seen = [(case.inputs["at"].numpy(), case.sizes["V"]) for case in cases]
    assert all((((at >= 0) & (at < limit)) | (at == -100)).all() for at, limit in seen)
    assert any((at == -100).any() for at, _ in seen) and any(isinstance(c.inputs["at"].data, Fill) for c in cases)


def test_a_composite_that_builds_huge_values_itself_gives_no_case():
    own = kf.size("N").flatmap(lambda n: kf.views(np.ones(n, np.int8), layouts="contiguous"))
    drawn = [case and case.sizes["N"] for case in cases_of(as_op(own, sizes={"N": (1, 2**32)}))]
    assert None in drawn and 70_000 in drawn and max(filter(None, drawn)) <= 2**22


def test_a_tensor_that_is_huge_by_its_own_shape_is_a_recipe():
    shapes = st.sampled_from([(3,), (2**16, 2**16)]).flatmap(kf.tensors)
    cases = drawn_cases(as_op(shapes), 30)
    assert {(case.is_large, isinstance(case.inputs["x"].data, Fill)) for case in cases} == {
        (True, True),
        (False, False),
    }


def test_long_sums_get_values_that_show_a_narrow_accumulator():
    cases = [case for case in cases_of(samples.narrow_accumulator.right) if case.sizes["R"] > 200]
    drifting = [plain_case(case) for case in cases if 0.09 < case.inputs["x"].numpy().min() < 0.11]
    assert {outcome(samples.narrow_accumulator.faulty, case) for case in drifting} == {"wrong-value"}
    assert {outcome(samples.narrow_accumulator.right, plain_case(case)) for case in cases} == {"passed"}


def test_round_sizes_for_an_op_that_refuses_a_step_are_at_most_twice_as_long():
    op = as_op(kf.tensors("A B C D E"), sizes=dict.fromkeys("ABCD", (1, 1000)) | {"E": (1, 12)})
    *_, last = LargeCases(op, frozenset()).attempts(Step({"A": 1, "B": 7, "C": 65, "D": 999, "E": 11}), Random(0))
    assert last.record.sizes == {"A": 1, "B": 8, "C": 128, "D": 960, "E": 8}
