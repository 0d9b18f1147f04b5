"""Forks children on request from a process that has imported what they need and has run none of it.

A child of a process that has touched CUDA, or run a parallel torch op, is unusable. So the fork server
and each searcher keep a pristine process that does nothing but fork. Every child dies with its parent.
"""

import contextlib
import ctypes
import os
import pickle
import signal
import socket
import tempfile
import traceback
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

_PR_SET_PDEATHSIG = 1
_MESSAGE_BYTES = 1 << 16
_LOG_TAIL_BYTES = 1 << 15


def socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class Log:
    """What a child writes to stdout and stderr. It never reaches the terminal."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    def clear(self) -> None:
        self.file.truncate(0)

    def tail(self) -> str:
        size = os.fstat(self.file.fileno()).st_size
        data = os.pread(self.file.fileno(), _LOG_TAIL_BYTES, max(size - _LOG_TAIL_BYTES, 0))
        return data.decode(errors="replace").replace("\0", "")

    def last_line(self) -> str:
        return (self.tail().strip().splitlines() or ["it printed nothing"])[-1]


class Spawner:
    """The asking end. The serving end is `serve`."""

    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel

    def ask(self, request: object, descriptors: list[int] | None = None) -> int:
        socket.send_fds(self.channel, [pickle.dumps(request)], descriptors or [])
        return int(pickle.loads(self.channel.recv(_MESSAGE_BYTES)))


class Child:
    """A process that runs `module:function` with its end of `connection`, then `args`."""

    def __init__(self, spawner: Spawner, target: str, *args: object) -> None:
        self._spawner = spawner
        self.log = Log()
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

    def end_and_explain(self) -> str:
        """As `end`, in words, with the last line that it printed."""
        return f"{ending(self.end())}: {self.log.last_line()}"

    def close(self) -> None:
        self.connection.close()
        self.log.file.close()


def ending(status: int) -> str:
    """`Child.end`'s result in words."""
    if status >= 0:
        return f"exit with status {status}"
    return f"{signal.Signals(-status).name} ({signal.strsignal(-status)})"


def serve(channel: socket.socket) -> None:
    """Answers a Spawner until it hangs up."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(channel, _MESSAGE_BYTES, 2)
        if not message:
            return
        request = pickle.loads(message)
        if isinstance(request, int):
            answer = os.waitstatus_to_exitcode(os.waitpid(request, 0)[1])
        else:
            answer = _fork(_run_child, channel, *descriptors, *request)
            os.setpgid(answer, answer)  # Before the answer, so that `end` always has a group to kill.
            for descriptor in descriptors:
                os.close(descriptor)
        channel.send(pickle.dumps(answer))


def fork_spawner(inherited: Connection) -> Spawner:
    """Sets a copy of this process aside, as it is now, to fork from later."""
    ours, theirs = socket_pair()

    def run() -> None:
        inherited.close()
        ours.close()
        serve(theirs)

    _fork(run)
    theirs.close()
    return Spawner(ours)


def _fork(function: Callable[..., None], *args: Any) -> int:
    parent = os.getpid()
    return os.fork() or _run_and_exit(parent, function, args)


def _run_and_exit(parent: int, function: Callable[..., None], args: tuple[Any, ...]) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == parent:
            function(*args)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _run_child(channel: socket.socket, connection: int, log: int, target: str, args: tuple[Any, ...]) -> None:
    channel.close()
    os.set_inheritable(connection, False)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    module, _, function = target.partition(":")
    getattr(import_module(module), function)(Connection(connection), *args)
