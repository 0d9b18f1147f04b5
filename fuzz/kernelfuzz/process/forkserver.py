"""The fork server, from which all workers are forked. It imports torch and Triton once, and never touches CUDA."""

import contextlib
import gc
import os
import pickle
import resource
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

import psutil

from kernelfuzz.backends.devices import open_machine
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError
from kernelfuzz.model.options import Machine
from kernelfuzz.process.log import Log
from kernelfuzz.process.memory_guard import MemoryGuard
from kernelfuzz.process.spawner import Spawner, adopt_orphans, die_with_parent, outlive_parent, serve, socket_pair
from kernelfuzz.util.disk_cache import cache_folder
from kernelfuzz.util.limits import BUDGET

#: Workers fill the cores between them, and a thread pool does not survive a fork.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
#: -P keeps the working directory, with its `torch/` or `select.py`, out of the way until an op is loaded.
_BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from {module} import main; main(*sys.argv[2:])"

_server_pid: int | None = None


def is_worker() -> bool:
    """Whether this process comes from a fork server."""
    return _server_pid is not None


def start_python(
    module: str, descriptor: int, arguments: Sequence[str], log: Log, variables: Mapping[str, str]
) -> "subprocess.Popen[bytes]":
    """A new interpreter calls the module's `main` with the descriptor's number, then the arguments."""
    bootstrap = _BOOTSTRAP.format(module=module)
    return subprocess.Popen(
        [sys.executable, "-P", "-u", "-c", bootstrap, str(Path(__file__).parents[2]), str(descriptor), *arguments],
        pass_fds=[descriptor],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=log.file,
        stderr=log.file,
        start_new_session=True,  # Ctrl-C reaches the coordinator alone.
    )


class ForkServer:
    """The coordinator's handle on the server."""

    def __init__(self, device: str, target: str | None, preload: list[str], max_memory: int | None = None) -> None:
        self._channel, theirs = socket_pair()
        self._log = Log()
        self._ready = False
        self.spawner = Spawner(self._channel)
        variables = {"HYPOTHESIS_STORAGE_DIRECTORY": str(cache_folder() / "hypothesis"), **os.environ, **ONE_THREAD}
        with theirs:
            arguments = [device, target or "", str(max_memory or 0), *preload]
            self._process = start_python(__name__, theirs.fileno(), arguments, self._log, variables)

    def machine(self, timeout: float) -> Machine | None:
        """None while the server is still importing."""
        if not select.select([self._channel], [], [], timeout)[0]:
            return None
        message = self._channel.recv(1 << 16)
        if not message:
            raise CannotCheck(f"torch and Triton did not load: {self._log.last_line()}")
        answer: Machine | KernelfuzzError = pickle.loads(message)
        if isinstance(answer, KernelfuzzError):
            raise answer
        self._ready = True
        return answer

    def close(self) -> None:
        """Ends every process of the run."""
        self._channel.close()
        if not self._ready or self.spawner.is_lost:  # The server will not end its descendants itself.
            for pid in psutil.pids():
                with contextlib.suppress(OSError):
                    if os.getsid(pid) == self._process.pid:
                        os.kill(pid, signal.SIGKILL)
        # Tearing down CUDA contexts can take longer. The processes are already killed, and the server waits for them.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1.5)
        self._log.file.close()


def main(descriptor: str, device: str, target: str, max_memory: str, *preload: str) -> None:
    global _server_pid
    _server_pid = os.getpid()
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    die_with_parent()  # Imports take seconds, or hang, and nothing watches the channel meanwhile.
    if select.select([channel], [], [], 0)[0]:  # The coordinator has gone already.
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Shrinking a crash would leave hundreds of core files.
    adopt_orphans()
    BUDGET.given = int(max_memory) or None
    guard = MemoryGuard(BUDGET.total)
    gc.disable()  # Imports leave next to no garbage, and looking for it takes a quarter of their time.
    try:
        machine = open_machine(device, target or None)
        for module in preload:
            import_module(module)
    except KernelfuzzError as error:
        channel.send(pickle.dumps(error))
        return
    gc.freeze()  # Otherwise each child's first collection copies every page of torch's objects.
    gc.set_threshold(20_000)  # A draw makes hundreds of tuples, and no cycle.
    gc.enable()
    outlive_parent()  # From here on it has descendants, which it must live to end.
    try:
        channel.send(pickle.dumps(machine))
        serve(channel, guard.look)
    finally:
        _end_descendants()
        os._exit(0)


def _end_descendants() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            os.wait()
