"""A worker's entry point, which does its jobs. It imports ops for their strategies, and runs no kernel."""

import itertools
import math
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

from kernelfuzz.backends.devices import pin
from kernelfuzz.declaration.errors import check_saved
from kernelfuzz.declaration.loading import describe_ops, load_op, ops_beside
from kernelfuzz.declaration.repro_imports import repro_imports_of
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError
from kernelfuzz.model.events import ENOUGH_CASES, CaseJudged, Noted, OpSurveyed, ReproData
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.finding import Finding, OpRef
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Verdict
from kernelfuzz.model.target import DEFAULT_TARGET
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
    Spent,
)
from kernelfuzz.util.limits import BUDGET, limit_process
from kernelfuzz.util.stopwatch import STOPWATCH
from kernelfuzz.worker.client.executor_handle import ExecutorHandle, OutOfTime
from kernelfuzz.worker.client.outbox import Outbox
from kernelfuzz.worker.client.run_case import CaseRunner, bare
from kernelfuzz.worker.fuzz_loop import FuzzLoop
from kernelfuzz.worker.generate.fresh import fresh_cases
from kernelfuzz.worker.mutation_run import NewRunner, list_mutants, run_mutant
from kernelfuzz.worker.size_name_check import check_size_names

#: The most cases that are drawn to see whether an op has few. One that has many shows it in about twenty.
_SURVEY_DRAWS = 60


def main(connection: Connection, device: str, timeout: float, skip: frozenset[Kind], workers: int = 1) -> None:
    device, BUDGET.workers = pin(device), workers
    spawner = fork_spawner()
    if device.startswith("cpu"):
        limit_process()
    STOPWATCH.reset()
    outbox = Outbox(
        lambda bundle: connection.send([Spent(STOPWATCH.take()), *bundle]), connection.recv, connection.poll
    )

    def new_runner(send: Callable[[object], None]) -> CaseRunner:
        interpreter = ExecutorHandle(lambda: spawner, f"cpu:{DEFAULT_TARGET}", timeout)
        executor = ExecutorHandle(lambda: spawner, device, timeout)
        return CaseRunner(executor, None if device.startswith("cpu") else interpreter, skip, math.inf, send)

    case_runner = new_runner(outbox.send)
    jobs = JobRunner(case_runner, outbox, new_runner)
    while True:
        if not isinstance(request := connection.recv(), JobRequest):  # A late stop for a job that has ended.
            continue
        case_runner.deadline = time.monotonic() + request.seconds
        try:
            with STOPWATCH.timing(Phase.RUNNING):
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

    def __init__(self, case_runner: CaseRunner, outbox: Outbox, new_runner: NewRunner) -> None:
        self._new_runner = new_runner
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
                self._outbox.send(run_mutant(job, self._case_runner, self._new_runner))

    def _describe(self, job: LoadOps) -> None:
        if job.prepares:
            self._executor.prepare(job.source)
        self._outbox.send(OpsLoaded(describe_ops(job.source)))

    def _loop_of(self, op: OpRef) -> FuzzLoop:
        if op not in self._loops:
            if warning := check_size_names(load_op(op), self._case_runner.skip, ops_beside(op)):
                self._outbox.send(Noted(f"{op.id.name}: {warning}"))
            self._outbox.send(_survey(op, self._case_runner.skip))
            self._loops[op] = FuzzLoop(op, self._case_runner, self._outbox)
        return self._loops[op]

    def _replay(self, op: OpRef, finding: Finding) -> Verdict:
        check_saved(load_op(op), finding.case.arguments)
        return self._case_runner.replay(op, finding)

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
