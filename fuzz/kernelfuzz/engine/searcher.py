"""The process that draws cases. It imports the user's ops for their strategies, and runs no kernel."""

import contextlib
import itertools
import math
import time
from dataclasses import replace
from multiprocessing.connection import Connection

from kernelfuzz.declaration.loading import describe_ops, load_op, ops_beside
from kernelfuzz.engine.jobs import Describe, Described, Done, Doubt, Job, Launched, Replay, Search, Shrunk, Sighted
from kernelfuzz.engine.rehearsal import check_size_names
from kernelfuzz.engine.rounds import Examine, Over, look_for_smaller, run_round
from kernelfuzz.engine.shrinking import Shrinker
from kernelfuzz.engine.simplifying import simplify
from kernelfuzz.inputs.drawn import plain_case
from kernelfuzz.inputs.upstream import with_free_upstream
from kernelfuzz.model.case import Case
from kernelfuzz.model.errors import CannotCheck, DeclarationError, KernelfuzzError
from kernelfuzz.model.events import CaseJudged, Noted
from kernelfuzz.model.finding import Finding, OpRef
from kernelfuzz.model.verdict import Failure, Kind, Signature, Status, Verdict, not_checked
from kernelfuzz.worker.bytecode import writing_bytecode
from kernelfuzz.worker.inquest import Inquest
from kernelfuzz.worker.protocol import Terms
from kernelfuzz.worker.runner import OutOfTime
from kernelfuzz.worker.spawner import fork_spawner

#: One finding may not starve the other ops of a long run.
_SHRINK_SECONDS = 180.0
#: While a hang shrinks, this much silence will do, or more if the op's passing cases need it.
_QUICK_TIMEOUT = 0.4
#: One pass says little of a failure that came and went.
_FLAKY_REPLAYS = 20
#: With both skipped, nothing is compiled past the front end.
_BACK_END_KINDS = {Kind.COMPILE_ERROR, Kind.LAUNCH_LIMIT}


def main(connection: Connection, device: str, timeout: float, skip: frozenset[Kind], deadline: float) -> None:
    searcher = Searcher(connection, Inquest(fork_spawner(connection), device, timeout), skip, deadline)
    while True:
        try:
            searcher.do(connection.recv())
        except OutOfTime:
            pass
        except KernelfuzzError as error:
            connection.send(error)
        connection.send(Done())


