"""The messages between the coordinator and its workers, including those that compile.

A job is answered by any number of messages, CaseJudged events and errors among them, and then by Done. A worker that
runs cases sends them in lists. It may be on another machine, so no message holds a time of day.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.mutant import Mutant
from kernelfuzz.model.phase import Seconds
from kernelfuzz.model.result.build import Build
from kernelfuzz.model.result.finding import Finding, OpRef, Source
from kernelfuzz.model.result.verdict import Failure, Verdict
from kernelfuzz.model.trigger.trigger import Trigger
from kernelfuzz.protocol.dedupe import FailurePattern

#: The fresh cases of one round. Rounds are short so that a worker soon hears of the others' findings.
ROUND_CASES = 250


@dataclass(frozen=True)
class LoadOps:
    source: Source
    #: Whether cases will follow, so that an executor which has to import it too may as well begin.
    will_run: bool = False


@dataclass(frozen=True)
class Replay:
    op: OpRef
    path: Path
    finding: Finding


@dataclass(frozen=True)
class ReproRequest(Replay):
    """Answered with ReproData."""


@dataclass(frozen=True)
class ProvisionalVerdict:
    """A case that is to run again: it was judged before its kernels were compiled, or its triage had to wait."""

    case: Case
    verdict: Verdict
    #: The choices that draw it again, so that it can be shrunk.
    choices: tuple[object, ...] = ()
    #: Of the case as it was drawn, before its run pinned anything.
    digest: bytes = b""
    #: The sizes that its draw was given, if it was given any.
    aim: Mapping[str, int | Shape] = field(default_factory=dict)


@dataclass(frozen=True)
class Search:
    """One seeded round. It ends after `cases` fresh cases, after `seconds`, or at a failure that no pattern covers."""

    op: OpRef
    seed: int
    cases: int
    seconds: float
    #: If given, the round only runs this case again, and triages it if it fails this time.
    provisional: ProvisionalVerdict | None = None
    #: The failures that earlier findings account for.
    patterns: tuple[FailurePattern, ...] = ()
    #: Whether it takes coverage samples, to find which lines a GPU's cases reach. One round of an op does at a time.
    samples_coverage: bool = False
    #: How many rounds its op has had before it. The first opens with the simplest case.
    number: int = 0
    run_seed: int = 0
    #: The steps of the op's plan of large cases that are this round's.
    large_steps: range = range(0)
    #: Whether the run's budget is time alone. The round then has siblings, and as many of those steps as their share of
    #: the time allows. If not, all its cases are fresh, and the seed decides them.
    is_timed: bool = False
    #: Whether some of its passing cases are also run as the first call in a new process.
    tries_first_calls: bool = False
    #: Whether `provisional` is a failure whose triage had to wait.
    resumes: bool = False


@dataclass(frozen=True)
class Compile:
    op: OpRef
    build: Build


@dataclass(frozen=True)
class ListMutants:
    """Answered with MutantsMade."""

    op: OpRef
    seed: int
    seconds: float
    #: If there are more mutants than this, a sample is taken.
    limit: int | None


@dataclass(frozen=True)
class RunMutant:
    """Answered with MutantJudged. Its seconds count from when the op is imported."""

    op: OpRef
    mutant: Mutant
    seed: int
    seconds: float


Job = LoadOps | Replay | Search | Compile | ListMutants | RunMutant


@dataclass(frozen=True)
class JobRequest:
    job: Job
    #: The job's time limit. When it is up, even a running case is dropped.
    seconds: float
    #: Whether every source has loaded so that a copy of its worker can run it.
    is_fork_safe: bool = True


@dataclass(frozen=True)
class BecomeTemplate:
    """From the host, to a worker that has only loaded ops. A socket follows, on which it then serves as a spawner."""


@dataclass(frozen=True)
class Launched:
    """Variants that the CPU backend has launched and that are new to this worker, for the compile queue."""

    builds: tuple[Build, ...]
    provisional: ProvisionalVerdict


@dataclass(frozen=True)
class Spent:
    """Where a worker's time has gone since it last said so, its executor's included."""

    seconds: Seconds


@dataclass(frozen=True)
class Compiled:
    needs_recheck: bool


@dataclass(frozen=True)
class OpsLoaded:
    ops: list[OpRef]
    #: Whether the worker can still fork copies that run its ops.
    is_fork_safe: bool
    #: The overrides that have no op, each with the reason.
    unreached: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class NewFailure:
    """A failure that no pattern matches. The coordinator answers True if the worker is to triage it.

    False ends the round. The coordinator may also send it unasked, to stop a round early.
    """

    case: Case
    failure: Failure
    #: For a triage at a later time.
    later: ProvisionalVerdict | None = None


@dataclass(frozen=True)
class Shrunk:
    """The smallest case so far. The last one of a round is what gets saved."""

    case: Case
    failure: Failure
    finished: bool = False
    flaky: bool = False
    trigger: Trigger | None = None


@dataclass(frozen=True)
class Done:
    pass
