"""Which failures become one finding, with predicates in place of an executor."""

from dataclasses import replace

import pytest
from hypothesis import strategies as st

import kernelfuzz as kf
from investigation import WRONG, investigate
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
from support import finding, tensor


def files_after(folder, *investigated):
    store = FindingStore(folder, None, lambda: 1.0, lambda event: None)
    for shrunk in investigated:
        if store.add(0, replace(finding(shrunk.case), failure=shrunk.failure)):
            store.improve(0, shrunk)
            store.settle(0)
    return [corpus.read(path) for path in corpus.files_in(folder)]


def test_one_bug_at_two_places_of_a_list_is_one_finding_and_another_bug_is_another(tmp_path):
    inputs = {"x": kf.tensors("N"), "pads": st.tuples(*[st.integers(-3, 3)] * 4)}
    first, second = (investigate(lambda x, pads, n=n: pads[n] < 0 < pads[n + 1], inputs) for n in (0, 2))
    other = investigate(lambda x, pads: x.offset > 0, inputs)
    assert len(files_after(tmp_path / "one", first, second)) == 1
    assert len(files_after(tmp_path / "two", first, other, second, other)) == 2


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


def strided(x, mode):
    return bool(x.layout.transforms() - {"offset", "unit-strides"})


def tail(x, mode):
    return x.shape[1] % 16 != 0


def long(x, mode):
    return x.shape[1] > 40


def failing_as(kind, shrunk, site="a.py:1"):
    return replace(shrunk, failure=Failure(kind, "", site=site, group=site))


def test_a_bug_that_shows_in_two_layouts_is_one_finding_with_both_triggers(tmp_path):
    stepped = investigate(lambda x, mode: x.strides[1] > 1 and x.shape[1] > 1)
    padded = investigate(lambda x, mode: x.strides[0] > x.shape[1] * x.strides[1] and x.shape[0] > 1)
    (merged,) = files_after(tmp_path, stepped, padded)
    assert [each.condition for each in merged.triggers] == [stepped.trigger.condition, padded.trigger.condition]


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        (strided, lambda x, mode: "broadcast" in x.layout.transforms(), 1),
        (tail, lambda x, mode: tail(x, mode) and x.offset > 0, 1),
        (tail, strided, 2),
        (tail, long, 2),
        (tail, lambda x, mode: x.shape[0] % 16 != 0, 2),
    ],
)
def test_a_second_symptom_is_merged_only_if_it_never_shows_without_the_first_ones_cause(tmp_path, first, second, count):
    wrong = investigate(first, otherwise=second)
    outside = investigate(second, otherwise=lambda **k: first(**k) and not second(**k), earlier=[wrong.trigger])
    files = files_after(tmp_path, wrong, failing_as(Kind.OUT_OF_BOUNDS_READ, outside))
    assert len(files) == count
    if count == 1:
        assert (files[0].failure.kind, [each.kind for each in files[0].symptoms]) == (
            "out-of-bounds-read",
            ["wrong-value"],
        )
        assert [each.condition for each in files[0].triggers] == [wrong.trigger.condition]


@pytest.mark.parametrize(("second", "count"), [(long, 1), (lambda x, mode: x.shape[1] > 50, 2)])
def test_an_unrelated_kind_is_merged_only_if_it_has_the_same_trigger(tmp_path, second, count):
    assert len(files_after(tmp_path, investigate(long), failing_as(Kind.EXCEPTION, investigate(second)))) == count


@pytest.mark.parametrize(("kind", "count"), [(Kind.OUT_OF_BOUNDS_READ, 1), (Kind.OFFSET_OVERFLOW, 2)])
def test_other_strides_of_one_tensor_are_the_same_bug_only_for_a_related_kind(tmp_path, kind, count):
    stepped = investigate(lambda x, mode: x.strides[1] > 1 and x.shape[1] > 1)
    far = investigate(lambda x, mode: x.layout.is_far)
    assert len(files_after(tmp_path, stepped, failing_as(kind, far))) == count


@pytest.mark.parametrize("order", [1, -1])
def test_a_layout_gives_way_to_the_family_that_it_belongs_to(tmp_path, order):
    padded = failing_as(Kind.RACE, investigate(lambda x, mode: "padded" in x.layout.transforms()))
    (merged,) = files_after(tmp_path, *(padded, investigate(strided))[::order])
    assert [each.condition for each in merged.triggers] == ["x is not contiguous"]


@pytest.mark.parametrize(("layout", "count"), [("stepped", 1), ("padded", 2)])
def test_a_symptom_adds_its_trigger_only_if_its_case_meets_none_so_far(tmp_path, layout, count):
    wrong = investigate(lambda x, mode: x.strides[1] != 1 and x.shape[1] > 1)
    symptom = investigate(
        lambda x, mode: layout in x.layout.transforms() and x.shape[1] > 1 and (x.strides[1] > 1) == (count == 1)
    )
    (merged,) = files_after(tmp_path, wrong, failing_as(Kind.UNWRITTEN_OUTPUT, symptom))
    assert (len(merged.triggers), len(merged.symptoms)) == (count, 1)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("length", "count"), [(50, 1), (3, 2)])
def test_a_flaky_failure_is_a_symptom_of_a_finding_whose_trigger_it_meets(tmp_path, order, length, count):
    race = failing_as(Kind.RACE, investigate(lambda x: x.shape[0] > 40, {"x": kf.tensors("N")}))
    flaky = Shrunk(Case({"x": tensor([1] * length)}), Failure(Kind.OUT_OF_BOUNDS_READ, ""), flaky=True)
    files = files_after(tmp_path, *(race, flaky)[::order])
    assert (len(files), sum(len(each.symptoms) for each in files)) == (count, 2 - count)


@pytest.mark.parametrize(("site", "count"), [("a.py:2", 1), ("b.py:2", 2)])
def test_offsets_that_wrap_in_one_file_are_one_finding(tmp_path, site, count):
    first = failing_as(Kind.OFFSET_OVERFLOW, investigate(long))
    second = failing_as(Kind.OFFSET_OVERFLOW, investigate(lambda x, mode: x.offset > 0), site)
    files = files_after(tmp_path, first, second)
    assert (len(files), sum(len(each.triggers) for each in files)) == (count, 2)


@pytest.mark.parametrize(("known", "count"), [("", 1), ("ticket 12", 2)])
def test_a_known_mark_does_not_take_in_an_unrelated_kind(tmp_path, known, count):
    wrong = investigate(long)
    store, reported = summary_of(tmp_path)
    store.still_fails(
        tmp_path / "old.json", finding(wrong.case, triggers=(wrong.trigger,), known=known), may_shrink=True
    )
    assert store.add(0, finding(wrong.case, kind=Kind.EXCEPTION))
    store.improve(0, failing_as(Kind.EXCEPTION, wrong))
    store.settle(0)
    assert len(reported) == count
