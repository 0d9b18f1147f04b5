"""Shares a run's time and cases among its ops: for each its corpus files, and then one round at a time."""

import hashlib
import math
import sys
from collections.abc import Container
from dataclasses import dataclass, field

from kernelfuzz.coordinator.replays import Replays
from kernelfuzz.model.events import CaseJudged, CoverageReported, LargeStepTaken
from kernelfuzz.model.result.coverage import CoveragePoint, Trait
from kernelfuzz.model.result.finding import OpId, OpRef
from kernelfuzz.protocol.worker_messages import ROUND_CASES, Replay, Search
from kernelfuzz.util.distinct_count import DistinctCounter

#: A round's time is set so that each op gets about this many rounds, and one slow round evens out.
_TURNS = 6
#: With many ops and a short budget, rounds still get this long, so that starting them does not take all the time.
_MIN_TURN_SECONDS = 0.25
#: The op that has been charged the least time goes next. A round's seconds are divided by _NEW_CODE if it reached a new
#: line, branch or mask, or else by _NEW_VARIANT if it reached a new variant or class of input. So an op whose coverage
#: still grows gets that many times the time of one whose coverage does not.
_NEW_CODE, _NEW_VARIANT = 4, 2
#: Each op is owed this share of an even split of the budget, and that time is kept back from other ops' jobs. More
#: protects the ops that wait; less lets a slow triage finish.
_OWED_SHARE = 0.25
#: A job may take half of the time that is left and not owed. Once nothing is owed it may take at least this many
#: seconds, so that ever smaller halves do not cut short the last triages.
_LAST_SECONDS = 30.0
#: With `--cases`, one in this many is large until the op's plan is done.
_CASES_PER_LARGE = 4
#: Up to this many ops, or two for each worker, a failure is triaged at once.
_FEW_OPS = 12


@dataclass
class _Share:
    """One op's account: the work that it has left, and the time that it has had."""

    op: OpRef
    #: Cases that are neither run nor promised to a running round.
    cases: float
    replays: Replays
    #: Replays that are running, rounds that were handed out, and jobs of either kind that are running.
    replaying: int = 0
    rounds: int = 0
    running: int = 0
    seconds: float = 0.0
    #: The seconds of its jobs, each divided by that job's weight.
    charged: float = 0.0
    #: The weight that its next round to finish has earned.
    weight: int = 1
    #: Whether one of its running rounds takes coverage samples.
    is_sampled: bool = False
    #: The next step of its plan of large cases.
    large_step: int = 0
    hit: set[CoveragePoint] = field(default_factory=set)
    traits: set[Trait] = field(default_factory=set)
    variants: DistinctCounter = field(default_factory=DistinctCounter)

    @property
    def wants_work(self) -> bool:
        """A search waits for the replays, since it needs to know which findings stand."""
        return bool(self.replays.files) or (self.cases > 0 and not self.replaying)


