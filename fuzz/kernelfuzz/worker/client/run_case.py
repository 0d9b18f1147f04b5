"""Decides how often a case is sent to an executor, and which verdict stands. No other part of a search sends one again.

| A case is sent again if it        | The verdict that stands                                                   |
|-----------------------------------|---------------------------------------------------------------------------|
| was in a batch that died          | Its own. The batch's death goes to the last case if none repeats it alone |
| is the op's first hang            | That of a second executor                                                 |
| crashes in a checked build        | That of the builds that ship, which are other machine code                |
| fails with a far layout           | An offset overflow, if it passes with near rows and then fails again      |
| has wrong values on a GPU         | The race or the pitfall that the CPU backend sees in it, if any           |
| passed in doubt on a GPU          | The CPU's, if the difference stays with the floats widened                |
| ran before its binaries were built | That of a run which waits for them, if they make a difference            |
| is a corpus file                  | See `replay`                                                              |

A case with calls `before` it gets a new executor each time, and is sent once.
Within one run, `executor/judge.py` decides which calls of the op the case gets.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from kernelfuzz.declaration.loading import load_op
from kernelfuzz.declaration.recorded_calls import difference
from kernelfuzz.model.case.case import Autotuning, Case
from kernelfuzz.model.errors import CannotCheck, DeclarationError, KernelfuzzError
from kernelfuzz.model.events import CaseJudged
from kernelfuzz.model.result.cause import MAX_WIDENED
from kernelfuzz.model.result.coverage import Coverage
from kernelfuzz.model.result.finding import Finding, OpRef
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import CHECKED_BUILD_CRASHES, Check, Failure, Status, Verdict, not_checked
from kernelfuzz.process.out_of_resources import MAYBE_NO_MEMORY, NO_MEMORY
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.worker.client.causes import RACE_SYMPTOMS, look_for_overflow, with_cpus_cause, with_widened_run
from kernelfuzz.worker.client.executor_handle import ExecutorHandle, OutOfTime
from kernelfuzz.worker.client.scout import Scout

#: The kinds that only the compiler's back end finds. With both skipped, nothing is compiled past the front end.
BACK_END_KINDS = {Kind.COMPILE_ERROR, Kind.LAUNCH_LIMIT}
#: If a case fails with one of these when it runs alone, that explains the death of its batch.
_FATAL_KINDS = (Kind.CRASH, Kind.HANG, Kind.OUT_OF_BOUNDS_READ, Kind.OUT_OF_BOUNDS_WRITE, Kind.OFFSET_OVERFLOW)
#: What the CPU may spend on interpreting a GPU's case: to look for a race, and for anything else. The first gets more,
#: since it decides a failure's kind. The rest are coverage samples and triage steps, which are many and optional.
_RACE_CHECK_SECONDS, _SAMPLE_SECONDS = 3.0, 0.5
#: The share of a GPU worker's time that may go to widening fresh cases on the CPU.
_WIDENING_SHARE = 0.2
#: A flaky file must pass this many times to count as fixed, since one pass says little. More runs would catch rarer
#: failures, and slow down every replay of the file.
_FLAKY_REPLAYS = 20
#: Reasons for not checking a case that may be gone in a new executor.
_TRANSIENT_REASONS = (NO_MEMORY, MAYBE_NO_MEMORY)


class CaseRunner:
    """Runs cases within the current job's deadline, and raises OutOfTime after it."""

    def __init__(
        self,
        executor: ExecutorHandle,
        interpreter: ExecutorHandle | None,
        skip: frozenset[Kind],
        deadline: float,
        send: Callable[[object], None],
        scout: Scout | None = None,
    ) -> None:
        """Beside a GPU there are a `scout`, and an `interpreter` on the CPU backend."""
        self.executor, self.scout, self.skip, self.deadline = executor, scout, skip, deadline
        #: The ops that have had a confirmed hang. Their further hangs are believed at once.
        self.hung: set[OpRef] = set()
        self._interpreter, self._uninterpretable, self._send = interpreter, set[OpRef](), send
        self._next_widening = 0.0

    @property
    def is_on_gpu(self) -> bool:
        return self._interpreter is not None

    def close(self) -> None:
        for handle in filter(None, [self.executor, self._interpreter, self.scout.handle if self.scout else None]):
            handle.close()

    def options(self, op: OpRef, *, seed: int = 0, waits: bool = False, like: Failure | None = None) -> CaseOptions:
        """The options for a case of the op. `like` is the failure that is being looked for, if any."""
        skip = self.skip | load_op(op).skip
        is_race = like is not None and like.kind is Kind.RACE
        return CaseOptions(skip, seed, waits and not skip >= BACK_END_KINDS, self.executor.timeout, is_race)

    def judge(self, op: OpRef, case: Case, options: CaseOptions, *, stalled: bool = False) -> Verdict:
        """With `stalled`, the case was in a batch that fell silent."""
        case = plain_case(case)
        try:
            verdict = self.attempt(op, case, options, self.deadline)
            if _is_hang(verdict) and op not in self.hung and not stalled:
                # One silence may be a busy machine's. A hang is believed when a second executor shows it.
                stalled = True
                verdict = self.attempt(op, case, options, self.deadline)
            self.hung |= {op} if _is_hang(verdict) else set()
        except OutOfTime as out_of_time:
            self._give_up(op, case, out_of_time, stalled=stalled)
            raise
        return verdict

    def judge_together(self, op: OpRef, runs: Sequence[tuple[Case, CaseOptions]]) -> Iterator[tuple[int, Verdict]]:
        """Yields each case's number and verdict, those that need no further run first.

        If the executor dies, the cases run one by one. That beats a bisection: a case takes milliseconds, and each
        further death a new CUDA context.
        """
        if len(runs) == 1 or any(case.is_large for case, _ in runs):
            yield from ((number, self.judge(op, *run)) for number, run in enumerate(runs))
            return
        runs = [(plain_case(case), options) for case, options in runs]
        try:
            verdicts, death_verdict = self.executor.run_together(op, runs, self.deadline)
        except OutOfTime as out_of_time:
            self._give_up(op, runs[0][0], out_of_time, stalled=False)
            raise
        judged = [(number, verdict) for number, verdict in enumerate(verdicts) if verdict]
        for number, verdict in sorted(judged, key=lambda pair: pair[1].failure is not None):
            verdict = self._with_cause(op, *runs[number], self.deadline, verdict)
            yield number, _with_difference(op, runs[number][0], verdict)
        # As for one case, a single silence proves nothing.
        if stalled := death_verdict is not None and _is_hang(death_verdict):
            death_verdict = None
        left = [number for number, verdict in enumerate(verdicts) if verdict is None]
        for number in left:
            verdict = self.judge(op, *runs[number], stalled=stalled)
            if verdict.failure.kind in _FATAL_KINDS if verdict.failure else verdict.reason == CHECKED_BUILD_CRASHES:
                death_verdict = None
            if death_verdict and death_verdict.failure and number == left[-1]:
                if verdict.failure:  # The last case takes the blame, but its own failure is reported too.
                    yield number, verdict
                note = f"it was one of {len(runs)} cases in a row, none of which does this alone"
                failure = replace(death_verdict.failure, details=(*death_verdict.failure.details, note))
                verdict = replace(death_verdict, failure=failure)
            yield number, verdict

    def once_compiled(self, op: OpRef, case: Case, seed: int = 0) -> Verdict | None:
        """For a case that did not wait for its binaries: the verdict that replaces its first, if one does.

        A kernel may turn out not to compile, or an autotuner would skip its config.
        """
        verdict = self.judge(op, case, self.options(op, seed=seed, waits=True))
        return verdict if verdict.needs_back_end else None

    def replay(self, op: OpRef, finding: Finding) -> Verdict:
        """Judges a corpus file. A lack of memory or another autotune config earns it a try in a new executor."""
        case, options = finding.case, self.options(op, waits=True, like=finding.failure)
        verdict = self.judge(op, case, options)
        # A library's own cache may have held another config.
        if verdict.reason.endswith(_TRANSIENT_REASONS) or _has_other_configs(verdict, case):
            self.executor.discard()
            verdict = self.judge(op, case, options)
            if verdict.status is Status.PASSED and _has_other_configs(verdict, case):
                reason = "its autotune config is gone or does not fit this device, so the nearest one ran"
                verdict = replace(verdict, reason=reason)
        if verdict.status is Status.PASSED and not verdict.depth.would_show(finding.failure):
            return not_checked(verdict.reason)
        if verdict.status is Status.PASSED and finding.failure.kind is Kind.CUDA_GRAPH and not self.is_on_gpu:
            return not_checked("it was found in a CUDA graph, which needs a GPU")
        if not finding.flaky or verdict.status is not Status.PASSED:
            return verdict
        for _ in range(_FLAKY_REPLAYS - 1):
            if (verdict := self.judge(op, case, options)).status is not Status.PASSED:
                return verdict
        return replace(verdict, reason=f"it passed {_FLAKY_REPLAYS} times, but it was flaky when it was found")

    def attempt(
        self, op: OpRef, case: Case, options: CaseOptions, deadline: float, timeout: float | None = None
    ) -> Verdict:
        """As `judge`, with the caller's own limits, and a hang is believed at once. It is for a failure's triage."""
        verdict = self.executor.run(op, case, options, deadline, timeout)
        return _with_difference(op, case, self._with_cause(op, case, options, deadline, verdict, timeout))

    def interpret(self, op: OpRef, case: Case, options: CaseOptions, deadline: float) -> Verdict | None:
        """The CPU's verdict on a GPU's case, which saves compiling it. None unless it passes or fails there."""
        if (cpu := self._interpreter_for(op, case)) is None:
            return None
        run = partial(
            cpu.run, op, options=CaseOptions(options.skip, options.seed, seconds=_SAMPLE_SECONDS), deadline=deadline
        )
        try:
            verdict = run(case)
            verdict = look_for_overflow(run, verdict.pin(case), options, verdict)
        except DeclarationError:
            return None
        except KernelfuzzError:
            self._uninterpretable.add(op)
            return None
        return verdict if verdict.status in (Status.PASSED, Status.FAILED) else None

    def sample_coverage(self, op: OpRef, case: Case, options: CaseOptions) -> Coverage | None:
        """A GPU does not say which lines it ran, so the CPU interprets a case that passed there. None if it cannot."""
        if (cpu := self._interpreter_for(op, case)) is None or not cpu.is_ready(op.source):
            return None
        try:
            verdict = cpu.run(op, case, CaseOptions(options.skip, options.seed, seconds=_SAMPLE_SECONDS), self.deadline)
        except KernelfuzzError:
            self._uninterpretable.add(op)
            return None
        covered = cpu.coverage.pop(op, Coverage())
        return Coverage(covered.points, covered.hit) if covered or verdict.status is Status.PASSED else None

    def _with_cause(
        self,
        op: OpRef,
        case: Case,
        options: CaseOptions,
        deadline: float,
        verdict: Verdict,
        timeout: float | None = None,
    ) -> Verdict:
        """A pass is looked into if it is in doubt, or if a race is suspected: a small case seldom shows one."""
        if verdict.failure and CHECKED_BUILD_CRASHES in verdict.failure.details:
            options = replace(options, is_plain=True)
            verdict = self.executor.run(op, case, options, deadline, timeout)
            verdict = replace(verdict, reason=CHECKED_BUILD_CRASHES) if verdict.status is Status.PASSED else verdict
        if case.before is not None:
            return verdict
        failure, start = verdict.failure, time.monotonic()
        is_sampled = verdict.is_in_doubt and not failure and self._may_widen(op, verdict, options)
        if not (failure or is_sampled or (options.suspects_race and verdict.status is Status.PASSED)):
            return verdict
        case = verdict.pin(case)
        if is_sampled or ((failure is None or failure.kind in RACE_SYMPTOMS) and Check.BOUNDS in verdict.checks):
            on_cpu = self._cpus_verdict(op, case, options, deadline)
            verdict = with_widened_run(verdict, on_cpu, options)
            verdict = with_cpus_cause(verdict, on_cpu.failure if on_cpu else None, options)
        if is_sampled:
            self._next_widening = start + (time.monotonic() - start) / _WIDENING_SHARE
        run = partial(self.executor.run, op, options=options, deadline=deadline, timeout=timeout)
        return look_for_overflow(run, case, options, verdict)

    def _may_widen(self, op: OpRef, verdict: Verdict, options: CaseOptions) -> bool:
        """Shrinking and replays have the seed 0, and always may. So may a case that is suspect."""
        cpu, is_urgent = self._interpreter, not options.seed or verdict.suspect is not None
        return cpu is not None and (is_urgent or (time.monotonic() >= self._next_widening and cpu.is_ready(op.source)))

    def _cpus_verdict(self, op: OpRef, case: Case, options: CaseOptions, deadline: float) -> Verdict | None:
        if cpu := self._interpreter_for(op, case, takes_large=case.input_elements <= MAX_WIDENED):
            # Races are looked for even if they are skipped, since one still explains a wrong value.
            asked = CaseOptions(options.skip - {Kind.RACE}, options.seed, seconds=_RACE_CHECK_SECONDS, measures=True)
            try:
                with contextlib.suppress(OutOfTime):
                    return cpu.run(op, case, asked, deadline)
            except KernelfuzzError:
                self._uninterpretable.add(op)
        return None

    def _interpreter_for(self, op: OpRef, case: Case, *, takes_large: bool = False) -> ExecutorHandle | None:
        return None if op in self._uninterpretable or (case.is_large and not takes_large) else self._interpreter

    def _give_up(self, op: OpRef, case: Case, out_of_time: OutOfTime, *, stalled: bool) -> None:
        """Reports a slow case that the deadline cut off. Raises CannotCheck if it looked like the op's first hang."""
        stalled = stalled or out_of_time.silence > self.executor.timeout / 2
        if stalled or out_of_time.running > self.executor.timeout:
            self._send(
                CaseJudged(op.id, not_checked("the op was still running when the budget ended"), case.structure())
            )
        if stalled and op not in self.hung:
            raise CannotCheck(
                f"the budget ended while it seemed to hang on {case.arguments}. Run for longer to confirm that."
            ) from None


def _with_difference(op: OpRef, case: Case, verdict: Verdict) -> Verdict:
    if not (verdict.failure and (recorded := load_op(op).recorded)):
        return verdict
    details = (*verdict.failure.details, difference(recorded, verdict.pin(case)))
    return replace(verdict, failure=replace(verdict.failure, details=details))


def _has_other_configs(verdict: Verdict, case: Case) -> bool:
    """A case that crashed has none for the kernels that it did not get to."""
    return any(verdict.configs.get(kernel) != config for kernel, config in case.configs.items())


def _is_hang(verdict: Verdict) -> bool:
    return verdict.failure is not None and verdict.failure.kind is Kind.HANG


def bare(verdict: Verdict) -> Verdict:
    """The verdict without the IR and the tensors, which no reporter needs."""
    if not (verdict.builds or verdict.upstream or verdict.filled or verdict.autotuning):
        return verdict
    return replace(verdict, builds=(), upstream={}, filled={}, autotuning=Autotuning())
