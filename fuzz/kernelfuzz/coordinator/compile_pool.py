"""Runs the workers that compile beside a search on the CPU backend, and limits their share of the machine."""

import math

from kernelfuzz.coordinator.compile_queue import CompileQueue
from kernelfuzz.coordinator.pool import Assignment, Channels, Pool, Worker
from kernelfuzz.model.errors import KernelfuzzError, Unavailable
from kernelfuzz.model.events import Emit, Noted, PhasesTimed
from kernelfuzz.model.phase import Phase
from kernelfuzz.protocol.worker_messages import Compile, Compiled, Done, JobRequest

#: A compiler process is replaced after this many variants, since Triton never frees a module that it has compiled.
_BUILDS_PER_COMPILER = 300
#: A binary costs as much as ten cases, and some ops reach a new variant with every case, so compiling could crowd out
#: the search. When all cores are searching, compilers get _HEAD_START seconds per worker, plus _SHARE of its time. A
#: larger share finds compile errors in more variants, and runs fewer cases.
_HEAD_START, _SHARE = 2.0, 0.15


class CompilePool:
    def __init__(self, channels: Channels, workers: int, emit: Emit) -> None:
        self.queue = CompileQueue(emit)
        self.pool = Pool(
            channels, workers, "kernelfuzz.worker.compile_worker:main", jobs_per_process=_BUILDS_PER_COMPILER
        )
        self._workers, self._emit, self._seconds = workers, emit, 0.0

    def assign(self, spare: int, elapsed: float) -> None:
        """Compilers get the `spare` cores, which no search needs, and a share of the others."""
        has_share = self._seconds < self._workers * (_HEAD_START + _SHARE * elapsed)
        allowed = max(spare, (self._workers + 1) // 2 if has_share else 0)

        def next_request() -> JobRequest | None:
            job = self.queue.next_compile() if len(self.pool.busy) < allowed else None
            return JobRequest(job, math.inf) if job else None

        self.pool.assign(next_request)

    def handle(self, worker: Worker, assignment: Assignment, job: Compile, message: object) -> None:
        match message:
            case Compiled(needs_recheck):
                self.queue.finish(job, needs_recheck=needs_recheck)
            case KernelfuzzError():  # The compiler died. Running its case again will show why.
                self.queue.finish(job, needs_recheck=True)
                if isinstance(message, Unavailable):
                    worker.rest()
            case Noted():
                self._emit(message)
            case Done():
                self._seconds += assignment.seconds
                self._emit(PhasesTimed(job.op.id, {Phase.COMPILING: assignment.seconds}))
                self.pool.release(worker)
