"""Experiments, grouping and steering, with predicates in place of an executor."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import strategies as st

import kernelfuzz as kf
from kernelfuzz.coordinator.findings import FindingStore
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.finding import OpRef, Source
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.protocol.worker_messages import Shrunk
from kernelfuzz.report.finding import explanation
from kernelfuzz.report.op_summary import OpSummary
from kernelfuzz.report.summary import Summary
from kernelfuzz.store import corpus
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.strategies.hypothesis.provider import Chooser
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.generate.fresh import fresh_cases, try_draw
from kernelfuzz.worker.shrink.passes import run_passes
from kernelfuzz.worker.shrink.shrink_tensors import shrink_tensors
from kernelfuzz.worker.shrink.shrinker import Shrinker
from kernelfuzz.worker.triage.infer_trigger import name_trigger
from kernelfuzz.worker.triage.observations import Outcome
from support import finding, tensor

WRONG = Failure(Kind.WRONG_VALUE, "")
MATRIX = {"x": kf.tensors("M N", allow_nan=True), "mode": st.sampled_from(["sum", "max", "min"])}


def investigate(fails, inputs=MATRIX, seed=0, tried=None, trials=math.inf, is_empty=None, **declared):
    op = kf.op(inputs=inputs, **{"dtypes": ["float32", "float16"], **declared})(lambda: 0)
    tried = [] if tried is None else tried

    def run(case):
        return case, WRONG if fails(**plain_case(case).inputs) else None

    def trial(case, seed):
        if len(tried) >= trials:
            raise OutOfTime
        tried.append(plain_case(case).inputs)
        if run(case)[1]:
            return case, Outcome.FAILS
        return case, Outcome.PASSES_EMPTY if is_empty and is_empty(**tried[-1]) else Outcome.PASSES

    first = next(case for case in islice(fresh_cases(op, frozenset(), seed), 2000) if run(case)[1])
    shrinker = Shrinker(first, WRONG, run, lambda *improvement: None)
    run_passes(op, frozenset(), seed, shrinker)
    shrink_tensors(shrinker.best, shrinker.still_fails)
    case = shrinker.best
    return Shrunk(plain_case(case), WRONG, True, trigger=name_trigger(op, frozenset(), case, trial))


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


def files_after(folder, *investigated):
    store = FindingStore(folder, None, lambda: 1.0, lambda event: None)
    for shrunk in investigated:
        if store.add(0, finding(shrunk.case)):
            store.improve(0, shrunk)
            store.settle(0)
    return [corpus.read(path) for path in corpus.files_in(folder)]


def test_one_bug_at_two_places_of_a_list_is_one_finding_and_another_bug_is_another(tmp_path):
    inputs = {"x": kf.tensors("N"), "pads": st.tuples(*[st.integers(-3, 3)] * 4)}
    first, second = (investigate(lambda x, pads, n=n: pads[n] < 0 < pads[n + 1], inputs) for n in (0, 2))
    other = investigate(lambda x, pads: x.offset > 0, inputs)
    assert len(files_after(tmp_path / "one", first, second)) == 1
    assert len(files_after(tmp_path / "two", first, other, second, other)) == 2


def test_a_bug_that_shows_in_two_layouts_is_one_finding_with_the_wider_trigger(tmp_path):
    stepped = investigate(lambda x, mode: x.strides[1] > 1 and x.shape[1] > 1)
    padded = investigate(lambda x, mode: x.strides[0] > x.shape[1] * x.strides[1] and x.shape[0] > 1)
    (merged,) = files_after(tmp_path, stepped, padded)
    assert merged.triggers[0].condition.startswith("x is not contiguous")


@pytest.mark.parametrize("multiple", [8, 32, 128])
def test_rows_that_must_be_aligned_are_named_whatever_the_alignment(multiple):
    trigger = investigate(lambda x, mode: x.strides[0] % multiple != 0 and x.shape[0] > 1).trigger
    assert trigger.condition == f"x.stride(0) % {multiple} != 0 and M >= 2"


def test_an_alignment_in_bytes_is_one_finding_across_dtypes(tmp_path):
    def fails(x, mode):
        return x.strides[0] * x.numpy().itemsize % 32 != 0 and x.shape[0] > 1

    wide = investigate(fails, dtypes=["float32"])
    narrow = investigate(lambda x, mode: fails(x, mode) and x.strides[0] % 8 == 0, dtypes=["int8"])
    narrow = replace(narrow, trigger=investigate(fails, dtypes=["int8"]).trigger)
    (merged,) = files_after(tmp_path, wide, narrow)
    assert merged.triggers[0].condition == "x.stride(0) % 32 != 0 and M >= 2"


def test_rows_are_aligned_only_where_they_may_be_padded():
    tried, inputs = [], {"x": kf.tensors("M N", layouts=["contiguous", "offset"])}
    investigate(lambda x: x.shape[0] > 1, inputs, tried=tried)
    assert tried and all(each["x"].layout.transforms() <= {"offset"} for each in tried)


def summary_of(folder):
    summary = Summary()
    summary.ops[finding().op] = OpSummary(OpRef(finding().op, Source("double")))
    return FindingStore(folder, None, lambda: 1.0, summary), summary.ops[finding().op].findings


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("strides", "count"), [((3,), 1), ((1,), 2)])
def test_a_failure_that_there_was_no_time_for_joins_a_finding_if_it_meets_its_trigger(tmp_path, order, strides, count):
    stepped = investigate(lambda x: x.strides[0] > 1 and x.shape[0] > 1, {"x": kf.tensors("N")})
    store, reported = summary_of(tmp_path)
    assert store.add(0, finding(stepped.case))
    assert store.add(1, finding(Case({"x": tensor([1, 2, 3], strides=strides)}), kind=Kind.RACE))
    store.improve(0, stepped)
    for worker in order:
        store.settle(worker)
    assert sorted(each.path for each in reported) == corpus.files_in(tmp_path) and len(reported) == count


@pytest.mark.parametrize(("strides", "is_one_bug"), [((3,), True), ((1,), False)])
def test_a_case_whose_shrinking_was_cut_short_gives_way_to_the_smallest_of_its_bug(tmp_path, strides, is_one_bug):
    stepped = investigate(lambda x: x.strides[0] > 1 and x.shape[0] > 1, {"x": kf.tensors("N")})
    cut_short = Shrunk(Case({"x": tensor([1, 2, 3], strides=strides)}), WRONG)
    saved = {each.case.digest(): each.shrunk for each in files_after(tmp_path, cut_short, stepped)}
    assert saved == {stepped.case.digest(): True} | ({} if is_one_bug else {cut_short.case.digest(): False})


def test_of_two_files_for_one_bug_the_earlier_runs_stays(tmp_path):
    stepped = investigate(lambda x: x.strides[0] > 1 and x.shape[0] > 1, {"x": kf.tensors("N")})
    old, path = finding(Case({"x": tensor([1, 2, 3], strides=(3,))})), tmp_path / "old.json"
    corpus.save(path, old)
    store, reported = summary_of(tmp_path)
    store.still_fails(path, old, may_shrink=True)
    for failure in (Failure(Kind.OUT_OF_BOUNDS_READ, ""), WRONG):
        assert store.add(0, finding(stepped.case, kind=failure.kind))
        store.improve(0, replace(stepped, failure=failure))
        store.settle(0)
    assert corpus.files_in(tmp_path) == [each.path for each in reported] == [path]
    assert [symptom.kind for symptom in corpus.read(path).symptoms] == [Kind.OUT_OF_BOUNDS_READ]


@pytest.mark.parametrize(
    ("site", "strides", "is_news"), [("a.py:1", (3,), False), ("a.py:2", (3,), True), ("a.py:1", (1,), True)]
)
def test_a_files_symptom_is_not_looked_into_again(tmp_path, site, strides, is_news):
    stepped = investigate(lambda x: x.strides[0] > 1 and x.shape[0] > 1, {"x": kf.tensors("N")})
    old = finding(stepped.case, triggers=(stepped.trigger,), symptoms=(Failure(Kind.RACE, "", site="a.py:1"),))
    store, _ = summary_of(tmp_path)
    store.still_fails(tmp_path / "old.json", old, may_shrink=True)
    new = replace(finding(Case({"x": tensor([1, 2], strides=strides)})), failure=Failure(Kind.RACE, "", site=site))
    assert store.add(0, new) == is_news


def test_the_end_of_the_run_leaves_a_trigger_only_if_each_topic_was_tried():
    def fails(x, mode):
        return x.offset > 0

    hurried, whole = investigate(fails, trials=25).trigger, investigate(fails).trigger
    assert (hurried.condition, hurried.is_tentative, whole.is_tentative) == ("x.storage_offset() >= 1", True, False)
    with pytest.raises(OutOfTime):
        investigate(fails, trials=4)


@pytest.mark.parametrize("mark", ["", "known", "note"])
def test_a_later_run_replaces_a_tentative_trigger_unless_a_person_marked_the_file(tmp_path, mark):
    whole = investigate(lambda x, mode: x.offset > 0)
    guess = replace(investigate(lambda x, mode: x.shape[0] < 3).trigger, is_tentative=True)
    path = tmp_path / "old.json"
    corpus.save(path, finding(whole.case, triggers=(guess,), shrunk=True, **{mark: "ours"} if mark else {}))
    assert "tentative" in dict(explanation(corpus.read(path)))
    for looks in (not mark, False):
        store, reported = summary_of(tmp_path)
        store.still_fails(path, corpus.read(path), may_shrink=True)
        assert store.add(0, finding(whole.case)) == looks
        if looks:
            store.improve(0, whole)
        store.close()
        assert corpus.files_in(tmp_path) == [each.path for each in reported] == [path]
        assert corpus.read(path).triggers == (guess if mark else whole.trigger,)
    assert ("tentative" in dict(explanation(corpus.read(path)))) == bool(mark)
