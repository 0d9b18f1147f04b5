"""Forks children on request from a process that has imported what they need and has run none of it.

A child of a process that has touched CUDA, or run a parallel torch op, is unusable. So the fork server
and each worker keep processes that do nothing but fork. Every child dies with its parent.
"""

import contextlib
import os
import pickle
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable, Container
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn

import psutil

from kernelfuzz.model.errors import Unavailable
from kernelfuzz.process.log import Log, trim
from kernelfuzz.process.memory_guard import OVER_BUDGET
from kernelfuzz.process.own_locks import lock_states, take_own_locks
from kernelfuzz.util.libc import libc

#: Endings that no kernel causes: the system's out-of-memory killer, or a person.
FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MESSAGE_BYTES = 1 << 16
#: An executor with more than _MAX_CHILDREN descendants is taken to leak them, and is replaced. Counting them is slow on
#: a busy machine, so it gets at most _COUNTING_SHARE of the time.
_MAX_CHILDREN, _COUNTING_SHARE = 64, 0.005
#: How often logs are trimmed and memory is looked at. A flood writes some 20 MB in that time.
_PERIOD_MS = 20
#: Added to `oom_score_adj` for each generation, so that the out-of-memory killer takes an executor first and the
#: coordinator last. Three steps come to the maximum of 1000.
_OOM_STEP = 333


def socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class SpawnerLost(BaseException):
    """The serving process is dead, and so are its children. A BaseException, so that it passes through Hypothesis."""


class Spawner:
    """Asks the process that runs `serve` to fork a child, or to reap one."""

    def __init__(self, channel: socket.socket, pid: int | None = None) -> None:
        """`pid` is given if the serving process is a child of this one."""
        self.channel, self.pid = channel, pid
        self.is_lost = False

    def ask(self, request: object, descriptors: list[int] | None = None) -> int:
        try:
            socket.send_fds(self.channel, [pickle.dumps(request)], descriptors or [])
            answer: int | OSError = pickle.loads(self.channel.recv(_MESSAGE_BYTES))
        except (ConnectionError, EOFError):
            self.is_lost = True
            raise SpawnerLost from None
        if isinstance(answer, OSError):
            raise Unavailable(f"no further process can be started: {answer.strerror}")
        return answer

    def branch(self) -> "Spawner":
        """A copy of the serving process, for this process alone. Several may ask at once, since no answer comes."""
        ours, theirs = socket_pair()
        with theirs:
            try:
                socket.send_fds(self.channel, [pickle.dumps(None)], [theirs.fileno()])
            except ConnectionError:
                raise SpawnerLost from None
        return Spawner(ours)

    def close(self) -> None:
        """Ends the serving process, and so its children."""
        self.channel.shutdown(socket.SHUT_RDWR)  # Copies of this process hold the socket too.
        self.channel.close()
        if self.pid:
            os.waitpid(self.pid, 0)


class Child:
    """A process that runs `module:function` with its end of `connection`, then `args`."""

    def __init__(self, spawner: Spawner, target: str, *args: object) -> None:
        self._spawner = spawner
        self.log = Log()
        self._next_count = 0.0
        self.connection, theirs = Pipe()
        with theirs:
            self.pid = spawner.ask((target, args), [theirs.fileno(), self.log.file.fileno()])

    def end(self) -> int:
        """Kills the child and whatever it started. Returns how it ended: a status, or minus a signal.

        Only this call reaps the child, so until then its pid cannot have passed to another process.
        """
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        return self._spawner.ask(self.pid)

    def leaks_processes(self) -> bool:
        """Whether it leaves processes behind faster than they end. It looks once a second at most."""
        if (start := time.monotonic()) < self._next_count:
            return False
        count = len(psutil.Process(self.pid).children(recursive=True))  # This reads all of the machine's processes.
        self._next_count = start + max(1, (time.monotonic() - start) / _COUNTING_SHARE)
        return count > _MAX_CHILDREN

    def close(self) -> None:
        self.connection.close()
        self.log.file.close()


