"""Lets the coordinator run its workers on a Ray cluster.

Ray's driver runs in a separate process, because it takes over signals, can block for minutes on an address that does
not answer, and ends its process when the cluster's head is lost. None of that may cost a run its findings and reports.
"""

import json
import os
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

import psutil

from kernelfuzz.coordinator.hosts.local import Command, Received
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError, UsageError
from kernelfuzz.model.options import Cluster, Machine
from kernelfuzz.process.forkserver import start_python
from kernelfuzz.process.log import Log

#: What the nodes are not sent, in addition to what .gitignore lists.
_NOT_SENT = [".git", ".venv", "venv", "__pycache__"]
#: `ray job submit` passes the job's runtime environment to its command in this variable, as JSON.
_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


@dataclass(frozen=True)
class DriverSetup:
    """What the driver needs in order to connect. It is worked out here, where Ray is not imported."""

    cluster: Cluster
    #: For `ray.init`. It is empty if the nodes get the project as part of a submitted job.
    runtime_env: dict[str, Any]
    #: The run's working directory, relative to the folder that the nodes get.
    directory: str
    #: What to tell the user if the cluster does not answer.
    advice: str


def driver_setup(cluster: Cluster) -> DriverSetup:
    """Raises if this machine cannot run a driver. Ray would wait a minute, and then blame the address."""
    advice = _connection_advice(cluster.address)
    job = json.loads(os.environ.get(_JOB_VARIABLE, "{}")).get("runtime_env") or {}
    if job_folder := _job_folder(job.get("working_dir") or "", cluster.folder):
        return DriverSetup(cluster, {}, os.path.relpath(Path.cwd(), job_folder), advice)
    runtime_env = {"working_dir": str(cluster.folder), "excludes": [*_NOT_SENT, *(job.get("excludes") or ())]}
    return DriverSetup(cluster, runtime_env, os.path.relpath(Path.cwd(), cluster.folder), advice)


def _job_folder(working_dir: str, project: Path) -> Path | None:
    """This node's copy of a submitted job's `working_dir`, if the project is inside it."""
    if working_dir.startswith("local://"):  # Every node has it at this path.
        folder = Path(working_dir.removeprefix("local://")).resolve()
        return folder if project.is_relative_to(folder) else None
    # Ray unpacks any other into a folder of working_dir_files, and starts the job's command there.
    unpacked = (folder for folder in (project, *project.parents) if folder.parent.name == "working_dir_files")
    return next(unpacked, None) if working_dir else None


def _connection_advice(address: str) -> str:
    check = "Check the address with `ray status`."
    resolved = (os.environ.get("RAY_ADDRESS") or address) if address == "auto" else address
    if "://" in resolved:  # With Ray Client, the real driver runs on the head.
        return check
    join = f"ray start --address={'HOST:PORT' if resolved == 'auto' else resolved} --num-cpus=0"
    fix = f"Start the run on a node, submit it with `ray job submit`, or first join the cluster with `{join}`."
    if not (heads := _heads_of_local_nodes()):
        raise CannotCheck(f"--ray {address}: the run must start on a node of the cluster, and none runs here. {fix}")
    if resolved == "auto" or resolved in heads:
        return check
    # The address may be another name for one of these, so this is not an error by itself.
    ours = f"This machine is a node of the cluster at {', '.join(sorted(heads))}"
    return f"{check} {ours}; if you mean another, the run must start on one of its nodes. {fix}"


def _heads_of_local_nodes() -> set[str]:
    """Ray finds a driver's node in the same way: by the command lines of this machine's raylets."""
    commands = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"]))
    raylets = (" ".join(command).split() for command in commands if command and "raylet" in Path(command[0]).name)
    return {word.partition("=")[2] for words in raylets for word in words if word.startswith("--gcs-address=")}


class ClusterHost:
    """The coordinator's handle on the driver. The two take turns to send, so they cannot both block on a full pipe."""

    def __init__(self, cluster: Cluster, device: str, target: str | None, max_memory: int | None = None) -> None:
        if find_spec("ray") is None:
            raise UsageError("--ray needs Ray, here and on every node. Install kernelfuzz with its extra: [ray].")
        setup = driver_setup(cluster)
        self._address, self._log = cluster.address, Log()
        self._connection, theirs = Pipe()
        self._connection.send((setup, device, target, max_memory))
        with theirs:
            # Without the override, Ray refuses a runtime environment that has a key in common with the job's.
            variables = {"RAY_USAGE_STATS_ENABLED": "0", **os.environ, "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}
            self._driver = start_python(
                "kernelfuzz.coordinator.hosts.ray_driver", theirs.fileno(), [], self._log, variables
            )
        self._commands: list[Command] = []
        self._is_awaited = True

    def machine(self, timeout: float) -> Machine | None:
        machine: Machine | None = self._answer(timeout)
        return machine

    def exchange(self, commands: Sequence[Command], timeout: float) -> list[Received]:
        self._commands += commands
        if not self._is_awaited:
            try:
                self._connection.send(self._commands)
            except OSError:
                raise self._lost() from None
            self._commands, self._is_awaited = [], True
        return self._answer(timeout) or []

    def close(self) -> None:
        """Killing the driver is enough: Ray then ends its actors, and their workers end with them."""
        os.killpg(self._driver.pid, signal.SIGKILL)
        self._driver.wait()
        self._connection.close()
        self._log.file.close()

    def _answer(self, timeout: float) -> Any:
        try:
            if not self._connection.poll(timeout):
                return None
            answer, self._is_awaited = self._connection.recv(), False
        except (EOFError, OSError):
            raise self._lost() from None
        if isinstance(answer, KernelfuzzError):
            raise answer
        return answer

    def _lost(self) -> CannotCheck:
        return CannotCheck(f"the connection to Ray at {self._address} was lost: {self._log.last_line()}")
