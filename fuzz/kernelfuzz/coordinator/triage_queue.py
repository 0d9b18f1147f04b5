"""Holds failures whose triage has to wait, and says which is next. Only a timed run of many ops has any.

A triage takes as long as thousands of cases. Done at once, the first failures would leave the other ops no time.
"""

from collections import Counter
from dataclasses import dataclass, field

from kernelfuzz.model.result.finding import Finding
from kernelfuzz.protocol.worker_messages import Search

#: In this last share of the budget, waiting failures go before any search. Before, the two get the same time.
_LAST_SHARE = 0.3
#: A triage gets its share of the time that is left, but no fewer seconds than it takes to shrink a small case.
_LEAST_SECONDS = 25.0


@dataclass(frozen=True)
class Waiting:
    job: Search
    finding: Finding
    is_likely_duplicate: bool


@dataclass
class TriageQueue:
    workers: int
    budget: float
    #: The seconds that went to triages from here, less those of searches.
    lead: float = 0.0
    _waiting: list[Waiting] = field(default_factory=list)
    #: How many triages each line, or else each function with its overloads, has had.
    _taken: Counter[object] = field(default_factory=Counter)

    def add(self, waiting: Waiting) -> None:
        self._waiting.append(waiting)

    def take(self, left: float) -> Waiting | None:
        """The failure that is likeliest to be news, and then the most harmful. None while it is the searches' turn."""
        if not self._waiting or (self.lead > 0 and left > _LAST_SHARE * self.budget):
            return None
        chosen = min(self._waiting, key=self._place)
        self._waiting = [each for each in self._waiting if each is not chosen]
        self._taken[_origin(chosen.finding)] += 1
        return chosen

    def time_limit(self, left: float) -> float:
        return min(left, max(_LEAST_SECONDS, left * self.workers / (2 * len(self._waiting) + 2)))

    def _place(self, waiting: Waiting) -> tuple[bool, int, int]:
        finding = waiting.finding
        return waiting.is_likely_duplicate, self._taken[_origin(finding)], finding.failure.kind.harm


def _origin(finding: Finding) -> object:
    return finding.failure.kind, finding.failure.site or finding.op.name.partition(".")[0].strip("_")
