"""What happens in a run, in the order it happens. The engine emits these and does not know who listens."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kernelfuzz.model.finding import Environment, Finding, OpId, OpRef
from kernelfuzz.model.verdict import Verdict


@dataclass(frozen=True)
class RunStarted:
    environment: Environment
    ops: tuple[OpRef, ...]
    workers: int
    #: None in a replay.
    seed: int | None
    #: Seconds, or None without a limit.
    budget: float | None


@dataclass(frozen=True)
class CaseJudged:
    op: OpId
    verdict: Verdict
    structure: bytes
    #: The case's earlier verdict, which the compiler has overturned.
    instead_of: Verdict | None = None


@dataclass(frozen=True)
class Specialised:
    """On the CPU: so many more specialisations were launched, and so many more compiled to a binary."""

    op: OpId
    launched: int
    compiled: int


@dataclass(frozen=True)
class FileReplayed:
    """Follows the CaseJudged of a corpus file."""

    path: Path
    op: OpId
    verdict: Verdict


@dataclass(frozen=True)
class FindingSeen:
    """A new failure is on disk, unshrunk. A FindingSettled for the same path always follows."""

    path: Path
    finding: Finding


@dataclass(frozen=True)
class FindingSettled:
    """The finding is as small as this run will make it, or is a corpus file that still fails."""

    path: Path
    finding: Finding
    #: Seconds into the run.
    first_seen: float
    settled: float


@dataclass(frozen=True)
class TimeSpent:
    """A worker's seconds on an op, divided by the number of workers."""

    op: OpId
    seconds: float


@dataclass(frozen=True)
class TimePassed:
    """Comes a few times a second, whatever the workers do."""

    elapsed: float


@dataclass(frozen=True)
class ErrorMet:
    message: str
    exit_status: int
    op: OpId | None = None


@dataclass(frozen=True)
class Noted:
    message: str


@dataclass(frozen=True)
class RunEnded:
    elapsed: float
    interrupted: bool


Event = (
    RunStarted
    | CaseJudged
    | Specialised
    | FileReplayed
    | FindingSeen
    | FindingSettled
    | TimeSpent
    | TimePassed
    | ErrorMet
    | Noted
    | RunEnded
)
Emit = Callable[[Event], None]
