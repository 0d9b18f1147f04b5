"""The events of a run. The coordinator emits them in order, and does not know who listens."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.mutant import Mutant, MutantStatus
from kernelfuzz.model.phase import Seconds
from kernelfuzz.model.repro import ExpectedResults, ReproImports
from kernelfuzz.model.result.coverage import Coverage, Trait
from kernelfuzz.model.result.finding import Environment, Finding, OpId, OpRef
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Verdict
from kernelfuzz.model.shard import Shard


@dataclass(frozen=True)
class RunStarted:
    environment: Environment
    ops: tuple[OpRef, ...]
    workers: int
    #: None in a replay.
    seed: int | None
    #: Seconds, or None without a limit.
    budget: float | None
    shard: Shard | None = None
    #: In seconds since the epoch.
    at: float = field(default_factory=time.time)
    #: The cases that were asked for, for each op. None without a limit.
    cases: int | None = None


@dataclass(frozen=True)
class OpsJoined:
    """Ops that join late, because their import was slow and the search started without them."""

    ops: tuple[OpRef, ...]


@dataclass(frozen=True)
class OpsLeft:
    """Ops that this run leaves to other shards."""

    ops: tuple[OpId, ...]


@dataclass(frozen=True)
class OverridesUnreached:
    """Overrides of torch's functions that have no op, each with the reason."""

    reasons: Mapping[str, str]


#: A search is clean only if this many distinct cases of each op have passed, unless the op or `--cases` has too few.
ENOUGH_CASES = 10


@dataclass(frozen=True)
class OpSurveyed:
    """How many cases an op has at least, counted up to twice `ENOUGH_CASES`."""

    op: OpId
    #: Those that differ at all, and those that differ in more than their values.
    cases: int
    structures: int
    #: The upper end of each declared range of sizes.
    ends: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class LargeStepTaken:
    """A step of the op's plan of large cases is done."""

    op: OpId
    step: int
    #: Its sizes, if the op's strategies gave no case that has them.
    undrawn: Mapping[str, int | Shape] = field(default_factory=dict)


@dataclass(frozen=True)
class CaseJudged:
    op: OpId
    verdict: Verdict
    structure: bytes
    #: The case's earlier, provisional verdict, which the compiler's back end has overturned.
    instead_of: Verdict | None = None
    traits: frozenset[Trait] = frozenset()
    #: The value of each named size. None for a case that was not drawn.
    sizes: Mapping[str, int | Shape] | None = None


@dataclass(frozen=True)
class CoverageReported:
    op: OpId
    covered: Coverage
    #: Whether it is a coverage sample: a GPU's case that the CPU backend interpreted to see which lines ran.
    is_sample: bool = False


@dataclass(frozen=True)
class VariantsCounted:
    """On the CPU: this many more kernel variants were launched, and this many more were compiled to a binary."""

    op: OpId
    launched: int
    compiled: int


@dataclass(frozen=True)
class FileReplayed:
    """A corpus file was run again. It follows that file's CaseJudged."""

    path: Path
    op: OpId
    verdict: Verdict
    #: The reason of the file's `known` mark, if it has one.
    known: str = ""
    #: In a nightly run: whether it passed the last time that it was checked.
    has_passed: bool = False


@dataclass(frozen=True)
class ReproData:
    """All that a script for a corpus file needs, and the verdict that the file gets today."""

    op: OpId
    verdict: Verdict
    entry: ReproImports
    answers: ExpectedResults


@dataclass(frozen=True)
class FindingSeen:
    """A new failure is on disk, unshrunk. One of these, a FindingSettled or a FindingMerged for its path follows."""

    path: Path
    finding: Finding
    #: Its file so far, if it has turned out to be of another kind.
    gone: Path | None = None


@dataclass(frozen=True)
class FindingSettled:
    """The finding is as small as this run will make it, or is a corpus file that still fails."""

    path: Path
    finding: Finding
    #: Seconds into the run, like `settled` and `shrunk`.
    first_seen: float
    settled: float
    #: None unless this run shrank it to the end.
    shrunk: float | None = None
    #: False if the file could not be written, so that this event is the only record of the finding.
    is_saved: bool = True


@dataclass(frozen=True)
class FindingMerged:
    """A failure has turned out to be a duplicate of a settled finding. The merged finding is `finding`, at `path`."""

    #: The file that is no longer needed, if there was one. It is the settled finding's if the new one says more.
    gone: Path | None
    path: Path
    finding: Finding


@dataclass(frozen=True)
class CaseAvoided:
    """The trigger filter skipped a drawn case, since it matches a finding's trigger."""

    op: OpId


@dataclass(frozen=True)
class MutantsMade:
    op: OpId
    mutants: tuple[Mutant, ...]
    #: The kinds of failure that the op has without any mutation.
    failures: tuple[Kind, ...] = ()


@dataclass(frozen=True)
class MutantJudged:
    op: OpId
    mutant: Mutant
    fate: MutantStatus
    #: The kind of the failure that ended the mutant's run.
    kind: Kind | None
    seconds: float
    cases: int
    #: Why it was not checked, or a caveat on its survival.
    reason: str = ""


@dataclass(frozen=True)
class TimeSpent:
    """A worker's seconds on an op, divided by the number of workers."""

    op: OpId
    seconds: float


@dataclass(frozen=True)
class PhasesTimed:
    """One process has spent these seconds on an op or, with None, on loading torch, Triton and the ops."""

    op: OpId | None
    seconds: Seconds


@dataclass(frozen=True)
class TimePassed:
    """Comes a few times a second, whatever the workers do."""

    elapsed: float


@dataclass(frozen=True)
class ErrorReported:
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
    | OpsJoined
    | OpsLeft
    | OverridesUnreached
    | OpSurveyed
    | LargeStepTaken
    | CaseJudged
    | CoverageReported
    | VariantsCounted
    | FileReplayed
    | ReproData
    | FindingSeen
    | FindingSettled
    | FindingMerged
    | CaseAvoided
    | MutantsMade
    | MutantJudged
    | TimeSpent
    | PhasesTimed
    | TimePassed
    | ErrorReported
    | Noted
    | RunEnded
)
Emit = Callable[[Event], None]