class Scheduler:
    def __init__(self, seed: int, cases: int | None, seconds: float, workers: int) -> None:
        """`seconds` is what is left of the budget, and may be infinite."""
        self._shares: dict[OpId, _Share] = {}
        self._seed, self._cases, self._seconds, self._workers = seed, cases or math.inf, seconds, workers
        self._round_cases = min(ROUND_CASES, -(-(cases or ROUND_CASES * workers) // workers))

    def add(self, op: OpRef, replays: Replays) -> None:
        self._shares[op.id] = _Share(op, self._cases, replays)

    def drop(self, op: OpRef) -> bool:
        """Gives the op no more jobs. False if it was dropped before."""
        return self._shares.pop(op.id, None) is not None

    @property
    def unreplayed(self) -> dict[OpId, int]:
        return {op: len(share.replays.files) for op, share in self._shares.items() if share.replays.files}

    @property
    def is_crowded(self) -> bool:
        """Whether so many ops share a time budget that triage has to wait its turn."""
        return self._seconds < math.inf and len(self._shares) > max(2 * self._workers, _FEW_OPS)

    @property
    def has_tried_all(self) -> bool:
        return all(share.rounds or not share.wants_work for share in self._shares.values())

    def next_job(self, held: Container[OpId] = ()) -> Replay | Search | None:
        """A job for the op with the fewest workers, and among those the least time charged. `held` ops get none."""
        while waiting := [share for op, share in self._shares.items() if share.wants_work and op not in held]:
            share = min(waiting, key=lambda share: (share.running, share.charged))
            if job := share.replays.next_job() if share.replays.files else self._round(share):
                share.replaying += isinstance(job, Replay)
                share.running += 1
                return job
        return None

    def time_limit(self, op: OpId, left: float, least: float) -> float:
        """The seconds that a job may take, triage included, out of those `left`. `least` is what it needs.

        A job is limited only when there are more ops than workers, so that some are waiting.
        """
        if len(self._shares) <= self._workers or left == math.inf:
            return left
        # A crowded run's rounds hold no triage, and only a slow case makes one overrun.
        most = max(least, _LAST_SECONDS, self._even_split / 2) if self.is_crowded else left
        due = _OWED_SHARE * self._even_split
        owed = sum(
            max(due - other.seconds, 0) for each, other in self._shares.items() if each != op and other.cases > 0
        )
        return min(left, most, max(least if owed else _LAST_SECONDS, least, (left - owed / self._workers) / 2))

    def note(self, event: CaseJudged | CoverageReported | LargeStepTaken) -> None:
        """Raises the op's weight if the event shows new coverage, and follows its plan of large cases."""
        if (share := self._shares.get(event.op)) is None:
            return
        if isinstance(event, LargeStepTaken):
            share.large_step = max(share.large_step, event.step + 1)
            return
        points, others = len(share.hit), len(share.traits) + len(share.variants)
        if isinstance(event, CaseJudged):
            share.traits |= event.traits
        else:
            share.hit |= event.covered.hit
            for _, variant in event.covered.variants:
                share.variants.add(variant)
        if len(share.hit) > points:
            share.weight = _NEW_CODE
        elif len(share.traits) + len(share.variants) != others:
            share.weight = max(share.weight, _NEW_VARIANT)

    def finish(self, job: Replay | Search, answers: int, seconds: float) -> None:
        """Charges the job's time. `answers` counts its verdicts and errors; work that got none is handed out again."""
        if (share := self._shares.get(job.op.id)) is None:
            return
        if isinstance(job, Search):
            share.cases += job.cases - answers
            share.is_sampled &= not job.samples_coverage
        else:
            share.replaying -= 1
            share.replays.files += [] if answers else [job.path]
        share.running -= 1
        share.seconds += seconds
        share.charged += seconds / (share.weight if isinstance(job, Search) else _NEW_CODE)
        share.weight = 1

    @property
    def _even_split(self) -> float:
        return self._seconds * self._workers / len(self._shares)

    def _round(self, share: _Share) -> Search:
        op = share.op
        seed = hashlib.sha256(f"{self._seed} {op.id.name} {share.rounds}".encode()).digest()[:8]
        cases, is_timed = int(min(self._round_cases, share.cases)), share.cases == math.inf
        if is_timed:  # The round that takes coverage samples has the plan too, so that no step is taken twice.
            steps = range(0) if share.is_sampled else range(share.large_step, sys.maxsize)
        else:
            steps = range(share.large_step, share.large_step + cases // _CASES_PER_LARGE)
            share.large_step = steps.stop
        job = Search(
            op,
            int.from_bytes(seed),
            cases,
            max(_MIN_TURN_SECONDS, self._even_split / _TURNS) if len(self._shares) > 1 else math.inf,
            samples_coverage=not share.is_sampled,
            number=share.rounds,
            run_seed=self._seed,
            large_steps=steps,
            is_timed=is_timed,
            tries_first_calls=True,
        )
        share.is_sampled = True
        share.cases -= job.cases
        share.rounds += 1
        return job
