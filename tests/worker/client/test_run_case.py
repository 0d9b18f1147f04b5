"""A GPU's symptom and the CPU's opinion, with fixed verdicts in place of executors."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.cause import Cause
from kernelfuzz.model.result.finding import OpId, OpRef, Source
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import CHECKED_BUILD_CRASHES, Check, Failure, Status, Suspect, Verdict, failed
from kernelfuzz.model.result.verdict import IN_DOUBT as DOUBT
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.worker.client.run_case import CaseRunner

OP = OpRef(OpId("op"), Source("ops.py"))


@pytest.fixture(autouse=True)
def _op_without_recorded_calls(monkeypatch):
    monkeypatch.setattr("kernelfuzz.worker.client.run_case.load_op", lambda ref: SimpleNamespace(recorded=()))


def judged(on_gpu, on_cpu, options):
    gpu, cpu = (SimpleNamespace(run=lambda *arguments, verdict=each: verdict) for each in (on_gpu, on_cpu))
    return CaseRunner(gpu, cpu, frozenset(), math.inf, None).judge(OP, Case({}), options)


@pytest.mark.parametrize("symptom", [Kind.WRONG_VALUE, Kind.UNWRITTEN_OUTPUT])
@pytest.mark.parametrize("races", [True, False])
def test_a_gpus_symptom_is_filed_as_a_race_only_if_the_cpu_sees_one(symptom, races):
    opinion = failed(Failure(Kind.RACE, "")) if races else Verdict(Status.PASSED)
    seen = replace(failed(Failure(symptom, "", reproduces=(3, 16))), checks=frozenset([Check.BOUNDS]))
    verdict = judged(seen, opinion, CaseOptions())
    assert (verdict.failure.kind, verdict.failure.reproduces) == (Kind.RACE if races else symptom, (3, 16))


@pytest.mark.parametrize("suspects", [True, False])
@pytest.mark.parametrize("races", [True, False])
def test_right_results_on_a_gpu_do_not_clear_a_suspected_race(suspects, races):
    opinion = failed(Failure(Kind.RACE, "")) if races else Verdict(Status.PASSED)
    seen = Verdict(Status.PASSED, checks=frozenset([Check.BOUNDS]))
    verdict = judged(seen, opinion, CaseOptions(suspects_race=suspects))
    assert verdict.status is (Status.FAILED if suspects and races else Status.PASSED)
    if suspects and races:
        assert (verdict.failure.details, verdict.failure.reproduces) == (("this GPU's results were right",), None)


IN_DOUBT = Verdict(Status.PASSED, reason=DOUBT, is_in_doubt=True, checks=frozenset([Check.BOUNDS]))


def wrong(*details):
    return replace(failed(Failure(Kind.WRONG_VALUE, "", details)), checks=frozenset([Check.BOUNDS]))


@pytest.mark.parametrize(
    ("on_cpu", "expected"),
    [
        (wrong(Cause.LOGIC), (Status.FAILED, "")),
        (wrong(Cause.COARSE), (Status.FAILED, "")),
        (Verdict(Status.PASSED), (Status.PASSED, "")),
        (wrong(Cause.ROUNDING), (Status.PASSED, DOUBT)),
        (Verdict(Status.NOT_CHECKED), (Status.PASSED, DOUBT)),
    ],
)
def test_the_cpu_settles_a_gpus_doubt(on_cpu, expected):
    verdict = judged(IN_DOUBT, on_cpu, CaseOptions())
    assert (verdict.status, verdict.reason) == expected


@pytest.mark.parametrize(("on_cpu", "expected"), [(0.01, Status.FAILED), (0.5, Status.PASSED)])
def test_an_error_that_only_the_gpu_has_is_no_rounding(on_cpu, expected):
    suspected = replace(IN_DOUBT, suspect=Suspect(wrong().failure, "result", 1.0))
    verdict = judged(suspected, Verdict(Status.PASSED, errors={"result": on_cpu}), CaseOptions(seed=1))
    assert verdict.status is expected
    assert expected is Status.PASSED or verdict.failure.details == (Cause.BINARY,)


def test_a_gpus_wrong_value_gets_its_cause_from_the_cpu():
    verdict = judged(wrong("ours"), wrong("theirs", Cause.ROUNDING), CaseOptions())
    assert verdict.failure.details == ("ours", Cause.ROUNDING)


CHECKED_CRASH = failed(Failure(Kind.CRASH, "", (CHECKED_BUILD_CRASHES,)))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("as_shipped", [Verdict(Status.PASSED), failed(Failure(Kind.CRASH, ""))])
def test_a_crash_counts_only_if_the_builds_that_ship_have_it(as_shipped, count):
    gpu = SimpleNamespace(
        run=lambda op, case, options, *limits: as_shipped if options.is_plain else CHECKED_CRASH,
        run_together=lambda *arguments: ([None] * count, failed(Failure(Kind.CRASH, "one of the batch"))),
    )
    runner = CaseRunner(gpu, None, frozenset(), math.inf, None)
    verdicts = [verdict for _, verdict in runner.judge_together(OP, [(Case({}), CaseOptions())] * count)]
    assert verdicts == [as_shipped if as_shipped.failure else replace(as_shipped, reason=CHECKED_BUILD_CRASHES)] * count


def test_a_first_call_does_not_fail_by_a_crash_of_its_checked_build():
    gpu = SimpleNamespace(
        run=lambda op, case, options, *limits: Verdict(Status.PASSED) if options.is_plain else CHECKED_CRASH
    )
    runner = CaseRunner(gpu, None, frozenset(), math.inf, None)
    assert runner.judge(OP, Case({}, before=()), CaseOptions()).status is Status.PASSED
