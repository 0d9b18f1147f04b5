"""Runs cases for their verdicts. It confirms hangs, and finds the case to blame when a batch dies."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kernelfuzz.declaration.loading import load_op
from kernelfuzz.model.case.case import Autotuning, Case
from kernelfuzz.model.errors import CannotCheck
from kernelfuzz.model.events import CaseJudged
from kernelfuzz.model.result.finding import OpRef
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure, Verdict, not_checked
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.worker.client.cross_check import CrossChecker
from kernelfuzz.worker.client.executor_handle import OutOfTime

#: The kinds that only the compiler's back end finds. With both skipped, nothing is compiled past the front end.
BACK_END_KINDS = {Kind.COMPILE_ERROR, Kind.LAUNCH_LIMIT}
#: If a case fails with one of these when it runs alone, that explains the death of its batch.
_FATAL_KINDS = (Kind.CRASH, Kind.HANG, Kind.OUT_OF_BOUNDS_READ, Kind.OUT_OF_BOUNDS_WRITE, Kind.OFFSET_OVERFLOW)


class CaseRunner:
    """Runs cases within the current job's deadline, and raises OutOfTime after it."""

    def __init__(
        self, cross_checker: CrossChecker, skip: frozenset[Kind], deadline: float, send: Callable[[object], None]
    ) -> None:
        self.cross_checker, self.executor, self.skip, self.deadline = (
            cross_checker,
            cross_checker.executor,
            skip,
            deadline,
        )
        #: The ops that have had a confirmed hang. Their further hangs are believed at once.
        self.hung: set[OpRef] = set()
        self._send = send

    def options(self, op: OpRef, *, seed: int = 0, waits: bool = False, like: Failure | None = None) -> CaseOptions:
        """The options for a case of the op. `like` is the failure that is being looked for, if any."""
        skip = self.skip | load_op(op).skip
        is_race = like is not None and like.kind is Kind.RACE
        return CaseOptions(skip, seed, waits and not skip >= BACK_END_KINDS, self.executor.timeout, is_race)

    def judge(self, op: OpRef, case: Case, options: CaseOptions) -> Verdict:
        stalled, case = False, plain_case(case)
        try:
            verdict = self.cross_checker.run(op, case, options, self.deadline)
            if _is_hang(verdict) and op not in self.hung and not verdict.is_tainted:
                # One silence may be a busy machine's. A hang is believed when a second executor shows it.
                stalled = True
                verdict = self.cross_checker.run(op, case, options.unlimited, self.deadline)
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
            yield number, self.cross_checker.follow_up(op, *runs[number], self.deadline, verdict)
        # As for one case, a single silence proves nothing.
        if death_verdict and _is_hang(death_verdict) and not death_verdict.is_tainted:
            death_verdict = None
        left = [number for number, verdict in enumerate(verdicts) if verdict is None]
        for number in left:
            case, options = runs[number]
            verdict = self.judge(op, case, options.unlimited)
            death_verdict = None if verdict.failure and verdict.failure.kind in _FATAL_KINDS else death_verdict
            if death_verdict and death_verdict.failure and number == left[-1]:
                if verdict.failure:  # The last case takes the blame, but its own failure is reported too.
                    yield number, verdict
                note = f"it was one of {len(runs)} cases in a row, none of which does this alone"
                verdict = replace(
                    death_verdict,
                    failure=replace(death_verdict.failure, details=(*death_verdict.failure.details, note)),
                )
            yield number, verdict

    def _give_up(self, op: OpRef, case: Case, out_of_time: OutOfTime, *, stalled: bool) -> None:
        """Reports a slow case that the deadline cut off. Raises CannotCheck if it looked like the op's first hang."""
        stalled = stalled or (out_of_time.silence > self.executor.timeout / 2 and not out_of_time.is_tainted)
        if stalled or out_of_time.running > self.executor.timeout:
            self._send(
                CaseJudged(op.id, not_checked("the op was still running when the budget ended"), case.structure())
            )
        if stalled and op not in self.hung:
            raise CannotCheck(
                f"the budget ended while it seemed to hang on {case.arguments}. Run for longer to confirm that."
            ) from None


def _is_hang(verdict: Verdict) -> bool:
    return verdict.failure is not None and verdict.failure.kind is Kind.HANG


def bare(verdict: Verdict) -> Verdict:
    """The verdict without the IR and the tensors, which no reporter needs."""
    if not (verdict.builds or verdict.upstream or verdict.filled or verdict.autotuning):
        return verdict
    return replace(verdict, builds=(), upstream={}, filled={}, autotuning=Autotuning())
