"""Searches one op for failures, a seeded round at a time.

Short rounds keep memory flat, and each starts with the run's latest findings. A round ends at a failure that is new.
"""

import contextlib
import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from kernelfuzz.declaration.loading import load_op
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.events import CaseAvoided, CaseJudged, CoverageReported, LargeStepTaken
from kernelfuzz.model.result.coverage import CoveragePoint, traits
from kernelfuzz.model.result.finding import OpRef
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import UNCONFIRMED, Status, Verdict, not_checked
from kernelfuzz.model.trigger.features import features
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.protocol.worker_messages import Distrusted, Launched, NewFailure, ProvisionalVerdict, Search
from kernelfuzz.strategies.drawn import DrawnCase, DrawRecord, plain_case
from kernelfuzz.strategies.hypothesis.provider import Chooser, flattened
from kernelfuzz.worker.client.outbox import Outbox
from kernelfuzz.worker.client.run_case import BACK_END_KINDS, CaseRunner, bare
from kernelfuzz.worker.generate.fresh import draw_like, fresh_cases
from kernelfuzz.worker.grid_budget import GridBudget
from kernelfuzz.worker.large_cases import LargeCases
from kernelfuzz.worker.same_variant import Siblings
from kernelfuzz.worker.triage.triage import Triage
from kernelfuzz.worker.trigger_filter import TriggerFilter, matching_triggers

#: On a GPU, the share of one worker's time that goes into coverage samples, which interpret a passing case on the CPU.
#: More gives fuller coverage, and fewer cases.
_SAMPLE_SHARE = 0.25
#: On a GPU, a batch has as many cases as take about this long, up to what its executor has staging room for. A larger
#: batch waits for the GPU less often, but has more cases to run again if it dies.
_BATCH_SECONDS, _MAX_BATCH = 0.15, 24
#: How many variants a worker remembers having reported. The coordinator removes duplicates itself, so remembering more
#: would only save messages.
_MAX_BUILDS = 4096
#: A failure may come and go, so a new executor gets this many tries to reproduce a tainted one.
_TAINTED_TRIES = 20
#: How many distinct reasons for refusing or not checking a case are confirmed. Each may cost a new executor.
_MAX_REASONS = 16


class _RoundEnded(Exception):
    """Ends a round."""


