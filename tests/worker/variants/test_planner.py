"""What a search spends on each checked case, counted in draws and compiles. The costs are made up, so no clock runs."""

from collections import Counter
from dataclasses import replace
from itertools import count
from random import Random

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import strategies as st

import kernelfuzz as kf
from kernelfuzz.declaration.case_strategy import cases
from kernelfuzz.model.case.case import Turn
from kernelfuzz.model.result.verdict import Cost, Status, Verdict
from kernelfuzz.ops.jagged import dense_to_jagged
from kernelfuzz.ops.pad import pad
from kernelfuzz.ops.strided import compare_strided
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.strategies.hypothesis.provider import draw_in_full
from kernelfuzz.worker.generate import fresh
from kernelfuzz.worker.variants.planner import Planner
from kernelfuzz.worker.variants.siblings import Sibling
from support import harness, tensor, verdict

CASE_SECONDS = 0.003


def planned(op, judge, total, seconds_left=1e9, ask_scout=lambda case: None):
    """Yields the planner's first cases, each with the verdict that it was told."""
    planner, drawn, random = (
        Planner(op, frozenset(), ask_scout, batches_fresh=True),
        fresh.fresh_cases(op, frozenset(), 1),
        Random(1),
    )
    while total > 0 and (batch := planner.next_batch(drawn, random, seconds_left)):
        for member in batch:
            planner.learn(member, judged := judge(member.case), has_new_coverage=False)
            yield member, judged
        total -= len(batch)


def really(op, compile_seconds):
    """Runs the op. A variant costs its compile the first time that this judge sees it."""
    seen, seeds = set(), count(1)

    def judge(case):
        judged = verdict(op, plain_case(case), options=CaseOptions(seed=next(seeds)))
        new = harness().covered.variants - seen
        seen.update(new)
        return replace(judged, cost=Cost(CASE_SECONDS, compile_seconds * len(new), judged.cost.constants))

    return judge


def pretending(variant_of, compile_seconds=1.0):
    seen = set()

    def judge(case):
        is_new = (variant := variant_of(**case.inputs)) not in seen
        seen.add(variant)
        return Verdict(Status.PASSED, launches=1, cost=Cost(CASE_SECONDS, compile_seconds * is_new))

    return judge


@pytest.fixture
def draws(monkeypatch):
    counts, draw = Counter(), fresh.draw_with
    monkeypatch.setattr(fresh, "draw_with", lambda *arguments: counts.update(["whole"]) or draw(*arguments))
    return counts


def scouting(op):
    """Stands for a scout that is always right."""

    def ask(case):
        judged = verdict(op, plain_case(case))
        return replace(judged, variants=frozenset(variant for _, variant in harness().covered.variants))

    return ask


@pytest.mark.parametrize(
    ("op", "compile_seconds", "has_scout", "most_draws", "most_compiles"),
    [
        (compare_strided, 0.1, False, 1.3, 0.08),
        (dense_to_jagged, 0.1, False, 1.1, 0.08),
        (pad, 0.25, True, 1.4, 0.04),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_draws_and_compiles_for_each_checked_case(op, compile_seconds, has_scout, most_draws, most_compiles, draws):
    ran = list(planned(op, really(op, compile_seconds), 500, **{"ask_scout": scouting(op)} if has_scout else {}))
    whole_draws, distinct = draws["whole"], len({member.case.structure() for member, _ in ran})
    compiles = sum(judged.cost.compile_seconds > 0 for _, judged in ran)
    assert {judged.status for _, judged in ran} == {"passed"}
    assert distinct > 0.95 * len(ran)
    assert whole_draws < most_draws * distinct
    assert 8 <= compiles < most_compiles * distinct
    assert len({tuple(each.shape for each in member.case.tensors().values()) for member, _ in ran}) > 40
    # Each is a case that Hypothesis itself draws from the op's strategies.
    assert all(draw_in_full(cases(op), each.case.record.choices).digest() == each.case.digest() for each, _ in ran[::3])


@triton.jit
def copy_rows(x_ptr, out_ptr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    at = tl.program_id(0) * WIDTH + lanes
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=lanes < WIDTH), mask=lanes < WIDTH)


def test_a_size_that_is_compiled_in_is_kept_and_the_others_vary():
    @kf.op(inputs={"x": kf.tensors("T D")}, sizes={"D": (1, 200)}, reference=lambda x: x, skip=["offset-overflow"])
    def copy(x):
        x = x.clone(memory_format=torch.contiguous_format)
        out = torch.empty_like(x)
        copy_rows[(len(x),)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))
        return out

    siblings = [pair for pair in planned(copy, really(copy, 1.0), 200) if isinstance(pair[0], Sibling)]
    assert len(siblings) > 190
    assert sum(judged.cost.compile_seconds > 0 for _, judged in siblings) <= 2
    assert len({member.case.inputs["x"].shape[1] for member, _ in siblings}) <= 5
    assert len({member.case.inputs["x"].shape[0] for member, _ in siblings}) > 8


def test_a_miss_is_run_and_teaches_what_selects_a_variant():
    op = kf.op(inputs={"x": kf.tensors("N"), "scale": st.floats(0, 1)})(print)
    ran = list(planned(op, pretending(lambda x, scale: scale), 600))
    misses = [member for member, judged in ran if isinstance(member, Sibling) and judged.cost.compile_seconds]
    assert 1 <= len(misses) <= 4


