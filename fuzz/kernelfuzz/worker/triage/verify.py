"""Tests a rule on new cases, and fits it again with those that it got wrong, until a round leaves it as it is."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeGuard

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import UPSTREAM, Case, Configs
from kernelfuzz.model.trigger.features import UNUSED, Features
from kernelfuzz.model.trigger.trigger import Need, Tally, Trigger, meets
from kernelfuzz.strategies.drawn import DrawnCase, editable
from kernelfuzz.strategies.upstream import with_free_upstream
from kernelfuzz.worker.generate import edit_tensor
from kernelfuzz.worker.triage.conditions import is_ceiling, is_lack, is_plain
from kernelfuzz.worker.triage.fit_rule import Rule, fit_rule
from kernelfuzz.worker.triage.new_cases import NewCase, NewCases
from kernelfuzz.worker.triage.observations import FAILURES, Observation, Observations, Outcome

#: A round runs this many fresh cases, crosses that meet the rule, crosses that break just one need (for each need),
#: and crosses on which a rival differs from its need. More would find rarer exceptions, and each may cost a compile.
_FRESH, _MEETING, _BREAKING, _DECIDING = 8, 10, 4, 6
#: Where cases fail in other ways, a round has this many more that meet no other finding's trigger. Where
#: some meet the rule and pass, it has as many crosses of those.
_APART = 8
#: The most crosses that a round draws to find those. A draw costs a small part of a run.
_DRAWS = 120
#: A rule stands once it has held for this many rounds in a row. The search for one ends after the most rounds, or
#: sooner if many cases that meet even the best rule pass.
_HELD_ROUNDS, _MAX_ROUNDS, _HOPELESS_ROUNDS = 2, 8, 4
#: A round tries this many passes again with values of one sign. A try that fails is free, and earns another.
_SIGN_TRIES = 3
#: A case of more volume takes seconds on the CPU, so its one round has a single case of each sort.
_COSTLY_VOLUME = 1 << 18
#: If more of the new cases that meet a rule pass, it is not the whole trigger.
_MOST_PASSING = 0.1
#: A rule is confirmed once this many cases that were drawn after it have met it and failed.
_FEWEST_FAILING = 5
#: A need that no neighbour has shown stands once this many such cases have broken it and passed.
_FEWEST_PASSING = 2
#: A bound on a tensor's values takes this many different ones that fail.
_FEWEST_VALUES = 3
#: How unlikely its passes must be for a need to be stated where no short rule holds. It was the best of as many.
_CHANCE = 1 / 1000


class Verifier:
    def __init__(self, op: Op, runs: Observations, cases: NewCases, earlier: Sequence[Trigger], *, few: bool) -> None:
        """`earlier` has the triggers of the op's other findings."""
        self._earlier = [trigger for trigger in earlier if trigger.needs]
        self._op, self._runs, self._cases, self._few = op, runs, cases, few
        self._is_costly = runs.seen[0].case.volume > _COSTLY_VOLUME
        self._first_new = self._first_unfitted = len(runs.seen)
        self._retried: set[Observation] = set()
        self._sign_tries = 0
        self.rule = fit_rule(runs.seen, op.constants, few=few)

    def run(self) -> None:
        """Leaves the best rule so far in `rule`, should time run out."""
        if self._is_costly:
            self._round()
            self.refit()
            return
        held = 0
        for rounds in range(1, _MAX_ROUNDS + 1):
            self._round()
            held = 0 if self.refit() else held + 1
            new = self._runs.seen[self._first_new :]
            if held >= _HELD_ROUNDS or (rounds >= _HOPELESS_ROUNDS and _passes_often(self.rule.needs, new)):
                return
        if not held:  # This round only tests it.
            self._round()

    def refit(self) -> bool:
        """Whether the rule has changed."""
        before = self.rule.needs
        self.rule = fit_rule(self._runs.seen, self._op.constants, few=self._few and self._is_costly)
        if is_changed := _tests(before) != _tests(self.rule.needs):
            self._first_unfitted = len(self._runs.seen)
        return is_changed

    def _round(self) -> None:
        needs, scale = self.rule.needs, 0 if self._is_costly else 1
        configs = [*{repr(each.case.configs): each.case.configs for each in self._runs.seen}.values()]
        wanted: dict[object, float] = dict.fromkeys(needs, _BREAKING**scale)
        wanted |= {"meeting": _MEETING**scale, "deciding": _DECIDING**scale * any(self.rule.rivals)}
        # Neighbours are many and alike, so they are parents only until new cases have failed.
        parents = self._failing(self._runs.seen[self._first_new :])
        parents += self._failing(self._runs.seen[: self._first_new])[:: 1 if len(parents) < _FRESH else 8]
        for _ in range(_DRAWS):
            if max(wanted.values()) <= 0:
                break
            if not self._is_new(new := self._cases.cross(parents, configs)):
                continue
            sorts = _sorts(self.rule, self._runs.features_of(new.case))
            if sort := next((sort for sort in sorts if wanted[sort] > 0), None):
                # Another finding's case says little, but a rule that lies within that finding must not run on and on.
                wanted[sort] -= 1 if self._observe(new).outcome in (Outcome.FAILS, Outcome.PASSES) else 0.5
        fresh = (self._cases.fresh(configs) for _ in range(2 * _FRESH))
        for case in itertools.islice(filter(self._is_new, fresh), _FRESH):
            self._observe(case)
        self._run_apart(parents, configs)
        self._sign_tries = max(self._sign_tries, _SIGN_TRIES)
        # Values that a tensor must lack are as a rule only values that hide the bug, and a size that it must not exceed
        # is one that thins an error out. So such a need is no excuse.
        firm = [need for need in needs if not (is_lack(need) or is_ceiling(need))]
        for each in [*self._runs.seen] if not self._is_costly else ():
            if each.outcome is Outcome.PASSES and each not in self._retried and meets(firm, each.features):
                self._retry(each)
        self._run_near_exceptions(configs)

    def _run_near_exceptions(self, configs: Sequence[Configs]) -> None:
        """A pass that meets the rule is too little to correct it by. Its crosses show whether there are more."""
        needs = self.rule.needs
        passed = (each for each in self._runs.seen if each.outcome is Outcome.PASSES and meets(needs, each.features))
        if self._is_costly or not (parents := [each.case for each in passed if isinstance(each.case, DrawnCase)]):
            return
        crosses = filter(self._is_new, (self._cases.cross(parents, configs) for _ in range(_DRAWS // 2)))
        for new in itertools.islice((n for n in crosses if meets(needs, self._runs.features_of(n.case))), _APART):
            if (seen := self._observe(new)).outcome is Outcome.PASSES and meets(needs, seen.features):
                self._retry(seen)

    def _run_apart(self, parents: list[DrawnCase], configs: Sequence[Configs]) -> None:
        """Another bug may fail most cases that this one spares. Only those that it spares too tell the two apart."""
        others = (each.case for each in self._runs.seen if each.outcome in FAILURES[1:])
        if self._is_costly or not (otherwise := [case for case in others if isinstance(case, DrawnCase)]):
            return
        crosses = (self._cases.cross((parents, otherwise)[draw % 2], configs) for draw in range(_DRAWS))
        apart = (
            new
            for new in filter(self._is_new, crosses)
            if not any(trigger.is_met(self._runs.features_of(new.case)) for trigger in self._earlier)
        )
        for new in itertools.islice(apart, _APART):
            self._observe(new)

    def _is_new(self, new: NewCase | None) -> TypeGuard[NewCase]:
        return new is not None and not self._runs.has_run(new.case)

    def _failing(self, seen: Sequence[Observation]) -> list[DrawnCase]:
        inside = (each for each in seen if each.outcome is Outcome.FAILS and meets(self.rule.needs, each.features))
        return [each.case for each in inside if isinstance(each.case, DrawnCase)]

    def _observe(self, new: NewCase) -> Observation:
        """If the case fails, its drawn values are tried too. That compiles nothing, and shows which values hide it."""
        seen = self._runs.record(*self._runs.run(new.case))
        if seen.outcome is Outcome.FAILS and not self._is_costly and new.drawn.digest() != new.case.digest():
            ran, outcome = self._runs.run(new.drawn)
            self._runs.record(ran, Outcome.HIDDEN if outcome is Outcome.PASSES else outcome)
        return seen

    def _retry(self, passed: Observation) -> None:
        """Sees whether a case that meets the rule has passed only by its values, or as its elements share addresses."""
        self._retried.add(passed)
        named = {aspect for need in self.rule.needs if not is_lack(need) for aspect in need.aspects}
        case = with_free_upstream(passed.case, self._op.upstream_layouts)
        for label, tensor in editable(case).items():
            tensor = tensor if ("strides", label) in named else edit_tensor.without_overlap(tensor)
            case = case.with_tensor(label, edit_tensor.with_ordinary_values(tensor, label))
        # Ordinary values cancel in a long sum, which hides what is done with a mean.
        if not self._reveals(passed, case) and self._sign_tries:
            self._sign_tries += 1 if self._reveals(passed, self._cases.one_signed(case)) else -1

    def _reveals(self, passed: Observation, case: Case) -> bool:
        """Whether the case fails, which is the one that passed with other values."""
        needs = itertools.filterfalse(is_ceiling, self.rule.needs)
        if case.digest() == passed.case.digest() or not meets(needs, self._runs.features_of(case)):
            return False
        ran, outcome = self._runs.run(case)
        if outcome in FAILURES:
            passed.outcome = Outcome.HIDDEN
            self._runs.record(ran, outcome)
        return outcome in FAILURES

    def conclusion(self, *, is_cut_short: bool) -> Trigger:
        """The needs that the new cases bear out, and how they did."""
        needs, seen = self.rule.needs, self._runs.seen
        neighbours, new, unfitted = seen[: self._first_new], seen[self._first_new :], seen[self._first_unfitted :]
        # A rule that kept changing, and that few cases have met since, was made to fit the cases before.
        has_failed = _tally(needs, unfitted).failed >= _FEWEST_FAILING
        is_chased = not (has_failed or is_cut_short or self._is_costly) and self._first_unfitted > self._first_new
        is_partial = is_chased or _memorises(needs, new) or _passes_often(needs, new) or _passes_often(needs, unfitted)
        if is_partial:
            needs = fit_rule(seen, self._op.constants, plain=True).needs
        is_tentative = is_cut_short and not (has_failed and all(_breaks(need, needs, new).passed for need in needs))
        for need in needs[::-1]:
            others = tuple(other for other in needs if other != need)
            if is_partial:
                stands = _beats_chance(_breaks(need, others, new))
            elif self._few or _has_witness(need, neighbours):
                stands = (tally := _breaks(need, others, new)).passed > 0 or not tally.breaking
            else:  # The passes that suggested it are no test of it.
                tally = _breaks(need, others, [each for each in unfitted if need.applies_to(each.features)])
                stands = tally.passed >= max(_FEWEST_PASSING, tally.breaking / 2)
            needs = needs if stands else others
        is_partial = is_partial or _passes_often(needs, new)
        tally = _tally(needs, new if is_partial else unfitted)
        if is_tentative:
            vague = (Need(need.aspect) for need in needs if need.aspect.category == "values" and not is_plain(need))
            shown = (need for need in needs if is_plain(need) and _has_witness(need, neighbours))
            needs = (*shown, *dict.fromkeys(vague))
        return Trigger(needs, (), is_tentative, is_partial, tally=tally if tally.meeting else None)


def _tally(needs: Sequence[Need], seen: Sequence[Observation]) -> Tally:
    counts = Counter((meets(needs, each.features), each.outcome) for each in seen)
    failed, passed = counts[True, Outcome.FAILS], counts[False, Outcome.PASSES]
    return Tally(failed, failed + counts[True, Outcome.PASSES], passed, passed + counts[False, Outcome.FAILS])


def _breaks(need: Need, needs: Sequence[Need], seen: Sequence[Observation]) -> Tally:
    """The tally of one need, among the cases that meet all the others."""
    others = [other for other in needs if other != need]
    return _tally([need], [each for each in seen if meets(others, each.features)])


def _passes_often(needs: Sequence[Need], seen: Sequence[Observation]) -> bool:
    inside = Counter(each.outcome for each in seen if meets(needs, each.features))
    return inside[Outcome.PASSES] > max(1, _MOST_PASSING * sum(inside[outcome] for outcome in FAILURES))


def _beats_chance(tally: Tally) -> bool:
    """Where cases that meet the rule pass too, a need takes many passes that break it, and next to no failure."""
    failed, meeting, passed, breaking = tally
    rate = failed / (meeting + 1)
    return breaking - passed <= _MOST_PASSING * rate * breaking and (1 - rate) ** passed < _CHANCE


def _has_witness(need: Need, neighbours: Sequence[Observation]) -> bool:
    """Whether a change to what the need is about has broken it, and ended the failure."""
    passes = (each.features for each in neighbours if each.outcome is Outcome.PASSES and each.aspects & need.aspects)
    return any(need.applies_to(features) and not need.is_met(features) for features in passes)


def _memorises(needs: Sequence[Need], new: Sequence[Observation]) -> bool:
    """Whether bounds on a tensor's values only pick out the few tensors that crosses have copied from each other."""
    failing = [each.features for each in new if each.outcome is Outcome.FAILS and meets(needs, each.features)]
    bounds = [need for need in needs if need.aspect.category == "values" and type(need.forms[0].operands[0]) is float]
    seen = ({features[need.aspect][need.forms[0].feature] for features in failing} for need in bounds)
    is_window = len({need.aspect for need in bounds}) < len(bounds)
    return is_window or (len(failing) >= _FEWEST_FAILING and any(len(values) < _FEWEST_VALUES for values in seen))


def _tests(needs: Sequence[Need]) -> set[object]:
    return {replace(need.forms[0], alias="") for need in needs}


def _sorts(rule: Rule, features: Features) -> Iterator[object]:
    """What a case that has not run yet is good for. Its upstream gradients are not known, so they may meet any need."""
    unknown = [need for need in rule.needs if any(_is_upstream(aspect.name) for aspect in need.aspects)]
    unknown += [need for need in rule.needs if need.aspect == UNUSED or _is_upstream(need.forms[0].feature)]
    broken = [need for need in rule.needs if need not in unknown and not need.is_met(features)]
    for need, rivals in zip(rule.needs, rule.rivals, strict=True):
        if broken in ([], [need]) and any(rival.is_met(features) == bool(broken) for rival in rivals):
            yield "deciding"
    if not broken:
        yield "meeting"
    if len(broken) < 2:
        yield from broken or unknown


def _is_upstream(name: str) -> bool:
    return name.startswith(f"{UPSTREAM}[")
