"""Keeps a search out of the inputs that are known to fail, so that one bug does not eat the budget."""

import random
from collections import Counter
from collections.abc import Sequence

from kernelfuzz.model.trigger.features import Features
from kernelfuzz.model.trigger.trigger import Trigger
from kernelfuzz.protocol.dedupe import FailurePattern

#: The largest share of a trigger's cases that is skipped. The rest run, since another bug may show only on them.
_MOST_SKIPPED = 0.9


class TriggerFilter:
    """Skips cases that meet a finding's trigger.

    A trigger says what a failure needs, not what is enough. So its cases are skipped in proportion to how often they
    have failed.
    """

    def __init__(self) -> None:
        self._runs: Counter[Trigger] = Counter()
        self._failures: Counter[Trigger] = Counter()

    def avoids(self, met: Sequence[Trigger], seed: int) -> bool:
        chance = max(((self._failures[trigger] + 1) / (self._runs[trigger] + 1) for trigger in met), default=0)
        return chance > 0 and random.Random(f"steer {seed}").random() < _MOST_SKIPPED * chance

    def learn(self, met: Sequence[Trigger], *, failed: bool) -> None:
        self._runs.update(met)
        self._failures.update(met if failed else ())


def matching_triggers(patterns: Sequence[FailurePattern], features: Features) -> list[Trigger]:
    """The triggers that a case meets. One that every case meets is left out, as skipping by it would gain nothing."""
    triggers = (
        trigger for pattern in patterns for trigger in pattern.triggers if any(need.forms for need in trigger.needs)
    )
    return [trigger for trigger in triggers if trigger.is_met(features)]
