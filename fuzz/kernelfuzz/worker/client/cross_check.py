"""Runs a failing case again to find the cause behind its symptom: a race, a pitfall, or an offset overflow."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import DeclarationError, KernelfuzzError
from kernelfuzz.model.result.coverage import Coverage
from kernelfuzz.model.result.finding import OpRef, Source
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.pitfall import Pitfall
from kernelfuzz.model.result.verdict import WRONG_NUMBERS, Check, Failure, Status, Verdict, unless_skipped
from kernelfuzz.model.target import DEFAULT_TARGET
from kernelfuzz.process.spawner import Spawner
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.worker.client.executor_handle import ExecutorHandle, OutOfTime

#: How a wrapped offset shows where no check inside the kernel recognises it.
_OVERFLOW_SYMPTOMS = (
    *(*WRONG_NUMBERS, Kind.UNWRITTEN_OUTPUT, Kind.INPUT_MODIFIED, Kind.CRASH),
    *(Kind.OUT_OF_BOUNDS_READ, Kind.OUT_OF_BOUNDS_WRITE),
)
#: How a race shows on a GPU. Two programs that store to one element often leave another unwritten.
_RACE_SYMPTOMS = (*WRONG_NUMBERS, Kind.UNWRITTEN_OUTPUT, Kind.RACE)
#: What the CPU may spend on interpreting a GPU's case: to look for a race, and for anything else. The first gets more,
#: since it decides a failure's kind. The rest are coverage samples and triage steps, which are many and optional.
_RACE_CHECK_SECONDS, _SAMPLE_SECONDS = 3.0, 0.5
#: The elements of gap that an axis keeps when a far layout's rows are moved together. The gaps stay long, so that a bug
#: which needs only long gaps is not taken for an overflow.
_NEAR_ROOM = 2**18


class CrossChecker:
    """Owns a worker's executor and, on a GPU run, a second one that interprets cases on the CPU."""

    def __init__(self, spawner: Spawner, device: str, timeout: float) -> None:
        self.executor = ExecutorHandle(spawner, device, timeout)
        #: None on a CPU run. Unless prepared, its executor starts with the first case that it is asked about.
        self._interpreter = (
            ExecutorHandle(spawner, f"cpu:{DEFAULT_TARGET}", timeout) if device.startswith("cuda") else None
        )
        self._uninterpretable: set[OpRef] = set()

    def prepare(self, source: Source) -> None:
        self.executor.prepare(source)
        if self._interpreter:
            self._interpreter.prepare(source)

    def close(self) -> None:
        for executor in filter(None, [self.executor, self._interpreter]):
            executor.discard()
            executor.discard()  # Its successor.

    @property
    def is_on_gpu(self) -> bool:
        return self._interpreter is not None

    def run(
        self, op: OpRef, case: Case, options: CaseOptions, deadline: float, timeout: float | None = None
    ) -> Verdict:
        return self.follow_up(
            op, case, options, deadline, self.executor.run(op, case, options, deadline, timeout), timeout
        )

    def follow_up(
        self,
        op: OpRef,
        case: Case,
        options: CaseOptions,
        deadline: float,
        verdict: Verdict,
        timeout: float | None = None,
    ) -> Verdict:
        """The executor's `verdict`, changed to a race or an offset overflow if further runs show that cause."""
        if (failure := verdict.failure) is None:
            return verdict
        case, options = verdict.pin(case), options.unlimited
        if failure.kind in _RACE_SYMPTOMS:
            verdict = self.look_for_race(op, case, options, deadline, verdict)
        return _look_for_overflow(
            lambda case: self.executor.run(op, case, options, deadline, timeout), case, options, verdict
        )

    def _interpreter_for(self, op: OpRef, case: Case) -> ExecutorHandle | None:
        return None if op in self._uninterpretable or case.is_large else self._interpreter

    def interpret(self, op: OpRef, case: Case, options: CaseOptions, deadline: float) -> Verdict | None:
        """The CPU's verdict on a GPU's case, which saves compiling it. None unless it passes or fails there."""
        if (cpu := self._interpreter_for(op, case)) is None:
            return None
        asked = CaseOptions(options.skip, options.seed, seconds=_SAMPLE_SECONDS)
        try:
            verdict = cpu.run(op, case, asked, deadline)
            verdict = _look_for_overflow(
                lambda case: cpu.run(op, case, asked, deadline), verdict.pin(case), options, verdict
            )
        except DeclarationError:
            return None
        except KernelfuzzError:
            self._uninterpretable.add(op)
            return None
        return verdict if verdict.status in (Status.PASSED, Status.FAILED) else None

    def sample_coverage(self, op: OpRef, case: Case, options: CaseOptions, deadline: float) -> Coverage | None:
        """A GPU does not say which lines it ran, so the CPU interprets a case that passed there. None if it cannot."""
        if (cpu := self._interpreter_for(op, case)) is None or not cpu.is_ready(op.source):
            return None
        try:
            verdict = cpu.run(op, case, CaseOptions(options.skip, options.seed, seconds=_SAMPLE_SECONDS), deadline)
        except KernelfuzzError:
            self._uninterpretable.add(op)
            return None
        covered = cpu.coverage.pop(op, Coverage())
        return Coverage(covered.points, covered.hit) if covered or verdict.status is Status.PASSED else None

    def confirm_no_race(
        self, op: OpRef, case: Case, options: CaseOptions, deadline: float, verdict: Verdict
    ) -> Verdict:
        """If a race is suspected, has the CPU check a pass: the smaller a case, the less often a GPU shows it."""
        if options.suspects_race and verdict.status is Status.PASSED:
            return self.look_for_race(op, verdict.pin(case), options, deadline, verdict)
        return verdict

    def look_for_race(self, op: OpRef, case: Case, options: CaseOptions, deadline: float, verdict: Verdict) -> Verdict:
        """Has the CPU look for a race in a GPU's case, since it knows which program touched what, and on which line.

        A GPU shows a race only by its results, which may well be wrong in the same way each time. The CPU also
        tells if a pitfall is the cause of a wrong value.
        """
        if (cpu := self._interpreter_for(op, case)) is None or Check.BOUNDS not in verdict.checks:
            return verdict
        # Races are looked for even if they are skipped, since one still explains a wrong value.
        asked = CaseOptions(options.skip - {Kind.RACE}, options.seed, seconds=_RACE_CHECK_SECONDS)
        cpu_failure = None
        try:
            with contextlib.suppress(OutOfTime):
                cpu_failure = cpu.run(op, case, asked, deadline).failure
        except KernelfuzzError:
            self._uninterpretable.add(op)
        if cpu_failure and cpu_failure.group in [*Pitfall] and (seen := verdict.failure):
            named = replace(seen, title=cpu_failure.title, site=cpu_failure.site, group=cpu_failure.group)
            return replace(verdict, failure=named) if seen.kind is cpu_failure.kind else verdict
        if cpu_failure is None or cpu_failure.kind is not Kind.RACE:
            return verdict
        if verdict.failure is None:
            return _with_failure(
                verdict, replace(cpu_failure, details=(*cpu_failure.details, "this GPU's results were right")), options
            )
        return _with_failure(verdict, replace(cpu_failure, reproduces=verdict.failure.reproduces), options)


