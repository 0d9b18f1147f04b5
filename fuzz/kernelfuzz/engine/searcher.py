"""The process that draws cases. It imports the user's ops for their strategies, and runs no kernel."""

import contextlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection

from kernelfuzz.declaration.entry import entry_of
from kernelfuzz.declaration.loading import describe_ops, load_op, ops_beside
from kernelfuzz.engine.investigation import Investigation
from kernelfuzz.engine.jobs import Brief, Describe, Described, Done, Doubt, Job, Launched, Replay, Search, Sighted
from kernelfuzz.engine.rehearsal import check_size_names
from kernelfuzz.engine.rounds import Over, run_round
from kernelfuzz.engine.shrinking import Shrinker
from kernelfuzz.engine.steering import Steering, triggers_met
from kernelfuzz.hooks.searching import repair_hypothesis
from kernelfuzz.inputs.drawn import plain_case
from kernelfuzz.model.case import Case
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError
from kernelfuzz.model.events import Briefed, CaseAvoided, CaseJudged, Noted, Reached
from kernelfuzz.model.features import features
from kernelfuzz.model.finding import Finding, OpRef
from kernelfuzz.model.reach import traits
from kernelfuzz.model.verdict import Failure, Kind, Status, Verdict, not_checked
from kernelfuzz.worker.bytecode import writing_bytecode
from kernelfuzz.worker.inquest import Inquest
from kernelfuzz.worker.protocol import Ask, Terms
from kernelfuzz.worker.runner import OutOfTime
from kernelfuzz.worker.spawner import fork_spawner

#: One pass says little of a failure that came and went.
_FLAKY_REPLAYS = 20
#: Of one worker's time beside a GPU, what goes into finding out which lines its cases reach.
_SURVEY_SHARE = 0.25
#: With both skipped, nothing is compiled past the front end.
_BACK_END_KINDS = {Kind.COMPILE_ERROR, Kind.LAUNCH_LIMIT}


