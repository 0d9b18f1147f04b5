"""A worker's entry point, which does its jobs. It imports ops for their strategies, and runs no kernel."""

import itertools
import math
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection

from kernelfuzz.backends.devices import pin
from kernelfuzz.declaration.errors import check_saved
from kernelfuzz.declaration.loading import describe_ops, load_op, ops_beside
from kernelfuzz.declaration.repro_imports import repro_imports_of
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError
from kernelfuzz.model.events import ENOUGH_CASES, CaseJudged, Noted, OpSurveyed, ReproData
from kernelfuzz.model.result.finding import Finding, OpRef
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Status, Verdict, not_checked
from kernelfuzz.process.out_of_resources import MAYBE_NO_MEMORY, NO_MEMORY
from kernelfuzz.process.spawner import SpawnerLost, fork_spawner
from kernelfuzz.protocol.executor_messages import GetExpected
from kernelfuzz.protocol.worker_messages import (
    Done,
    Job,
    JobRequest,
    ListMutants,
    LoadOps,
    OpsLoaded,
    ProvisionalVerdict,
    Replay,
    ReproRequest,
    RunMutant,
    Search,
)
from kernelfuzz.util.limits import BUDGET, limit_process
from kernelfuzz.worker.client.cross_check import CrossChecker
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.client.outbox import Outbox
from kernelfuzz.worker.client.run_case import CaseRunner, bare
from kernelfuzz.worker.fuzz_loop import FuzzLoop
from kernelfuzz.worker.generate.fresh import fresh_cases
from kernelfuzz.worker.mutation_run import list_mutants, run_mutant
from kernelfuzz.worker.size_name_check import check_size_names

#: A flaky file must pass this many times to count as fixed, since one pass says little. More runs would catch rarer
#: failures, and slow down every replay of the file.
_FLAKY_REPLAYS = 20
#: The most cases that are drawn to see whether an op has few. One that has many shows it in about twenty.
_SURVEY_DRAWS = 60
#: Reasons for not checking a case that may be gone in a new executor.
_TRANSIENT_REASONS = (NO_MEMORY, MAYBE_NO_MEMORY)


def main(connection: Connection, device: str, timeout: float, skip: frozenset[Kind], workers: int = 1) -> None:
    device, BUDGET.workers = pin(device), workers
    new_cross_checker = partial(CrossChecker, fork_spawner(), device, timeout)
    if device.startswith("cpu"):
        limit_process()
    outbox = Outbox(connection.send, connection.recv, connection.poll)
    case_runner = CaseRunner(new_cross_checker(), skip, math.inf, outbox.send)
    jobs = JobRunner(case_runner, outbox, new_cross_checker)
    while True:
        if not isinstance(request := connection.recv(), JobRequest):  # A late stop for a job that has ended.
            continue
        case_runner.deadline = time.monotonic() + request.seconds
        try:
            jobs.do(request.job)
        except OutOfTime:
            pass
        except KernelfuzzError as error:
            outbox.hold(error)
        except SpawnerLost:  # Only a kill from outside ends the spawner, so the coordinator should see such a kill.
            outbox.send()
            signal.raise_signal(signal.SIGKILL)
        outbox.send(Done())


