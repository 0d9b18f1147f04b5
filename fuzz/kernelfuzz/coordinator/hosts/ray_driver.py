"""Runs Ray's driver, which puts an actor on each GPU or node, and relays the coordinator's commands and the replies.

Each actor holds a LocalHost, so all of a time slice, from drawing its cases to triage, runs on one node.
"""

import logging
import os
import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kernelfuzz.coordinator.hosts.local import Command, End, Ended, LocalHost, Promote, Received, Start
from kernelfuzz.coordinator.hosts.ray_host import DriverSetup
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError, Unavailable, UsageError, describe
from kernelfuzz.model.options import Machine
from kernelfuzz.model.versions import VERSION
from kernelfuzz.process.spawner import die_with_parent

#: Seconds that an actor waits for its workers' messages. More would delay commands, and less would take more calls.
_POLL_SECONDS = 0.02
#: An actor that has not answered for this many seconds counts as lost. Ray takes longer to notice a dead machine.
_SILENCE = 15.0
#: Once one actor is ready, the others get as long again as it took, but at least this many seconds. The limit keeps a
#: busy node from holding up the run.
_STRAGGLE = 20.0
#: Seconds for Ray to answer and to upload the project's folder. Ray itself can wait for minutes.
_CONNECT_SECONDS = 60.0


class NodeActor:
    """Runs workers on a node. It does its own pickling, since Ray would deliver arrays as read-only views."""

    def open(
        self, version: str, directory: str, device: str, target: str | None, max_memory: int | None
    ) -> Machine | KernelfuzzError:
        if version != VERSION:
            return UsageError(f"it has kernelfuzz {VERSION}. Install {version} there")
        Path(directory).mkdir(parents=True, exist_ok=True)
        os.chdir(directory)
        self._host = LocalHost(device, target, max_memory)
        try:
            while (machine := self._host.machine(1)) is None:
                pass
        except KernelfuzzError as error:
            return error
        return machine

    def exchange(self, commands: bytes) -> bytes:
        return pickle.dumps(self._host.exchange(pickle.loads(commands), _POLL_SECONDS))


@dataclass(eq=False)
class _ActorHandle:
    """The driver's state for one actor. At most one call to the actor is in flight."""

    name: str
    actor: Any
    call: Any
    workers: int
    called: float = 0.0
    commands: list[Command] = field(default_factory=list)
    loss: Ended | None = None


class _Actors:
    """Routes each command to the actor that has its process, and reports a lost actor's processes as ended."""

    def __init__(self, slots: list[tuple[_ActorHandle, int]]) -> None:
        self._slots, self._handles = slots, list(dict.fromkeys(handle for handle, _ in slots))
        self._homes: dict[int, _ActorHandle] = {}

    def exchange(self, commands: Sequence[Command]) -> list[Received]:
        for command in commands:
            if isinstance(command, Start):
                self._homes[command.process], slot = self._slots[command.slot]
                command = replace(command, slot=slot)
            if home := self._homes.get(command.process):
                home.commands.append(command)
            if isinstance(command, End | Promote):
                self._homes.pop(command.process, None)
        alive = [handle for handle in self._handles if not handle.loss]
        if not alive:
            raise CannotCheck(
                f"no node of the cluster is left: {self._handles[0].loss and self._handles[0].loss.error}"
            )
        for handle in (handle for handle in alive if handle.call is None):
            handle.call = handle.actor.exchange.remote(pickle.dumps(handle.commands))
            handle.called, handle.commands = time.monotonic(), []
        calls = [handle.call for handle in alive]
        ray.wait(calls, timeout=_POLL_SECONDS)
        ready = set(ray.wait(calls, num_returns=len(calls), timeout=0)[0])
        messages = [each for handle in alive for each in self._receive(handle, is_ready=handle.call in ready)]
        for process, home in [*self._homes.items()]:
            if home.loss:
                home.commands.clear()
                messages.append((process, home.loss))
                del self._homes[process]
        return messages

    def _receive(self, handle: _ActorHandle, *, is_ready: bool) -> list[Received]:
        if is_ready:
            call, handle.call = handle.call, None
            try:
                return list(pickle.loads(ray.get(call, timeout=_SILENCE)))
            except RayError as error:
                handle.loss = Ended(Unavailable(f"{handle.name} was lost ({_cause(error)})"))
        elif time.monotonic() > handle.called + _SILENCE:
            handle.loss = Ended(Unavailable(f"{handle.name} was lost (it was silent for {_SILENCE:g} s)"))
        if handle.loss:
            ray.kill(handle.actor)
        return []


