"""Keeps out the siblings that are likely to miss, which is to need a variant that has not been compiled."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from random import Random

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.verdict import Status, Verdict
from kernelfuzz.worker.variants.compile_model import CompileModel
from kernelfuzz.worker.variants.selectors import Aspect, Selector

#: A scout's verdict on a case, or None if it has none.
AskScout = Callable[[Case], Verdict | None]

#: Where a new variant takes more seconds than this, the scout is asked about every sibling. Elsewhere it is asked if a
#: sibling is expected to compile for longer than the scout takes.
_ALWAYS_ASKED, _SCOUT_SECONDS = 1.0, 0.0015
#: While misses are within their part of the budget, a new size is also taken if each of its
#: changes is less likely than this to miss, and risks less than these seconds. Any new size misses now and then, as
#: when a product of sizes becomes a multiple of 16, and the search needs new sizes.
_BOLD_CHANCE, _BOLD_SECONDS = 0.29, 0.15


class Forecast(Enum):
    #: The sibling is to run: the scout has seen only known variants, or was not asked.
    SCOUTED = auto()
    UNSCOUTED = auto()
    #: It is not: the scout has seen a new variant, or it is too likely to need one.
    MISS = auto()
    RISKY = auto()


class MissFilter:
    def __init__(self, compile_model: CompileModel, ask_scout: AskScout) -> None:
        self.may_miss = False
        self._model, self._ask_scout = compile_model, ask_scout
        #: The variants of the cases that have run, as the scout names them.
        self._known = set[str]()
        #: The siblings that the scout has let through, and the signs that it does not see all.
        self._passed = self._wrong = 0

    def note_run(self, case: Case, verdict: Verdict) -> None:
        """For a case that has compiled, or that siblings will be drawn from."""
        if scouted := self._ask_scout(verdict.pin(case)):
            self._known |= scouted.variants
            self._wrong += not self._passed and scouted.launches < verdict.launches

    def note_scouted(self, *, has_missed: bool) -> None:
        self._passed, self._wrong = self._passed + 1, self._wrong + has_missed

    def forecast(self, case: Case, changed: Sequence[Selector], allowed: float, random: Random) -> Forecast:
        """A sibling may be expected to compile for `allowed` seconds. A dearer one is taken by lot."""
        model, taken = self._model, Forecast.UNSCOUTED
        expected = model.expected_seconds(changed)
        if self._known:
            if model.seconds < _ALWAYS_ASKED and expected < _SCOUT_SECONDS:
                return taken
            scouted = self._ask_scout(case)
            if scouted and (new := scouted.variants - self._known):
                model.note_changes(changed, model.seconds * len(new) / len(scouted.variants))
                return Forecast.MISS
            if scouted and scouted.status is Status.PASSED:
                expected, taken = expected * min(self._wrong / (self._passed + 1), 1), Forecast.SCOUTED
        is_taken = random.random() * expected <= allowed or (self.may_miss and self._is_worth_a_miss(changed))
        return taken if is_taken else Forecast.RISKY

    def _is_worth_a_miss(self, changed: Sequence[Selector]) -> bool:
        chance = max(map(self._model.chance, changed), default=0)
        is_resized = any(selector.aspect is Aspect.NUMBER for selector in changed)
        return is_resized and chance < _BOLD_CHANCE and chance * self._model.seconds < _BOLD_SECONDS