class Searcher:
    def __init__(self, connection: Connection, inquest: Inquest, skip: frozenset[Kind], deadline: float) -> None:
        self._connection, self._skip, self._deadline = connection, skip, deadline
        self._inquest, self._runner = inquest, inquest.runner
        self._known: set[tuple[OpRef, Signature]] = set()
        self._rehearsed: set[OpRef] = set()
        self._builds: set[tuple[OpRef, str]] = set()

    def do(self, job: Job) -> None:
        if isinstance(job, Replay | Search):
            self._runner.prepare(job.op.source)
        match job:
            case Describe():
                self._describe(job)
            case Replay(op, _, finding):
                self._connection.send(CaseJudged(op.id, _bare(self._replay(op, finding)), finding.case.structure()))
            case Search(doubt=Doubt() as doubt):
                self._recheck(job, doubt)
            case Search():
                self._search(job)

    def _describe(self, job: Describe) -> None:
        if job.prepares:
            self._inquest.prepare(job.source)
        with contextlib.nullcontext() if job.is_repeat else writing_bytecode():
            ops = describe_ops(job.source)
        self._connection.send(Described(ops))

    def _terms(self, op: OpRef, *, seed: int = 0, waits: bool = False, like: Failure | None = None) -> Terms:
        """`like` is the failure that is being looked for."""
        skip = self._skip | load_op(op).skip
        is_race = like is not None and like.kind is Kind.RACE
        return Terms(skip, seed, waits and not skip >= _BACK_END_KINDS, self._runner.timeout, is_race)

    def _run(self, op: OpRef, case: Case, terms: Terms, deadline: float, timeout: float | None = None) -> Verdict:
        return self._inquest.run(op, plain_case(case), terms, deadline, timeout)

    def _replay(self, op: OpRef, finding: Finding) -> Verdict:
        case, terms = finding.case, self._terms(op, waits=True, like=finding.failure)
        verdict = self._judge(op, case, terms)
        if case.configs and verdict.configs != case.configs:  # A library's own cache may have held another.
            self._runner.discard()
            verdict = self._judge(op, case, terms)
            if verdict.status is Status.PASSED and verdict.configs != case.configs:
                verdict = replace(verdict, reason="its autotune config is gone or unfit here, so the nearest one ran")
        if terms.suspects_race and verdict.status is Status.PASSED:  # It may not show on this GPU.
            verdict = self._inquest.look_for_race(op, case, terms, self._deadline, verdict)
        if not finding.flaky or verdict.status is not Status.PASSED:
            return verdict
        for _ in range(_FLAKY_REPLAYS - 1):
            verdict = self._judge(op, case, terms)
            if verdict.status is not Status.PASSED:
                return verdict
        return replace(verdict, reason=f"it passed {_FLAKY_REPLAYS} times, but it was flaky when it was found")

    def _judge(self, op: OpRef, case: Case, terms: Terms) -> Verdict:
        """Runs a case that counts."""
        stalled = False
        try:
            verdict = self._run(op, case, terms, self._deadline)
            if verdict.failure and verdict.failure.kind is Kind.HANG and not self._has_hung(op):
                # One silence may be a busy machine's. A hang is believed when a second executor shows it.
                stalled = True
                verdict = self._run(op, case, terms, self._deadline)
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

    def _examine(self, job: Search, case: Case, seed: int) -> Verdict:
        """Judges a drawn case without waiting for the compiler, unless it fails in a new way."""
        op, terms = job.op, self._terms(job.op, seed=seed)
        verdict = self._judge(op, case, terms)
        is_new = verdict.failure and (op, verdict.failure.signature) not in self._known
        if is_new and not all(build.is_compiled for build in verdict.builds):
            # The cause may be that the kernel does not compile, or an autotuner would pass over its config.
            patient = self._judge(op, verdict.pin(case), self._terms(op, seed=seed, waits=True))
            verdict = patient if patient.needs_back_end else verdict
        self._connection.send(CaseJudged(op.id, _bare(verdict), verdict.pin(case).structure()))
        builds = tuple(build for build in verdict.builds if (op, build.key) not in self._builds)
        if builds and not terms.skip >= _BACK_END_KINDS:
            self._builds.update((op, build.key) for build in builds)
            self._connection.send(Launched(builds, Doubt(plain_case(verdict.pin(case)), _bare(verdict))))
        return verdict

    def _search(self, job: Search) -> None:
        seeds = itertools.count(job.seed)

        def examine(case: Case) -> Shrinker | None:
            return self._shrinker(job.op, case, self._examine(job, case, next(seeds)))

        if job.op not in self._rehearsed:
            if warning := check_size_names(load_op(job.op), ops_beside(job.op)):
                self._connection.send(Noted(f"{job.op.id.name}: {warning}"))
            self._rehearsed.add(job.op)
        self._run_round(job, examine)

    def _recheck(self, job: Search, doubt: Doubt) -> None:
        verdict = self._judge(job.op, doubt.case, self._terms(job.op, waits=True))
        if not verdict.needs_back_end:
            return
        self._connection.send(CaseJudged(job.op.id, _bare(verdict), doubt.case.structure(), doubt.verdict))
        with contextlib.suppress(Over):
            if shrinker := self._shrinker(job.op, doubt.case, verdict):
                # Hypothesis shrinks only what it has drawn, so the round is drawn again up to that case.
                digest, redraw = replace(doubt.case, upstream={}).digest(), replace(job, until=math.inf)
                self._run_round(redraw, lambda case: shrinker if case.digest() == digest else None, shrinker)

    def _run_round(self, job: Search, examine: Examine, shrinker: Shrinker | None = None) -> None:
        def remembering(case: Case) -> Shrinker | None:
            nonlocal shrinker
            found = examine(case)
            shrinker = found or shrinker
            return found

        finished = False
        with contextlib.suppress(OutOfTime):
            run_round(load_op(job.op), self._skip, job, remembering)
            if shrinker:
                look_for_smaller(load_op(job.op), self._skip, job.seed, shrinker)
                simplify(with_free_upstream(shrinker.best, load_op(job.op).upstream_layouts), shrinker.still_fails)
                finished = True
        if shrinker:
            self._confirm(job.op, shrinker, finished=finished)

    def _shrinker(self, op: OpRef, case: Case, verdict: Verdict) -> Shrinker | None:
        """None unless the case failed in a way that is new to the whole run. Its configs hold while it shrinks."""
        failure, terms = verdict.failure, self._terms(op, waits=verdict.needs_back_end, like=verdict.failure)
        if not failure or not self._is_ours_to_shrink(op, verdict.pin(case), failure):
            return None
        self._runner.prepare_successor(op.source)  # For the run that confirms the smallest case.
        hangs = failure.kind is Kind.HANG
        full = self._runner.timeout
        timeout = min(full, max(_QUICK_TIMEOUT, 4 * self._runner.longest_silence.get(op, 0))) if hangs else None
        # What the quick timeout takes for a hang counts for nothing until the full one confirms it.
        deadline = min(time.monotonic() + _SHRINK_SECONDS, self._deadline - (full + 1.5 if hangs else 0))

        def run(candidate: Case) -> tuple[Case, Failure | None]:
            candidate = replace(candidate, configs=verdict.configs)
            try:
                outcome = self._run(op, candidate, terms, deadline, timeout)
                return replace(candidate, upstream=outcome.upstream), outcome.failure
            except DeclarationError:
                return candidate, None  # The search reports it, should it draw such a case.

        def improved(smaller: Case, its_failure: Failure) -> None:
            if not hangs:
                self._connection.send(Shrunk(plain_case(smaller), its_failure))

        return Shrinker(verdict.pin(case), failure, run, improved)

    def _confirm(self, op: OpRef, shrinker: Shrinker, *, finished: bool) -> None:
        """The smallest case must fail in a new executor, as in a replay. Failing that, the first; else it is flaky."""
        first, first_failure = shrinker.first
        for case in (shrinker.best, first):
            self._runner.discard()
            verdict = self._run(op, case, self._terms(op, waits=True, like=first_failure), self._deadline)
            if (failure := verdict.failure) and failure.signature == first_failure.signature:
                is_smallest = finished and case is shrinker.best
                self._connection.send(Shrunk(plain_case(verdict.pin(case)), failure, is_smallest))
                return
        self._connection.send(Shrunk(plain_case(first), first_failure, flaky=True))


def _bare(verdict: Verdict) -> Verdict:
    """Without the IR and the tensors, which no reporter needs."""
    return replace(verdict, builds=(), upstream={})
