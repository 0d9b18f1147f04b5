"""Triggers, with predicates in place of an executor."""

import re
import zlib

import numpy as np
import pytest
from hypothesis import strategies as st

import kernelfuzz as kf
from investigation import MATRIX, investigate
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.trigger.differences import differences
from kernelfuzz.model.trigger.features import Aspect, features
from kernelfuzz.model.trigger.trigger import Condition
from kernelfuzz.report.finding import explanation
from kernelfuzz.store.format import dumps, loads
from kernelfuzz.strategies.hypothesis.provider import Chooser
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.generate.fresh import try_draw
from kernelfuzz.worker.triage.infer_trigger import name_trigger
from kernelfuzz.worker.triage.observations import Outcome
from support import finding, tensor


def test_an_error_that_grows_with_size_gets_lower_bounds_that_a_lucky_pass_does_not_move():
    op = kf.op(inputs={"x": kf.tensors("A B C")}, sizes=dict.fromkeys("ABC", (1, 4096)))(lambda x: x)
    case = try_draw(op, frozenset(), Chooser(()), wanted={"A": 256, "B": 512, "C": 4}, is_aimed=True)

    def trial(case, seed):
        a, b, c = case.inputs["x"].shape
        fails = a > 100 and b > 300 and c < 8 and (a + b) % 2 == 0
        return case, Outcome.FAILS if fails else Outcome.PASSES

    trigger = name_trigger(op, frozenset(), case, trial, is_gradual=True)
    assert ({*trigger.condition.split(" and ")}, "C" in trigger.indifferent) == ({"A >= 65", "B >= 257"}, True)


@pytest.mark.parametrize(
    ("fails", "needs"),
    [
        (lambda x, mode: x.strides[1] != 1 and x.shape[1] > 1, "x.stride(1) != 1 and N >= 2"),
        (lambda x, mode: x.offset > 0 and x.dtype == "float16", "x.storage_offset() >= 1 and dtype == float16"),
        (lambda x, mode: np.isnan(x.numpy()).any() and mode == "max", "x has a NaN and mode == 'max'"),
        (lambda x, mode: x.shape[1] > 32, "N >= 33"),
        (lambda x, mode: x.shape[1] % 16 != 0, "N % 16 != 0"),
        (lambda x, mode: True, "nothing special"),
    ],
)
def test_a_trigger_names_the_cause_and_what_does_not_matter(fails, needs):
    trigger = investigate(fails).trigger
    assert trigger.condition == needs
    assert "M" in trigger.indifferent and ("dtype" in trigger.indifferent) != ("dtype" in needs)
    assert all(need.passes for need in trigger.needs)


@pytest.mark.parametrize(
    ("fails", "is_empty", "needs"),
    [
        (lambda x, mode: x.offset > 0, lambda **_: True, "x.storage_offset() >= 1"),
        (
            lambda x, mode: x.shape == (0,) and mode == "max",
            lambda x, mode: x.shape == (0,),
            "mode == 'max' and N == 0",
        ),
        (lambda x, mode: x.shape != (0,), lambda x, mode: x.shape == (0,), "nothing special"),
    ],
)
def test_an_empty_result_counts_as_a_pass_only_where_the_failure_has_none_either(fails, is_empty, needs):
    inputs = {"x": kf.tensors("N"), "mode": MATRIX["mode"]}
    assert investigate(fails, inputs, is_empty=is_empty, sizes={"N": (0, 64)}).trigger.condition == needs


def test_experiments_keep_to_what_the_strategies_allow():
    @st.composite
    def inputs(draw):
        x = draw(kf.tensors("N", layouts=["contiguous", "offset"], min_value=1, max_value=9))
        return {"x": x, "k": draw(st.integers(0, x.shape[0] - 1)), "top": float(x.numpy().max())}

    tried = []
    trigger = investigate(lambda k, **_: k >= 5, inputs(), tried=tried, sizes={"N": (3, 40)}).trigger
    assert trigger.condition.startswith("k >= 5") and len(tried) > 20
    for x, k, top in (each.values() for each in tried):
        assert (3 <= x.shape[0] <= 40, x.strides, k < x.shape[0], top) == (True, (1,), True, x.numpy().max())
        assert 1 <= x.numpy().min() <= top <= 9


@pytest.mark.parametrize("multiple", [8, 32, 128])
def test_rows_that_must_be_aligned_are_named_whatever_the_alignment(multiple):
    trigger = investigate(lambda x, mode: x.strides[0] % multiple != 0 and x.shape[0] > 1).trigger
    assert trigger.condition == f"x.stride(0) % {multiple} != 0 and M >= 2"


