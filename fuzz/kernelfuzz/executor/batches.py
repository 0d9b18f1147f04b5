"""Judges several cases side by side, so that one wait for the GPU serves all of them.

A judgement pauses at each call of the op that it needs. The pending calls of all cases are queued as one wave.
"""

import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import CallRequest, CaseStats, Judgement, PendingCall
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.judge import judgement
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.verdict import IN_DOUBT, Depth, Status, Verdict, not_checked
from kernelfuzz.process.out_of_resources import NO_MEMORY, shortage_behind, shortage_in
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.util.stopwatch import STOPWATCH


@dataclass
class _PendingCase:
    steps: Judgement
    options: CaseOptions
    stats: CaseStats = field(default_factory=CaseStats)
    request: CallRequest | None = None
    verdict: Verdict | None = None


class DeviceDied(Exception):
    """The device died under a wave, and any of its calls may be to blame."""

    def __init__(self, started: PendingCall, cause: str) -> None:
        self.failure = replace(started.call, fatal=cause).death()


@np.errstate(all="ignore")
def judge_together(harness: Harness, op: Op, runs: Sequence[tuple[Case, CaseOptions]]) -> list[Verdict | None]:
    """Returns a verdict for each case, or None for one that it did not get to.

    A large case must come alone. May raise DeviceDied.
    """
    if not runs[0][0].is_large:
        return (_judge_together if harness.backend.runs_binaries else _judge_in_turn)(harness, op, runs)
    ((case, options),) = runs
    with harness.large_case():
        (verdict,) = _judge_together(harness, op, runs)
    is_short = verdict is not None and verdict.reason == NO_MEMORY and harness.can_continue
    if not (is_short and op.has_reference and options.depth is Depth.COMPARED):
        return [verdict]
    gc.collect()  # The reference's results may be what left no room for the op.
    with harness.large_case():
        return _judge_together(harness, op, [(case, replace(options, depth=Depth.ROWS))])


def _judge_in_turn(harness: Harness, op: Op, runs: Sequence[tuple[Case, CaseOptions]]) -> list[Verdict | None]:
    """The CPU has no wait to share, and its backend keeps notes on one case at a time.

    It stops at a failure, which would be lost if a later case outlasted the budget.
    """
    verdicts = _judge_together(harness, op, runs[:1])
    for run in runs[1:]:
        goes_on = harness.can_continue and verdicts[-1] is not None and not verdicts[-1].failure
        verdicts += _judge_together(harness, op, [run]) if goes_on else [None]
    return verdicts


def _judge_together(harness: Harness, op: Op, runs: Sequence[tuple[Case, CaseOptions]]) -> list[Verdict | None]:
    harness.backend.recycle()
    batch = [_PendingCase(judgement(harness, op, case, options), options) for case, options in runs]
    for pending in batch:
        _advance(harness, pending, pending.steps.__next__)
    while (waiting := [pending for pending in batch if pending.verdict is None]) and (
        len(batch) == 1 or harness.can_continue
    ):
        wave = _launch(harness, op, waiting)
        calls = harness.collect([started for _, started in wave])
        if len(wave) > 1 and (cause := next((call.fatal for call in calls if call), None)):
            if shortage := shortage_in(cause):
                return [pending.verdict or not_checked(shortage) for pending in batch]
            raise DeviceDied(wave[-1][1], cause)
        for (pending, _), call in zip(wave, calls, strict=True):
            if call and (len(wave) == 1 or not harness.is_device_dead):
                _advance(harness, pending, lambda: pending.steps.send(call))  # noqa: B023
    return [pending.verdict for pending in batch]


def _launch(harness: Harness, op: Op, batch: list[_PendingCase]) -> list[tuple[_PendingCase, PendingCall]]:
    wave = []
    for pending in batch:
        assert pending.request is not None
        started = _begin_step(harness, pending)
        try:
            wave.append((pending, harness.start(op, pending.request, pending.options)))
        except (MemoryError, RuntimeError) as error:
            _conclude(harness, pending, _as_shortage(error))
        _charge(pending, *started)
    return wave


def _advance(harness: Harness, pending: _PendingCase, resume: Callable[[], CallRequest]) -> None:
    started = _begin_step(harness, pending)
    try:
        pending.request = resume()
    except StopIteration as end:
        _conclude(harness, pending, end.value)
    except (MemoryError, RuntimeError) as error:
        _conclude(harness, pending, _as_shortage(error))
    _charge(pending, *started)


def _begin_step(harness: Harness, pending: _PendingCase) -> tuple[float, float]:
    """Turns the harness to this case. Returns the readings that `_charge` takes."""
    harness.stats = pending.stats
    return time.perf_counter(), STOPWATCH.seconds[Phase.COMPILING]


def _charge(pending: _PendingCase, start: float, compiling_before: float) -> None:
    cost, compiling = pending.stats.cost, STOPWATCH.seconds[Phase.COMPILING] - compiling_before
    cost.compile_seconds += compiling
    cost.seconds += time.perf_counter() - start - compiling


def _as_shortage(error: Exception) -> Verdict:
    if shortage := shortage_behind(error):
        return not_checked(shortage)
    raise error


def _conclude(harness: Harness, pending: _PendingCase, verdict: Verdict) -> None:
    stats, counts = pending.stats, verdict.status in (Status.PASSED, Status.FAILED)
    if counts:
        harness.covered |= stats.covered
    verdict = replace(
        verdict,
        reason=stats.caveat or IN_DOUBT * verdict.is_in_doubt if verdict.status is Status.PASSED else verdict.reason,
        checks=frozenset(stats.checks if counts else ()),
        configs=stats.tuners.configs,
        autotuning=stats.autotuning,
        always_compared=stats.always_compared,
        filled=stats.filled,
        upstream=stats.upstream,
        cost=stats.cost,
    )
    pending.verdict = harness.backend.annotate(verdict)
