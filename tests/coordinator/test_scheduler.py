"""Sharing time among ops, and ops among shards."""

import math
from collections import Counter

import pytest

from kernelfuzz.coordinator.op_loading import OpLoader
from kernelfuzz.coordinator.replays import Replays
from kernelfuzz.coordinator.scheduler import Scheduler
from kernelfuzz.model.events import CoverageReported
from kernelfuzz.model.result.coverage import Coverage, CoveragePoint, PointKind
from kernelfuzz.model.result.finding import OpId, OpRef, Source
from kernelfuzz.model.shard import Shard
from kernelfuzz.protocol.worker_messages import OpsLoaded
from support import fuzz


def scheduler_of(names, cases=None, seconds=600):
    scheduler = Scheduler(0, cases, seconds, 1)
    for name in names:
        scheduler.add(op := OpRef(OpId(name), Source(name)), Replays([], [op], print))
    return scheduler


def test_ops_share_the_time_and_unused_cases_come_back():
    scheduler, seconds, cases = scheduler_of(["slow", "fast"], cases=1000), Counter(), Counter()
    while job := scheduler.next_job():
        name, ran = job.op.id.name, min(job.cases, 10)
        seconds[name] += (took := 5 if name == "slow" else 1)
        cases[name] += ran
        scheduler.finish(job, ran, took)
        assert cases["fast"] == 1000 or abs(seconds["slow"] - seconds["fast"]) <= 5
    assert cases == {"slow": 1000, "fast": 1000}


def test_time_goes_where_coverage_still_grows():
    scheduler, turns = scheduler_of(["lines", "variants", "stale"]), Counter()
    for turn in range(700):
        job = scheduler.next_job()
        name = job.op.id.name
        line, variant = turn * (name == "lines"), str(turn * (name == "variants"))
        covered = Coverage(
            hit=frozenset([CoveragePoint("f", line, PointKind.RUNS)]), variants=frozenset([("kernel", variant)])
        )
        scheduler.note(CoverageReported(job.op.id, covered))
        scheduler.finish(job, job.cases, 1)
        turns[name] += 1
    assert turns == pytest.approx({"lines": 400, "variants": 200, "stale": 100}, abs=5)


def test_jobs_that_take_all_they_may_leave_every_op_a_turn():
    scheduler, left, served = scheduler_of(map(str, range(200))), 600, set()
    while left > 1e-6 and len(served) < 200:
        job = scheduler.next_job()
        took = scheduler.time_limit(job.op.id, left, least=0.5)
        scheduler.finish(job, 1, took)
        left -= took
        served.add(job.op)
    assert len(served) == 200
    assert scheduler_of("ab", seconds=math.inf).time_limit(OpId("a"), math.inf, 1) == math.inf


@pytest.mark.parametrize(("files", "ops", "count"), [(1, 9, 4), (9, 1, 4), (3, 5, 2), (2, 2, 4)])
def test_each_op_falls_to_one_shard_whatever_the_order(files, ops, count):
    sources, shares = [Source(f"{number}.py") for number in range(files)], []
    for index in range(count):
        op_loader = OpLoader([*sources[index:], *sources[:index], Source("0.py:0.py0")], Shard(index + 1, count), print)
        for source in sources:
            found = [OpRef(OpId(f"{source.spec}{number}"), source) for number in range(ops)]
            op_loader.loaded(source, OpsLoaded(found, True), 0)
        shares.append(op_loader.take())
    assert len({op for share in shares for op in share}) == sum(map(len, shares)) == files * ops
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.waits
def test_ops_that_never_load_or_never_return_are_reported_and_leave_the_others_their_time(tmp_path):
    declare = (
        "import ctypes, os, time, kernelfuzz as kf\n@kf.op(inputs={'x': kf.tensors('N')}, reference=lambda x: x)\n"
    )
    files = {
        "a_slow_import.py": "import time\ntime.sleep(999)",
        "b_dying_import.py": "import os\nos.abort()",
        "c.py": f"{declare}def hangs(x): time.sleep(999)",
        "d.py": f"{declare}def crashes(x): ctypes.string_at(8)",
        "e.py": f"{declare}def right(x): return x.clone()",
        "f.py": f"{declare}def right(x): return x + 1",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    words = [word for name in files for word in ("--op", name)]
    run = fuzz(tmp_path, *words, "--seconds", 20, "--timeout", 0.5, device="cpu")
    by_name = {op["op"]: op for op in run.report["ops"]}
    assert {name: [found["kind"] for found in op["findings"]] for name, op in by_name.items()} == {
        "hangs": ["hang"],
        "crashes": ["crash"],
        "right": [],
    }
    assert by_name["right"]["passed"] > 0
    assert "a_slow_import.py: it was still being imported" in run.err
    assert "b_dying_import.py: the process that loads the op and draws its cases ended by SIGABRT" in run.err
    assert "e.py and f.py both have an op named 'right'" in run.err
