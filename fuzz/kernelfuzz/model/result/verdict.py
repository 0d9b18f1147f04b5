"""What running one case showed."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

from kernelfuzz.model.case.case import AnyCase, Autotuning, Configs
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.result.build import Build
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.maps import StorageMap, WrongMap


class Check(StrEnum):
    """A way of looking for memory faults. Which of them a case gets depends on its device and its kernels."""

    RED_ZONES = "guard-bands"
    BOUNDS = "element-bounds"
    RACE_TRACKING = "race-tracking"
    PLAIN_BUILD = "plain-build"
    GUARD_PAGE = "unmapped-page"
    REPEATS = "repeats"
    FAR = "far-offsets"
    SECOND_CALL = "second-call"
    GRAPH = "cuda-graph"


#: The kinds for a wrong value, in the forward or the backward pass.
WRONG_NUMBERS = (Kind.WRONG_VALUE, Kind.WRONG_GRADIENT)

#: The caveat on a pass that `is_in_doubt`.
IN_DOUBT = "a value was within the rounding of the largest ones only, and was not run again in float64"
#: The detail of a crash in a call with checked builds, and the caveat if the case then passes without them.
CHECKED_BUILD_CRASHES = "it crashes with the bounds checks built into its kernels"

Signature = tuple[Kind, str]


@dataclass(frozen=True)
class Failure:
    kind: Kind
    title: str
    details: tuple[str, ...] = ()
    site: str | None = None
    #: Tells failures of one kind apart. It holds no size or value, so it does not change while a case shrinks.
    group: str = ""
    #: Where the case ran many times: how many runs failed, and how many there were.
    reproduces: tuple[int, int] | None = None
    #: The worst error as a multiple of the allowed one. None where it has no such measure, as for a NaN.
    excess: float | None = None
    wrong: WrongMap | None = None
    storage: StorageMap | None = None
    #: Whether it was seen at `Depth.ROWS`.
    is_in_rows: bool = False

    @property
    def signature(self) -> Signature:
        return self.kind, self.group


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    REFUSED = "refused"
    NOT_CHECKED = "not_checked"


class Depth(StrEnum):
    """How much of a passing case was checked. Only a large case has less than all."""

    COMPARED = "compared"
    #: Its values in some rows, which its shapes decide, and everything else.
    ROWS = "rows"
    #: Everything but its values.
    UNCOMPARED = "uncompared"
    #: On the CPU, only the bounds and the launches, in a sample of the programs.
    SAMPLED = "sampled"

    def would_show(self, failure: Failure) -> bool:
        """Whether a pass says that the case has no failure like this one."""
        kind = failure.kind
        if self is Depth.ROWS and failure.is_in_rows:
            return True
        if self is Depth.SAMPLED:
            return kind in (Kind.OFFSET_OVERFLOW, Kind.LAUNCH_LIMIT, Kind.COMPILE_ERROR, Kind.EXCEPTION)
        return self is Depth.COMPARED or kind not in (
            *WRONG_NUMBERS,
            Kind.WRONG_SHAPE,
            Kind.WRONG_DTYPE,
            Kind.AUTOTUNING,
            Kind.STATE,
        )


@dataclass(frozen=True)
class Accuracy:
    """How much a pass says about the values."""

    #: The worst error as a multiple of the allowed one. None if every result had to be equal.
    worst: float | None = None
    #: The results for which all zeros would have failed, and those for which they would have passed.
    zeros_fail: frozenset[str] = frozenset()
    zeros_pass: frozenset[str] = frozenset()
    #: Among the latter, those that are not zero, and those that are zero but for the reference's own rounding.
    masked: frozenset[str] = frozenset()
    noise: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Suspect:
    """A result that passed in doubt on a GPU, with an error so large that the CPU must have one like it."""

    failure: Failure
    label: str
    error: float


@dataclass
class Cost:
    """What a case took of its executor. The search plans by it."""

    #: Apart from compiling.
    seconds: float = 0.0
    compile_seconds: float = 0.0
    #: The numbers that were compiled into the variants which were new to the executor, by kernel and parameter.
    constants: dict[tuple[str, str], float] = field(default_factory=dict)


@dataclass(frozen=True)
class Verdict:
    status: Status
    failure: Failure | None = None
    #: Why the case was refused or not checked, or a caveat on its pass.
    reason: str = ""
    #: Whether it was not checked because the user said so, with `kf.Unspecified` or `skip`.
    is_exempt: bool = False
    #: How many elements were checked against the reference. An empty result and a rightly rejected input have none, and
    #: neither have results that special values left unjudged.
    compared: int = 0
    depth: Depth = Depth.COMPARED
    #: Whether the case passed because the op rejected an invalid input.
    is_rejection: bool = False
    accuracy: Accuracy = Accuracy()
    #: Whether it passed with an error that may be rounding, and that no widened run has looked into.
    is_in_doubt: bool = False
    suspect: Suspect | None = None
    #: On a GPU, how the first of its calls failed if the later ones passed. The calls before it may be the cause.
    first_failure: Failure | None = None
    #: If asked for, each float result's largest error.
    errors: dict[str, float] = field(default_factory=dict)
    #: Whether gradients were compared. None if the case asks for none.
    has_gradients: bool | None = None
    #: Triton kernels launched.
    launches: int = 0
    checks: frozenset[Check] = frozenset()
    #: The config that each autotuned kernel ran with.
    configs: Configs = field(default_factory=dict)
    #: The gradients that were passed to backward.
    upstream: dict[str, Tensor] = field(default_factory=dict)
    #: As in the case that ran.
    autotuning: Autotuning = field(default_factory=Autotuning)
    always_compared: tuple[str, ...] = ()
    #: By label, the values of the inputs whose stale elements were filled in.
    filled: dict[str, bytes] = field(default_factory=dict)
    #: On the CPU: the variants launched, and whether the verdict depends on the compiler's back end.
    builds: tuple[Build, ...] = ()
    needs_back_end: bool = False
    #: From a scout: the variants that the case would launch.
    variants: frozenset[str] = frozenset()
    cost: Cost = field(default_factory=Cost, compare=False)

    def pin(self, case: AnyCase) -> AnyCase:
        """`case` with what only its run could decide, such as the autotune configs and the upstream gradients."""
        return replace(
            case.with_data(self.filled),
            configs=self.configs,
            upstream=self.upstream,
            autotuning=self.autotuning,
            picks_autotuning=False,
            has_specials=case.has_specials or bool(self.filled),
            stale=None,
            always_compared=self.always_compared,
        )


def failed(failure: Failure) -> Verdict:
    return Verdict(Status.FAILED, failure)


def not_checked(reason: str) -> Verdict:
    return Verdict(Status.NOT_CHECKED, reason=reason)


def exempt(reason: str) -> Verdict:
    return Verdict(Status.NOT_CHECKED, reason=reason, is_exempt=True)


def unless_skipped(failure: Failure, skip: frozenset[Kind]) -> Verdict:
    """The verdict for a failure. One of a skipped kind is neither a finding nor a pass."""
    return exempt(f"it fails with {failure.kind}, which is skipped") if failure.kind in skip else failed(failure)
