"""The request for one call of an op, and the record of what that call did."""

from collections.abc import Callable, Collection, Generator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from kernelfuzz.checks.evidence import Memory, Sample
from kernelfuzz.model.case.case import Autotuning, Case
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.result.access import OutOfBounds, Race
from kernelfuzz.model.result.coverage import Coverage
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.pitfall import Pitfall
from kernelfuzz.model.result.verdict import CHECKED_BUILD_CRASHES, Check, Cost, Failure, Verdict
from kernelfuzz.patches.triton.autotune import Key, Remedy, TunerLog
from kernelfuzz.sanitizer.call_report import CallReport
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.sanitizer.shadow import Shadow
from kernelfuzz.util.stack_frames import user_site


class Mode(Enum):
    """How a call is checked."""

    #: With the checks inside kernels: bounds and, on the CPU, races.
    CHECKED = auto()
    #: As CHECKED, but the CPU runs each launch's programs in reverse order.
    BACKWARDS = auto()
    #: Without the checks inside kernels. A GPU runs the binaries that ship.
    PLAIN = auto()
    #: As PLAIN, but each storage ends at a guard page instead of a red zone.
    GUARD_PAGE = auto()
    #: As PLAIN, from a CUDA graph that was captured with the values of the case's second call.
    GRAPH = auto()


@dataclass(frozen=True)
class CallRequest:
    case: Case
    mode: Mode
    poison: Poison = field(default_factory=Poison)
    #: One of an earlier call's `rounded_scalars`, to be rounded to float32 the other way.
    flipped: float | None = None
    #: One of an earlier call's `pitfalls`, which the CPU is to run as its source reads.
    avoided: Pitfall | None = None
    #: With this, the CPU holds floats as float64.
    shadow: Shadow | None = None


@dataclass
class Call:
    """What one call of the op did: its results, its faults, and its memory before and after."""

    mode: Mode
    launches: int = 0
    latest_kernel: Callable[..., Any] | None = None
    oob_accesses: list[OutOfBounds] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    pitfalls: dict[Pitfall, str | None] = field(default_factory=dict)
    #: Whether a kernel ran with checks inside it.
    was_sanitized: bool = False
    #: Whether a grid ran only in part, so that all that came after it worked on incomplete results.
    follows_sample: bool = False
    #: The error that left the device unusable. No results could be read after it.
    fatal: str | None = None
    error: BaseException | None = None
    returned: dict[str, Array] = field(default_factory=dict)
    #: For an op with a `check`: what it returned, with their labels in place of the results.
    structure: object = None
    #: The results that are Python or NumPy numbers, and those that require grad.
    scalars: frozenset[str] = frozenset()
    differentiable: frozenset[str] = frozenset()
    #: By result, the input that it is a view of, if that is not under `mutates`.
    views: dict[str, str] = field(default_factory=dict)
    #: The final contents of the arguments under `mutates`.
    mutated: dict[str, Array] = field(default_factory=dict)
    memories: list[Memory] = field(default_factory=list)
    #: Each input's layout after the call.
    layouts: dict[str, Layout] = field(default_factory=dict)
    upstream: dict[str, Tensor] = field(default_factory=dict)
    gradients: dict[str, Array] = field(default_factory=dict)
    #: The number formats that its kernels computed in and that no tensor's dtype shows, such as tf32.
    formats: frozenset[str] = frozenset()
    adds_atomically: bool = False
    #: The Python floats that lost precision when its kernels got them as float32.
    rounded_scalars: tuple[float, ...] = ()

    @property
    def arrays(self) -> dict[str, Array]:
        return self.returned | self.mutated | self.gradients

    @property
    def forms(self) -> dict[str, object]:
        return {label: (array.shape, array.dtype) for label, array in self.arrays.items()}

    def death(self) -> Failure:
        """The crash that `fatal` describes.

        A device reports a fault some time after it happens, so the last launch is only a hint, and is left out of the
        failure's signature.
        """
        kernel, cause = self.latest_kernel, self.fatal or ""
        site = kernel and user_site([(kernel.__code__.co_filename, kernel.__code__.co_firstlineno)])
        details = (f"the last kernel launched was {kernel.__name__}",) if kernel else ()
        return Failure(Kind.CRASH, cause, details + (CHECKED_BUILD_CRASHES,) * self.was_sanitized, site, group=cause)


@dataclass
class CaseStats:
    """What all calls of one case share, and what is gathered over them for its verdict."""

    #: For each of the reference's results, whether it requires grad. None if there is no reference.
    differentiated: Mapping[str, bool] | None = None
    #: The arguments that the reference writes to, does not return, and differentiates through. They count as results.
    written_with_grad: tuple[str, ...] = ()
    #: Whether the op's latest error came from a `raise` or `assert` of its own about `requires_grad`.
    demands_grad: bool = False
    #: As in TunerLog, over all calls.
    first_launches: dict[Key, int] = field(default_factory=dict)
    remedy: Remedy = field(default_factory=Remedy)
    checks: set[Check] = field(default_factory=set)
    #: Why a kernel went without a check.
    caveat: str = ""
    covered: Coverage = field(default_factory=Coverage)
    #: Of the latest call.
    tuners: TunerLog = field(default_factory=TunerLog)
    earlier: Case | None = None
    upstream: dict[str, Tensor] = field(default_factory=dict)
    #: The results that both sides differentiate and that got no upstream gradient.
    unused: tuple[str, ...] = ()
    always_compared: tuple[str, ...] = ()
    filled: dict[str, bytes] = field(default_factory=dict)
    #: In a large case, once they are chosen: the elements of the op's results that its calls bring to the host.
    samples: Mapping[str, Sample] | None = None
    cost: Cost = field(default_factory=Cost)

    def expect(self, results: Collection[str], differentiable: Collection[str]) -> None:
        """Notes what the reference returns, and what it differentiates through."""
        self.differentiated = {label: label in differentiable for label in results}
        self.written_with_grad = tuple(sorted(label for label in differentiable if label not in results))

    @property
    def autotuning(self) -> Autotuning:
        return Autotuning(self.tuners.trials, self.earlier)


@dataclass(frozen=True)
class PendingCall:
    """A call that may still be queued on the device. Its arrays are valid only after a wait for the device."""

    call: Call
    report: CallReport
    stats: CaseStats


#: A generator that judges one case. It yields a request for each call that it usually needs, so that calls can be
#: batched, is sent the finished call, and returns the verdict. Rare reruns use `Harness.call` directly.
Judgement = Generator[CallRequest, Call, Verdict]
