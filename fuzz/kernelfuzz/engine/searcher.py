"""The process that draws cases. It imports the user's ops for their strategies, and runs no kernel."""

import time
from dataclasses import replace
from multiprocessing.connection import Connection

from kernelfuzz.declaration.cases import misspelt_sizes
from kernelfuzz.declaration.loading import describe_ops, load_op
from kernelfuzz.engine.jobs import Describe, Described, Done, Job, Replay, Search, Shrunk, Sighted
from kernelfuzz.engine.rounds import Over, look_for_smaller, run_round
from kernelfuzz.engine.shrinking import Shrinker
from kernelfuzz.engine.simplifying import simplify
from kernelfuzz.inputs.drawn import plain_case
from kernelfuzz.model.case import Case
from kernelfuzz.model.errors import CannotCheck, DeclarationError, KernelfuzzError
from kernelfuzz.model.events import CaseJudged, Noted
from kernelfuzz.model.finding import Finding, OpRef
from kernelfuzz.model.verdict import Failure, Kind, Signature, Status, Verdict, not_checked
from kernelfuzz.worker.runner import OutOfTime, Runner
from kernelfuzz.worker.spawner import fork_spawner

#: One finding may not starve the other ops of a long run.
_SHRINK_SECONDS = 180.0
#: While a hang shrinks, this much silence will do, or more if the op's passing cases need it.
_QUICK_TIMEOUT = 0.4
#: One pass says little of a failure that came and went.
_FLAKY_REPLAYS = 20


def main(connection: Connection, device: str, timeout: float, skip: frozenset[Kind], deadline: float) -> None:
    searcher = Searcher(connection, Runner(fork_spawner(connection), device, timeout), skip, deadline)
    while True:
        try:
            searcher.do(connection.recv())
        except OutOfTime:
            pass
        except KernelfuzzError as error:
            connection.send(error)
        connection.send(Done())


class Searcher:
    def __init__(self, connection: Connection, runner: Runner, skip: frozenset[Kind], deadline: float) -> None:
        self._connection, self._runner, self._skip, self._deadline = connection, runner, skip, deadline
        self._known: set[tuple[OpRef, Signature]] = set()

    def do(self, job: Job) -> None:
        match job:
            case Describe(source):
                self._connection.send(Described(describe_ops(source)))
            case Replay(op, _, finding):
                self._connection.send(CaseJudged(op.id, self._replay(op, finding), finding.case.structure()))
            case Search():
                self._search(job)

    def _run(self, op: OpRef, case: Case, deadline: float, timeout: float | None = None) -> Verdict:
        return self._runner.run(op, plain_case(case), self._skip | load_op(op).skip, deadline, timeout)

    def _replay(self, op: OpRef, finding: Finding) -> Verdict:
        if not finding.flaky:
            return self._judge(op, finding.case)
        for _ in range(_FLAKY_REPLAYS):
            verdict = self._judge(op, finding.case)
            if verdict.status is not Status.PASSED:
                return verdict
        return replace(verdict, reason=f"it passed {_FLAKY_REPLAYS} times, but it was flaky when it was found")

    def _judge(self, op: OpRef, case: Case) -> Verdict:
        """Runs a case that counts."""
        stalled = False
        try:
            verdict = self._run(op, case, self._deadline)
            if verdict.failure and verdict.failure.kind is Kind.HANG and not self._has_hung(op):
                # One silence may be a busy machine's. A hang is believed when a second executor shows it.
                stalled = True
                verdict = self._run(op, case, self._deadline)
        except OutOfTime as cut:
            stalled = stalled or cut.silence > self._runner.timeout / 2
            if stalled or cut.running > self._runner.timeout:
                unfinished = not_checked("the op was still at work when the budget ended")
                self._connection.send(CaseJudged(op.id, unfinished, case.structure()))
            if stalled and not self._has_hung(op):
                raise CannotCheck(
                    f"the budget ended while it seemed to hang on {case.arguments}. Run for longer to confirm that."
                ) from None
            raise
        return verdict

    def _has_hung(self, op: OpRef) -> bool:
        return any(known == op and kind is Kind.HANG for known, (kind, _) in self._known)

    def _is_ours_to_shrink(self, op: OpRef, case: Case, failure: Failure) -> bool:
        if (op, failure.signature) in self._known:
            return False
        self._known.add((op, failure.signature))
        self._connection.send(Sighted(plain_case(case), failure))
        if not self._connection.recv():
            raise Over  # Another worker has it. The coordinator may want us out of its way.
        return True

    def _search(self, job: Search) -> None:
        shrinker: Shrinker | None = None

        def examine(case: Case) -> Shrinker | None:
            nonlocal shrinker
            if job.first and any(tensor.grad for tensor in case.tensors().values()):
                self._connection.send(Noted(f"{job.op.id.name}: grad=True has no effect; only the forward is checked"))
            verdict = self._judge(job.op, case)
            self._connection.send(CaseJudged(job.op.id, verdict, case.structure()))
            failure = verdict.failure
            if failure and self._is_ours_to_shrink(job.op, case, failure):
                shrinker = self._shrinker(job.op, case, failure)
            return shrinker

        finished = False
        try:
            run_round(load_op(job.op), self._skip, job, examine)
            if shrinker:
                look_for_smaller(load_op(job.op), self._skip, job.seed, shrinker)
                simplify(shrinker.best, shrinker.still_fails)
                finished = True
        except OutOfTime:
            pass
        if job.first and (warning := misspelt_sizes(load_op(job.op))):
            self._connection.send(Noted(f"{job.op.id.name}: {warning}"))
        if shrinker:
            self._confirm(job.op, shrinker, finished=finished)

    def _shrinker(self, op: OpRef, case: Case, failure: Failure) -> Shrinker:
        hangs = failure.kind is Kind.HANG
        full = self._runner.timeout
        timeout = min(full, max(_QUICK_TIMEOUT, 4 * self._runner.longest_silence.get(op, 0))) if hangs else None
        # What the quick timeout takes for a hang counts for nothing until the full one confirms it.
        deadline = min(time.monotonic() + _SHRINK_SECONDS, self._deadline - (full + 1.5 if hangs else 0))

        def run(candidate: Case) -> Failure | None:
            try:
                return self._run(op, candidate, deadline, timeout).failure
            except DeclarationError:
                return None  # The search reports it, should it draw such a case.

        def improved(smaller: Case, its_failure: Failure) -> None:
            if not hangs:
                self._connection.send(Shrunk(plain_case(smaller), its_failure))

        return Shrinker(case, failure, run, improved)

    def _confirm(self, op: OpRef, shrinker: Shrinker, *, finished: bool) -> None:
        """The smallest case must fail in a new executor. Failing that, the first; failing that, it is flaky."""
        first, first_failure = shrinker.first
        for case in (shrinker.best, first):
            self._runner.discard()
            failure = self._run(op, case, self._deadline).failure
            if failure and failure.signature == first_failure.signature:
                self._connection.send(Shrunk(plain_case(case), failure, finished and case is shrinker.best))
                return
        self._connection.send(Shrunk(plain_case(first), first_failure, flaky=True))
