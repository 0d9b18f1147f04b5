"""Hands out a run's jobs, and deals with what comes back. It imports neither torch nor the user's code."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from kernelfuzz.coordinator.clock import TICK, Clock
from kernelfuzz.coordinator.compile_pool import CompilePool
from kernelfuzz.coordinator.findings import FindingStore
from kernelfuzz.coordinator.hosts.local import Host
from kernelfuzz.coordinator.op_loading import OpLoader
from kernelfuzz.coordinator.pool import Assignment, Channels, Pool, Worker
from kernelfuzz.coordinator.replays import Replays, by_op, with_new_failure
from kernelfuzz.coordinator.retries import RetryPolicy
from kernelfuzz.coordinator.scheduler import Scheduler
from kernelfuzz.coordinator.triage_queue import TriageQueue, Waiting
from kernelfuzz.model import events
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError
from kernelfuzz.model.events import CaseAvoided, CaseJudged, CoverageReported, Emit, ErrorReported, Noted
from kernelfuzz.model.mutant import Mutant, MutantStatus
from kernelfuzz.model.options import Machine, Options
from kernelfuzz.model.result.finding import Finding, OpRef, Source
from kernelfuzz.protocol.executor_messages import LOAD_SECONDS
from kernelfuzz.protocol.worker_messages import (
    Compile,
    Done,
    Job,
    JobRequest,
    Launched,
    ListMutants,
    LoadOps,
    NewFailure,
    OpsLoaded,
    Replay,
    RunMutant,
    Search,
    Shrunk,
    Spent,
)
from kernelfuzz.store import corpus

#: Seconds past the budget in which workers' last messages are still read. They stop at their deadline by themselves,
#: and one that is twice this late is replaced.
_GRACE = 1.0
#: The default seconds without progress that make a hang. Less finds a hang sooner, but may mistake a slow call for one.
#: A GPU gets more, since its first launches load libraries and several processes share it.
_TIMEOUTS = {"cpu": 5.0, "cuda": 10.0}
#: At worst a worker, its executor and, on a GPU run, its CPU executor each import the op.
_IMPORTS_PER_WORKER = 3
#: CUDA makes one context at a time, and none is ready until all that were asked for together are. So this many workers
#: get a head start of this many seconds, and run cases while the others' contexts are made.
_FIRST_GPU_WORKERS, _HEAD_START = 4, 1.0
#: Other work waits for an import this many seconds, or this share of the budget if that is less. After that the import
#: goes on beside it, so that one slow source does not hold up the rest.
_IMPORT_WAIT, _IMPORT_WAIT_SHARE = 5.0, 0.1


class Coordinator:
    """The main loop of a run. `describe` loads the ops; then `search`, `replay` or `mutate` does the work."""

    def __init__(self, options: Options, machine: Machine, host: Host, clock: Clock, emit: Emit) -> None:
        self.machine = machine
        self.workers = options.workers or machine.workers
        self._options, self._clock, self._emit = options, clock, emit
        self._timeout = options.timeout or _TIMEOUTS[machine.environment.device]
        self._channels = Channels(host)
        arguments = self._timeout, options.skip, self.workers
        self._pool = Pool(self._channels, self.workers, "kernelfuzz.worker.main:main", *arguments)
        self._compilers = CompilePool(self._channels, self.workers, emit)
        #: Until `_all_from`, only the `_first` workers get jobs.
        self._first, self._all_from = 1, clock.elapsed() + _IMPORT_WAIT
        self._store = FindingStore(options.corpus, options.max_findings, clock.elapsed, emit)
        self._op_loader = OpLoader((), None, emit)
        self._retries = RetryPolicy(self._pool, self._timeout, emit)
        self._scheduler: Scheduler | None = None
        self._triages = TriageQueue(self.workers, options.seconds or math.inf)
        self._mutants: dict[OpRef, tuple[Mutant, ...]] = {}
        #: Jobs that were lost, and that the scheduler does not hand out again.
        self._again = deque[Job]()

    def describe(self, sources: Iterable[Source], *, will_run: bool = True) -> list[OpRef]:
        """Loads the sources, and returns their ops in order.

        A source that failed has been reported. The ops of one that is still importing join a timed search later. One
        worker loads them all unless that takes long, and the others are then forked from it if that is safe.
        """
        self._op_loader = OpLoader(sources, self._options.shard, self._emit)
        self._work(lambda: replace(job, will_run=will_run) if (job := self._op_loader.next_job()) else None)
        if self.workers > 1 and self._op_loader.is_fork_safe and self._op_loader.has_ops:
            self._pool.promote_first()
        self._first = _FIRST_GPU_WORKERS if self.machine.environment.device == "cuda" else self.workers
        self._all_from = self._clock.elapsed() + _HEAD_START
        return self._op_loader.take()

    @property
    def has_loaded_all(self) -> bool:
        return self._op_loader.has_loaded_all

    def replay(self, next_job: Callable[[], Replay | None]) -> None:
        self._work(next_job)

    def search(self, ops: list[OpRef]) -> None:
        """Fuzzes the ops. Each op's corpus is replayed first."""
        if self._options.committed:
            self._store.committed = by_op(self._options.committed, self._clock.interrupt, self._emit)
        scheduler = Scheduler(self._options.seed, self._options.cases, self._clock.left(), self.workers)
        self._scheduler = scheduler
        self._schedule_ops(scheduler, ops)

        def next_job() -> Job | None:
            if scheduler.has_tried_all and (waiting := self._triages.take(self._clock.left())):
                return replace(waiting.job, patterns=self._store.settled_patterns(waiting.finding.op))
            job = self._compilers.queue.next_recheck() or scheduler.next_job(held=self._store.crashing)
            return replace(job, patterns=self._store.patterns(job.op.id)) if isinstance(job, Search) else job

        self._work(next_job)
        if not_loaded := sorted(op.name for op in self._store.committed if not self._op_loader.knows(op)):
            self._emit(Noted(f"skipped the committed files of ops that were not loaded: {', '.join(not_loaded)}"))

    def mutate(self, ops: list[OpRef], seconds: float, limit: int | None) -> None:
        """Lists up to `limit` mutants of each op, and searches for up to `seconds` against each mutant."""
        seed = self._options.seed
        listings = (ListMutants(op, seed, seconds, limit) for op in ops)
        self._work(lambda: next(listings, None))
        mutant_runs = (RunMutant(op, mutant, seed, seconds) for op in ops for mutant in self._mutants.get(op, ()))
        self._work(lambda: next(mutant_runs, None))

    def close(self) -> None:
        """Ends the running jobs and settles their findings. Reports what the budget was too short for."""
        is_spent = self._clock.left() <= 0 and not (self._clock.interrupt.is_set() or self._store.full)
        for worker, assignment in self._pool.busy:
            if is_spent and isinstance(assignment.job, Search) and (error := self._stuck(worker, assignment)):
                self._report(assignment, error)
            self._finish(worker, assignment)
        self._store.close()
        if is_spent:
            self._op_loader.give_up()
            for op, count in self._scheduler.unreplayed.items() if self._scheduler else ():
                message = f"{op.name}: the budget ended before {count:,} of its corpus files were replayed. Raise it."
                self._emit(ErrorReported(message, CannotCheck.exit_status, op))

    def _schedule_ops(self, scheduler: Scheduler, ops: list[OpRef]) -> None:
        for op in ops:
            committed = self._store.committed.get(op.id, {})
            files = corpus.files_of(op.id, self._options.corpus, committed)
            scheduler.add(op, Replays(files, [op], self._emit, committed))

    def _work(self, next_job: Callable[[], Job | None]) -> None:
        """Hands out jobs and handles messages until the jobs, the time or the allowed findings run out."""
        clock, store, pool = self._clock, self._store, self._pool

        def next_request() -> JobRequest | None:
            job = self._again.popleft() if self._again else next_job()
            return JobRequest(job, self._time_limit(job), self._op_loader.is_fork_safe) if job else None

        while not clock.interrupt.is_set() and clock.left() > -_GRACE and (store.shrinking or not store.full):
            is_out_of_jobs = True
            if clock.left() > 0 and not store.full:
                self._reap_overdue()
                is_out_of_jobs = pool.assign(next_request, None if clock.elapsed() > self._all_from else self._first)
                self._compilers.assign(self.machine.workers - len(pool.busy), clock.elapsed())
            is_compiling = self._compilers.pool.busy and clock.left() > 0
            if is_out_of_jobs and not is_compiling and not any(self._is_awaited(*each) for each in pool.busy):
                return
            for worker, assignment, message in self._channels.receive(TICK):
                self._handle(worker, assignment, message)
            clock.tick()

    def _is_awaited(self, worker: Worker, assignment: Assignment) -> bool:
        """Whether `_work` must wait for this job. It need not for a slow import before a search."""
        if isinstance(assignment.job, LoadOps) and (worker in self._pool.aside or self._is_late(assignment)):
            return self._scheduler is not None or not self._op_loader.has_ops
        return True

    def _is_late(self, assignment: Assignment, factor: float = 1) -> bool:
        """Whether its import holds up other work."""
        patience = min(_IMPORT_WAIT, _IMPORT_WAIT_SHARE * self._options.seconds) if self._options.seconds else math.inf
        return self._op_loader.is_in_the_way(assignment.seconds / factor, patience)

    def _time_limit(self, job: Job) -> float:
        left = self._clock.left()
        if isinstance(job, Search) and job.resumes:
            return self._triages.time_limit(left)
        if self._scheduler and isinstance(job, Search | Replay):
            # Enough to import the op, and to see a hang twice, which is what confirms it.
            least = self._import_seconds + min(2.5 * self._timeout, left / 3)
            return self._scheduler.time_limit(job.op.id, left, least)
        return LOAD_SECONDS if isinstance(job, LoadOps) else left

    def _reap_overdue(self) -> None:
        """Frees the slots that an import or a strategy holds for too long."""
        for worker, assignment in self._pool.busy:
            is_overdue = time.monotonic() > assignment.deadline + 2 * _GRACE
            match assignment.job:
                case LoadOps() if is_overdue:
                    self._report(assignment, CannotCheck(f"importing it took more than {LOAD_SECONDS:g} s"))
                case Search(op) | Replay(op) if is_overdue:
                    self._emit(Noted(f"{op.id.name}: a worker overran its time, and was replaced"))
                    if error := self._stuck(worker, assignment):
                        self._report(assignment, error)
                # The wait doubles with each worker set aside. Otherwise ever more workers would be started to import a
                # slow library that all sources share.
                case LoadOps() if worker not in self._pool.aside and self._is_late(
                    assignment, 2 ** len(self._pool.aside)
                ):
                    self._pool.set_aside(worker)
                    continue
                case _:
                    continue
            self._channels.end(worker)
            self._finish(worker, assignment)

    @property
    def _import_seconds(self) -> float:
        """How long a worker may need to load any op.

        It goes by the slowest source, since a library that several sources import was timed only with the first.
        """
        return _IMPORTS_PER_WORKER * max(self._op_loader.seconds.values())

    def _stuck(self, worker: Worker, assignment: Assignment) -> CannotCheck | None:
        return None if self._store.is_triaging(worker) else self._retries.stuck(assignment, self._import_seconds)

    def _handle(self, worker: Worker, assignment: Assignment, message: object) -> None:
        match assignment.job, message:
            case Compile() as job, _:
                self._compilers.handle(worker, assignment, job, message)
            case LoadOps(source), OpsLoaded() as loaded:
                self._op_loader.loaded(source, loaded, assignment.seconds)
                if self._scheduler and (late := self._op_loader.take()):
                    self._emit(events.OpsJoined(tuple(late)))
                    self._schedule_ops(self._scheduler, late)
            case Replay() as job, CaseJudged() as judged:
                assignment.cases += 1
                self._replayed(job, judged)
            case Search(), CaseJudged() | CoverageReported() | events.LargeStepTaken() as event if self._scheduler:
                assignment.cases += isinstance(event, CaseJudged)
                self._scheduler.note(event)
                self._emit(event)
            case _, CaseAvoided() | Noted() | events.OpSurveyed() | events.ReproData() | events.MutantJudged() as event:
                self._emit(event)
            case Search() as job, Launched() as launched:
                self._compilers.queue.add(job, launched)
            case Search() as job, NewFailure() as new:
                self._channels.tell(worker, is_taken := self._take(worker, job, new))
                if is_taken and self._store.full:
                    self._stop_searches()  # They would only slow the last finding's shrinking.
            case job, Spent(seconds):
                self._emit(events.PhasesTimed(None if isinstance(job, LoadOps) else job.op.id, seconds))
            case Search(), Shrunk() as shrunk:
                self._store.improve(worker, shrunk)
            case ListMutants(op), events.MutantsMade(_, mutants) as event:
                self._mutants[op] = mutants
                self._emit(event)
            case _, KernelfuzzError() as error if not self._retries.should_retry(worker, assignment, error):
                self._report(assignment, error)
            case _, Done():
                self._retries.note_end(worker, assignment)
                self._finish(worker, assignment)

    def _take(self, worker: Worker, job: Search, new: NewFailure) -> bool:
        """Saves a new failure. True if the worker is to triage it now."""
        finding = Finding(job.op.id, new.case, new.failure, self.machine.environment, job.op.source.fault)
        if job.resumes:
            return self._store.resume(worker, finding)
        if not self._store.add(worker, finding):
            return False
        if not (self._scheduler and self._scheduler.is_crowded) or self._options.max_findings:
            return True
        later = replace(job, provisional=new.later, resumes=True)
        self._triages.add(Waiting(later, finding, is_likely_duplicate=not self._store.put_off(worker)))
        return False

    def _stop_searches(self) -> None:
        """Tells the workers to end their rounds, except those that are triaging a failure."""
        for worker, assignment in self._pool.busy:
            if isinstance(assignment.job, Search) and not self._store.is_triaging(worker):
                self._channels.tell(worker, False)

    def _replayed(self, job: Replay, judged: CaseJudged) -> None:
        self._emit(judged)
        self._emit(events.FileReplayed(job.path, job.op.id, judged.verdict, job.finding.known))
        if failure := judged.verdict.failure:
            today = with_new_failure(job, failure, self.machine.environment, self._emit)
            is_committed = self._options.committed is not None and job.path.is_relative_to(self._options.committed)
            self._store.still_fails(job.path, today, may_shrink=self._scheduler is not None and not is_committed)
        elif job.finding.flaky:
            self._store.may_recur(job.path, job.finding)

    def _report(self, assignment: Assignment, error: KernelfuzzError) -> None:
        """Reports an error. It ends its op's search, or its file's replay, and nothing else."""
        assignment.errors += 1
        match assignment.job:
            case LoadOps(source):
                self._op_loader.failed(source, error)
            case Replay(op, path):
                self._emit(ErrorReported(f"{path}: {error}", error.exit_status, op.id))
            case RunMutant(op, mutant):
                self._emit(events.MutantJudged(op.id, mutant, MutantStatus.NOT_CHECKED, None, 0, 0, str(error)))
            case ListMutants(op):
                self._emit(ErrorReported(f"{op.id.name}: {error}", error.exit_status, op.id))
            case Search(op) if self._scheduler and self._scheduler.drop(op):
                self._emit(ErrorReported(f"{op.id.name}: {error}", error.exit_status, op.id))

    def _finish(self, worker: Worker, assignment: Assignment) -> None:
        self._store.settle(worker)
        self._pool.release(worker)
        match job := assignment.job:
            case Search(provisional=None) | Replay() if self._scheduler:
                self._scheduler.finish(job, assignment.cases + assignment.errors, assignment.seconds)
            case _ if assignment.is_lost and not assignment.cases:
                self._again.append(job)
        if isinstance(job, Search):
            self._triages.lead += assignment.seconds * (1 if job.resumes else -1)
        if isinstance(job, Search | Replay):
            self._emit(events.TimeSpent(job.op.id, assignment.seconds / self.workers))
