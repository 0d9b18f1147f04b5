"""The policy on a GPU: batches, siblings and the CPU's help. Only the executor processes are stand-ins."""

import math
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from kernelfuzz.declaration.loading import load_op
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.events import CaseJudged
from kernelfuzz.model.result.finding import OpId, OpRef, Source
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Cost, Failure, Status, Verdict, failed, not_checked
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.protocol.worker_messages import NewFailure, ProvisionalVerdict, Search, Shrunk
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.strategies.hypothesis.provider import flattened
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.client.outbox import Outbox
from kernelfuzz.worker.client.run_case import CaseRunner
from kernelfuzz.worker.fuzz_loop import FuzzLoop
from kernelfuzz.worker.generate.fresh import fresh_cases
from support import ROOT, tensor

OP = OpRef(OpId("right"), Source(f"{ROOT}/tests/samples/doubling.py:right"))
PASSED = Verdict(Status.PASSED, compared=1, launches=1)
WRONG, CRASH = (failed(Failure(kind, "")) for kind in (Kind.WRONG_VALUE, Kind.CRASH))


class Executor:
    """Stands for an executor process. `judge` gets the length of the op's one tensor."""

    timeout = 1.0

    def __init__(self, judge, dies=lambda lengths: False):
        self.judge, self.dies = judge, dies
        self.coverage, self.longest_silence = {}, {}
        self.lengths, self.seconds, self.fresh = [], 0.0, 0

    def run(self, op, case, options, *limits, **more):
        self.lengths.append(length := case.inputs["x"].shape[0])
        self.seconds += 0.05
        self.fresh += options.turn is not None
        is_new = length % 16 not in {earlier % 16 for earlier in self.lengths[:-1]}
        return replace(self.judge(length), cost=Cost(0.05, 1.0 * is_new))

    def run_together(self, op, runs, deadline):
        if self.dies([case.inputs["x"].shape[0] for case, _ in runs]):
            return [None] * len(runs), CRASH
        return [self.run(op, *run) for run in runs], None

    def histories(self, op):
        return []

    def discard(self):
        pass

    def prepare_successor(self, source):
        pass


def runner_for(gpu, cpu=None, send=None, scout=None):
    return CaseRunner(
        gpu, cpu or Executor(lambda length: not_checked("not modelled")), frozenset(), math.inf, send, scout
    )


def search(gpu, cpu=None, scout=None, **options):
    """100 fresh cases, on a clock that only the GPU's runs advance."""
    messages = []
    outbox = Outbox(messages.extend, lambda: True, lambda: False)
    with patch.object(time, "monotonic", lambda: gpu.seconds):
        FuzzLoop(OP, runner_for(gpu, cpu, outbox.send, scout), outbox).search(Search(OP, 1, 100, math.inf, **options))
    outbox.send()
    return lambda kind: [message for message in messages if isinstance(message, kind)]


def from_length(least):
    return lambda length: WRONG if length >= least else PASSED


@pytest.mark.parametrize(
    ("on_cpu", "is_spared"),
    [(from_length(20), True), (from_length(3), False), (from_length(21), False), (from_length(99), False)],
)
def test_the_cpu_spares_the_gpu_its_steps_and_never_changes_the_answer(on_cpu, is_spared):
    gpu = Executor(from_length(20))
    said = search(gpu, Executor(on_cpu))
    final = said(Shrunk)[-1]
    assert (final.finished, final.case.inputs["x"].shape, final.trigger.condition) == (True, (20,), "N >= 20")
    assert (len(gpu.lengths) - len(said(CaseJudged)) < 40) == is_spared


def test_a_batch_that_dies_is_blamed_on_the_case_that_dies_alone():
    gpu = Executor(lambda length: CRASH if length == 3 else PASSED, dies=lambda lengths: 3 in lengths)
    runs = [(Case({"x": tensor([0] * length)}), CaseOptions()) for length in (2, 3, 4)]
    verdicts = dict(runner_for(gpu).judge_together(OP, runs))
    assert [verdicts[number].status for number in range(3)] == ["passed", "failed", "passed"]


def test_a_death_that_no_case_repeats_is_not_lost_behind_another_failure():
    gpu = Executor(from_length(3), dies=lambda lengths: True)
    runs = [(Case({"x": tensor([0] * length)}), CaseOptions()) for length in (2, 3, 4)]
    *wrong, failure = (v.failure for _, v in runner_for(gpu).judge_together(OP, runs) if v.failure)
    assert wrong == [WRONG.failure] * 2
    assert (failure.kind, "none of which does this alone" in failure.details[-1]) == ("crash", True)


def test_a_batch_that_falls_silent_is_the_first_sighting_of_a_hang():
    hang = failed(Failure(Kind.HANG, ""))
    gpu = Executor(lambda length: hang if length == 3 else PASSED)
    gpu.run_together = lambda op, runs, deadline: ([None] * len(runs), hang)
    runs = [(Case({"x": tensor([0] * length)}), CaseOptions()) for length in (2, 3, 4)]
    verdicts = dict(runner_for(gpu).judge_together(OP, runs))
    assert ([verdicts[number].status for number in range(3)], gpu.lengths) == (
        ["passed", "failed", "passed"],
        [2, 3, 4],
    )


def test_a_failure_is_reported_though_the_scout_has_run_out_of_time():
    def ask(op, case, options, deadline):
        if not options.compilers:
            raise OutOfTime

    assert search(Executor(lambda length: WRONG), scout=SimpleNamespace(ask=ask), is_timed=True)(NewFailure)


def test_only_a_timed_run_has_siblings_and_every_case_that_runs_is_counted():
    gpu = Executor(lambda length: PASSED)
    assert len(search(gpu, is_timed=True)(CaseJudged)) == len(gpu.lengths) > gpu.fresh
    gpu = Executor(lambda length: PASSED)
    assert len(search(gpu)(CaseJudged)) == gpu.fresh == 100


def test_a_failure_that_only_a_sibling_has_is_reported():
    fresh, gpu = Executor(lambda length: PASSED), Executor(lambda length: PASSED)
    judge = gpu.run
    gpu.run = lambda op, case, options, *rest, **more: judge(op, case, options) if options.turn else WRONG
    assert not search(fresh, is_timed=True)(NewFailure)
    assert search(gpu, is_timed=True)(NewFailure)


@pytest.mark.parametrize("is_drawn_again", [True, False])
def test_a_recheck_reports_the_values_that_ran_whatever_their_choices_draw(is_drawn_again):
    drawn = next(case for case in fresh_cases(load_op(OP), frozenset(), 1) if any(case.inputs["x"].data))
    ran = plain_case(drawn if is_drawn_again else drawn.with_data({"x": bytes(len(drawn.inputs["x"].data))}))
    provisional = ProvisionalVerdict(ran, PASSED, flattened(drawn.record.choices), ran.digest())
    messages, gpu = [], Executor(lambda length: replace(WRONG, needs_back_end=True))
    outbox = Outbox(messages.extend, lambda: False, lambda: False)
    FuzzLoop(OP, runner_for(gpu), outbox).recheck(Search(OP, 1, 1, math.inf), provisional)
    assert [each.case.inputs for each in messages if isinstance(each, NewFailure)] == [ran.inputs]
