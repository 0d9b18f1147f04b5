"""Finds the calls that a failure needs before it, and shrinks that sequence. Each run is in a new process."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from kernelfuzz.declaration.loading import load_op
from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import AnyCase, Autotuning, Case, Recipe
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.model.result.finding import OpRef
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure, Status, Verdict, not_checked
from kernelfuzz.protocol.worker_messages import Shrunk
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.client.run_case import CaseRunner
from kernelfuzz.worker.shrink.passes import run_passes
from kernelfuzz.worker.shrink.shrink_tensors import shrink_tensors
from kernelfuzz.worker.shrink.shrinker import Shrinker

Before = tuple[Case | None, ...]

#: A sequence must fail, and its control pass, this many times each. A race seldom keeps that up by chance.
_TURNS = 4
#: The same call is made this often before the case, for state that takes a few calls to build up.
_REPEATS = 16
#: The most that each call of a sequence gets for shrinking, and the seconds kept back to confirm the outcome.
_SHRINK_SECONDS, _CONFIRM_SECONDS = 15.0, 3.0


@dataclass(frozen=True)
class Sequences:
    _case_runner: CaseRunner
    _ref: OpRef
    #: Whether the CPU stands in for a GPU.
    uses_cpu: bool = False

    @property
    def _op(self) -> Op:
        return load_op(self._ref)

    def run(self, case: Case, deadline: float | None = None) -> Verdict:
        runner, case = self._case_runner, plain_case(case)
        arguments = self._ref, case, runner.options(self._ref), deadline or runner.deadline
        try:
            return (runner.interpret(*arguments) or not_checked("")) if self.uses_cpu else runner.attempt(*arguments)
        except DeclarationError:
            return not_checked("")  # The search reports it, should it draw such a case.

    def find(self, case: AnyCase, histories: Sequence[Sequence[Case]]) -> tuple[AnyCase, Verdict] | None:
        """The case with the fewest calls before it that make it fail, and its verdict. None if there are none.

        A GPU's processes are slow to start, so the CPU looks first, and the GPU need only agree.
        """
        if case.is_large or Kind.STATE in self._case_runner.options(self._ref).skip:
            return None
        case = replace(case.alone(), autotuning=Autotuning())
        self._case_runner.executor.prepare_successor(self._ref.source)
        if self._case_runner.is_on_gpu:
            on_cpu = replace(self, uses_cpu=True)
            found = on_cpu._suspect(case, histories)
            if found and on_cpu._confirmed(found, 1) and (confirmed := self._confirmed(found, 1)):
                return confirmed
        found = self._suspect(case, histories)
        return self._confirmed(found, _TURNS) if found else None

    def _suspect(self, case: AnyCase, histories: Sequence[Sequence[Case]]) -> AnyCase | None:
        def fails(before: Before) -> bool:
            return self.run(replace(case, before=before)).failure is not None

        if (alone := self.run(replace(case, before=()))).status not in (Status.PASSED, Status.FAILED):
            return None
        before = () if alone.failure else next(filter(fails, self._candidates(case, histories)), None)
        return None if before is None else replace(case, before=_fewest(before, fails))

    def _confirmed(self, case: AnyCase, turns: int) -> tuple[AnyCase, Verdict] | None:
        verdict = not_checked("")
        for _ in range(turns):
            if (verdict := self._unless_alone(case)).failure is None:
                return None
        return verdict.pin(case), verdict

    def shrink(self, case: Case, failure: Failure, seed: int, send: Callable[[Shrunk], None]) -> None:
        """If the CPU fails the sequence too, it stands in for a GPU."""
        send(Shrunk(plain_case(case), failure))
        runner = self._case_runner
        on_cpu = replace(self, uses_cpu=True)
        quickest = on_cpu if on_cpu.run(case).failure else self
        best, is_finished = case, True
        for place in (None, *(place for place, earlier in enumerate(case.before or ()) if earlier)):
            best, has_ended = quickest._shrink_call(best, place, failure, seed)
            is_finished &= has_ended or time.monotonic() < runner.deadline - _CONFIRM_SECONDS
        if smallest := (verdict := self._unless_alone(best)).failure:
            send(Shrunk(plain_case(verdict.pin(best)), smallest, is_finished))

    def _shrink_call(self, case: Case, place: int | None, failure: Failure, seed: int) -> tuple[Case, bool]:
        """Shrinks the call at this place before the case, or the case itself. Also says if that came to its end."""
        until = min(time.monotonic() + _SHRINK_SECONDS, self._case_runner.deadline - _CONFIRM_SECONDS)
        before = case.before or ()

        def whole(part: Case) -> Case:
            if place is None:
                return part.pinned_like(case)
            return replace(case, before=(*before[:place], as_saved(part), *before[place + 1 :]))

        def step(part: Case) -> tuple[Case, Failure | None]:
            verdict = self._unless_alone(whole(part), until)
            return verdict.pin(whole(part)) if place is None else part, verdict.failure

        shrinker = Shrinker(case if place is None else before[place] or case, failure, step, lambda *_: None)
        try:
            run_passes(self._op, self._case_runner.skip, seed, shrinker)
            shrink_tensors(shrinker.best, shrinker.still_fails)
        except OutOfTime:
            return whole(shrinker.best), False
        return whole(shrinker.best), True

    def _unless_alone(self, case: Case, deadline: float | None = None) -> Verdict:
        """The sequence's verdict, if a failure is gone without the earlier calls, or for a first call, after one."""
        run = partial(self.run, deadline=deadline)
        verdict = run(case)
        if verdict.failure and run(replace(case, before=() if case.before else (None,))).status is not Status.PASSED:
            return not_checked("")
        return verdict

    def _candidates(self, case: Case, histories: Sequence[Sequence[Case]]) -> Iterator[Before]:
        """In a GPU's batch, the cases after this one have run before its later calls."""
        yield (None,)
        digest, first = replace(case, upstream={}).digest(), () if self._op.has_reference or self._op.check else (None,)
        for history in histories:
            own = next((n for n, each in enumerate(history) if each.alone().digest() == digest), len(history))
            for cases in filter(None, [history[:own], history if own + 1 < len(history) else ()]):
                yield (*first, *map(as_saved, cases))
        yield (None,) * _REPEATS


def as_saved(case: Case) -> Case:
    """An earlier call with nothing that a corpus file would not hold."""
    return replace(
        plain_case(case.alone()), recipe=Recipe(), stale=None, autotuning=Autotuning(), picks_autotuning=False
    )


def _fewest(before: Before, fails: Callable[[Before], bool]) -> Before:
    """Leaves out ever shorter runs of calls, until none can be spared."""
    width = len(before) // 2
    while width:
        start = 0
        while start < len(before):
            if (fewer := (*before[:start], *before[start + width :])) and fails(fewer):
                before = fewer
            else:
                start += width
        width = min((width + 1) // 2, len(before) // 2) if width > 1 else 0
    return before