def main(descriptor: str) -> None:
    die_with_parent()
    connection = Connection(int(descriptor))
    setup, device, target, max_memory = connection.recv()
    try:
        _connect(setup, connection)
        machine, actors = _wait_for_actors([*_place(setup, device, target, max_memory)])
        connection.send(machine)
        while True:
            connection.send(actors.exchange(connection.recv()))
    except KernelfuzzError as error:
        connection.send(error)


def _connect(setup: DriverSetup, connection: Connection) -> None:
    address = setup.cluster.address
    silence = CannotCheck(f"--ray {address}: no answer in {_CONNECT_SECONDS:g} s. {setup.advice}")
    watch = threading.Timer(_CONNECT_SECONDS, connection.send, [silence])
    watch.start()
    try:
        ray.init(address, runtime_env=setup.runtime_env, log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:  # Ray wraps the real cause, such as a version mismatch, in one of these.
        cause = describe(error.__cause__ or error).rstrip(".")
        raise CannotCheck(f"--ray {address}: {cause}. {setup.advice}") from None
    except Exception as error:  # Such as a folder that is too large to send. The address is not at fault.
        raise CannotCheck(f"--ray {address}: {describe(error)}") from None
    finally:
        watch.cancel()


def _place(setup: DriverSetup, device: str, target: str | None, max_memory: int | None) -> Iterator[_ActorHandle]:
    """Starts an actor on each GPU, or on each node if the run uses no GPU."""
    cluster = setup.cluster
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
    has_gpus = any(node["Resources"].get("GPU", 0) >= 1 for node in nodes)
    if device == "cuda" and not has_gpus:
        raise UsageError(f"--device cuda: the cluster at {cluster.address} has no GPU. Use --device cpu to interpret.")
    uses_gpus = device == "cuda" or (device == "auto" and has_gpus and not target)
    request = VERSION, setup.directory, "cuda" if uses_gpus else "cpu", target, max_memory
    node_actor = ray.remote(NodeActor)
    for node in nodes:
        count = int(node["Resources"].get("GPU", 0)) if uses_gpus else 1
        for _ in range(count):
            cores = node["Resources"]["CPU"] / count
            workers = cluster.workers or max(int(cores), 1)
            actor = node_actor.options(
                num_cpus=min(workers, int(cores)),
                num_gpus=int(uses_gpus),
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            ).remote()
            name = f"the node {node['NodeManagerHostname']} ({node['NodeID'][:8]})"
            yield _ActorHandle(name, actor, actor.open.remote(*request), workers)


def _wait_for_actors(handles: list[_ActorHandle]) -> tuple[Machine, _Actors]:
    """Describes the ready actors as one machine. Those that fail or are late are left out, with a warning."""
    machines: dict[_ActorHandle, Machine] = {}
    warnings, waiting = [], {handle.call: handle for handle in handles}
    start, patience = time.monotonic(), None
    while waiting and (ready := ray.wait([*waiting], timeout=patience and max(patience - time.monotonic(), 0))[0]):
        handle = waiting.pop(ready[0])
        try:
            answer = ray.get(handle.call)
        except RayError as error:
            answer = CannotCheck(f"{_cause(error)}. It needs the packages that are installed here")
        if isinstance(answer, Machine):
            machines[handle], handle.call = answer, None
            patience = patience or time.monotonic() + max(time.monotonic() - start, _STRAGGLE)
        else:
            warnings.append(f"{handle.name} is left out: {answer}")
    warnings += [
        f"{handle.name} is left out: it is busy or slow. Fewer --workers may fit" for handle in waiting.values()
    ]
    for handle in (handle for handle in handles if handle not in machines):
        ray.kill(handle.actor)
    if not machines:
        raise CannotCheck("; ".join(["no node of the cluster can be used", *dict.fromkeys(warnings)]))
    first = next(iter(machines.values())).environment
    for handle, machine in machines.items():
        handle.workers = min(handle.workers, len(machine.devices)) if first.device == "cuda" else handle.workers
        warnings += machine.warnings
        if others := [f"{name} {v}" for name, v in machine.environment.versions.items() if first.versions[name] != v]:
            warnings.append(f"{handle.name} has {', '.join(others)}, unlike what the reports and corpus files say")
    turns = range(max(handle.workers for handle in machines))
    slots = [(handle, slot) for slot in turns for handle in machines if slot < handle.workers]
    names = ", ".join(sorted({machine.environment.device_name for machine in machines.values()}))
    devices = tuple(machines[handle].devices[0] for handle, _ in slots)
    whole = Machine(replace(first, device_name=names), devices, len(slots), tuple(dict.fromkeys(warnings)))
    return whole, _Actors(slots)


def _cause(error: BaseException) -> str:
    """The last error line of the remote traceback that Ray quotes in its message."""
    lines = [line.strip() for line in str(error).splitlines() if "Error: " in line]
    return (lines[-1] if lines else type(error).__name__)[:200]
