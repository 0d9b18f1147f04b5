"""A worker's handle on its executor. It turns the executor's death or silence into a verdict."""

import contextlib
import math
import os
import pickle
import select
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError, Lost, Unavailable
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.repro import ExpectedResults
from kernelfuzz.model.result.coverage import Coverage
from kernelfuzz.model.result.finding import OpRef, Source
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure, Status, Verdict, not_checked, unless_skipped
from kernelfuzz.process.memory_guard import OVER_BUDGET
from kernelfuzz.process.out_of_resources import MAYBE_NO_MEMORY, NO_MEMORY, OVER_MEMORY_LIMIT, shortage_in
from kernelfuzz.process.spawner import FROM_OUTSIDE, Child, Spawner, ending
from kernelfuzz.protocol.executor_messages import (
    DUMP_STACK,
    LOAD_SECONDS,
    SLOW_FACTOR,
    CaseOptions,
    Decided,
    GetExpected,
    Judged,
    Load,
    Progress,
    Run,
    RunTogether,
    Signal,
)
from kernelfuzz.util.file_lock import file_lock
from kernelfuzz.util.stack_frames import is_interpreter, is_tooling, last_dump, user_site
from kernelfuzz.util.stopwatch import STOPWATCH
from kernelfuzz.worker.client.causes import in_sequence
from kernelfuzz.worker.client.history import History

#: The longest timeout that `poll` accepts, in seconds: its milliseconds must fit in a C int.
_LONGEST_WAIT = 2e6
#: If memory runs out in this many cases in a row, their size is not the cause, and the executor is replaced. The op may
#: be holding on to memory, as on a GPU.
_MAX_OOM_STREAK = 32
#: A large case of more volume takes its turn. One of up to `_QUICK_VOLUME` takes a GPU no time to speak of.
_TURN_VOLUME, _QUICK_VOLUME = 1 << 22, 1 << 24
#: A dying process can leave half a message.
_BROKEN = (EOFError, OSError, pickle.UnpicklingError)

#: Is asked for each new executor. Given a source, it returns a spawner that has imported no other file.
SpawnerFor = Callable[[Source | None], Spawner]


@dataclass
class OutOfTime(BaseException):
    """The deadline came first. A BaseException, so that it passes through Hypothesis."""

    #: For how long the op had been silent by then.
    silence: float = 0.0
    #: For how long the case had been running.
    running: float = 0.0


@dataclass
class _Executor:
    child: Child
    loaded: set[Source] = field(default_factory=set)
    #: The source that it has been asked to load, until it answers.
    loading: Source | None = None
    #: The cases that have run out of memory since one passed. None until one has, as a new executor would do no better.
    oom_streak: int | None = None
    history: History = field(default_factory=History)

    def keeps_running_out(self, verdicts: Sequence[Verdict | None]) -> bool:
        for verdict in filter(None, verdicts):
            if verdict.status is Status.PASSED:
                self.oom_streak = 0
            elif verdict.reason == NO_MEMORY and self.oom_streak is not None:
                self.oom_streak += 1
        return (self.oom_streak or 0) >= _MAX_OOM_STREAK

    def start_loading(self, source: Source) -> None:
        if source not in self.loaded and self.loading is None:
            self.loading = source
            with contextlib.suppress(*_BROKEN):  # The wait for its answer will tell.
                self.child.connection.send(Load(source))