def _look_for_overflow(run: Callable[[Case], Verdict], case: Case, options: CaseOptions, verdict: Verdict) -> Verdict:
    """A far case's failure is an offset overflow if the case passes with its rows close together."""
    failure = verdict.failure
    if not (failure and failure.kind in _OVERFLOW_SYMPTOMS and case.is_far):
        return verdict
    # The unchanged case runs again too, to show that the failure does not come and go.
    if run(case.map(_with_near_rows)).status is Status.PASSED and run(case).failure:
        return _with_failure(verdict, _as_overflow(failure), options)
    return verdict


def _with_near_rows(label: str, leaf: object) -> object:
    if isinstance(leaf, Tensor) and leaf.layout.is_far:
        return replace(leaf, layout=leaf.layout.with_near_rows(_NEAR_ROOM))
    return leaf


def _as_overflow(symptom: Failure) -> Failure:
    details = (f"with rows that are near, it passes; as it is: {symptom.title}", *symptom.details)
    title = "it fails only where an element's offset needs more than 31 bits"
    overflow = Failure(Kind.OFFSET_OVERFLOW, title, details, symptom.site, f"{symptom.site}")
    return replace(overflow, wrong=symptom.wrong, storage=symptom.storage)


def _with_failure(verdict: Verdict, failure: Failure, options: CaseOptions) -> Verdict:
    outcome = unless_skipped(failure, options.skip)
    return replace(
        verdict, status=outcome.status, failure=outcome.failure, reason=outcome.reason, is_exempt=outcome.is_exempt
    )