def test_compiling_keeps_to_its_share_and_reaches_each_value_and_pair_early():
    options = {name: st.sampled_from("abcd") for name in ("first", "second", "third")}
    op = kf.op(inputs={"x": kf.tensors("M N"), **options}, sizes={"M": [3, 5, 7], "N": (2, 15)})(print)
    judge = pretending(lambda x, **chosen: tuple(chosen.values()), compile_seconds=0.4)
    ran = list(planned(op, judge, 4000))
    compiled = [member.case.inputs for member, judged in ran if judged.cost.compile_seconds]
    assert 0.25 < (0.4 * len(compiled) - 2) / (CASE_SECONDS * len(ran)) < 1
    assert all({each[name] for each in compiled[:8]} == set("abcd") for name in options)
    # Twenty cases at random would have 35 of the 48 pairs.
    names = [("first", "second"), ("first", "third"), ("second", "third")]
    assert len({(a, b, each[a], each[b]) for a, b in names for each in compiled[:20]}) >= 38


@pytest.mark.parametrize(("compile_seconds", "seconds_left"), [(0.0, 1e9), (1.0, None)])
def test_all_cases_are_fresh_if_nothing_compiles_or_the_run_counts_its_cases(compile_seconds, seconds_left):
    ran = planned(pad, pretending(lambda x, **rest: x.shape, compile_seconds), 100, seconds_left)
    drawn = fresh.fresh_cases(pad, frozenset(), 1)
    assert all(member.case.digest() == next(drawn).digest() for member, _ in ran)


def test_cases_that_launch_nothing_do_not_stay_novel():
    op = kf.op(inputs={"x": kf.tensors("M N"), "mode": st.sampled_from("abcd")})(print)

    def judge(case):
        cost = Cost(0.2, 0.4 * (case.inputs["mode"] != "d"))
        return Verdict(Status.PASSED, launches=1, cost=cost) if cost.compile_seconds else Verdict(Status.REFUSED)

    fresh_modes = [each.case.inputs["mode"] for each, _ in planned(op, judge, 300) if not isinstance(each, Sibling)]
    assert 0 < fresh_modes.count("d") < 0.4 * len(fresh_modes)


@pytest.mark.parametrize("constant", [float("inf"), float("nan"), -1, 0.5])
def test_any_number_may_be_compiled_in(constant):
    judged = Verdict(Status.PASSED, launches=1, cost=Cost(CASE_SECONDS, 1.0, {("kernel", "IDENTITY"): constant}))
    assert len(list(planned(pad, lambda case: judged, 5))) >= 5


@pytest.mark.parametrize(("seconds_left", "is_fresh"), [(0.6, False), (60, True)])
def test_no_compile_is_begun_that_the_time_is_too_short_for(seconds_left, is_fresh):
    op = kf.op(inputs={"x": kf.tensors("M N")}, sizes={"M": (2, 15), "N": (2, 15)})(print)
    _, (second, _), *_ = planned(op, pretending(lambda x: x.dtype, 0.5), 2, seconds_left)
    assert isinstance(second, Sibling) != is_fresh


def test_a_strategy_that_reads_strides_behind_our_back_gets_no_case_that_it_would_not_draw():
    with_stride = kf.tensors("M N").map(lambda x: {"x": x, "stride": x.layout.strides[0]})
    op = kf.op(inputs=with_stride)(print)
    ran = list(planned(op, pretending(lambda x, stride: x.shape[0] % 8), 300))
    assert sum(isinstance(member, Sibling) for member, _ in ran) > 10
    assert all(member.case.inputs["stride"] == member.case.inputs["x"].layout.strides[0] for member, _ in ran)


def test_each_autotune_config_has_its_turn_before_any_has_two():
    tuned = triton.autotune([triton.Config({"BLOCK": 4 << n}) for n in range(5)], key=[])(copy_rows)

    @kf.op(inputs={}, reference=lambda x: x)
    def copy(x):
        tuned[(1,)](x, out := torch.empty_like(x), 3)
        return out

    turns = [CaseOptions(turn=Turn(1, 0, number)) for number in range(5)]
    chosen = [verdict(copy, options=options, x=tensor([1, 2, 3])).configs["copy_rows"]["BLOCK"] for options in turns]
    assert sorted(chosen) == [4, 8, 16, 32, 64]


def test_indices_that_are_laid_out_again_still_point_at_the_far_pages():
    cache = kf.paged_cache("B", page_size=4, token=4, max_length=8)
    op = kf.op(inputs={"pool": cache.pool(), "table": cache.block_table, "slots": cache.slots})(print)
    ran = [member for member, _ in planned(op, pretending(lambda pool, **indices: pool.shape), 600)]
    far = [each for each in ran if each.case.inputs["pool"].pages_before]
    assert any(isinstance(each, Sibling) and each.changes is None for each in far)
    assert all(each.case.inputs["table"].shift and each.case.inputs["slots"].shift for each in far)
    unshifted = far[0].case.with_tensor("slots", replace(far[0].case.inputs["slots"], shift=0))
    assert unshifted.digest() != far[0].case.digest()