def ending(status: int) -> str:
    """`Child.end`'s result in words."""
    if status >= 0:
        return f"exit with status {status}"
    if status == -OVER_BUDGET:
        return "the run's memory limit; raise --max-memory"
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
    return f"{name} ({signal.strsignal(-status)})"


def die_with_parent() -> None:
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def outlive_parent() -> None:
    libc.prctl(_PR_SET_PDEATHSIG, 0)


def adopt_orphans() -> None:
    """Whatever this process starts stays its descendant, daemons too."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)


def serve(channel: socket.socket, meanwhile: Callable[[], None] = lambda: None, spared: int | None = None) -> None:
    """Answers a Spawner until it hangs up. It also keeps logs short, and kills the orphans of dead children.

    `spared` is a child that this process already has.
    """
    logs: dict[int, int] = {}
    branches: list[int] = []
    listener, has_orphans = select.poll(), False
    listener.register(channel, select.POLLIN)
    while True:
        while not listener.poll(_PERIOD_MS):
            for log in logs.values():
                trim(log)
            running = [pid for pid in branches if not os.waitpid(pid, os.WNOHANG)[0]]
            has_orphans, branches = has_orphans or running != branches, running
            has_orphans = has_orphans and _end_orphans([*logs, *branches, spared])
            meanwhile()
        message, descriptors, _, _ = socket.recv_fds(channel, _MESSAGE_BYTES, 2)
        if not message:
            return
        answer: int | OSError
        if (request := pickle.loads(message)) is None:
            with socket.socket(fileno=descriptors[0]) as theirs, contextlib.suppress(OSError):
                branches.append(_fork(_serve_instead, channel, theirs))
            continue
        if isinstance(request, int):
            answer, has_orphans = os.waitstatus_to_exitcode(os.waitpid(request, 0)[1]), True
            os.close(logs.pop(request))
        else:
            try:
                answer = _fork(_run_child, channel, [*logs.values()], *descriptors, *request)
                os.setpgid(answer, answer)  # Before the answer, so that `end` always has a group to kill.
                logs[answer] = descriptors.pop()
            except OSError as error:
                answer = error
            for descriptor in descriptors:
                os.close(descriptor)
        channel.send(pickle.dumps(answer))


def _end_orphans(children: Container[int | None]) -> bool:
    """Kills the adopted processes, and says whether there were any. Their own children are left to the next call."""
    orphans = [process.pid for process in psutil.Process().children() if process.pid not in children]
    for pid in orphans:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, os.WNOHANG)
    return bool(orphans)


def fork_spawner() -> Spawner:
    """Sets a copy of this process aside, as it is now, to fork from later."""
    ours, theirs = socket_pair()
    with theirs:
        return Spawner(ours, _fork(_serve_instead, ours, theirs))


def _serve_instead(unneeded: socket.socket, channel: socket.socket) -> None:
    unneeded.close()
    channel.set_inheritable(False)
    serve(channel)


def _fork(function: Callable[..., None], *args: Any) -> int:
    parent, locks = os.getpid(), lock_states()
    return os.fork() or _run_and_exit(parent, locks, function, args)


def _run_and_exit(
    parent: int, locks: dict[int, bytes], function: Callable[..., None], args: tuple[Any, ...]
) -> NoReturn:
    try:
        die_with_parent()
        adopt_orphans()
        take_own_locks(locks)
        if os.getppid() == parent:
            function(*args)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _run_child(
    channel: socket.socket, other_logs: list[int], descriptor: int, log: int, target: str, args: tuple[Any, ...]
) -> None:
    channel.close()
    for stream in (1, 2):
        os.dup2(log, stream)
    for unneeded in (log, *other_logs):
        os.close(unneeded)
    with contextlib.suppress(OSError):
        score = Path("/proc/self/oom_score_adj")
        score.write_text(str(min(int(score.read_text()) + _OOM_STEP, 1000)))
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    # A copy that the op forks could otherwise answer in this process's place, or hide its death.
    os.register_at_fork(after_in_child=connection.close)
    module, _, function = target.partition(":")
    getattr(import_module(module), function)(connection, *args)
