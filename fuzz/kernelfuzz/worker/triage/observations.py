"""The runs that a trigger rests on."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.dtypes import family_of
from kernelfuzz.model.trigger.features import SIZE, Aspect, Features, features, lengths
from kernelfuzz.strategies.drawn import DrawnCase, DrawnTensor, NamedSizes


class Outcome(Enum):
    FAILS = auto()
    PASSES = auto()
    #: It passed with no element to compare. That is later recorded as another outcome.
    PASSES_EMPTY = auto()
    #: It passed, but is empty, or fails once its tensors hold ordinary values.
    HIDDEN = auto()
    #: It failed in another way, which the same bug might cause, or it belongs to another finding.
    FAILS_OTHERWISE = auto()
    #: It failed with a kind that is not related.
    FAILS_UNRELATED = auto()
    #: It was not checked, or was rightly rejected.
    SAYS_NOTHING = auto()


FAILURES = (Outcome.FAILS, Outcome.FAILS_OTHERWISE, Outcome.FAILS_UNRELATED)
#: Runs a case, and answers with the case as it ran. Where it names no autotune config, the seed picks one.
RunExperiment = Callable[[Case, int], tuple[Case, Outcome]]


class ExperimentTimeUp(BaseException):
    """From a RunExperiment: the time for experiments is spent, and the trigger is to rest on those that ran."""


@dataclass(eq=False)
class Observation:
    """One run and its outcome."""

    case: Case
    features: Features
    outcome: Outcome
    #: For a neighbour of the finding's case: what a person would say was changed, where it differs, and its place in
    #: its series. A strategy may change one argument along with another.
    topic: str = ""
    aspects: frozenset[Aspect] = frozenset()
    rank: float = 0

    @property
    def names(self) -> NamedSizes:
        return self.case.record.sizes if isinstance(self.case, DrawnCase) else {}


class Observations:
    """Runs each case once, and keeps what was seen. The first observation is the finding's own case."""

    def __init__(self, case: DrawnCase, trial: RunExperiment, *, is_gradual: bool) -> None:
        self._trial, self._is_gradual = trial, is_gradual
        self._outcomes: dict[object, tuple[Case, Outcome]] = {}
        self.seen = [Observation(case, self.features_of(case), Outcome.FAILS)]
        self._is_empty = is_empty(case)

    def run(self, case: Case, seed: int = 0) -> tuple[Case, Outcome]:
        key = case.digest(), repr(case.configs), seed
        if key not in self._outcomes:
            self._outcomes[key] = self._trial(case, seed)
        return self._outcomes[key]

    def has_run(self, case: Case) -> bool:
        return (case.digest(), repr(case.configs), 0) in self._outcomes

    def record(self, case: Case, outcome: Outcome, *, was_empty: bool | None = None) -> Observation:
        """A case with an empty result passes without having met the bug, unless the finding's is empty too."""
        if outcome is Outcome.PASSES_EMPTY:
            counts = self._is_empty and not case.has_specials if was_empty is None else was_empty
            outcome = Outcome.PASSES if counts else Outcome.HIDDEN if is_empty(case) else Outcome.SAYS_NOTHING
        self.seen.append(Observation(case, self.features_of(case), outcome))
        return self.seen[-1]

    def features_of(self, case: Case) -> Features:
        """Those that a condition may name."""
        facts = features(case)
        if self._is_gradual:  # One axis at a time is halved, which says nothing about a product.
            facts[SIZE] = {name: n for item in case.tensors().items() for name, n in lengths(*item).items()}
        for label, tensor in case.tensors().items():  # Offsets and the like have no rows to speak of.
            if isinstance(tensor, DrawnTensor) and not tensor.freedom.domain and family_of(tensor.dtype) == "integer":
                own = facts[Aspect("values", label)]
                facts[Aspect("values", label)] = {n: own[n] for n in own if " row" not in n.removeprefix(label)}
        return facts


def is_empty(case: Case) -> bool:
    return any(0 in tensor.shape for tensor in case.tensors().values())
