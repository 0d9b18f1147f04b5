"""A worker's entry point, which does its jobs. It imports ops for their strategies, and runs no kernel."""

import contextlib
import itertools
import math
import select
import signal
import socket
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from kernelfuzz.backends.devices import architecture_of
from kernelfuzz.declaration.errors import check_saved
from kernelfuzz.declaration.loading import load_op, ops_beside, unreached_in
from kernelfuzz.declaration.repro_imports import repro_imports_of
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError
from kernelfuzz.model.events import ENOUGH_CASES, CaseJudged, Noted, OpSurveyed, ReproData
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.finding import Finding, OpRef, Source
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Verdict
from kernelfuzz.model.target import DEFAULT_TARGET
from kernelfuzz.process.spawner import SpawnerLost, serve
from kernelfuzz.protocol.executor_messages import GetExpected
from kernelfuzz.protocol.worker_messages import (
    BecomeTemplate,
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
from kernelfuzz.util.limits import BUDGET
from kernelfuzz.util.stopwatch import STOPWATCH
from kernelfuzz.worker.client.executor_handle import ExecutorHandle, OutOfTime, SpawnerFor
from kernelfuzz.worker.client.outbox import Outbox
from kernelfuzz.worker.client.run_case import CaseRunner, bare
from kernelfuzz.worker.client.scout import Scout
from kernelfuzz.worker.declaration_check import check_aliases, check_size_names
from kernelfuzz.worker.fuzz_loop import FuzzLoop
from kernelfuzz.worker.generate.fresh import fresh_cases
from kernelfuzz.worker.importer import Importer, importer_for
from kernelfuzz.worker.mutation_run import NewRunner, list_mutants, run_mutant

#: The most cases that are drawn to see whether an op has few. One that has many shows it in about twenty.
_SURVEY_DRAWS = 60


def main(connection: Connection, device: str, timeout: float, skip: frozenset[Kind], workers: int = 1) -> None:
    BUDGET.workers = workers
    importer = importer_for(device)
    STOPWATCH.reset()
    outbox = Outbox(
        lambda bundle: connection.send([Spent(STOPWATCH.take()), *bundle]), connection.recv, connection.poll
    )

    def new_runner(send: Callable[[object], None], spawner: SpawnerFor = lambda only: importer.pristine) -> CaseRunner:
        executor = ExecutorHandle(spawner, importer.device, timeout)
        if device.startswith("cpu"):
            return CaseRunner(executor, None, skip, math.inf, send)
        interpreter = ExecutorHandle(lambda only: importer.pristine, f"cpu:{DEFAULT_TARGET}", timeout)
        scout = Scout(ExecutorHandle(spawner, f"dry:{architecture_of(device)}", timeout))
        return CaseRunner(executor, interpreter, skip, math.inf, send, scout)

    case_runner = new_runner(outbox.send, importer.spawner)
    jobs = JobRunner(importer, case_runner, outbox, new_runner)
    while True:
        if isinstance(request := connection.recv(), BecomeTemplate):
            _serve_as_template(socket.socket(fileno=recv_handle(connection)), importer)
            return
        if not isinstance(request, JobRequest):  # A late stop for a job that has ended.
            continue
        case_runner.deadline = time.monotonic() + request.seconds
        try:
            with STOPWATCH.timing(Phase.RUNNING):
                jobs.do(request.job, is_fork_safe=request.is_fork_safe)
        except OutOfTime:
            pass
        except KernelfuzzError as error:
            outbox.hold(error)
        except SpawnerLost:  # Only a kill from outside ends the spawner, so the coordinator should see such a kill.
            outbox.send()
            signal.raise_signal(signal.SIGKILL)
        outbox.send(Done())


def _serve_as_template(channel: socket.socket, importer: Importer) -> None:
    """Forks workers, which start with all that this one has imported."""

    def check_root() -> None:
        if select.select([importer.root.channel], [], [], 0)[0]:
            signal.raise_signal(signal.SIGKILL)

    channel.set_inheritable(False)
    serve(channel, check_root, importer.root.pid)


class JobRunner:
    """Does one job at a time. It keeps each op's FuzzLoop from one round to the next."""

    def __init__(self, importer: Importer, case_runner: CaseRunner, outbox: Outbox, new_runner: NewRunner) -> None:
        self._importer, self._new_runner = importer, new_runner
        self._case_runner, self._executor, self._outbox = case_runner, case_runner.executor, outbox
        self._loops: dict[OpRef, FuzzLoop] = {}

    def do(self, job: Job, *, is_fork_safe: bool) -> None:
        if isinstance(job, Search) and any(
            kind is Kind.HANG for pattern in job.patterns for kind, _ in pattern.signatures
        ):
            self._case_runner.hung.add(job.op)
        if not isinstance(job, LoadOps):
            self._prepare(job.op.source, is_fork_safe=is_fork_safe)
        match job:
            case LoadOps(source, will_run):
                ops = self._importer.load(source, lambda: will_run and self._executor.prepare(source))
                self._outbox.send(OpsLoaded(ops, self._importer.is_fork_safe, unreached_in(source)))
            case ReproRequest(op, _, finding):
                self._outbox.send(self._repro_data(op, finding))
            case Replay(op, _, finding):
                self._outbox.send(CaseJudged(op.id, bare(self._replay(op, finding)), finding.case.structure()))
            case Search(op, provisional=ProvisionalVerdict() as provisional):
                self._loop_of(op).recheck(job, provisional)
            case Search(op):
                if scout := self._case_runner.scout:
                    scout.handle.prepare(op.source)
                self._loop_of(op).search(job)
            case ListMutants():
                self._executor.close()
                with contextlib.closing(self._new_runner(self._outbox.send)) as runner:
                    self._outbox.send(list_mutants(job, runner))
            case RunMutant():
                self._outbox.send(run_mutant(job, self._case_runner, self._new_runner))

    def _prepare(self, source: Source, *, is_fork_safe: bool) -> None:
        """Imports the source, and starts an executor. One that has to import it too does so meanwhile."""
        if not is_fork_safe:
            self._executor.prepare(source)
        self._importer.load(source)
        if is_fork_safe and self._importer.is_due:
            self._case_runner.close()
            self._importer.share()
        self._executor.prepare(source)

    def _loop_of(self, op: OpRef) -> FuzzLoop:
        if op not in self._loops:
            declared, skip = load_op(op), self._case_runner.skip
            for warning in filter(None, [check_size_names(declared, skip, ops_beside(op)), check_aliases(declared)]):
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