class JobRunner:
    """Does one job at a time. It keeps each op's FuzzLoop from one round to the next."""

    def __init__(self, case_runner: CaseRunner, outbox: Outbox, new_cross_checker: Callable[[], CrossChecker]) -> None:
        self._new_cross_checker = new_cross_checker
        self._case_runner, self._executor, self._outbox = case_runner, case_runner.executor, outbox
        self._loops: dict[OpRef, FuzzLoop] = {}

    def do(self, job: Job) -> None:
        if isinstance(job, Search) and any(
            kind is Kind.HANG for pattern in job.patterns for kind, _ in pattern.signatures
        ):
            self._case_runner.hung.add(job.op)
        if isinstance(job, Replay | Search):
            self._executor.prepare(job.op.source)
        match job:
            case LoadOps():
                self._describe(job)
            case ReproRequest(op, _, finding):
                self._outbox.send(self._repro_data(op, finding))
            case Replay(op, _, finding):
                self._outbox.send(CaseJudged(op.id, bare(self._replay(op, finding)), finding.case.structure()))
            case Search(op, provisional=ProvisionalVerdict() as provisional):
                self._loop_of(op).recheck(job, provisional)
            case Search(op):
                self._loop_of(op).search(job)
            case ListMutants():
                self._outbox.send(list_mutants(job, self._case_runner))
            case RunMutant():
                self._outbox.send(run_mutant(job, self._case_runner, self._new_cross_checker))

    def _describe(self, job: LoadOps) -> None:
        if job.prepares:
            self._case_runner.cross_checker.prepare(job.source)
        self._outbox.send(OpsLoaded(describe_ops(job.source)))

    def _loop_of(self, op: OpRef) -> FuzzLoop:
        if op not in self._loops:
            if warning := check_size_names(load_op(op), self._case_runner.skip, ops_beside(op)):
                self._outbox.send(Noted(f"{op.id.name}: {warning}"))
            self._outbox.send(_survey(op, self._case_runner.skip))
            self._loops[op] = FuzzLoop(op, self._case_runner, self._outbox)
        return self._loops[op]

    def _replay(self, op: OpRef, finding: Finding) -> Verdict:
        """Judges a corpus file. Unless it passes, a tainted executor or a lack of memory earns it a second try."""
        check_saved(load_op(op), finding.case.arguments)
        was_tainted = self._executor.is_tainted
        verdict = self._judge_saved(op, finding)
        if verdict.status is Status.PASSED or not (was_tainted or verdict.reason.endswith(_TRANSIENT_REASONS)):
            return verdict
        self._executor.discard()
        return self._judge_saved(op, finding)

    def _judge_saved(self, op: OpRef, finding: Finding) -> Verdict:
        case_runner = self._case_runner
        case, options = finding.case, case_runner.options(op, waits=True, like=finding.failure)
        verdict = case_runner.judge(op, case, options)
        if case.configs and verdict.configs != case.configs:  # A library's own cache may have held another.
            self._executor.discard()
            verdict = case_runner.judge(op, case, options)
            if verdict.status is Status.PASSED and verdict.configs != case.configs:
                verdict = replace(
                    verdict, reason="its autotune config is gone or does not fit this device, so the nearest one ran"
                )
        verdict = case_runner.cross_checker.confirm_no_race(op, case, options, case_runner.deadline, verdict)
        if verdict.status is Status.PASSED and not verdict.depth.would_show(finding.failure):
            return not_checked(verdict.reason)
        if not finding.flaky or verdict.status is not Status.PASSED:
            return verdict
        for _ in range(_FLAKY_REPLAYS - 1):
            verdict = case_runner.judge(op, case, options)
            if verdict.status is not Status.PASSED:
                return verdict
        return replace(verdict, reason=f"it passed {_FLAKY_REPLAYS} times, but it was flaky when it was found")

    def _repro_data(self, op: OpRef, finding: Finding) -> ReproData:
        verdict = self._replay(op, finding)
        is_fatal = verdict.failure is not None and verdict.failure.kind in (Kind.CRASH, Kind.HANG)
        for may_call in (False,) if is_fatal else (True, False):
            question = GetExpected(op, finding.case, self._case_runner.options(op), may_call)
            if answers := self._executor.ask(question, self._case_runner.deadline):
                return ReproData(op.id, bare(verdict), repro_imports_of(op), answers)
        raise CannotCheck("its reference crashed or did not return. If it is only slow, raise --timeout.")


def _survey(op: OpRef, skip: frozenset[Kind]) -> OpSurveyed:
    cases, structures = 0, set[bytes]()
    ends = {name: sizes.high for name, sizes in load_op(op).sizes.items() if not name.startswith("*")}
    for case in itertools.islice(fresh_cases(load_op(op), skip, 0), _SURVEY_DRAWS):
        cases += 1
        structures.add(case.structure())
        if len(structures) == 2 * ENOUGH_CASES:
            break
    return OpSurveyed(op.id, cases, len(structures), ends)
