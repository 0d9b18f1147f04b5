"""The Host interface, and the host that runs workers on this machine.

The coordinator only sends a host commands and gets messages back, so workers may as well be on other machines.
"""

import contextlib
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.reduction import send_handle
from typing import Protocol

from kernelfuzz.model.errors import CannotCheck, KernelfuzzError, Lost, Unavailable
from kernelfuzz.model.options import Machine
from kernelfuzz.process.forkserver import ForkServer
from kernelfuzz.process.memory_guard import OVER_BUDGET
from kernelfuzz.process.out_of_resources import MAYBE_NO_MEMORY
from kernelfuzz.process.spawner import FROM_OUTSIDE, Child, Spawner, SpawnerLost, ending, socket_pair
from kernelfuzz.protocol.worker_messages import BecomeTemplate

#: Modules that the fork server imports once, so that no child has to.
PRELOAD = ["kernelfuzz.worker.main", "kernelfuzz.worker.compile_worker", "kernelfuzz.executor.main"]


@dataclass(frozen=True)
class Start:
    """Starts a process that calls `target`, a `module:function`, with a connection, the slot's device and `args`."""

    process: int
    slot: int
    target: str
    args: tuple[object, ...]


@dataclass(frozen=True)
class Tell:
    process: int
    message: object


@dataclass(frozen=True)
class End:
    process: int


@dataclass(frozen=True)
class Promote:
    """Makes a worker the template from which later ones for its device and target are forked. It gets no more jobs."""

    process: int


@dataclass(frozen=True)
class Ended:
    """The last message about a process that was not told to end."""

    error: KernelfuzzError


Command = Start | Tell | End | Promote
#: A process, and a message or a list of them.
Received = tuple[int, object]


class Host(Protocol):
    """Starts the workers' processes, and carries messages to and from them."""

    def machine(self, timeout: float) -> Machine | None:
        """What the workers run on. None while the host is still starting."""

    def exchange(self, commands: Sequence[Command], timeout: float) -> list[Received]:
        """Runs the commands, and waits up to `timeout` for messages. A process's failure is returned, not raised."""

    def close(self) -> None:
        """Ends every process."""


class LocalHost:
    """Forks workers from a fork server. If that is killed, it starts another, and holds commands until it is ready."""

    def __init__(self, device: str, target: str | None, max_memory: int | None = None) -> None:
        self._request = device, target, PRELOAD, max_memory
        self._server = ForkServer(*self._request)
        self._machine: Machine | None = None
        self._children: dict[int, Child] = {}
        #: The device and the target of each child, and by those the templates.
        self._kinds: dict[int, tuple[str, str]] = {}
        self._templates: dict[tuple[str, str], tuple[Child, Spawner]] = {}
        self._commands = deque[Command]()

    def machine(self, timeout: float) -> Machine | None:
        self._machine = self._machine or self._server.machine(timeout)
        return self._machine

    def exchange(self, commands: Sequence[Command], timeout: float) -> list[Received]:
        self._commands += commands
        received: list[Received] = []
        if (machine := self.machine(timeout)) is None:
            return received
        try:
            while self._commands:
                received += self._execute(self._commands[0], machine)
                self._commands.popleft()
            self._listen(received, 0 if received else timeout)
        except SpawnerLost:
            lost = Ended(Unavailable("the process that starts all workers was ended from outside"))
            received += [(process, lost) for process in self._children]
            self.close()
            self._server, self._machine = ForkServer(*self._request), None
        return received

    def close(self) -> None:
        while self._children:
            self._children.popitem()[1].close()
        while self._templates:
            child, spawner = self._templates.popitem()[1]
            child.close()
            spawner.channel.close()
        self._server.close()

    def _execute(self, command: Command, machine: Machine) -> list[Received]:
        match command:
            case Start(process, slot, target, args):
                device = machine.devices[slot % len(machine.devices)]
                _, spawner = self._templates.get((device, target), (None, self._server.spawner))
                try:
                    self._children[process] = Child(spawner, target, device, *args)
                    self._kinds[process] = device, target
                except Unavailable as error:
                    return [(process, Ended(error))]
            case Tell(process, message) if process in self._children:
                with contextlib.suppress(OSError):  # It is dead, which listening will show.
                    self._children[process].connection.send(message)
            case End(process) if process in self._children:
                self._end(process)
            case Promote(process) if process in self._children:
                self._promote(process)
        return []

    def _promote(self, process: int) -> None:
        child, (ours, theirs) = self._children[process], socket_pair()
        try:
            with theirs:
                child.connection.send(BecomeTemplate())
                send_handle(child.connection, theirs.fileno(), child.pid)
        except OSError:
            ours.close()
            self._end(process)
        else:
            self._templates[self._kinds.pop(process)] = self._children.pop(process), Spawner(ours)

    def _listen(self, received: list[Received], timeout: float) -> None:
        if not self._children:
            time.sleep(timeout)
            return
        ready = wait([child.connection for child in self._children.values()], timeout)
        for process, child in [pair for pair in self._children.items() if pair[1].connection in ready]:
            try:
                received.append((process, child.connection.recv()))
            except (EOFError, OSError):
                received.append((process, Ended(self._end(process))))

    def _end(self, process: int) -> KernelfuzzError:
        """Ends the process. Returns the error to report if it had died by itself."""
        status = self._children[process].end()
        del self._kinds[process]
        with contextlib.closing(self._children.pop(process)) as child:
            if status in FROM_OUTSIDE:
                return Lost(f"a worker was ended from outside by {ending(status)}; {MAYBE_NO_MEMORY}")
            cause = ending(status) + (f": {child.log.last_line()}" if status != -OVER_BUDGET else "")
            return CannotCheck(f"the process that loads the op and draws its cases ended by {cause}")
