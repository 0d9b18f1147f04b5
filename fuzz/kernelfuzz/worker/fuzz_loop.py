"""Searches one op for failures, a seeded round at a time.

Short rounds keep memory flat, and each starts with the run's latest findings. A round ends at a failure that is new.
"""

import contextlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from kernelfuzz.declaration.case_strategy import second_call_share
from kernelfuzz.declaration.loading import load_op
from kernelfuzz.model.case.case import Case, SecondCall, Turn
from kernelfuzz.model.events import CaseAvoided, CaseJudged, CoverageReported, LargeStepTaken
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.coverage import CoveragePoint, traits
from kernelfuzz.model.result.finding import OpRef
from kernelfuzz.model.result.verdict import Status, Verdict
from kernelfuzz.model.trigger.features import features
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.protocol.worker_messages import Launched, NewFailure, ProvisionalVerdict, Search
from kernelfuzz.strategies.drawn import DrawnCase, DrawRecord, plain_case
from kernelfuzz.strategies.hypothesis.provider import Chooser, flattened
from kernelfuzz.util.cgroups import usable_cores
from kernelfuzz.util.limits import BUDGET
from kernelfuzz.util.stopwatch import STOPWATCH
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.client.outbox import Outbox
from kernelfuzz.worker.client.run_case import BACK_END_KINDS, CaseRunner, bare
from kernelfuzz.worker.first_calls import FirstCalls
from kernelfuzz.worker.generate.fresh import draw_like, fresh_cases
from kernelfuzz.worker.large_cases import LargeCases
from kernelfuzz.worker.triage.triage import Triage
from kernelfuzz.worker.trigger_filter import TriggerFilter, matching_triggers
from kernelfuzz.worker.variants.planner import Planner
from kernelfuzz.worker.variants.siblings import Member, Sibling

#: On a GPU, the share of one worker's time that goes into coverage samples, which interpret a passing case on the CPU.
#: More gives fuller coverage, and fewer cases.
_SAMPLE_SHARE = 0.25
#: How many variants a worker remembers having reported. The coordinator removes duplicates itself, so remembering more
#: would only save messages.
_MAX_BUILDS = 4096
#: An op's first rounds compile a case's kernels on all cores, so that its first verdicts come soon. The others use the
#: cores that have no worker.
_LEADING_ROUNDS = 2


class _RoundEnded(Exception):
    """Ends a round."""


