"""Looks for faults that show once and are then gone, such as those of the first call in a process."""

import contextlib
import time
from dataclasses import replace
from random import Random

from kernelfuzz.model.case.case import AnyCase
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.finding import OpRef
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Status, Verdict
from kernelfuzz.util.stopwatch import STOPWATCH
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.client.run_case import CaseRunner
from kernelfuzz.worker.triage.sequences import Sequences, as_saved

#: A first call takes a new process, so a passing case gets one only each time that their number has grown this much.
_GROWTH = 4
#: After the first, such looks may take this share of the time of a run that has a time limit.
_SHARE = 0.03
#: In a second new process, the case comes after this many others.
_OTHERS = 2


class FirstCalls:
    """A search starts with the simplest case, whose zeros hide a first call's faults. Later cases stand in for it."""

    def __init__(self, case_runner: CaseRunner, op: OpRef) -> None:
        self._case_runner, self._op, self._sequences = case_runner, op, Sequences(case_runner, op)
        self._passes, self._due, self._next_look = 0, _GROWTH, 0.0
        self._random = Random(0)

    def look_into(self, case: AnyCase, verdict: Verdict, *, is_timed: bool) -> tuple[AnyCase, Verdict] | None:
        """For a case that has passed: the case with the calls before it that make it fail, and that verdict."""
        if verdict.status is not Status.PASSED or case.is_large:
            return None
        is_telling = bool(verdict.compared) and len(verdict.accuracy.zeros_pass) <= len(verdict.accuracy.zeros_fail)
        self._passes += is_telling
        start = time.monotonic()
        if not (verdict.first_failure or (is_telling and self._passes >= self._due)):
            return None
        if (is_timed and start < self._next_look) or Kind.STATE in self._case_runner.options(self._op).skip:
            return None
        found, ran = None, verdict.pin(case)
        with STOPWATCH.timing(Phase.RUNNING), contextlib.suppress(OutOfTime):
            self._due = self._due if verdict.first_failure else _GROWTH * self._passes
            histories = self._case_runner.executor.histories(self._op)
            # What a process's first call sets up may never be needed again in one that has run for long.
            other = [as_saved(each) for each in self._random.sample(histories[0], min(len(histories[0]), _OTHERS))]
            trials = (self._sequences.run(replace(ran.alone(), before=before)) for before in ((), tuple(other)))
            if verdict.first_failure or any(trial.failure for trial in trials):
                found = self._sequences.find(ran, [other, *histories])
        self._next_look = start + (time.monotonic() - start) / _SHARE
        return found