class ExecutorHandle:
    """Runs cases in an executor process, and starts a new one whenever that dies, hangs or is discarded."""

    def __init__(self, spawner: SpawnerFor, device: str, timeout: float) -> None:
        self.timeout = timeout
        #: Per op, the longest silence that ended in a verdict.
        self.longest_silence: dict[OpRef, float] = {}
        #: Per op, the coverage that has come in since the caller last removed it.
        self.coverage: dict[OpRef, Coverage] = {}
        #: Those of the last two executors that ran cases, the latest first.
        self._histories: list[History] = []
        self._spawner, self._device = spawner, device
        self._current: _Executor | None = None
        #: An executor that is started ahead of time, to take over when the current one ends.
        self._successor: _Executor | None = None

    @property
    def is_running(self) -> bool:
        return self._current is not None

    def histories(self, op: OpRef) -> list[list[Case]]:
        """The op's cases in each of the last two executors. A failure may have ended one, and run again since."""
        return [history.of(op) for history in self._histories]

    def discard(self) -> None:
        """Ends the executor, so that the next case gets one that has run none."""
        if self._current is not None:
            self._end(self._current.child)

    def close(self) -> None:
        """Ends the executor and its successor."""
        self.discard()
        self.discard()

    def prepare(self, source: Source) -> _Executor:
        """Has the executor import ops while the caller does something else. A library can take many seconds."""
        self._current = self._current or self._new_executor()
        self._current.start_loading(source)
        return self._current

    def is_ready(self, source: Source) -> bool:
        """Whether a case would start at once. If not, the executor starts to load the source."""
        executor = self.prepare(source)
        return not executor.loading or (executor.loading == source and executor.child.connection.poll())

    def wait_until_ready(self, op: OpRef) -> None:
        self._ready(op, math.inf)

    def functions_read(self) -> set[tuple[str, int]]:
        """The user's Triton functions that the executor has compiled or hashed, by file and first line."""
        if self._current is None or self._current.loading:
            return set()
        try:
            self._current.child.connection.send(Signal.NAME_FUNCTIONS)
            while not isinstance(answer := self._current.child.connection.recv(), set):
                pass
        except _BROKEN:
            self.discard()
            return set()
        return answer

    def prepare_successor(self, source: Source) -> None:
        """Like `prepare`, for the executor that will replace this one. That has imported no other file."""
        self._successor = self._successor or self._new_executor(source)
        self._successor.start_loading(source)

    @STOPWATCH.timing(Phase.IMPORTING)
    def _new_executor(self, only: Source | None = None) -> _Executor:
        return _Executor(Child(self._spawner(only), "kernelfuzz.executor.main:main", self._device))

    def run(
        self, op: OpRef, case: Case, options: CaseOptions, deadline: float, timeout: float | None = None
    ) -> Verdict:
        """Runs one case. `deadline` is on the monotonic clock, which all processes share."""
        chosen: dict[str, Any] = {name: getattr(case, name) for name in ("upstream", "always_compared")}
        with self._turn_for(op, case, deadline) if case.before is None else self._in_new_executor(op):
            request = Run(op, case, options)
            (verdict,), death = self._answer(request, [options], deadline, timeout or self.timeout, chosen)
        if verdict is None:
            assert death is not None
            verdict = replace(death, **chosen)
        return verdict if case.before is None else in_sequence(verdict, case.before, options)

    @contextlib.contextmanager
    def _in_new_executor(self, op: OpRef) -> Iterator[None]:
        """The block runs in an executor that ends with it. The current one waits, and keeps its variants.

        Whoever has asked for a successor is likely to come again, and gets another.
        """
        kept, histories, self._current, self._successor = self._current, self._histories, self._successor, None
        if self._current:
            self.prepare_successor(op.source)
        new = self._current = self._current or self._new_executor(op.source)
        try:
            yield
        finally:
            if self._current is new:
                self.discard()
            self._histories = histories
            if kept:
                self._current, self._successor = kept, self._current

    def _turn_for(self, op: OpRef, case: Case, deadline: float) -> contextlib.AbstractContextManager[None]:
        """The largest cases of a device run one at a time, whichever worker or run they belong to."""
        if not (case.is_large and case.volume > _TURN_VOLUME):
            return contextlib.nullcontext()
        self._ready(op, deadline)
        return file_lock(f"large {self._device.partition(':')[0]} {os.environ.get('CUDA_VISIBLE_DEVICES')}", deadline)

    def run_together(
        self, op: OpRef, runs: Sequence[tuple[Case, CaseOptions]], deadline: float
    ) -> tuple[Sequence[Verdict | None], Verdict | None]:
        """Runs a batch. Returns each case's verdict or None, and the failure that ended the executor, if one did."""
        verdicts, death = self._answer(
            RunTogether(op, runs), [options for _, options in runs], deadline, self.timeout, {}
        )
        return verdicts, death if death and death.failure else None

    def _answer(
        self,
        request: Run | RunTogether,
        options: Sequence[CaseOptions],
        deadline: float,
        timeout: float,
        chosen: dict[str, Any],
    ) -> tuple[Sequence[Verdict | None], Verdict | None]:
        """The cases' verdicts, and the verdict on the executor's death if it died."""
        self._ready(request.op, deadline)
        executor, skip = self._current, options[0].skip
        assert executor is not None
        if executor.history not in self._histories:
            self._histories = [executor.history, *self._histories[:1]]
        for case in [request.case] if isinstance(request, Run) else (case for case, _ in request.runs):
            executor.history.add(request.op, case)
        outcome = self._run(request, skip, deadline, timeout, chosen)
        if isinstance(outcome, Verdict):
            return [None] * len(options), outcome
        if executor is self._current and executor.keeps_running_out(outcome.verdicts):
            self.discard()
        return outcome.verdicts, outcome.death_verdict

    def ask(self, question: GetExpected, deadline: float) -> ExpectedResults | None:
        """Gets a case's expected results from a new executor that runs nothing else. None if it dies or is too slow."""
        self.discard()
        connection, until = (
            self._ready(question.op, deadline).connection,
            time.monotonic() + SLOW_FACTOR * self.timeout,
        )
        try:
            connection.send(question)
            while connection.poll(max(until - time.monotonic(), 0)):
                if isinstance(message := connection.recv(), KernelfuzzError):
                    raise message
                if isinstance(message, ExpectedResults):
                    return message
        except _BROKEN:
            pass
        finally:
            self.discard()
        return None

    def _run(
        self, request: Run | RunTogether, skip: frozenset[Kind], deadline: float, timeout: float, chosen: dict[str, Any]
    ) -> Judged | Verdict:
        """Sends the request and waits. Returns a Verdict if the executor died or fell silent before it answered.

        It fills in `chosen` with what the executor decides on the way, such as autotune configs.
        """
        op = request.op
        executor = self._ready(op, deadline)
        listener = select.poll()
        listener.register(executor.connection, select.POLLIN)
        executor.log.clear()
        sent = heard = time.monotonic()
        too_slow = sent + SLOW_FACTOR * self.timeout
        phase, longest = Signal.READY, 0.0
        try:
            executor.connection.send(request)
            while True:
                hung = heard + timeout if phase is Signal.OP_CALLED else too_slow
                limit = min(hung, too_slow, deadline)
                if not listener.poll(1000 * min(max(limit - time.monotonic(), 0), _LONGEST_WAIT)):
                    break
                message = executor.connection.recv()
                now = time.monotonic()
                longest, heard = max(longest, now - heard if phase is Signal.OP_CALLED else 0), now
                if isinstance(message, KernelfuzzError):
                    raise message
                if isinstance(message, Judged | Progress):
                    STOPWATCH.reassign(message.spent)
                if isinstance(message, Judged):
                    self.longest_silence[op] = max(longest, self.longest_silence.get(op, 0))
                    if message.covered:
                        self.coverage[op] = self.coverage.get(op, Coverage()) | message.covered
                    if message.needs_restart or executor.leaks_processes():
                        self.discard()
                    return message
                if isinstance(message, Decided):
                    chosen.update(message.fields)
                elif isinstance(message, Signal):
                    phase = message
        except _BROKEN:
            return self._died(executor, phase, skip)
        volume = request.case.volume if isinstance(request, Run) and request.case.is_large else 0
        if limit == deadline:
            self.discard()
            raise OutOfTime(deadline - heard if phase is Signal.OP_CALLED and not volume else 0, deadline - sent)
        if limit == too_slow:
            self.discard()
            who = "op" if phase is Signal.OP_CALLED else "reference"
            return not_checked(f"the {who} was still running after {SLOW_FACTOR * self.timeout:g} s; raise --timeout")
        return self._hung(executor, skip, volume)

    def _ready(self, op: OpRef, deadline: float) -> Child:
        if time.monotonic() >= deadline:
            raise OutOfTime
        while (executor := self.prepare(op.source)).loading:
            source = executor.loading
            try:
                self._await_loading(executor.child, deadline)
            except KernelfuzzError as error:
                if source == op.source or isinstance(error, Unavailable):
                    raise
            else:
                executor.loaded.add(source)
                executor.loading = None
        return executor.child

    @STOPWATCH.timing(Phase.IMPORTING)
    def _await_loading(self, executor: Child, deadline: float) -> None:
        try:
            answered = executor.connection.poll(max(min(LOAD_SECONDS, deadline - time.monotonic()), 0))
            answer = executor.connection.recv() if answered else None
        except _BROKEN:
            status, log = self._end(executor)
            cause = (log.strip().splitlines() or ["it printed nothing"])[-1]
            error = Lost if status in FROM_OUTSIDE else CannotCheck
            raise error(f"an executor did not start ({ending(status)}): {cause}") from None
        if answer is Signal.READY:
            return
        self.discard()
        if answer is None and time.monotonic() >= deadline:
            raise OutOfTime
        raise answer or CannotCheck(f"loading the op took more than {LOAD_SECONDS:g} s")

    def _end(self, executor: Child) -> tuple[int, str]:
        """How the executor ended, and the end of what it printed."""
        status, log = executor.end(), executor.log.tail()
        executor.close()
        self._current, self._successor = self._successor, None
        return status, log

    def _died(self, executor: Child, phase: Signal, skip: frozenset[Kind]) -> Verdict:
        status, log = self._end(executor)
        if status == -OVER_BUDGET:
            return not_checked(OVER_MEMORY_LIMIT)
        if status in FROM_OUTSIDE:
            return not_checked(f"the executor was ended from outside by {ending(status)}; {MAYBE_NO_MEMORY}")
        if phase is Signal.READY:
            return not_checked(f"the executor ended before it called the op, by {ending(status)}")
        if phase is Signal.OP_RETURNED and status == 1 and "Traceback" in log:
            raise CannotCheck(f"kernelfuzz itself failed on a case. Please report this:\n{log[-4000:]}")
        site = user_site(last_dump(log))
        printed = log.partition("Fatal Python error")[0].strip().splitlines()[-3:]
        has_given_up = status > 0 or status == -signal.SIGABRT  # A segfault is the op's, whatever it has printed.
        if has_given_up and (shortage := shortage_in(" ".join(printed[-2:]))):
            return not_checked(shortage)
        title = f"the process ended by {ending(status)}"
        return unless_skipped(
            Failure(Kind.CRASH, title, tuple(line[-500:] for line in printed), site, group=f"{status} {site}"), skip
        )

    def _hung(self, executor: Child, skip: frozenset[Kind], volume: int) -> Verdict:
        """`volume` is that of a large case, or 0. Such a case may only be slow, unless it is stuck in a kernel."""
        executor.log.clear()
        os.kill(executor.pid, DUMP_STACK)
        for _ in range(50):
            time.sleep(0.01)
            if "Current thread" in executor.log.tail():
                break
        stack = last_dump(self._end(executor)[1])
        is_waiting = not user_site(stack)  # The op has returned, as it would not have from a long loop in Python.
        if any(is_tooling(file) for file, _ in stack):  # A compiler that holds the GIL silences the watchdog.
            return not_checked(f"the op was still compiling after {self.timeout:g} s; raise --timeout")
        waits_for_gpu = self._device.startswith("cuda") and volume <= _QUICK_VOLUME and is_waiting
        if volume and not (waits_for_gpu or any(is_interpreter(file) for file, _ in stack)):
            return not_checked(f"a large case was still running after {self.timeout:g} s; raise --timeout")
        # The line is wherever the loop happened to be, so it is not part of the signature.
        details = (f"it made no progress for {self.timeout:g} s",)
        return unless_skipped(Failure(Kind.HANG, "the op does not return", details, user_site(stack)), skip)
