"""The coordinator's workers. Each is started when there is a job for it, and all are listened to at once."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kernelfuzz.coordinator.hosts.local import Command, End, Ended, Host, Promote, Start, Tell
from kernelfuzz.protocol.worker_messages import Done, Job, JobRequest

#: A worker whose device is unavailable gets no job for _FIRST_REST seconds. The pause doubles with each outage, up to
#: _LONGEST_REST, so that a brief outage costs little time and a long one few process starts.
_FIRST_REST, _LONGEST_REST = 0.5, 30.0
#: The run gives up once every worker has been unavailable this many times in a row. More would outlast a longer outage,
#: but delay the error for a device that is gone.
_MAX_OUTAGES = 5


@dataclass
class Assignment:
    """A job that a worker is doing. Times are on the monotonic clock."""

    job: Job
    deadline: float
    started: float
    #: When the worker's last message came.
    heard: float
    #: Cases judged, and errors reported.
    cases: int = 0
    errors: int = 0
    #: Whether it was cut off through no fault of its op, and so is to be done again.
    is_lost: bool = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started


@dataclass(eq=False)
class Worker:
    """The coordinator's record of a worker. It outlives the worker's process, which may be replaced."""

    #: Which of the host's devices it uses.
    slot: int
    #: The number by which the host knows its process. It is not a pid.
    process: int | None = None
    assignment: Assignment | None = None
    #: Jobs that its process has been given.
    jobs: int = 0
    #: How many jobs in a row found its device unavailable.
    outages: int = 0
    rests_until: float = 0.0

    def rest(self) -> None:
        self.rests_until = time.monotonic() + min(_FIRST_REST * 2 ** min(self.outages, 16), _LONGEST_REST)
        self.outages += 1


class Channels:
    """The connections to the workers' processes. Commands are queued, and go out with the next `receive`."""

    def __init__(self, host: Host) -> None:
        self._host, self._numbers = host, itertools.count()
        self._commands: list[Command] = []
        self._workers: dict[int, Worker] = {}

    def start(self, worker: Worker, target: str, args: tuple[object, ...]) -> None:
        process = next(self._numbers)
        worker.process, worker.jobs = process, 0
        self._workers[process] = worker
        self._commands.append(Start(process, worker.slot, target, args))

    def tell(self, worker: Worker, message: object) -> None:
        if worker.process is not None:
            self._commands.append(Tell(worker.process, message))

    def end(self, worker: Worker, how: type[End | Promote] = End) -> None:
        if worker.process is not None:
            self._commands.append(how(worker.process))
            del self._workers[worker.process]
            worker.process = None

    def receive(self, timeout: float) -> Iterator[tuple[Worker, Assignment, object]]:
        """Yields the messages. A worker's death reads as an error, then Done. Its next job gets a new process."""
        commands, self._commands = self._commands, []
        for process, received in self._host.exchange(commands, timeout):
            if (worker := self._workers.get(process)) is None:
                continue
            if isinstance(received, Ended):
                self.end(worker)
                received = [received.error, Done()]
            for message in received if isinstance(received, list) else [received]:
                if assignment := worker.assignment:
                    assignment.heard = time.monotonic()
                    yield worker, assignment, message


class Pool:
    """A fixed number of slots, each with a worker whose process runs `target`."""

    def __init__(
        self, channels: Channels, size: int, target: str, *args: object, jobs_per_process: float = math.inf
    ) -> None:
        self._channels, self._target, self._args, self._jobs_per_process = channels, target, args, jobs_per_process
        self._active = [Worker(slot) for slot in range(size)]
        #: Workers that are held up by a slow import. Each has given its slot to a new worker, and ends with its job.
        self.aside: list[Worker] = []

    @property
    def busy(self) -> list[tuple[Worker, Assignment]]:
        return [(worker, worker.assignment) for worker in (*self._active, *self.aside) if worker.assignment]

    @property
    def is_out(self) -> bool:
        """Whether every worker has been unavailable too often to go on."""
        return all(worker.outages >= _MAX_OUTAGES for worker in self._active)

    def assign(self, next_request: Callable[[], JobRequest | None], limit: int | None = None) -> bool:
        """Gives jobs to the idle workers among the first `limit`. True if the jobs ran out."""
        for worker in sorted(self._active[:limit], key=lambda worker: worker.outages):  # So that all get tried.
            if worker.assignment is None and time.monotonic() >= worker.rests_until:
                if (request := next_request()) is None:
                    return True
                if worker.jobs >= self._jobs_per_process:
                    self._channels.end(worker)
                if worker.process is None:
                    self._channels.start(worker, self._target, self._args)
                now = time.monotonic()
                worker.assignment, worker.jobs = (
                    Assignment(request.job, now + request.seconds, now, now),
                    worker.jobs + 1,
                )
                self._channels.tell(worker, request)
        return False

    def promote_first(self) -> None:
        """Makes the first worker's process, if it is idle, the template of those that start later."""
        if self._active[0].assignment is None:
            self._channels.end(self._active[0], Promote)

    def set_aside(self, worker: Worker) -> None:
        self._active[worker.slot] = Worker(worker.slot)
        self.aside.append(worker)

    def release(self, worker: Worker) -> None:
        worker.assignment = None
        if worker in self.aside:
            self.aside.remove(worker)
            self._channels.end(worker)