class FuzzLoop:
    """Draws an op's cases, has them run, reports their verdicts, and starts the triage of each new failure."""

    def __init__(self, op: OpRef, case_runner: CaseRunner, outbox: Outbox) -> None:
        self._ref, self._op, self._case_runner, self._outbox = op, load_op(op), case_runner, outbox
        self._trigger_filter = TriggerFilter()
        self._planner = Planner(self._op, case_runner.skip, self._ask_scout, batches_fresh=case_runner.is_on_gpu)
        self._first_calls = FirstCalls(case_runner, op)
        self._large = LargeCases(self._op, case_runner.skip)
        #: Cases of a batch that were still to be dealt with when their round ended.
        self._leftovers: list[Member] = []
        self._builds: set[str] = set()
        self._hit: set[CoveragePoint] = set()
        self._next_sample = 0.0
        self._turns: Iterator[Turn] = iter(())

    def search(self, job: Search) -> None:
        """Runs one round."""
        until = time.monotonic() + job.seconds
        left, self._leftovers = self._leftovers[: job.cases], self._leftovers[job.cases :]
        drawn = fresh_cases(self._op, self._case_runner.skip, job.seed, opens_simply=job.number == 0)
        step = job.large_steps.start if job.large_steps else None
        # A round that counts its cases keeps the last ones for its steps of the plan.
        steps = (
            range(0) if job.is_timed else job.large_steps[: max(len(self._large.plan.steps) - job.large_steps.start, 0)]
        )
        fresh = itertools.islice(drawn, max(job.cases - len(steps) - len(left), 0))
        seeds, random = itertools.count(job.seed), Random(f"siblings {job.seed}")
        self._turns = (Turn(job.run_seed, job.number, number) for number in itertools.count())
        with contextlib.suppress(_RoundEnded):
            while True:
                start, batch = time.monotonic(), []
                if job.is_timed and step is not None and self._large.are_due and not left:
                    self._take_step(job, step, seeds)
                    step += 1
                    self._large.spend(time.monotonic() - start)
                elif batch := left or self._next_batch(job, fresh, random):
                    left = []
                    self._run(job, batch, seeds)
                elif steps:
                    self._take_step(job, steps[0], seeds, most=1)
                    steps = steps[1:]
                else:
                    return
                if batch and job.is_timed:
                    self._large.earn(time.monotonic() - start, len(batch), step)
                if time.monotonic() >= until or self._outbox.is_called_off():
                    return

    @STOPWATCH.timing(Phase.DRAWING)
    def _next_batch(self, job: Search, fresh: Iterator[DrawnCase], random: Random) -> list[Member]:
        deadline = self._case_runner.deadline
        seconds_left = deadline - time.monotonic() if job.is_timed else None
        return self._planner.next_batch(fresh, random, seconds_left, lambda: time.monotonic() > deadline)

    def _take_step(self, job: Search, number: int, seeds: Iterator[int], most: int | None = None) -> None:
        """Runs a step's case, and up to `most` in all while the op refuses them."""
        random = Random(f"large {job.seed} {number}")
        if (step := self._large.step(number, random)) is None:
            return
        attempts = self._large.attempts(step, random)
        with STOPWATCH.timing(Phase.DRAWING):
            first = next(attempts, None)
        # Said first, so that a step which ends its worker or its round is not taken again.
        is_drawn = first is not None and all(
            step.sizes.get(name, size) == size for name, size in first.record.sizes.items()
        )
        self._outbox.send(LargeStepTaken(self._ref.id, number, {} if is_drawn else step.sizes))
        for case in itertools.islice(itertools.chain([first], attempts), most) if first else ():
            verdicts = self._run(job, [Member(case, {})], seeds)
            if not any(verdict.status is Status.REFUSED or verdict.is_exempt for verdict in verdicts):
                return

    def recheck(self, job: Search, provisional: ProvisionalVerdict) -> None:
        """Runs a case again for its triage, or waits for the compiler, whose outcome may change its verdict."""
        verdict = provisional.verdict if job.resumes else self._case_runner.once_compiled(self._ref, provisional.case)
        if verdict is None:
            return
        record = DrawRecord(sizes=provisional.aim, is_aimed=bool(provisional.aim))
        case = draw_like(self._op, self._case_runner.skip, record, Chooser(provisional.choices))
        # A strategy with randomness of its own draws another case from the same choices.
        if case is None or case.alone().digest() != provisional.digest:
            case = DrawnCase(**vars(provisional.case))
        if job.resumes:
            case = replace(case, second=case.second or provisional.case.second, before=provisional.case.before)
        else:
            judged = CaseJudged(self._ref.id, bare(verdict), provisional.case.structure(), provisional.verdict)
            self._outbox.send(judged)
        with contextlib.suppress(_RoundEnded):
            self._triage(job, case, verdict)

    def _run(self, job: Search, batch: list[Member], seeds: Iterator[int]) -> list[Verdict]:
        usual = self._case_runner.options(self._ref)
        members, runs, triggers_by_run = list[Member](), list[tuple[DrawnCase, CaseOptions]](), []
        for member, seed in zip(batch, seeds, strict=False):
            met = matching_triggers(job.patterns, features(member.case)) if job.patterns else []
            if self._trigger_filter.avoids(met, seed):
                self._outbox.hold(CaseAvoided(self._ref.id))
                self._planner.note_avoided(member)
                continue
            turn = None if isinstance(member, Sibling) else next(self._turns)
            members.append(member)
            case = self._with_a_second_call(member.case, usual, seed) if isinstance(member, Sibling) else member.case
            runs.append((case, replace(usual, seed=seed, turn=turn)))
            triggers_by_run.append(met)
        verdicts: dict[int, Verdict] = {}
        if len(runs) == 1 and runs[0][1].turn and self._planner.may_compile_long:
            self._compile_ahead(job, *runs[0])
        try:
            for number, verdict in self._case_runner.judge_together(self._ref, runs) if runs else ():
                member, verdicts[number], hit = members[number], verdict, len(self._hit)
                if verdict.failure and isinstance(member, Sibling) and not self._planner.siblings.is_genuine(member):
                    continue
                case = runs[number][0]
                if job.tries_first_calls and (
                    found := self._first_calls.look_into(case, verdict, is_timed=job.is_timed)
                ):
                    case, verdict = found
                final = self._record(job, case, runs[number][1], verdict)
                self._trigger_filter.learn(triggers_by_run[number], failed=final.failure is not None)
                try:
                    self._triage(job, case, final)
                finally:  # Learning may wait for the scout, which a new failure must not.
                    if member.case.is_ordinary:
                        self._planner.learn(member, verdict, has_new_coverage=len(self._hit) > hit)
        finally:
            self._leftovers += [each for n, each in enumerate(members) if n not in verdicts and each.case.is_ordinary]
        self._outbox.send_soon()
        return [*verdicts.values()]

    def _with_a_second_call(self, case: DrawnCase, options: CaseOptions, seed: int) -> DrawnCase:
        """Siblings mostly keep what their family's first case drew, and a slow op has few families."""
        random = Random(f"second call {seed}")
        if case.second or case.is_far or random.random() >= second_call_share(self._op, options.skip) / 2:
            return case
        return replace(case, second=SecondCall(goes_back_first=random.random() < 0.5))

    @STOPWATCH.timing(Phase.DRAWING)
    def _ask_scout(self, case: Case) -> Verdict | None:
        runner = self._case_runner
        with contextlib.suppress(OutOfTime):  # The batch's other verdicts are still to be reported.
            return (
                runner.scout.ask(self._ref, case, runner.options(self._ref), runner.deadline) if runner.scout else None
            )
        return None

    @STOPWATCH.timing(Phase.COMPILING)
    def _compile_ahead(self, job: Search, case: Case, options: CaseOptions) -> None:
        """Has the case's later kernels compiled while the executor compiles its first."""
        compilers = usable_cores() // (1 if job.number < _LEADING_ROUNDS else BUDGET.workers) - 1
        if compilers > 0 and (scout := self._case_runner.scout):
            scout.ask(self._ref, case, replace(options, compilers=compilers), self._case_runner.deadline)

    def _record(self, job: Search, case: DrawnCase, options: CaseOptions, verdict: Verdict) -> Verdict:
        """Reports a case's verdict, coverage and variants, and returns the verdict that counts.

        A case is judged without waiting for the compiler, unless it fails in a new way.
        """
        op, case_runner = self._ref, self._case_runner
        if not all(build.is_compiled for build in verdict.builds) and _is_new(job, case, verdict):
            verdict = case_runner.once_compiled(op, verdict.pin(case), options.seed) or verdict
        ran = verdict.pin(case)
        self._outbox.hold(
            CaseJudged(op.id, bare(verdict), ran.structure(), traits=traits(ran), sizes=case.record.sizes)
        )
        if covered := case_runner.executor.coverage.pop(op, None):
            self._outbox.hold(CoverageReported(op.id, covered))
            self._hit |= covered.hit
        if job.samples_coverage and verdict.status is Status.PASSED and verdict.launches and case.is_ordinary:
            self._sample_coverage(ran, options)
        builds = tuple(build for build in verdict.builds if build.key not in self._builds)
        if builds and not options.skip >= BACK_END_KINDS:
            self._builds = self._builds if len(self._builds) < _MAX_BUILDS else set()
            self._builds.update(build.key for build in builds)
            self._outbox.hold(Launched(builds, _for_later(case, plain_case(ran), bare(verdict))))
        return verdict

    def _sample_coverage(self, case: Case, options: CaseOptions) -> None:
        if (start := time.monotonic()) < self._next_sample:
            return
        covered = self._case_runner.sample_coverage(self._ref, plain_case(case), options)
        if covered is not None:
            self._outbox.hold(CoverageReported(self._ref.id, covered, is_sample=True))
            self._hit |= covered.hit
        self._next_sample = start + (time.monotonic() - start) / _SAMPLE_SHARE

    def _triage(self, job: Search, case: DrawnCase, verdict: Verdict) -> None:
        """If the failure is new to the round, triages it and ends the round. Another worker may have taken it first."""
        if not verdict.failure or not _is_new(job, case, verdict):
            return
        with STOPWATCH.timing(Phase.SHRINKING):
            self._triage_new(job, case, verdict)

    def _triage_new(self, job: Search, case: DrawnCase, verdict: Verdict) -> None:
        assert verdict.failure is not None
        if case.is_large and not job.resumes and (twin := self._large.small_twin(case)):
            twin = twin.pinned_like(verdict.pin(case))
            if (smaller := self._case_runner.judge(self._ref, twin, self._case_runner.options(self._ref))).failure:
                self._triage(job, twin, smaller)
                return
        ran = plain_case(verdict.pin(case))
        if self._outbox.ask(NewFailure(ran, verdict.failure, _for_later(case, ran, replace(verdict, builds=())))):
            Triage(self._case_runner, job, case, verdict, self._outbox.send).run()
        raise _RoundEnded


def _for_later(case: DrawnCase, ran: Case, verdict: Verdict) -> ProvisionalVerdict:
    aim = case.record.sizes if case.record.is_aimed else {}
    return ProvisionalVerdict(ran, verdict, flattened(case.record.choices), case.alone().digest(), aim)


def _is_new(job: Search, case: Case, verdict: Verdict) -> bool:
    if verdict.failure is None:
        return False
    seen = features(verdict.pin(case))
    return not any(pattern.covers(verdict.failure.signature, seen) for pattern in job.patterns)
