"""Takes a new failure to its smallest case, confirms it, and names its trigger."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from kernelfuzz.declaration.loading import load_op
from kernelfuzz.model.case.case import Autotuning, Case
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import WRONG_NUMBERS, Depth, Failure, Status, Verdict, not_checked
from kernelfuzz.model.trigger.features import features
from kernelfuzz.protocol.dedupe import are_related
from kernelfuzz.protocol.worker_messages import Search, Shrunk
from kernelfuzz.strategies.drawn import DrawnCase, needs_its_size, plain_case
from kernelfuzz.strategies.upstream import with_free_upstream
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.client.run_case import CaseRunner
from kernelfuzz.worker.shrink.passes import run_passes
from kernelfuzz.worker.shrink.shrink_tensors import shrink_tensors
from kernelfuzz.worker.shrink.shrinker import Shrinker, is_gradual
from kernelfuzz.worker.triage.infer_trigger import name_trigger
from kernelfuzz.worker.triage.observations import ExperimentTimeUp, Outcome
from kernelfuzz.worker.triage.sequences import Sequences

#: The most that one failure gets for shrinking, and for experiments. More would give smaller cases and surer triggers,
#: but one finding must not starve the other ops of a long run.
_SHRINK_SECONDS, _EXPERIMENT_SECONDS = 180.0, 20.0
#: The share of the experiments' time after which new cases take over from the smallest case's neighbours.
_NEIGHBOUR_SHARE = 0.35
#: A case that needs its size gets this many times as long for its experiments.
_COSTLY_FACTOR = 2
#: Seconds kept back from the budget for a GPU to confirm what the CPU has shrunk.
_CONFIRM_SECONDS = 2.0
#: While a hang shrinks, this many seconds of silence count as one, or more if the op's passing cases need it. Each step
#: that hangs would otherwise cost a full timeout. The smallest case is confirmed with the full one.
_QUICK_TIMEOUT = 0.4
#: An experiment means nothing unless the case fails every time, so it must first fail _CONTROLS times. If one of those
#: runs passes, the finding is flaky, and its failure rate is measured over _RATE_RUNS.
_CONTROLS, _RATE_RUNS = 8, 20


class _CpuDisagreed(BaseException):
    """The GPU has contradicted the CPU that stood in for it."""


class Triage:
    """The triage of one failure. It reports its progress through `send`.

    On a GPU nearly every step would compile. So if the CPU fails the case in the same way, it stands in for the GPU,
    which only confirms the smallest case and the cases that are said to pass. If the GPU disagrees, all is done again
    on it.
    """

    def __init__(
        self, case_runner: CaseRunner, job: Search, case: Case, verdict: Verdict, send: Callable[[Shrunk], None]
    ) -> None:
        """`verdict` is the case's failure. Its autotune configs hold while it shrinks."""
        assert verdict.failure is not None
        self._case_runner, self._skip, self._deadline = (case_runner, case_runner.skip, case_runner.deadline)
        self._job, self._op, self._send, self._first = job, load_op(job.op), send, verdict.pin(case)
        self._failure = verdict.failure
        self._options = case_runner.options(job.op, waits=True, like=verdict.failure)
        self._waits = verdict.needs_back_end
        executor = case_runner.executor
        self._hangs = verdict.failure.kind is Kind.HANG
        quick = min(executor.timeout, max(_QUICK_TIMEOUT, 4 * executor.longest_silence.get(job.op, 0)))
        self._timeout = quick if self._hangs else None
        self._sequences = Sequences(case_runner, job.op)
        #: The cases that ran before the failure. None once they have been looked into.
        self._histories: list[list[Case]] | None = executor.histories(job.op)
        self._uses_cpu = False
        self._depth = Depth.COMPARED
        self._until = 0.0

    def run(self) -> None:
        # For the run that confirms the smallest case.
        self._case_runner.executor.prepare_successor(self._job.op.source)
        if self._first.before is not None:
            self._sequences.shrink(self._first, self._failure, self._job.seed, self._send)
            return
        if self._is_unsteady() and self._blames_other_calls(self._first):
            return
        self._uses_cpu = not self._hangs and self._fails_on_the_cpu(self._first)
        self._drop_idle_second_call()
        self._drop_idle_autotuning()
        self._drop_idle_checks()
        try:
            self._conclude(*self._shrink())
        except _CpuDisagreed:
            self._uses_cpu = False
            self._conclude(*self._shrink())

    def _is_unsteady(self) -> bool:
        """Whether the same call has had another outcome. A case that is costly to repeat is given the benefit."""
        kind = self._failure.kind
        if kind in (Kind.HANG, Kind.CRASH) or self._first.is_large:
            return False
        is_varying = kind is Kind.RACE and not self._failure.site
        return is_varying or self._run(self._first, self._deadline).status is Status.PASSED

    def _blames_other_calls(self, case: Case) -> bool:
        """Looks, once, for calls in a new process that make the case fail. If there are any, that is the finding."""
        histories, self._histories = self._histories, None
        if histories is None or self._hangs or not (found := self._sequences.find(case, histories)):
            return False
        case, verdict = found
        assert verdict.failure is not None
        self._sequences.shrink(case, verdict.failure, self._job.seed, self._send)
        return True

    def _drop_idle_second_call(self) -> None:
        """An executor tells if it is the cause, unless the case was its end."""
        if self._first.second and self._failure.kind not in (Kind.STATE, Kind.CUDA_GRAPH):
            alone = self._first.alone()
            self._first = alone if self._is_same(self._run(alone, self._deadline)) else self._first

    def _drop_idle_autotuning(self) -> None:
        """An executor tells if trial launches or an earlier call are the cause, unless the case was its end."""
        if self._first.autotuning and self._failure.kind is not Kind.AUTOTUNING:
            plain = replace(self._first, autotuning=Autotuning())
            self._first = plain if self._is_same(self._run(plain, self._deadline)) else self._first

    def _drop_idle_checks(self) -> None:
        """A large case's steps get the least depth at which the failure still shows."""
        for depth in (Depth.SAMPLED, Depth.UNCOMPARED) if self._first.is_large else ():
            self._depth = depth
            if depth.would_show(self._failure) and self._is_same(self._run(self._first, self._deadline)):
                return
        self._depth = Depth.COMPARED

    def _fails_on_the_cpu(self, case: Case) -> bool:
        verdict = self._case_runner.interpret(self._job.op, plain_case(case), self._options, self._deadline)
        return verdict is not None and self._is_same(verdict)

    def _shrink(self) -> tuple[Case, bool]:
        """The smallest case, and whether shrinking ran to its end."""
        # A result from the quick timeout or from the CPU must be confirmed, so time is kept back for that.
        reserve = self._case_runner.executor.timeout + 1.5 if self._hangs else _CONFIRM_SECONDS * self._uses_cpu
        self._until = min(time.monotonic() + _SHRINK_SECONDS, self._deadline - reserve)
        shrinker = Shrinker(self._first, self._failure, self._shrink_step, self._improved)
        try:
            run_passes(self._op, self._skip, self._job.seed, shrinker)
            case = with_free_upstream(shrinker.best, self._op.upstream_layouts)
            shrink_tensors(case, shrinker.still_fails, with_values=not needs_its_size(case))
        except OutOfTime:
            return shrinker.best, False
        return shrinker.best, True

    def _conclude(self, best: Case, finished: bool) -> None:
        """Confirms the failure, and finds its trigger.

        The smallest case must fail in a new executor, as in a replay. If it does not, and needs no other calls either,
        the first case is tried. If that does not fail there, the finding is flaky.
        """
        for case in (best, self._first):
            self._case_runner.executor.prepare_successor(self._job.op.source)
            self._case_runner.executor.discard()
            verdict = self._case_runner.attempt(self._job.op, plain_case(case), self._options, self._deadline)
            if self._is_same(verdict) and verdict.failure:
                is_smallest, case = finished and case is best, verdict.pin(case)
                shrunk = Shrunk(plain_case(case), verdict.failure, is_smallest)
                break
            if self._blames_other_calls(self._first):
                return
            if self._uses_cpu:
                raise _CpuDisagreed
        else:
            case, shrunk = self._first, Shrunk(plain_case(self._first), self._failure, flaky=True)
        self._send(shrunk)
        self._until = time.monotonic() + _EXPERIMENT_SECONDS * (_COSTLY_FACTOR if needs_its_size(case) else 1)
        shrunk = self._check_flakiness(shrunk)
        if (shrunk.flaky or self._differs_from_itself(case)) and self._blames_other_calls(case):
            return
        if not shrunk.flaky and isinstance(case, DrawnCase):
            now = time.monotonic()
            pressed_from = now + _NEIGHBOUR_SHARE * (min(self._until, self._deadline) - now)
            trigger = name_trigger(
                *(self._op, self._skip, case, self._trial, self._confirm_pass),
                seed=self._job.seed,
                earlier=[trigger for pattern in self._job.patterns for trigger in pattern.triggers],
                is_gradual=is_gradual(case, shrunk.failure),
                is_pressed=lambda: time.monotonic() > pressed_from,
            )
            shrunk = replace(shrunk, trigger=trigger)
        self._send(shrunk)

    def _differs_from_itself(self, case: Case) -> bool:
        """Without a reference, a contiguous case is compared with an earlier call on the very same inputs."""
        is_plain = not any(tensor.layout.transforms() for tensor in case.tensors().values())
        return is_plain and self._failure.kind in WRONG_NUMBERS and not (self._op.has_reference or self._op.check)

    def _confirm_pass(self, case: Case) -> None:
        if self._uses_cpu and self._run(case, self._deadline, is_final=True).status is not Status.PASSED:
            raise _CpuDisagreed

    def _is_same(self, verdict: Verdict) -> bool:
        return verdict.failure is not None and verdict.failure.signature == self._failure.signature

    def _is_explained(self, case: Case) -> bool:
        """Whether an earlier finding with the same signature matches the case, whose failure then says nothing new."""
        patterns = [pattern for pattern in self._job.patterns if self._failure.signature in pattern.signatures]
        return bool(patterns) and any(pattern.covers(self._failure.signature, features(case)) for pattern in patterns)

    def _run(self, case: Case, deadline: float, seed: int = 0, *, is_final: bool = False) -> Verdict:
        options = replace(self._options, seed=seed, waits=self._options.waits and self._waits, depth=self._depth)
        case = plain_case(case)
        if (
            self._uses_cpu
            and not is_final
            and (verdict := self._case_runner.interpret(self._job.op, case, options, deadline))
        ):
            return verdict
        try:
            return self._case_runner.attempt(self._job.op, case, options, deadline, self._timeout)
        except DeclarationError:
            return not_checked("")  # The search reports it, should it draw such a case.

    def _shrink_step(self, candidate: Case) -> tuple[Case, Failure | None]:
        candidate = candidate.pinned_like(self._first)
        if self._is_explained(candidate):
            return candidate, None
        verdict = self._run(candidate, self._until)
        ran = verdict.pin(candidate).pinned_like(self._first)
        return ran, None if (ran.upstream or verdict.filled) and self._is_explained(ran) else verdict.failure

    def _improved(self, smaller: Case, failure: Failure) -> None:
        if not (self._hangs or self._uses_cpu):
            self._send(Shrunk(plain_case(smaller), failure))

    def _check_flakiness(self, shrunk: Shrunk) -> Shrunk:
        """Repeats the case, and flags it as flaky if it ever passes.

        A case that ends its executor costs a new one each time, so the controls get a fifth of the time at most.
        """
        outcomes, until = [True, *([False] if shrunk.flaky else [])], time.monotonic() + _EXPERIMENT_SECONDS / 5
        with contextlib.suppress(OutOfTime):
            while time.monotonic() < (until if all(outcomes) else self._until):
                if len(outcomes) >= (_CONTROLS if all(outcomes) else _RATE_RUNS):
                    break
                verdict = self._run(shrunk.case, self._deadline, is_final=True)
                outcomes.append(verdict.status is not Status.PASSED)
        if all(outcomes):
            return shrunk
        return replace(shrunk, flaky=True, failure=replace(shrunk.failure, reproduces=(sum(outcomes), len(outcomes))))

    def _trial(self, case: Case, seed: int) -> tuple[Case, Outcome]:
        """Runs one experiment. Returns the case as it ran, and what its verdict says about this failure."""
        if time.monotonic() > self._until:
            raise ExperimentTimeUp
        if self._is_explained(case):
            return case, Outcome.FAILS_OTHERWISE
        verdict = self._run(case, self._deadline, seed)
        kind, ran = self._failure.kind, verdict.pin(case)
        if self._is_same(verdict):
            return ran, Outcome.FAILS_OTHERWISE if self._is_explained(ran) else Outcome.FAILS
        if verdict.failure:
            return ran, Outcome.FAILS_OTHERWISE if are_related(verdict.failure.kind, kind) else Outcome.FAILS_UNRELATED
        if verdict.status is not Status.PASSED or not verdict.depth.would_show(self._failure):
            return ran, Outcome.SAYS_NOTHING
        if verdict.compared or verdict.depth is not Depth.COMPARED or kind is Kind.ACCEPTED_INVALID:
            return ran, Outcome.PASSES
        return ran, Outcome.SAYS_NOTHING if verdict.is_rejection else Outcome.PASSES_EMPTY
