"""What a run is asked to do, and the machine that it runs on."""

from dataclasses import dataclass
from pathlib import Path

from kernelfuzz.model.result.finding import Environment, Source
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.shard import Shard


@dataclass(frozen=True)
class Cluster:
    #: The address of a Ray cluster.
    address: str
    #: The folder that is sent to the nodes. It contains the working directory.
    folder: Path
    #: Workers for each GPU, or for each node without one. None: as many as its share of the node's cores.
    workers: int | None = None


@dataclass(frozen=True)
class Options:
    sources: tuple[Source, ...]
    corpus: Path = Path("corpus")
    #: `auto`, `cpu`, `cuda` or `cuda:0,1`.
    device: str = "auto"
    #: None: as many as the machine has room for.
    workers: int | None = None
    #: The budget of the whole run. None: no limit.
    seconds: float | None = None
    #: Drawn cases for each op. None: no limit.
    cases: int | None = None
    seed: int = 0
    max_findings: int | None = None
    skip: frozenset[Kind] = frozenset()
    #: Seconds without progress that make a hang. None: the device's default.
    timeout: float | None = None
    #: The bytes that the run may use on the host, and on each GPU. None: most of what is free.
    max_memory: int | None = None
    #: The GPU that the CPU backend compiles for. Naming one selects that backend.
    target: str | None = None
    #: A second corpus, which a search replays too and never writes.
    committed: Path | None = None
    shard: Shard | None = None
    #: None: this machine.
    cluster: Cluster | None = None


@dataclass(frozen=True)
class Machine:
    environment: Environment
    #: Such as `cuda:0` or `cpu:sm_90`. Workers take them in turn, so a GPU is listed once for each worker it can hold.
    devices: tuple[str, ...]
    #: How many workers the cores and the devices' memory have room for.
    workers: int
    warnings: tuple[str, ...] = ()
