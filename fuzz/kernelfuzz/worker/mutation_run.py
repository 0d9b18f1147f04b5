"""Finds an op's mutants, and searches for a case that kills one."""

import contextlib
import functools
import itertools
import math
import operator
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from random import Random

from kernelfuzz.declaration.loading import load_op
from kernelfuzz.model.errors import CannotCheck
from kernelfuzz.model.events import CaseJudged, CoverageReported, LargeStepTaken, MutantJudged, MutantsMade
from kernelfuzz.model.mutant import MutantStatus
from kernelfuzz.model.result.coverage import Coverage, CoveragePoint, PointKind
from kernelfuzz.model.result.finding import OpRef
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Status
from kernelfuzz.mutation.sources import mutants_of
from kernelfuzz.protocol.worker_messages import ROUND_CASES, ListMutants, NewFailure, RunMutant, Search
from kernelfuzz.util.stack_frames import shown
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.client.outbox import Outbox
from kernelfuzz.worker.client.run_case import BACK_END_KINDS, CaseRunner
from kernelfuzz.worker.fuzz_loop import FuzzLoop
from kernelfuzz.worker.generate.fresh import fresh_cases

#: An op's kernels are those that this many of its cases launch, or as many as run in the time for one mutant. More
#: cases would find kernels that are rarely launched, and delay the first mutant.
_LISTING_CASES = 150
#: A failure may come and go. So the real op must pass this many times, and the mutant gets as many tries to fail.
_TRIES = 5

#: Makes a runner that sends its messages to the given function.
NewRunner = Callable[[Callable[[object], None]], CaseRunner]


def list_mutants(job: ListMutants, case_runner: CaseRunner) -> MutantsMade:
    """The runner's executors must have imported no other op."""
    op, executor, passed, kinds = job.op, case_runner.executor, 0, set[Kind]()
    executor.wait_until_ready(op)
    until, functions = time.monotonic() + job.seconds, set[tuple[str, int]]()
    drawn = itertools.islice(fresh_cases(load_op(op), case_runner.skip, job.seed), _LISTING_CASES)
    for seed, case in enumerate(drawn):
        verdict = case_runner.judge(op, case, case_runner.options(op, seed=seed))
        passed += verdict.status is Status.PASSED
        kinds |= {verdict.failure.kind} if verdict.failure else set()
        functions |= executor.functions_read()
        if passed and functions and time.monotonic() > until:
            break
    if not passed:
        raise CannotCheck("no case passes as it is, so none could tell a mutant from it. Fuzz it to see why.")
    if not functions:
        raise CannotCheck("it launched no Triton kernel of yours, so there is nothing to mutate")
    found = (mutants_of(file, shown((file, line)).rpartition(":")[0], line) for file, line in sorted(functions))
    mutants = [*itertools.chain(*found)]
    taken = sorted(Random(job.seed).sample(range(len(mutants)), min(job.limit or len(mutants), len(mutants))))
    return MutantsMade(op.id, tuple(mutants[number] for number in taken), tuple(sorted(kinds)))


def run_mutant(job: RunMutant, original: CaseRunner, new_runner: NewRunner) -> MutantJudged:
    """Searches against the mutant as a real run would. A failure kills it only if the real op passes that case.

    The executors of `new_runner` must not have imported the op.
    """
    op = replace(job.op, source=replace(job.op.source, mutant=job.mutant))
    new_failures, statuses, launch_coverage = list[NewFailure](), list[Status](), list[Coverage]()
    steps = list[LargeStepTaken]()

    def read(messages: list[object]) -> None:
        new_failures.extend(message for message in messages if isinstance(message, NewFailure))
        launch_coverage.extend(message.covered for message in messages if isinstance(message, CoverageReported))
        steps.extend(message for message in messages if isinstance(message, LargeStepTaken))
        statuses.extend(message.verdict.status for message in messages if isinstance(message, CaseJudged))

    def judged(status: MutantStatus, kind: Kind | None = None, reason: str = "") -> MutantJudged:
        return MutantJudged(op.id, job.mutant, status, kind, time.monotonic() - start, len(statuses), reason)

    outbox, reason = Outbox(read, lambda: False, lambda: False), ""
    with contextlib.closing(runner := new_runner(outbox.send)):
        original.executor.discard()
        original.executor.prepare(job.op.source)
        runner.executor.prepare_successor(op.source)
        runner.executor.wait_until_ready(op)
        start, loop = time.monotonic(), FuzzLoop(op, runner, outbox)
        runner.deadline = start + job.seconds
        try:
            for turn in itertools.count():
                search = Search(op, job.seed + turn, ROUND_CASES, math.inf, number=turn, run_seed=job.seed)
                loop.search(replace(search, large_steps=range(len(steps), sys.maxsize), is_timed=True))
                while new_failures:
                    if isinstance(outcome := _confirm(new_failures.pop(), op, job.op, runner, original), Kind):
                        return judged(
                            MutantStatus.REJECTED if outcome is Kind.COMPILE_ERROR else MutantStatus.KILLED, outcome
                        )
                    reason = outcome or reason
        except OutOfTime:
            outbox.send()
        except CannotCheck as error:
            return judged(MutantStatus.NOT_CHECKED, reason=str(error))
    if Status.PASSED not in statuses:
        return judged(MutantStatus.NOT_CHECKED, reason=reason or "no case passed or failed in the time")
    covered, line = (
        functools.reduce(operator.or_, launch_coverage, Coverage()),
        CoveragePoint(job.mutant.shown, job.mutant.line, PointKind.RUNS),
    )
    return judged(
        MutantStatus.SURVIVED, reason=reason or ("its line never ran" if line in covered.points - covered.hit else "")
    )


def _confirm(
    new_failure: NewFailure, mutated: OpRef, op: OpRef, runner: CaseRunner, original: CaseRunner
) -> Kind | str:
    """The kind of failure that kills the mutant, or the reason why this one does not.

    The mutant and the real op both run in new executors, since a bug may depend on the calls before it.
    """
    options = original.options(op, like=new_failure.failure)
    for _ in range(_TRIES):
        if (verdict := original.judge(op, new_failure.case, options)).status is not Status.PASSED:
            original.executor.discard()
            return (
                f"the op fails with {verdict.failure.kind} as it is, which may hide a mutant" if verdict.failure else ""
            )
    runner.executor.discard()
    options = replace(options, waits=new_failure.failure.kind in BACK_END_KINDS)
    for _ in range(_TRIES):
        if failure := runner.attempt(mutated, new_failure.case, options, math.inf).failure:
            return failure.kind
    original.executor.discard()
    return f"a case failed with {new_failure.failure.kind} only after others had run, as the op itself may"