def test_rows_are_aligned_only_where_they_may_be_padded():
    tried, inputs = [], {"x": kf.tensors("M N", layouts=["contiguous", "offset"])}
    investigate(lambda x: x.shape[0] > 1, inputs, tried=tried)
    assert tried and all(each["x"].layout.transforms() <= {"offset"} for each in tried)


def test_the_end_of_the_run_leaves_a_trigger_only_if_each_topic_was_tried():
    def fails(x, mode):
        return x.offset > 0

    hurried, whole = investigate(fails, trials=25).trigger, investigate(fails).trigger
    assert (hurried.condition, hurried.is_tentative, whole.is_tentative) == ("x.storage_offset() >= 1", True, False)
    with pytest.raises(OutOfTime):
        investigate(fails, trials=4)


SIZED = {"x": kf.tensors("M N"), "w": kf.tensors("W"), "block": st.sampled_from([8, 16, 32])}


@pytest.mark.parametrize(
    ("fails", "needs"),
    [
        (lambda x, w, block: x.shape[1] < w.shape[0] - 1, "N < W - 1"),
        (lambda x, w, block: x.shape[1] % block != 0, "N % block != 0"),
        (lambda x, w, block: x.shape[1] > block, "N > block"),
        (lambda x, w, block: x.shape[0] != x.shape[1], "M != N"),
        (lambda x, w, block: x.shape[1] % 16 == 1, "N % 16 == 1"),
        (lambda x, w, block: x.shape[1] > 16 and x.shape[1] % 8 != 0, "N % 8 != 0 and N >= 17"),
        (lambda x, w, block: x.shape[0] == 3, "M == 3"),
        (lambda x, w, block: x.strides[1] != w.strides[0], "x.stride(1) != w.stride(0)"),
    ],
)
def test_a_relation_is_named_without_constants_that_fit_by_chance_and_survives_its_file(fails, needs):
    shrunk = investigate(fails, SIZED)
    trigger, tally = shrunk.trigger, shrunk.trigger.tally
    assert (trigger.condition, trigger.is_partial, trigger.is_tentative) == (needs, False, False)
    assert tally.failed == tally.meeting >= 10 and tally.passed == tally.breaking >= 4
    assert loads(dumps(finding(shrunk.case, triggers=(trigger,)))).triggers == (trigger,)


def test_a_condition_that_another_implies_is_not_stated():
    trigger = investigate(lambda x, mode: x.layout.size > 1 and x.shape[1] > 8 and x.shape[1] > 4).trigger
    assert trigger.condition == "N >= 9"


def test_an_alignment_in_bytes_is_one_condition_for_all_dtypes():
    trigger = investigate(lambda x, mode: x.strides[0] * x.numpy().itemsize % 32 != 0 and x.shape[0] > 1).trigger
    assert trigger.condition == "x.stride(0) * x.element_size() % 32 != 0 and M >= 2"


@pytest.mark.parametrize("seed", range(3))
def test_where_failures_come_and_go_only_what_they_all_need_is_stated(seed):
    def fails(x, mode):
        return mode == "max" and zlib.crc32(x.numpy().tobytes()) % 3 == 0

    shrunk = investigate(fails, seed=seed)
    assert [str(need) for need in shrunk.trigger.needs if need.forms] == ["mode == 'max'"]
    assert shrunk.trigger.condition.endswith("and more that no short rule describes")
    assert "no short rule" in dict(explanation(finding(shrunk.case, triggers=(shrunk.trigger,))))


@pytest.mark.parametrize("needs_values", [True, False])
def test_values_that_hide_a_bug_are_named_apart_from_its_needs(needs_values):
    trigger = investigate(
        lambda x: x.shape[0] > 8 and (x.numpy().any() or not needs_values), {"x": kf.tensors("N")}
    ).trigger
    zeros, ones = (features(Case({"x": tensor([value] * 9)})) for value in (0, 1))
    assert (trigger.condition, [*map(str, trigger.hidden_by)]) == ("N >= 9", ["x is all zeros"] * needs_values)
    assert (trigger.is_met(zeros), trigger.matches(zeros), trigger.matches(ones)) == (True, not needs_values, True)


def test_another_bug_with_the_same_signature_stays_out_of_the_trigger():
    trigger = investigate(lambda x, mode: x.shape[1] > 32 or mode == "min").trigger
    assert trigger.condition in ("N >= 33", "mode == 'min'") and not trigger.is_partial
    assert trigger.tally.failed == trigger.tally.meeting >= 10


