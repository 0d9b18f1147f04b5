"""Picks the rule that describes the runs most briefly: a few conditions that the finding's case meets.

A rule costs the price of its conditions, and the bits that it takes to list the runs which it gets wrong. So a
condition that others imply is never worth its price, and one that fits by chance loses to a plainer one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.trigger.trigger import Need
from kernelfuzz.worker.triage.conditions import Candidates, Conditions, joins_sizes
from kernelfuzz.worker.triage.observations import Observation, Outcome

#: More conditions would describe the runs and not the bug.
_MAX_NEEDS = 5
#: How many rules of each length are extended. More finds rules whose first conditions explain little, and takes longer.
_BEAM = 6
#: The price of a run that a rule gets wrong. It is above that of most conditions, so one pass can justify one.
_MISS_BITS = 8.0
#: One bug has several symptoms, so a rule pays a little for each related failure that it leaves out. The cap keeps
#: another bug's many failures from outweighing two of this one's.
_RELATED_BITS, _MAX_RELATED_BITS = 0.5, 12.0
#: Failures outside a rule may be those of up to this many other causes, each with a rule of its own.
_OTHER_CAUSES = 2
#: A condition is a rival if the rule is at most this much dearer with it. Each need keeps the best few.
_RIVAL_BITS, _MAX_RIVALS = 4.0, 6

#: A failure of an unrelated kind may have come first and cut this one off, so it speaks for no condition.
_COUNTED = (Outcome.FAILS, Outcome.PASSES, Outcome.FAILS_OTHERWISE)
#: From the failures and passes inside a rule and those outside, to the bits for the runs that it gets wrong.
_Misses = Callable[[Array, Array, Array, Array], Array]


@dataclass(frozen=True)
class Rule:
    needs: tuple[Need, ...]
    #: For each need, conditions that fit the runs about as well. A new case on which they differ decides between them.
    rivals: tuple[tuple[Need, ...], ...]


def fit_rule(seen: Sequence[Observation], constants: Sequence[int], *, few: bool = False, plain: bool = False) -> Rule:
    """The first observation is the finding's own case. With `few` runs, no pass is put down to chance.

    The rule is one that all failures meet, unless a few rules together tell them from the passes better. The
    failures then have several causes, and it is the rule for that of the finding's case. A `plain` rule is always of
    the first sort, and has only common conditions.
    """
    seen = [each for each in seen if each.outcome in _COUNTED]
    conditions = Conditions(seen, constants, few=few)
    classes = np.array([[each.outcome is outcome for each in seen] for outcome in _COUNTED])
    candidates = conditions.met_by(0).plain() if plain else conditions.met_by(0)
    search = _Search(candidates, classes, _strictly if few else _common_to_all if plain else _necessary)
    cost, chosen = search.best()
    if not (few or plain) and (search.inside(chosen) & classes[1]).sum() > 2:
        narrow = _Search(candidates, classes, _sufficient)
        if _cost_with_other_causes(conditions, seen, narrow, own := narrow.best()[1]) < cost:
            search, chosen = narrow, own
    # A condition on two sizes can take in the tails of both, which are two bugs. Related failures do not speak for it.
    unrelated = _Search(candidates, classes & [[True], [True], [False]], search.misses)
    for joint in [index for index in chosen if joins_sizes(candidates.need(index))]:
        chosen = unrelated.with_best_for(chosen, joint)
    # The search works in floats, which may have rounded an integer beyond 2^53.
    chosen = tuple(index for index in chosen if candidates.need(index).is_met(seen[0].features))
    rivals = ((unrelated if joins_sizes(candidates.need(n)) else search).rivals(chosen, n) for n in chosen)
    return Rule(tuple(map(candidates.need, chosen)), tuple(tuple(map(candidates.need, each)) for each in rivals))


def _cost_with_other_causes(
    conditions: Conditions, seen: Sequence[Observation], search: "_Search", chosen: tuple[int, ...]
) -> float:
    classes, covered = search.classes, search.inside(chosen)
    bits = search.bits(chosen)

    def total() -> float:
        missed = (covered & classes[1]).sum() + (~covered & classes[0]).sum()
        return float(bits + _MISS_BITS * missed + _related_bits((~covered & classes[2]).sum()))

    best = total()
    for _ in range(_OTHER_CAUSES):
        if not (left := np.flatnonzero(classes[0] & ~covered)).size:
            break
        smallest = min(map(int, left), key=lambda run: seen[run].case.input_elements)
        other = _Search(conditions.met_by(smallest), classes & ~covered, _sufficient)
        rule = other.best()[1]
        covered, bits = covered | other.inside(rule), bits + other.bits(rule)
        best = min(best, total())
    return best


def _entropy(some: Array, others: Array) -> Array:
    """The bits that it takes to say which runs are which."""
    total = np.maximum(some + others, 1)
    return np.asarray(-some * np.log2(np.maximum(some, 1) / total) - others * np.log2(np.maximum(others, 1) / total))


def _related_bits(left_out: Array) -> Array:
    return np.asarray(_MAX_RELATED_BITS * -np.expm1(-_RELATED_BITS * left_out / _MAX_RELATED_BITS))


def _necessary(fail_in: Array, pass_in: Array, fail_out: Array, pass_out: Array) -> Array:
    """Failures meet the rule, and cases that meet it fail at some rate."""
    return _entropy(fail_in, pass_in) + _MISS_BITS * fail_out


def _common_to_all(fail_in: Array, pass_in: Array, fail_out: Array, pass_out: Array) -> Array:
    """A condition that some failures break says nothing where no short rule holds, so a wider one is better."""
    return _necessary(fail_in, pass_in, 4 * fail_out, pass_out)


def _sufficient(fail_in: Array, pass_in: Array, fail_out: Array, pass_out: Array) -> Array:
    """Cases that meet the rule fail, and others do at some rate."""
    return _MISS_BITS * pass_in + _entropy(fail_out, pass_out)


def _strictly(fail_in: Array, pass_in: Array, fail_out: Array, pass_out: Array) -> Array:
    return np.asarray(_MISS_BITS * (pass_in + 2 * fail_out))


def _packed(flags: Array) -> Array:
    padded = np.pad(flags, [(0, 0), (0, -flags.shape[1] % 64)])
    return np.ascontiguousarray(np.packbits(padded, axis=1)).view(np.uint64)


class _Search:
    """A beam search. Runs are bits in words, since a matrix product would start threads in a process that forks."""

    def __init__(self, candidates: Candidates, classes: Array, misses: _Misses) -> None:
        self.classes, self._candidates, self.misses = classes, candidates, misses
        self._met, self._classes, self._totals = _packed(candidates.met), _packed(classes), classes.sum(1)

    def inside(self, rule: Sequence[int]) -> Array:
        return np.asarray(self._candidates.met[list(rule)].all(0))

    def bits(self, rule: Sequence[int]) -> float:
        return float(self._candidates.bits[list(rule)].sum())

    def _costs(self, counts: Array) -> Array:
        fails, passes, related = counts
        misses = self.misses(fails, passes, self._totals[0] - fails, self._totals[1] - passes)
        return np.asarray(misses + _related_bits(self._totals[2] - related))

    def _cost(self, rule: Sequence[int]) -> float:
        return self.bits(rule) + float(self._costs((self.classes & self.inside(rule)).sum(1)))

    def _extended(self, rule: Sequence[int]) -> Array:
        """The rule's cost with each candidate added."""
        inside = self._classes & np.bitwise_and.reduce(self._met[list(rule)], 0)
        counts = np.bitwise_count(inside[:, None] & self._met).sum(2, dtype=np.int64)
        return np.asarray(self.bits(rule) + self._candidates.bits + self._costs(counts))

    def best(self) -> tuple[float, tuple[int, ...]]:
        best: tuple[float, tuple[int, ...]] = self._cost(()), ()
        beam = [best] if len(self._met) else []
        for _ in range(_MAX_NEEDS):
            longer: dict[bytes, tuple[float, tuple[int, ...]]] = {}
            for cost, rule in beam:
                costs = self._extended(rule)
                for index in np.argsort(costs, kind="stable")[: 4 * _BEAM].tolist():
                    key, option = self.inside((*rule, index)).tobytes(), (float(costs[index]), (*rule, index))
                    if option[0] < cost and (key not in longer or option[0] < longer[key][0] - 1e-9):
                        longer[key] = option
            beam = sorted(longer.values(), key=lambda option: option[0])[:_BEAM]
            best = min([best, *map(self._polished, beam[:2])], key=lambda option: option[0])
        return best

    def _polished(self, option: tuple[float, tuple[int, ...]]) -> tuple[float, tuple[int, ...]]:
        """Drops or replaces each condition, now that the others are known."""
        cost, rule = option
        for index in rule:
            rest = tuple(other for other in rule if other != index)
            costs = self._extended(rest)
            for other in ((self._cost(rest), rest), (float(costs.min()), (*rest, int(costs.argmin())))):
                cost, rule = other if other[0] < cost - 1e-9 else (cost, rule)
        return cost, rule

    def with_best_for(self, rule: tuple[int, ...], index: int) -> tuple[int, ...]:
        costs = self._extended([other for other in rule if other != index])
        best = int(costs.argmin()) if costs.min() < costs[index] - 1e-9 else index
        return tuple(dict.fromkeys(best if other == index else other for other in rule))

    def rivals(self, rule: tuple[int, ...], index: int) -> list[int]:
        costs = self._extended([other for other in rule if other != index])
        order = np.argsort(costs, kind="stable")[: _MAX_RIVALS + 1].tolist()
        return [other for other in order if other != index and costs[other] <= costs[index] + _RIVAL_BITS]
