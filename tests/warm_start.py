"""Runs the `fuzz` command, or pytest, in a fork of a process that has already imported torch and Triton.

A real start imports them anew, which takes longer than most tests' runs. Everything after the imports is real: the
command line, the fork server, its workers, the exit status. Tests of start-up itself use a new interpreter.
"""

import contextlib
import gc
import os
import runpy
import signal
import socket
import sys
import tempfile
import traceback
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

import psutil

from kernelfuzz.process import forkserver
from kernelfuzz.process.forkserver import start_python
from kernelfuzz.process.log import Log
from kernelfuzz.process.spawner import Child, Spawner, die_with_parent, serve, socket_pair


def run_module(words, folder, variables, timeout):
    """As `python -m` with these words would. Returns the exit status, standard output and standard error."""
    with tempfile.TemporaryDirectory() as scratch:
        streams = Path(scratch, "out"), Path(scratch, "err")
        with contextlib.closing(Child(_spawner(), f"{__name__}:_command", words, folder, variables, streams)) as child:
            try:
                assert child.connection.poll(timeout), f"{words} did not end"
                status = child.connection.recv()
            finally:
                child.end()
        return status, *(stream.read_text() for stream in streams)


def start_warm_server(module, descriptor, arguments, log, variables):
    """In place of `start_python`, for a run whose coordinator is the test's own process."""
    request = f"{__name__}:_server", (module, arguments, Path.cwd(), variables)
    return _Served(_spawner().ask(request, [descriptor, log.file.fileno()]))


@dataclass
class _Served:
    pid: int

    def wait(self, timeout):
        _spawner().ask(self.pid)


@cache
def _spawner():
    ours, theirs = socket_pair()
    with theirs:
        start_python(__name__, theirs.fileno(), [], Log(), os.environ | forkserver.ONE_THREAD)
    return Spawner(ours)


def main(descriptor):
    """The warm process. Like a fork server, it runs no torch op and never touches CUDA."""
    die_with_parent()
    from kernelfuzz.coordinator.hosts.local import PRELOAD
    from kernelfuzz.patches.triton.compile_cache import hash_compiler
    from kernelfuzz.patches.version_check import check_libraries

    gc.disable()
    for module in ("kernelfuzz.cli.main", "kernelfuzz.cli.commands", "torch.fx.experimental.symbolic_shapes", *PRELOAD):
        import_module(module)
    check_libraries()
    hash_compiler()
    gc.freeze()
    gc.enable()
    serve(socket.socket(fileno=int(descriptor)))


def _command(connection, words, folder, variables, streams):
    os.chdir(folder)
    _set_environment(variables)
    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    if "TEST_EXPERIMENT_SECONDS" in variables:  # So that a trigger does not depend on how busy the machine is.
        triage = import_module("kernelfuzz.worker.triage.triage")
        triage._EXPERIMENT_SECONDS = float(variables["TEST_EXPERIMENT_SECONDS"])
    del sys.modules[__name__]  # A repro script would take it for one of the user's.
    forkserver.start_python, sys.argv, status = _fork_python, words, 0
    try:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    except SystemExit as end:
        status = end.code
    connection.send(status)


def _server(connection, module, arguments, folder, variables):
    os.chdir(folder)
    _set_environment(variables)
    descriptor = os.dup(connection.fileno())
    connection.close()
    import_module(module).main(str(descriptor), *arguments)


class _Forked(psutil.Process):
    """As much of a Popen as the coordinator uses."""

    def wait(self, timeout=None):
        with contextlib.suppress(psutil.TimeoutExpired):
            super().wait(timeout)


def _fork_python(module, descriptor, arguments, log, variables):
    if pid := os.fork():
        return _Forked(pid)
    try:
        os.setsid()
        _set_environment(variables)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        for stream in (1, 2):
            os.dup2(log.file.fileno(), stream)
        os.closerange(3, descriptor)
        os.closerange(descriptor + 1, 1024)
        import_module(module).main(str(descriptor), *arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _set_environment(variables):
    os.environ.clear()
    os.environ.update(variables)
