"""Files a failure under its cause, where that takes a run in another executor. Lives in a searcher."""

import contextlib
from dataclasses import replace

from kernelfuzz.model.case import Case
from kernelfuzz.model.errors import KernelfuzzError
from kernelfuzz.model.finding import OpRef, Source
from kernelfuzz.model.reach import Reach
from kernelfuzz.model.target import DEFAULT_TARGET
from kernelfuzz.model.tensor import Tensor
from kernelfuzz.model.verdict import WRONG_NUMBERS, Check, Failure, Kind, Status, Verdict, unless_skipped
from kernelfuzz.worker.protocol import Terms
from kernelfuzz.worker.runner import OutOfTime, Runner
from kernelfuzz.worker.spawner import Spawner

#: What a wrapped offset brings about where no check inside the kernel recognises it.
_OF_AN_OVERFLOW = (
    *(*WRONG_NUMBERS, Kind.UNWRITTEN_OUTPUT, Kind.INPUT_MODIFIED, Kind.CRASH),
    *(Kind.OUT_OF_BOUNDS_READ, Kind.OUT_OF_BOUNDS_WRITE),
)
#: What the CPU may spend on interpreting a case that a GPU has judged.
_OPINION_SECONDS, _SURVEY_SECONDS = 3.0, 0.5
#: Rows that are near still have long gaps, so that a bug which needs only those is not taken for an overflow.
_NEAR_ROOM = 2**18


class Inquest:
    def __init__(self, spawner: Spawner, device: str, timeout: float) -> None:
        self.runner = Runner(spawner, device, timeout)
        #: Beside a GPU. Unless prepared, its executor starts with the first case that it is asked about.
        self._interpreter = Runner(spawner, f"cpu:{DEFAULT_TARGET}", timeout) if device.startswith("cuda") else None
        self._uninterpretable: set[OpRef] = set()

    def prepare(self, source: Source) -> None:
        self.runner.prepare(source)
        if self._interpreter:
            self._interpreter.prepare(source)

    def run(self, op: OpRef, case: Case, terms: Terms, deadline: float, timeout: float | None = None) -> Verdict:
        verdict = self.runner.run(op, case, terms, deadline, timeout)
        if (failure := verdict.failure) is None:
            return verdict
        case = verdict.pin(case)
        if failure.kind in (*WRONG_NUMBERS, Kind.RACE):
            verdict = self.look_for_race(op, case, terms, deadline, verdict)
        if case.is_far and verdict.failure and verdict.failure.kind in _OF_AN_OVERFLOW:
            near = self.runner.run(op, case.map(_drawn_together), terms, deadline, timeout)
            # The second run as it is shows that the failure does not come and go.
            if near.status is Status.PASSED and self.runner.run(op, case, terms, deadline, timeout).failure:
                return _refiled(verdict, _as_overflow(failure), terms)
        return verdict

    def survey(self, op: OpRef, case: Case, terms: Terms, deadline: float) -> Reach | None:
        """A GPU does not say which lines it ran, so the CPU interprets a case that passed there. None if it cannot."""
        cpu = self._interpreter
        if cpu is None or op in self._uninterpretable or not cpu.is_ready(op.source):
            return None
        try:
            verdict = cpu.run(op, case, Terms(terms.skip, terms.seed, seconds=_SURVEY_SECONDS), deadline)
        except KernelfuzzError:
            self._uninterpretable.add(op)
            return None
        reach = cpu.reached.pop(op, Reach())
        return Reach(reach.spots, reach.met) if reach or verdict.status is Status.PASSED else None

    def look_for_race(self, op: OpRef, case: Case, terms: Terms, deadline: float, verdict: Verdict) -> Verdict:
        """A GPU shows a race only by its results, which may well be wrong in the same way each time.

        The CPU knows who touched what, and on which line.
        """
        if self._interpreter is None or Check.BOUNDS not in verdict.checks or op in self._uninterpretable:
            return verdict
        # With its kind left in, since a race that is skipped still explains a wrong value.
        asked = Terms(terms.skip - {Kind.RACE}, terms.seed, seconds=_OPINION_SECONDS)
        opinion = None
        try:
            with contextlib.suppress(OutOfTime):
                opinion = self._interpreter.run(op, case, asked, deadline).failure
        except KernelfuzzError:
            self._uninterpretable.add(op)
        if opinion is None or opinion.kind is not Kind.RACE:
            return verdict
        if verdict.failure is None:
            return _refiled(
                verdict, replace(opinion, details=(*opinion.details, "this GPU's results were right")), terms
            )
        return _refiled(verdict, replace(opinion, reproduces=verdict.failure.reproduces), terms)


def _drawn_together(label: str, leaf: object) -> object:
    if isinstance(leaf, Tensor) and leaf.layout.is_far:
        return replace(leaf, layout=leaf.layout.drawn_together(_NEAR_ROOM))
    return leaf


def _as_overflow(symptom: Failure) -> Failure:
    details = (f"with rows that are near, it passes; as it is: {symptom.title}", *symptom.details)
    title = "it fails only where an element's offset needs more than 31 bits"
    overflow = Failure(Kind.OFFSET_OVERFLOW, title, details, symptom.site, f"{symptom.site}")
    return replace(overflow, wrong=symptom.wrong, storage=symptom.storage)


def _refiled(verdict: Verdict, failure: Failure, terms: Terms) -> Verdict:
    outcome = unless_skipped(failure, terms.skip)
    return replace(verdict, status=outcome.status, failure=outcome.failure, reason=outcome.reason)
