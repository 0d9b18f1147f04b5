"""Triggers, with predicates in place of an executor."""

import zlib

import numpy as np
import pytest
from hypothesis import strategies as st

import kernelfuzz as kf
from investigation import MATRIX, investigate
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.trigger.differences import differences
from kernelfuzz.model.trigger.features import Aspect, features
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


@pytest.mark.parametrize(("needed", "words"), [(set(), "n=2"), ({Aspect("config", "k")}, "n=2; k's BLOCK=32")])
def test_a_passing_case_names_an_autotune_config_only_if_the_trigger_does(needed, words):
    before, after = (Case({"n": n}, configs={"k": {"BLOCK": 16 * n}}) for n in (1, 2))
    assert differences(before, after, needed) == words
