"""Decides whether a worker's next cases are fresh ones or siblings, by a budget for compiling.

It goes by what the executor says that each case has cost, and reads no clock.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from random import Random

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Verdict
from kernelfuzz.strategies.drawn import DrawnCase
from kernelfuzz.worker.variants.compile_model import CompileModel
from kernelfuzz.worker.variants.miss_filter import AskScout, MissFilter
from kernelfuzz.worker.variants.selectors import selectors
from kernelfuzz.worker.variants.siblings import Member, Sibling, Siblings

#: The budget starts with this many seconds, and never holds more. Most bugs show within the first fresh cases.
_OPENING_SECONDS = 2.0
#: It grows by this much for each second that a case runs. More reaches more variants, and checks fewer cases.
_SHARE = 0.8
#: Past this many fresh cases that compiled, most values and pairs have had their turn. The share then falls with the
#: root of their number, to no less than this.
_MANY, _LEAST_SHARE = 200, 0.25
#: Siblings take risks until their misses have compiled for this share of the time that fresh cases have. Past the
#: second, a fresh case comes whatever the budget, so that misses cannot keep the search near its first cases.
_MISS_SHARE, _MOST_MISSES = 0.4, 2.0
#: The surroundings of a case that reached a new line, branch or mask are the least explored, so its family gets this
#: many times as much time as another.
_NEW_COVERAGE = 4
#: A fresh case is the most novel of several: one for each `_CANDIDATE_SECONDS` that it is likely to compile for.
_CANDIDATE_SECONDS, _MAX_CANDIDATES = 0.04, 32
#: It is not worth compiling the kernels of a case side by side if they take less than this between them.
_LONG_SECONDS = 0.8
#: A batch has as many cases as take about this long, up to what a GPU's executor has staging room for. A larger batch
#: waits for the GPU less often, but has more cases to run again if it dies.
_BATCH_SECONDS, _MAX_BATCH = 0.15, 32


class Planner:
    def __init__(
        self, op: Op, skip: frozenset[Kind], ask_scout: AskScout = lambda case: None, *, batches_fresh: bool
    ) -> None:
        self._compile_model = CompileModel()
        self._miss_filter = MissFilter(self._compile_model, ask_scout)
        self.siblings = Siblings(op, skip, self._compile_model, self._miss_filter)
        self._budget, self._is_opening = _OPENING_SECONDS, True
        self._has_siblings, self._compiled_cases = False, 0
        #: The seconds for which each sort of case has compiled since the opening.
        self._fresh_compiled, self._missed = -_OPENING_SECONDS, 0.0
        self._most_fresh = _MAX_BATCH if batches_fresh else 1
        #: What a fresh case has lately cost in all, and in compiling.
        self._fresh_seconds, self._fresh_compile_seconds = _BATCH_SECONDS, 0.0

    @property
    def may_compile_long(self) -> bool:
        """Whether a fresh case may have several slow kernels."""
        return not 0 < self._compile_model.seconds < _LONG_SECONDS

    def next_batch(
        self, fresh: Iterator[DrawnCase], random: Random, seconds_left: float | None, is_late: Callable[[], bool] = bool
    ) -> list[Member]:
        """Empty once `fresh` is. Without `seconds_left` the cases are those of `fresh`, in their order."""
        candidates, self._has_siblings = 1, seconds_left is not None
        if seconds_left is not None:
            is_affordable = self._budget > 0 or self._missed > _MOST_MISSES * self._fresh_compiled
            self._miss_filter.may_miss = self._missed < _MISS_SHARE * self._fresh_compiled
            if not (is_affordable and seconds_left > 2 * self._compile_model.seconds) and (
                siblings := self.siblings.draw(_MAX_BATCH, _BATCH_SECONDS, random, is_late)
            ):
                return [*siblings]
            if not self._is_opening:
                candidates = min(int(self._fresh_compile_seconds / _CANDIDATE_SECONDS), _MAX_CANDIDATES) or 1
        count = min(int(_BATCH_SECONDS / self._fresh_seconds), self._most_fresh) or 1
        drawn = [Member(case, selectors(case)) for case in itertools.islice(fresh, max(count, candidates))]
        if len(drawn) > count:
            drawn.sort(key=lambda member: self._compile_model.novelty(member.selectors), reverse=True)
        return drawn[:count]

    def note_avoided(self, member: Member) -> None:
        """For a case that was not run, since a finding says that it would fail."""
        if isinstance(member, Sibling):
            member.family.failures += 1
        else:
            self._compile_model.cover(member.selectors)

    def learn(self, member: Member, verdict: Verdict, *, has_new_coverage: bool) -> None:
        cost = verdict.cost
        share = max(_SHARE * math.sqrt(_MANY / max(self._compiled_cases, _MANY)), _LEAST_SHARE)
        self._budget = min(self._budget + share * cost.seconds * (not self._is_opening), _OPENING_SECONDS)
        self._budget -= cost.compile_seconds
        self._is_opening &= self._budget > 0
        if isinstance(member, Sibling):
            self._missed += cost.compile_seconds
            self.siblings.learn(member, verdict)
        else:
            self._fresh_compiled += cost.compile_seconds
            self._fresh_seconds += (max(cost.seconds + cost.compile_seconds, 1e-3) - self._fresh_seconds) / 4
            if cost.compile_seconds:
                self._compiled_cases += 1
                self._compile_model.learn_from_fresh(member.selectors, verdict)
            self._fresh_compile_seconds += (cost.compile_seconds - self._fresh_compile_seconds) / 4
            if self._compile_model.seconds > _CANDIDATE_SECONDS:
                self._compile_model.cover(member.selectors)
        if not self._has_siblings:
            return
        if has_new_coverage:
            self.siblings.adopt(member, verdict, _NEW_COVERAGE)
        elif cost.compile_seconds and not isinstance(member, Sibling):
            self.siblings.adopt(member, verdict)
