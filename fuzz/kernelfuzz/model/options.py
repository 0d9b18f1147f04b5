"""What a run is asked to do, and what it has to do it with."""

from dataclasses import dataclass
from pathlib import Path

from kernelfuzz.model.finding import Environment, Source
from kernelfuzz.model.verdict import Kind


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
    #: The GPU that the CPU backend compiles for. Naming one selects that backend.
    target: str | None = None


@dataclass(frozen=True)
class Machine:
    environment: Environment
    #: Such as `cuda:0` or `cpu:sm_90`. Workers take them in turn.
    devices: tuple[str, ...]
    #: How many workers the cores and the devices' memory have room for.
    workers: int
    warnings: tuple[str, ...] = ()