@pytest.mark.parametrize(("cut_off", "needs"), [(True, "x.ndim >= 3"), (False, "B == 1 and x.ndim >= 3")])
def test_a_failure_of_another_kind_is_no_reason_for_a_condition_as_a_pass_is(cut_off, needs):
    shrunk = investigate(
        lambda x: len(x.shape) > 2 and x.shape[0] == 1,
        {"x": kf.tensors("B *space")},
        otherwise=lambda x: cut_off and len(x.shape) > 2 and x.shape[0] > 1,
        other_outcome=Outcome.FAILS_UNRELATED,
        sizes={"B": (1, 4), "*space": (1, 3), "space": (1, 8)},
    )
    assert shrunk.trigger.condition == needs


@pytest.mark.parametrize(("is_in_bias", "needs"), [(True, "bias.size(0) >= 9"), (False, "N >= 9")])
def test_a_size_has_its_name_only_where_that_hides_no_other_condition(is_in_bias, needs):
    inputs = {"x": kf.tensors("N"), "bias": st.none() | kf.tensors("N")}
    trigger = investigate(lambda x, bias: x.shape[0] > 8 and (bias is not None or not is_in_bias), inputs).trigger
    assert trigger.condition == needs


@pytest.mark.parametrize(
    ("harmless", "needs"),
    [
        (set(), "x is not contiguous"),
        ({"permuted"}, "x has a gap or overlap"),
        ({"permuted", "stepped", "padded", "far"}, "x has a repeated address"),
    ],
)
def test_a_family_of_layouts_is_one_condition(harmless, needs):
    trigger = investigate(lambda x, mode: x.layout.transforms() - {"offset", "unit-strides", *harmless}).trigger
    assert (trigger.condition, trigger.tally.passed) == (needs, trigger.tally.breaking)


@pytest.mark.parametrize("seed", range(4))
def test_a_ragged_cause_brings_in_no_condition_on_another_argument(seed):
    def stores_outside(x, w, block):
        return x.layout.storage_size - x.offset > x.layout.size and x.strides[0] // max(x.strides[1], 1) % 5 != 3

    needs = investigate(stores_outside, SIZED, seed=seed).trigger.needs
    assert needs and not [need for need in needs if re.search(r"\b(w|W|block|dtype)\b|offset", str(need))]


@pytest.mark.parametrize(
    ("shows", "needs"),
    [(lambda x: abs(x.astype(float).mean()) > 0.1, "N % 4 != 0"), (lambda x: len(x) < 32, "N % 4 != 0 and N <= 31")],
)
def test_values_that_cancel_in_a_long_sum_put_no_ceiling_on_its_length(shows, needs):
    trigger = investigate(lambda x: x.shape[0] % 4 != 0 and shows(x.numpy()), {"x": kf.tensors("N")}).trigger
    assert trigger.condition == needs


@pytest.mark.parametrize("seed", range(3))
def test_a_broadcast_that_only_makes_values_equal_is_no_need(seed):
    def fails(x, mode):
        return x.shape[1] > 8 and np.ptp(np.nan_to_num(x.numpy().astype(float)), 1).any()

    assert investigate(fails, seed=seed).trigger.condition == "N >= 9"


@pytest.mark.parametrize("seed", range(3))
def test_a_stride_is_not_compared_with_one_that_another_bug_needs(seed):
    shrunk = investigate(
        lambda x, w, block: x.strides[1] != 1 and x.shape[1] > 1,
        SIZED,
        seed=seed,
        otherwise=lambda x, w, block: w.strides[0] != 1,
    )
    assert shrunk.trigger.condition == "x.stride(1) != 1 and N >= 2"


def test_the_ends_of_a_list_get_a_bound_each_and_no_relation():
    inputs = {"x": kf.tensors("N"), "pads": st.lists(st.integers(-3, 3), min_size=2, max_size=4)}
    trigger = investigate(lambda x, pads: min(pads) < 0 < max(pads), inputs).trigger
    assert trigger.condition == "min(pads) <= -1 and max(pads) >= 1"


@pytest.mark.parametrize(("bound", "words"), [(2.0**24, "16777216"), (0.1234567, "0.123457"), (2.0**64, "1.84467e+19")])
def test_a_whole_bound_keeps_its_digits(bound, words):
    assert str(Condition("value", ">=", (bound,))) == f"value >= {words}"


@pytest.mark.parametrize(("needed", "words"), [(set(), "n=2"), ({Aspect("config", "k")}, "n=2; k's BLOCK=32")])
def test_a_passing_case_names_an_autotune_config_only_if_the_trigger_does(needed, words):
    before, after = (Case({"n": n}, configs={"k": {"BLOCK": 16 * n}}) for n in (1, 2))
    assert differences(before, after, needed) == words
