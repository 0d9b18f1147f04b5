"""Draws siblings: cases that are likely to reuse the variants of one that has run, so that a compile serves many.

A sibling is drawn by the op's own strategies, from the choices of that case with some of them changed.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from random import Random

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import Configs
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import WRONG_NUMBERS, Verdict
from kernelfuzz.strategies.drawn import DrawnCase, DrawnTensor
from kernelfuzz.strategies.hypothesis.provider import Address, Chooser, Variation
from kernelfuzz.worker.generate.fresh import draw_case
from kernelfuzz.worker.variants.compile_model import CompileModel
from kernelfuzz.worker.variants.miss_filter import Forecast, MissFilter
from kernelfuzz.worker.variants.one_tensor import free_tensors, with_one_redrawn
from kernelfuzz.worker.variants.selectors import Selector, Selectors, changes, selectors

#: The families that are kept for an op, the latest members of each that siblings are drawn from, and the members that
#: each remembers. More would give more variety, and hold more in memory.
_MAX_FAMILIES, _MAX_MODELS, _MAX_MEMBERS = 32, 8, 4096
#: A family is dropped once this many more of its latest members have not passed than have.
_MAX_FAILURES = 12
#: It is also dropped once it has wasted more whole draws than it has had members, by as many as take half the time of
#: a new variant, within these limits. A whole draw is taken to last `_DRAW_SECONDS`.
_MIN_WASTE, _MAX_WASTE, _DRAW_SECONDS = 4, 100, 0.0015
#: Until then, each wasted draw counts against its share of the time as this many draws more than the last, so
#: that families with more to give go first.
_WASTE_PENALTY = 12
#: A sibling that compiles for less than this share of a new variant's time has found its variants in a cache.
_MISS_SHARE = 0.15
#: No case counts as quicker than this.
_LEAST_SECONDS = 1e-4
#: A sibling may be expected to compile for this share of the time that a case runs.
_RISK = 0.1
#: On top of that, a family that is about to be dropped may risk up to this share of a new variant's time.
_LAST_RISK = 0.2
#: The chance of a change that has never needed another variant: that a choice is drawn again, a group within its
#: class, and a group freely. It falls each time that one does.
_LOOSE, _VARIED, _LOOSE_GROUP = 0.5, 0.9, 0.2
#: A whole draw that changes no size is given one such change, with this many times the chance of the safest.
_RESIZED = 4
#: Where a case runs for less than this, a whole draw is a good part of its cost. It is then followed by up to
#: `_MOST_QUICK` quick draws, in which one tensor is drawn again.
_QUICK_BELOW, _MOST_QUICK = 0.064, 16
#: The chance that a member's tensor gets no more quick draws once one has found no new layout.
_GIVE_UP = 0.12
#: The first so many quick draws, and one in so many later, are compared with a whole draw from the same choices.
_AUDITS, _AUDIT_EVERY = 16, 64

#: An address, and whether what is there is drawn again freely.
Change = tuple[Address, bool]


@dataclass(eq=False)
class Member:
    """A case, with what is needed to draw its siblings."""

    case: DrawnCase
    selectors: Selectors

    @cached_property
    def possible_changes(self) -> list[tuple[Change, float]]:
        found: list[tuple[Change, float]] = []
        for address, choice in self.case.record.choices.items():
            if choice.group is None:
                found.append(((address, True), _LOOSE))
            elif choice.group.address == address:
                found += [((address, False), _VARIED)] if choice.group.can_vary else []
                found += [((address, True), _LOOSE_GROUP)] if choice.group.classify else []
        return found

    @cached_property
    def size_changes(self) -> list[Change]:
        """Those that give an axis another length in the same class."""
        groups = (choice.group for choice in self.case.record.choices.values() if choice.group)
        resizing = (group for group in groups if isinstance(group.classified()[1], int))
        return [*{(group.address, False): None for group in resizing}]

    @cached_property
    def free_tensors(self) -> list[tuple[str, DrawnTensor]]:
        return free_tensors(self.case)


@dataclass(eq=False)
class Family:
    """A case that has run, and its siblings."""

    models: deque[Member]
    #: The autotune configs of the first member. Siblings keep them, since another config is another variant.
    configs: Configs
    #: A family's share of the time goes by its weight.
    weight: int
    #: What one member has lately taken to run, and what all have.
    case_seconds: float
    seconds: float = 0.0
    #: The keys of its members, and of the draws that are known to miss.
    members: set[object] = field(default_factory=set)
    #: The whole draws that were rejected or repeated a member, less one for each member since.
    waste: int = 0
    failures: int = 0
    #: The quick draws that come before the next whole one.
    quick_draws: int = 0

    def remember(self, key: object) -> None:
        self.members = self.members if len(self.members) < _MAX_MEMBERS else set()
        self.members.add(key)


@dataclass(eq=False)
class Sibling(Member):
    family: Family
    changed: Sequence[Selector]
    #: None after a quick draw.
    changes: Sequence[Change] | None
    is_scouted: bool


class Siblings:
    def __init__(self, op: Op, skip: frozenset[Kind], compile_model: CompileModel, miss_filter: MissFilter) -> None:
        self.families: list[Family] = []
        self._op, self._skip, self._compile_model, self._miss_filter = op, skip, compile_model, miss_filter
        #: For each change: how often it was made, and how often that sibling then ran without compiling.
        self._tried, self._kept = Counter[Change](), Counter[Change]()
        #: None once a quick draw was not what the strategies draw, as when they have randomness of their own.
        self._quick_draws: int | None = 0

    def adopt(self, member: Member, verdict: Verdict, weight: int = 1) -> None:
        """Starts a family, if the case got to the end of its kernels."""
        if not (member.case.record.choices and _ran_through(verdict)):
            return
        self._miss_filter.note_run(member.case, verdict)
        self.families.append(
            Family(deque([member], _MAX_MODELS), verdict.configs, weight, max(verdict.cost.seconds, _LEAST_SECONDS))
        )
        self.families[-1].remember(_key_of(member.case))
        if len(self.families) > _MAX_FAMILIES:
            self.families.remove(max(self.families, key=lambda family: (family.waste, _turn(family))))

    def draw(self, count: int, seconds: float, random: Random, is_late: Callable[[], bool]) -> list[Sibling]:
        """Up to `count` siblings that run for about `seconds`. Fewer if all families are spent, or it `is_late`."""
        drawn: list[Sibling] = []
        while self.families and len(drawn) < count and seconds > 0 and not is_late():
            family = min(reversed(self.families), key=_turn)
            if family.failures >= _MAX_FAILURES or self._exhaustion(family) >= 1:
                self.families.remove(family)
            elif sibling := self._sibling(family, random):
                drawn.append(sibling)
                family.seconds += family.case_seconds
                seconds -= family.case_seconds
        return drawn

    def learn(self, sibling: Sibling, verdict: Verdict) -> None:
        family, cost = sibling.family, verdict.cost
        family.failures = max(family.failures - 1, 0) if verdict.launches else family.failures + 1
        if not _ran_through(verdict):
            return
        self._compile_model.learn_from_sibling(sibling.selectors, sibling.changed, verdict)
        family.case_seconds += (max(cost.seconds, _LEAST_SECONDS) - family.case_seconds) / 4
        has_missed = cost.compile_seconds > self._compile_model.seconds * _MISS_SHARE
        if sibling.is_scouted:
            self._miss_filter.note_scouted(has_missed=has_missed)
        if has_missed:
            self.adopt(sibling, verdict)
        elif sibling.changes is not None:
            self._kept.update(sibling.changes)
            family.models.append(Member(sibling.case, sibling.selectors))

    def is_genuine(self, sibling: Sibling) -> bool:
        """Whether the op's strategies draw it. Only a quick draw can fail to be."""
        if sibling.changes is not None:
            return True
        again = draw_case(self._op, self._skip, Chooser(sibling.case.record.choices))
        if again is None or again.digest() != sibling.case.digest():
            self._quick_draws = None
            return False
        return True

    def _sibling(self, family: Family, random: Random) -> Sibling | None:
        model, made = random.choice(family.models), None
        if family.quick_draws and self._quick_draws is not None and model.free_tensors:
            family.quick_draws -= 1
            chosen = random.choice(model.free_tensors)
            case = with_one_redrawn(self._op, model.case, *chosen, random)
            if case is None or _key_of(case) in family.members:
                if random.random() < _GIVE_UP:
                    model.free_tensors.remove(chosen)
                return None
        else:
            case, made = self._whole_draw(model, family, random)
            self._tried.update(made)
            family.quick_draws = min(int(_QUICK_BELOW / family.case_seconds), _MOST_QUICK)
        if sibling := self._admitted(case, model, family, made, random) if case else None:
            family.waste = max(family.waste - 1, 0)
            if made is None:  # So that later draws combine its layout with others.
                family.models[family.models.index(model)] = Member(sibling.case, sibling.selectors)
        elif made is not None:
            family.waste += 1
            family.seconds += _DRAW_SECONDS * _WASTE_PENALTY * family.waste
        return sibling

    def _admitted(
        self, case: DrawnCase, model: Member, family: Family, made: list[Change] | None, random: Random
    ) -> Sibling | None:
        if (key := _key_of(case)) in family.members:
            self._kept.update(made or ())
            return None
        found = selectors(case)
        changed = changes(model.selectors, found)
        case = replace(case, configs=family.configs) if case.configs != family.configs else case
        allowed = _RISK * family.case_seconds + _LAST_RISK * self._compile_model.seconds * self._exhaustion(family) ** 4
        if (forecast := self._miss_filter.forecast(case, changed, allowed, random)) is not Forecast.RISKY:
            family.remember(key)
        if forecast in (Forecast.MISS, Forecast.RISKY):
            return None
        sibling = Sibling(case, found, family, changed, made, forecast is Forecast.SCOUTED)
        if made is None and self._quick_draws is not None:
            self._quick_draws += 1
            if (self._quick_draws < _AUDITS or self._quick_draws % _AUDIT_EVERY == 0) and not self.is_genuine(sibling):
                return None
        return sibling

    def _exhaustion(self, family: Family) -> float:
        return family.waste / min(max(self._compile_model.seconds / 2 / _DRAW_SECONDS, _MIN_WASTE), _MAX_WASTE)

    def _whole_draw(self, model: Member, family: Family, random: Random) -> tuple[DrawnCase | None, list[Change]]:
        boldness = 1 + self._exhaustion(family)
        made = [
            each for each, chance in model.possible_changes if random.random() < boldness * chance * self._safety(each)
        ]
        if (resizing := model.size_changes) and set(made).isdisjoint(resizing):
            weights = [*map(self._safety, resizing)]
            made += random.choices(resizing, weights) if random.random() < _RESIZED * max(weights) else []
        loose, varied = ({address for address, is_loose in made if is_loose is wanted} for wanted in (True, False))
        chooser = Chooser(model.case.record.choices, random, variation=Variation(loose, varied))
        return draw_case(self._op, self._skip, chooser), made

    def _safety(self, change: Change) -> float:
        """Near 1 for a change whose siblings run without compiling. A free one starts lower, and falls faster."""
        is_loose = change[1]
        return ((self._kept[change] + 1) / (self._tried[change] + 1 + 0.7 * is_loose)) ** (4 if is_loose else 2)


def _key_of(case: DrawnCase) -> object:
    """Equal for cases that differ in their values alone."""
    return case.structure(), case.recipe.transforms


def _turn(family: Family) -> float:
    return family.seconds / family.weight


def _ran_through(verdict: Verdict) -> bool:
    return bool(verdict.launches or (verdict.failure and verdict.failure.kind in WRONG_NUMBERS))