def main(connection: Connection, device: str, timeout: float, skip: frozenset[Kind], deadline: float) -> None:
    searcher = Searcher(connection, Inquest(fork_spawner(connection), device, timeout), skip, deadline)
    repair_hypothesis()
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
        self._hung: set[OpRef] = set()
        self._steering: defaultdict[OpRef, Steering] = defaultdict(Steering)
        self._rehearsed: set[OpRef] = set()
        self._next_survey = 0.0
        self._builds: set[tuple[OpRef, str]] = set()

    def do(self, job: Job) -> None:
        if isinstance(job, Search) and any(kind is Kind.HANG for claim in job.claims for kind, _ in claim.signatures):
            self._hung.add(job.op)
        if isinstance(job, Replay | Search):
            self._runner.prepare(job.op.source)
        match job:
            case Describe():
                self._describe(job)
            case Brief(op, _, finding):
                self._connection.send(self._brief(op, finding))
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

    def _run(self, op: OpRef, case: Case, terms: Terms) -> Verdict:
        return self._inquest.run(op, plain_case(case), terms, self._deadline)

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

    def _brief(self, op: OpRef, finding: Finding) -> Briefed:
        verdict = self._replay(op, finding)
        is_fatal = verdict.failure is not None and verdict.failure.kind in (Kind.CRASH, Kind.HANG)
        for may_call in (False,) if is_fatal else (True, False):
            if answers := self._runner.ask(Ask(op, finding.case, self._terms(op), may_call), self._deadline):
                return Briefed(op.id, _bare(verdict), entry_of(op), answers)
        raise CannotCheck("its reference crashed or did not return. If it is only slow, raise --timeout.")

    def _judge(self, op: OpRef, case: Case, terms: Terms) -> Verdict:
        """Runs a case that counts."""
        stalled = False
        try:
            verdict = self._run(op, case, terms)
            if verdict.failure and verdict.failure.kind is Kind.HANG and op not in self._hung:
                # One silence may be a busy machine's. A hang is believed when a second executor shows it.
                stalled = True
                verdict = self._run(op, case, terms)
                self._hung |= {op} if verdict.failure and verdict.failure.kind is Kind.HANG else set()
        except OutOfTime as cut:
            stalled = stalled or cut.silence > self._runner.timeout / 2
            if stalled or cut.running > self._runner.timeout:
                unfinished = not_checked("the op was still at work when the budget ended")
                self._connection.send(CaseJudged(op.id, unfinished, case.structure()))
            if stalled and op not in self._hung:
                raise CannotCheck(
                    f"the budget ended while it seemed to hang on {case.arguments}. Run for longer to confirm that."
                ) from None
            raise
        return verdict

    def _examine(self, job: Search, case: Case, seed: int) -> Verdict:
        """Judges a drawn case without waiting for the compiler, unless it fails in a new way."""
        op, terms = job.op, self._terms(job.op, seed=seed)
        verdict = self._judge(op, case, terms)
        if not all(build.is_compiled for build in verdict.builds) and _is_new(job, case, verdict):
            # The cause may be that the kernel does not compile, or an autotuner would pass over its config.
            patient = self._judge(op, verdict.pin(case), self._terms(op, seed=seed, waits=True))
            verdict = patient if patient.needs_back_end else verdict
        ran = verdict.pin(case)
        self._connection.send(CaseJudged(op.id, _bare(verdict), ran.structure(), traits=traits(ran)))
        if reach := self._runner.reached.pop(op, None):
            self._connection.send(Reached(op.id, reach))
        if job.surveys and verdict.status is Status.PASSED and verdict.launches:
            self._survey(op, ran, terms)
        builds = tuple(build for build in verdict.builds if (op, build.key) not in self._builds)
        if builds and not terms.skip >= _BACK_END_KINDS:
            self._builds.update((op, build.key) for build in builds)
            self._connection.send(Launched(builds, Doubt(plain_case(verdict.pin(case)), _bare(verdict))))
        return verdict

    def _survey(self, op: OpRef, case: Case, terms: Terms) -> None:
        if (start := time.monotonic()) < self._next_survey:
            return
        if (reach := self._inquest.survey(op, plain_case(case), terms, self._deadline)) is not None:
            self._connection.send(Reached(op.id, reach, is_sample=True))
        self._next_survey = start + (time.monotonic() - start) / _SURVEY_SHARE

    def _search(self, job: Search) -> None:
        seeds, steering = itertools.count(job.seed), self._steering[job.op]

        def examine(case: Case) -> Investigation | None:
            seed, met = next(seeds), triggers_met(job.claims, features(case)) if job.claims else []
            if steering.avoids(met, seed):
                self._connection.send(CaseAvoided(job.op.id))
                return None
            verdict = self._examine(job, case, seed)
            steering.learn(met, failed=verdict.failure is not None)
            return self._investigation(job, case, verdict)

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
            if opened := self._investigation(job, doubt.case, verdict):
                # Hypothesis shrinks only what it has drawn, so the round is drawn again up to that case.
                digest, redraw = replace(doubt.case, upstream={}).digest(), replace(job, until=math.inf)
                self._run_round(
                    redraw, lambda case: opened.with_drawn(case) if case.digest() == digest else None, opened
                )

    def _run_round(
        self, job: Search, examine: Callable[[Case], Investigation | None], opened: Investigation | None = None
    ) -> None:
        def remembering(case: Case) -> Shrinker | None:
            nonlocal opened
            found = examine(case)
            opened = found or opened
            return found.shrinker if found else None

        finished = False
        with contextlib.suppress(OutOfTime):
            run_round(load_op(job.op), self._skip, job, remembering)
            if opened:
                opened.shrink_further(self._skip)
                finished = True
        if opened:
            opened.conclude(self._skip, finished=finished)

    def _investigation(self, job: Search, case: Case, verdict: Verdict) -> Investigation | None:
        """None unless the case failed in a way that is new to the whole run."""
        if not verdict.failure or not _is_new(job, case, verdict):
            return None
        self._connection.send(Sighted(plain_case(verdict.pin(case)), verdict.failure))
        if not self._connection.recv():
            raise Over  # Another worker has it. The next round will know that.
        terms = self._terms(job.op, waits=True, like=verdict.failure)
        return Investigation(self._inquest, job, case, verdict, terms, self._deadline, self._connection.send)


def _is_new(job: Search, case: Case, verdict: Verdict) -> bool:
    if verdict.failure is None:
        return False
    seen = features(verdict.pin(case))
    return not any(claim.covers(verdict.failure.signature, seen) for claim in job.claims)


def _bare(verdict: Verdict) -> Verdict:
    """Without the IR and the tensors, which no reporter needs."""
    return replace(verdict, builds=(), upstream={})