class FuzzLoop:
    """Draws an op's cases, has them run, reports their verdicts, and starts the triage of each new failure."""

    def __init__(self, op: OpRef, case_runner: CaseRunner, outbox: Outbox) -> None:
        self._ref, self._op, self._case_runner, self._outbox = op, load_op(op), case_runner, outbox
        self._trigger_filter, self._grid_budget = TriggerFilter(), GridBudget()
        #: None once the op is suspected of misbehaving after a declined case.
        self._siblings: Siblings | None = Siblings(self._op, case_runner.skip, case_runner.cross_checker.is_on_gpu)
        self._large = LargeCases(self._op, case_runner.skip)
        #: Cases of a batch that were still to be dealt with when their round ended.
        self._leftovers: list[DrawnCase] = []
        #: The size of the next batch of siblings (True) and of fresh cases (False).
        self._batch_sizes = {False: 1, True: 1}
        self._builds: set[str] = set()
        self._hit: set[CoveragePoint] = set()
        #: Why cases were refused or not checked, without the numbers.
        self._seen_reasons: set[str] = set()
        self._next_sample = 0.0

    def search(self, job: Search) -> None:
        """Runs one round."""
        if not job.may_decline and self._case_runner.executor.is_tainted:
            self._case_runner.executor.discard()
        until = time.monotonic() + job.seconds
        left, self._leftovers = self._leftovers, []
        drawn = fresh_cases(self._op, self._case_runner.skip, job.seed, opens_simply=job.is_first)
        step = job.large_steps.start if job.large_steps else None
        # A round that counts its cases keeps the last ones for its steps of the plan.
        steps = (
            range(0) if job.is_timed else job.large_steps[: max(len(self._large.plan.steps) - job.large_steps.start, 0)]
        )
        fresh = itertools.islice(itertools.chain(left, drawn), job.cases - len(steps))
        seeds, random = itertools.count(job.seed), Random(f"siblings {job.seed}")
        with contextlib.suppress(_RoundEnded):
            while True:
                start, siblings, cases = time.monotonic(), self._siblings, []
                if job.is_timed and step is not None and self._large.are_due:
                    self._take_step(job, step, seeds)
                    step += 1
                    self._large.spend(time.monotonic() - start)
                elif siblings and job.may_decline and siblings.are_due:
                    self._run(job, cases := siblings.draw(self._batch_sizes[True], random), seeds, siblings)
                    siblings.spend(time.monotonic() - start)
                elif cases := list(itertools.islice(fresh, self._batch_sizes[False])):
                    has_compiled = any(verdict.has_compiled for verdict in self._run(job, cases, seeds, None))
                    if siblings:
                        siblings.earn(time.monotonic() - start, has_compiled=has_compiled)
                elif steps:
                    self._take_step(job, steps[0], seeds, most=1)
                    steps = steps[1:]
                else:
                    return
                if cases and job.is_timed:
                    self._large.earn(time.monotonic() - start, len(cases), step)
                if time.monotonic() >= until or self._outbox.is_called_off():
                    return

    def _take_step(self, job: Search, number: int, seeds: Iterator[int], most: int | None = None) -> None:
        """Runs a step's case, and up to `most` in all while the op refuses them."""
        random = Random(f"large {job.seed} {number}")
        if (step := self._large.step(number, random)) is None:
            return
        attempts = self._large.attempts(step, random)
        first = next(attempts, None)
        # Said first, so that a step which ends its worker or its round is not taken again.
        is_drawn = first is not None and all(
            step.sizes.get(name, size) == size for name, size in first.record.sizes.items()
        )
        self._outbox.send(LargeStepTaken(self._ref.id, number, {} if is_drawn else step.sizes))
        for case in itertools.islice(itertools.chain([first], attempts), most) if first else ():
            verdicts = self._run(job, [case], seeds, None)
            if not any(verdict.status is Status.REFUSED or verdict.is_exempt for verdict in verdicts):
                return

    def recheck(self, job: Search, provisional: ProvisionalVerdict) -> None:
        """Runs a case again and waits for the compiler, whose outcome may change its provisional verdict."""
        verdict = self._case_runner.judge(self._ref, provisional.case, self._case_runner.options(self._ref, waits=True))
        if not verdict.needs_back_end:
            return
        record = DrawRecord(sizes=provisional.aim, is_aimed=bool(provisional.aim))
        case = draw_like(self._op, self._case_runner.skip, record, Chooser(provisional.choices))
        # A strategy with randomness of its own draws another case from the same choices.
        if case is None or case.digest() != provisional.digest:
            case = DrawnCase(**vars(provisional.case))
        verdict = self._confirm_if_tainted(job, case, self._case_runner.options(self._ref, waits=True), verdict)
        self._outbox.send(CaseJudged(self._ref.id, bare(verdict), provisional.case.structure(), provisional.verdict))
        with contextlib.suppress(_RoundEnded):
            self._triage(job, case, verdict)

    def _run(
        self, job: Search, drawn: list[DrawnCase], seeds: Iterator[int], siblings: Siblings | None
    ) -> list[Verdict]:
        """Runs one batch, which is of fresh cases if `siblings` is None."""
        options = replace(self._case_runner.options(self._ref), may_compile=siblings is None)
        is_small = all(case.is_ordinary for case in drawn)
        if job.may_decline and not self._case_runner.cross_checker.is_on_gpu and self._siblings and is_small:
            options = replace(options, max_programs=self._grid_budget.limit)
        runs, triggers_by_run = list[tuple[DrawnCase, CaseOptions]](), []
        for case, seed in zip(drawn, seeds, strict=False):
            met = matching_triggers(job.patterns, features(case)) if job.patterns else []
            if self._trigger_filter.avoids(met, seed):
                self._outbox.hold(CaseAvoided(self._ref.id))
            else:
                runs.append((case, replace(options, seed=seed)))
                triggers_by_run.append(met)
        start, verdicts = time.monotonic(), dict[int, Verdict]()
        try:
            for number, verdict in self._case_runner.judge_together(self._ref, runs) if runs else ():
                (case, options), verdicts[number] = runs[number], verdict
                if is_small:
                    self._grid_budget.note(verdict.programs, has_run=not verdict.is_declined)
                if siblings:
                    siblings.learn(case, verdict)
                if not verdict.is_declined:
                    verdict = self._record(job, case, options, verdict, is_fresh=siblings is None)
                    self._trigger_filter.learn(triggers_by_run[number], failed=verdict.failure is not None)
                    self._triage(job, case, verdict)
        finally:
            self._leftovers += [case for number, (case, _) in enumerate(runs) if number not in verdicts and is_small]
        self._outbox.send_soon()
        if runs and is_small and self._case_runner.cross_checker.is_on_gpu:
            fitting = int(_BATCH_SECONDS * len(runs) / (time.monotonic() - start))
            self._batch_sizes[siblings is not None] = max(1, min(fitting, 2 * len(drawn), _MAX_BATCH))
        return [*verdicts.values()]

    def _record(
        self, job: Search, case: DrawnCase, options: CaseOptions, verdict: Verdict, *, is_fresh: bool
    ) -> Verdict:
        """Reports a case's verdict, coverage and variants, and returns the verdict that counts.

        A case is judged without waiting for the compiler, unless it fails in a new way.
        """
        op, case_runner, options = self._ref, self._case_runner, options.unlimited
        verdict = self._confirm_if_tainted(job, case, options, verdict)
        if not all(build.is_compiled for build in verdict.builds) and _is_new(job, case, verdict):
            # The cause may be that the kernel does not compile, or an autotuner would skip its config.
            after_compile = case_runner.judge(
                op, verdict.pin(case), case_runner.options(op, seed=options.seed, waits=True)
            )
            verdict = after_compile if after_compile.needs_back_end else verdict
        ran, met = verdict.pin(case), len(self._hit)
        self._outbox.hold(
            CaseJudged(op.id, bare(verdict), ran.structure(), traits=traits(ran), sizes=case.record.sizes)
        )
        if covered := case_runner.executor.coverage.pop(op, None):
            self._outbox.hold(CoverageReported(op.id, covered))
            self._hit |= covered.hit
        if verdict.status is Status.PASSED and verdict.launches and case.is_ordinary:
            if job.samples_coverage:
                self._sample_coverage(ran, options)
            if self._siblings and (len(self._hit) > met or (is_fresh and verdict.has_compiled)):
                self._siblings.adopt(case, verdict, has_new_coverage=len(self._hit) > met)
        builds = tuple(build for build in verdict.builds if build.key not in self._builds)
        if builds and not options.skip >= BACK_END_KINDS:
            self._builds = self._builds if len(self._builds) < _MAX_BUILDS else set()
            self._builds.update(build.key for build in builds)
            choices, aim = flattened(case.record.choices), case.record.sizes if case.record.is_aimed else {}
            self._outbox.hold(
                Launched(builds, ProvisionalVerdict(plain_case(ran), bare(verdict), choices, case.digest(), aim))
            )
        return verdict

    def _confirm_if_tainted(self, job: Search, case: Case, options: CaseOptions, verdict: Verdict) -> Verdict:
        """A new failure or reason from a tainted executor counts only if a new executor gives it too.

        If that does not, declining is to blame, and no case of the op is declined again.
        """
        case_runner, failure, reason = self._case_runner, verdict.failure, re.sub(r"\d+", "", verdict.reason)
        is_new = _is_new(job, case, verdict) if failure else reason not in self._seen_reasons
        if verdict.status in (Status.REFUSED, Status.NOT_CHECKED) and len(self._seen_reasons) < _MAX_REASONS:
            self._seen_reasons.add(reason)
        elif not failure:
            return verdict
        if not (is_new and verdict.is_tainted):
            return verdict
        if case_runner.executor.is_tainted:
            case_runner.executor.discard()
        case, options = verdict.pin(case), replace(options, suspects_race=failure is not None)
        for _ in range(_TAINTED_TRIES if failure else 1):
            if (again := case_runner.judge(self._ref, case, options)).status is not Status.PASSED:
                break
        if failure and failure.kind is Kind.RACE and not again.failure:
            again = case_runner.cross_checker.look_for_race(
                self._ref, plain_case(case), options, case_runner.deadline, again
            )
        if again.failure or again.status is verdict.status:
            return again
        if self._siblings:
            self._siblings = None
            self._outbox.send(Distrusted())
        return not_checked(f"it failed with {failure.kind} {UNCONFIRMED}") if failure else again

    def _sample_coverage(self, case: Case, options: CaseOptions) -> None:
        if (start := time.monotonic()) < self._next_sample:
            return
        covered = self._case_runner.cross_checker.sample_coverage(
            self._ref, plain_case(case), options, self._case_runner.deadline
        )
        if covered is not None:
            self._outbox.hold(CoverageReported(self._ref.id, covered, is_sample=True))
            self._hit |= covered.hit
        self._next_sample = start + (time.monotonic() - start) / _SAMPLE_SHARE

    def _triage(self, job: Search, case: DrawnCase, verdict: Verdict) -> None:
        """If the failure is new to the round, triages it and ends the round. Another worker may have taken it first."""
        if not verdict.failure or not _is_new(job, case, verdict):
            return
        if case.is_large and (twin := self._large.small_twin(case)):
            twin = twin.pinned_like(verdict.pin(case))
            if (smaller := self._case_runner.judge(self._ref, twin, self._case_runner.options(self._ref))).failure:
                self._triage(job, twin, smaller)
                return
        if self._outbox.ask(NewFailure(plain_case(verdict.pin(case)), verdict.failure)):
            Triage(self._case_runner, job, case, verdict, self._outbox.send).run()
        raise _RoundEnded


def _is_new(job: Search, case: Case, verdict: Verdict) -> bool:
    if verdict.failure is None:
        return False
    seen = features(verdict.pin(case))
    return not any(pattern.covers(verdict.failure.signature, seen) for pattern in job.patterns)
