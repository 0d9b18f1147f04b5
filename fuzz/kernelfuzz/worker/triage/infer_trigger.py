"""Infers a trigger from experiments: the fewest conditions that all failing cases meet and the passing ones do not."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.trigger.features import DTYPE, SIZE, Aspect, Features, Value, contiguity, row_majority
from kernelfuzz.model.trigger.trigger import Condition, Need, Trigger
from kernelfuzz.strategies.drawn import NamedSizes

#: The divisors that a condition may name: 1024 down to 2, since block sizes and alignments are powers of two.
_DIVISORS = tuple(1 << power for power in range(10, 0, -1))
#: In the order in which a trigger lists its needs. Sizes come last, and are inferred after the rest.
_CATEGORIES = ("strides", "offset", "values", "type", "argument", "backward", "config", "dtype", "size")
#: The most equivalent conditions that a need keeps. More would match more duplicates, and more often mistake another
#: bug for one.
_MAX_FORMS = 5
#: The most conditions on one aspect, and on one tensor's strides or values. More would describe the experiments and not
#: the bug. So would a second condition on a tensor that rests on a single pass, or says what the tensor is not.
_MAX_NEEDS, _MAX_TENSOR_NEEDS = 4, 2
#: A numeric argument that was tried at no more values than this is taken for an option, and its values may be listed.
_MAX_LISTED = 4
#: What a pass counts for if a narrow condition explains it. Such a condition fits any experiments. At just under a
#: half, a general rule that explains half as many passes beats it.
_NARROW_WEIGHT = 0.45
#: A large case gets few experiments, which some divisor always fits. One counts only for what no bound explains.
_DIVISIBILITY, _LAST_RESORT = ("no multiple of", "no power of two", "remainder"), 0.02
#: A product of sizes moves in steps, so no experiment may land next to its limit. That goes for values from this on,
#: where the one that passed is at least this share of the one that failed.
_LARGE_BOUND, _CLOSE = 1 << 15, 0.9


class ExperimentResult(Enum):
    FAILS = auto()
    PASSES = auto()
    #: It passed with no element to compare. That is later recorded as PASSES or as SAYS_NOTHING.
    PASSES_EMPTY = auto()
    #: It failed in another way, which the same bug might cause.
    FAILS_OTHERWISE = auto()
    #: It was not checked, was rightly rejected, or belongs to another finding.
    SAYS_NOTHING = auto()


@dataclass(frozen=True, eq=False)
class Observation:
    """One experiment and its outcome."""

    #: What a person would say was changed.
    topic: str
    #: Where it differs from the finding's case. A strategy may change one argument along with another.
    aspects: frozenset[Aspect]
    case: Case
    features: Features
    names: NamedSizes
    outcome: ExperimentResult
    #: Its place in its series, which starts next to the finding's case. Further out, another bug may be at work.
    rank: float
    is_near: bool

    def meets(self, aspect: Aspect, condition: Condition) -> bool:
        return condition.holds(self.features.get(aspect, {}))


def infer(seen: Sequence[Observation], constants: Sequence[int], *, is_complete: bool) -> Trigger:
    """The first observation is the finding's own case. `constants` are the integers in the op's code."""
    failing = [each for each in seen if each.outcome is ExperimentResult.FAILS]
    passing = [each for each in seen if each.outcome is ExperimentResult.PASSES and not _has_new_overlap(each, seen[0])]
    needs: list[Need] = []
    for categories in (_CATEGORIES[:-1], _CATEGORIES[-1:]):
        for witnesses in (failing, [each for each in failing if each.is_near]):
            # That a smaller case passes is worth saying, even if it is the layout that it loses.
            left = [each for each in passing if _is_unexplained(each, needs, seen[0], wants_size="size" in categories)]
            if witnesses is not failing:
                told = {need.aspect for need in needs} - {SIZE}
                left = [each for each in left if each.is_near and _is_single(each) and _main_aspect(each) not in told]
            needs += _cover(categories, witnesses, left, seen, constants, is_complete=is_complete)
        unexplained = (
            each for each in passing if each.is_near and _is_unexplained(each, needs, seen[0], wants_size=False)
        )
        vague = {_main_aspect(each) for each in unexplained if _is_single(each)} - {need.aspect for need in needs}
        needs += (Need(aspect) for aspect in sorted(vague) if aspect.category in categories)
    needs = _without_implied(needs, passing) if seen[0].case.sizes else needs
    needs.sort(key=lambda need: (need.is_circumstance, _CATEGORIES.index(need.aspect.category)))
    return Trigger(tuple(needs), _indifferent(seen, passing, needs))


def _without_implied(needs: list[Need], passing: Sequence[Observation]) -> list[Need]:
    """Drops a condition on the sizes if the other ones explain all its passes, as two bounds do for their product's."""
    for need in [need for need in needs if need.aspect == SIZE and need.forms]:
        others = [other for other in needs if other is not need and other.aspect == SIZE]
        lacking = (each.features for each in passing if not need.is_met(each.features))
        if others and not any(all(other.is_met(features) for other in others) for features in lacking):
            needs = [other for other in needs if other is not need]
    return needs


def nearest_pass(need: Need, seen: Sequence[Observation]) -> Observation | None:
    """The passing experiment that lacks the need and differs least from the finding's case."""
    lacking = [
        each
        for each in seen
        if each.outcome is ExperimentResult.PASSES
        and need.aspect in each.aspects
        and not (need.forms and need.is_met(each.features))
    ]
    return min(lacking, key=lambda each: (len(each.aspects), each.rank), default=None)


def _has_new_overlap(each: Observation, first: Observation) -> bool:
    """Whether elements have come to share an address. They are then equal, which hides most wrong values."""
    before = first.case.tensors()
    return any(
        aspect.category == "strides"
        and each.case.tensors()[aspect.name].layout.overlaps()
        and not before[aspect.name].layout.overlaps()
        for aspect in each.aspects
    )


def _is_single(each: Observation) -> bool:
    """Whether it changed one aspect. A change of size beside it does not count, as that may follow from an argument."""
    return len(each.aspects - {SIZE}) <= 1 and bool(each.aspects)


def _main_aspect(each: Observation) -> Aspect:
    return next(iter(each.aspects - {SIZE}), SIZE)


def _is_unexplained(each: Observation, needs: Sequence[Need], first: Observation, *, wants_size: bool) -> bool:
    """Whether `needs` do not yet account for this pass."""
    lacks = [need for need in needs if not need.is_met(each.features)]
    if wants_size and each.aspects == {SIZE} and each.case.input_elements < first.case.input_elements:
        return all(need.aspect != SIZE for need in lacks)
    return not lacks and not any(_may_lack(each, need, first) for need in needs)


def _may_lack(each: Observation, need: Need, first: Observation) -> bool:
    """Whether a resized case may have passed for want of a need that no condition describes.

    Another shape has other strides and values, so its pass may be down to those and not to its size.
    """
    category, label = need.aspect
    if category not in ("strides", "values") or need.forms or SIZE not in each.aspects:
        return False
    return each.case.input_elements >= first.case.input_elements or label not in each.case.tensors()


def _cover(
    categories: Sequence[str],
    failing: Sequence[Observation],
    passing: Sequence[Observation],
    seen: Sequence[Observation],
    constants: Sequence[int],
    *,
    is_complete: bool,
) -> Iterator[Need]:
    """Picks needs greedily: each time, the condition that accounts for the most passes that are left."""
    others = [each for each in seen if each.outcome is ExperimentResult.FAILS_OTHERWISE]
    explains: dict[tuple[Aspect, Condition], set[Observation]] = {}
    for aspect in sorted({aspect for each in passing for aspect in each.aspects if aspect.category in categories}):
        changed = [each for each in passing if aspect in each.aspects]
        for condition in _conditions(aspect, failing, changed, constants, is_complete=is_complete):
            if all(each.meets(aspect, condition) for each in failing):
                named = replace(condition, alias=_alias(aspect, condition.feature, seen))
                explains[aspect, named] = {each for each in changed if not each.meets(aspect, condition)}
    left, counts = set(passing), defaultdict[Aspect, int](int)

    def merit(key: tuple[Aspect, Condition]) -> tuple[float, int, bool]:
        aspect, condition = key
        gain = sum(1 if _is_single(each) and _main_aspect(each) == aspect else 0.3 for each in explains[key] & left)
        if seen[0].case.sizes and condition.relation in _DIVISIBILITY:
            gain *= _LAST_RESORT
        return (
            round(gain * (_NARROW_WEIGHT if _is_narrow(aspect, condition) else 1), 3),
            sum(each.meets(*key) for each in others),
            aspect == SIZE and condition.alias.isidentifier(),
        )

    def has_room(key: tuple[Aspect, Condition]) -> bool:
        if key[0].category in ("strides", "values") and counts[key[0]]:
            return counts[key[0]] < _MAX_TENSOR_NEEDS and merit(key)[0] >= 2 and key[1].operands != (False,)
        return bool(explains[key] & left) and counts[key[0]] < _MAX_NEEDS

    while options := [*filter(has_room, explains)]:
        aspect, best = max(options, key=merit)
        explained = explains[aspect, best] & left
        # Kernels go wrong in many ways once a tensor is not contiguous, and at any place of a list.
        wide = [Condition(feature(aspect.name), "is", (False,)) for feature in (contiguity, row_majority)]
        wide += [c for a, c in options if a == aspect and c.feature in (f"min({aspect.name})", f"max({aspect.name})")]
        alike = [c for a, c in options if a == aspect and c != best and (c in wide or explained <= explains[a, c])]
        alike.sort(key=lambda condition: condition not in wide)
        yield Need(aspect, (best, *alike)[:_MAX_FORMS])
        left -= explained
        counts[aspect] += 1


def _is_narrow(aspect: Aspect, condition: Condition) -> bool:
    """Whether the condition only lists the numbers that failed, or is about one place in a list."""
    is_list = condition.relation == "in" and len(condition.operands) > 1 and type(condition.operands[0]) is not str
    return is_list or (aspect.category == "argument" and re.search(r"\[\d+\]$", condition.feature) is not None)


def _conditions(
    aspect: Aspect,
    failing: Sequence[Observation],
    passing: Sequence[Observation],
    constants: Sequence[int],
    *,
    is_complete: bool,
) -> Iterator[Condition]:
    """The candidate conditions on an aspect. Of two that account for the same passes, the earlier is reported.

    A bound lies next to a value that passed, so it includes the values that were not tried.
    """

    def values(observations: Sequence[Observation], feature: str) -> list[Value]:
        found = (each.features.get(aspect, {}) for each in observations)
        return list(dict.fromkeys(each[feature] for each in found if feature in each))

    later: list[Condition] = []
    for feature, own in failing[0].features.get(aspect, {}).items():
        bad = values(failing, feature)
        good = [value for value in values(passing, feature) if value not in bad]
        if isinstance(own, bool):
            yield Condition(feature, "is", (own,))
        elif good and aspect.category == "strides":
            yield from (
                Condition(feature, "not in", (1,)),
                Condition(feature, "in", (1,)),
                Condition(feature, "in", (0,)),
            )
            later += (Condition(feature, "no multiple of", (divisor,)) for divisor in _DIVISORS[3:])
        elif good:
            yield from _bounds(feature, bad, good)
            later += _patterns(feature, bad, good, constants) if aspect.category != "values" else ()
            if aspect.category in ("dtype", "argument", "config") and _are_options(bad, good):
                is_short = is_complete and len(bad) <= len(good) + 1
                later.append(
                    Condition(feature, "in", tuple(bad)) if is_short else Condition(feature, "not in", tuple(good))
                )
    yield from later


def _are_options(bad: Sequence[Value], good: Sequence[Value]) -> bool:
    return all(isinstance(value, str) for value in bad) or len(bad) + len(good) <= _MAX_LISTED


def _bounds(feature: str, bad: Sequence[Value], good: Sequence[Value]) -> Iterator[Condition]:
    failing, passing = ([value for value in values if not isinstance(value, str)] for values in (bad, good))
    if not failing or len(failing) < len(bad) - ("None" in bad):
        return
    is_whole = all(type(value) is int for value in (*failing, *passing))
    below, above = [n for n in passing if n < min(failing)], [n for n in passing if n > max(failing)]
    is_pinned = len(bad) == 1 and is_whole and above
    if is_pinned and failing == [0]:
        yield Condition(feature, "in", tuple(failing))
    if below:
        yield (
            Condition(feature, ">=", (_start(max(below), min(failing)),))
            if is_whole
            else Condition(feature, ">", (max(below),))
        )
    if above:
        yield Condition(feature, "<=", (min(above) - 1,)) if is_whole else Condition(feature, "<", (min(above),))
    if is_pinned and below:  # After the bounds, since other needs may account for all passes on one side.
        yield Condition(feature, "in", tuple(failing))


def _start(passing: float, failing: float) -> int:
    """The lowest value that is said to fail. Between two large ones that are close, it is a power of two if any is."""
    power = 1 << int(failing).bit_length() - 1 if failing > 0 else 0
    return power if passing < power and passing >= max(_LARGE_BOUND, _CLOSE * failing) else int(passing) + 1


def _patterns(
    feature: str, bad: Sequence[Value], good: Sequence[Value], constants: Sequence[int]
) -> Iterator[Condition]:
    """Conditions on divisibility. They take several values to tell from chance.

    Only divisors that a kernel has a reason to care about are tried: powers of two, and the constants in its code.
    """
    own, divisors = bad[0], dict.fromkeys((*_DIVISORS, *constants))
    if type(own) is not int or len(bad) < 2:
        return
    if good == [0] or good == [1]:
        yield Condition(feature, "not in", tuple(good))
    if len(bad) > 2:
        yield from (Condition(feature, "no multiple of", (divisor,)) for divisor in divisors)
        yield Condition(feature, "no power of two")
        yield from (Condition(feature, "remainder", (divisor, own % divisor)) for divisor in sorted(divisors))


def _alias(aspect: Aspect, feature: str, seen: Sequence[Observation]) -> str:
    """A size's name in the op, `dtype` if there is only one, or axes counted from the front if the rank is fixed."""
    having = [each for each in seen if feature in each.features.get(aspect, {})]
    if aspect == DTYPE:
        return "dtype" if all(len(set(each.features[DTYPE].values())) == 1 for each in having) else ""
    for name in seen[0].names if aspect == SIZE and len({each.features[SIZE][feature] for each in having}) > 1 else ():
        if all(each.names.get(name) == each.features[SIZE][feature] for each in having):
            return name
    label = aspect.name or feature.partition(".")[0]
    ranks = {len(each.case.tensors()[label].shape) for each in having if label in each.case.tensors()}
    if aspect.category in ("size", "strides") and len(ranks) == 1 and "(-" in feature:
        return re.sub(r"\((-\d+)\)", lambda axis: f"({min(ranks) + int(axis[1])})", feature)
    return ""


def _indifferent(seen: Sequence[Observation], passing: Sequence[Observation], needs: Sequence[Need]) -> tuple[str, ...]:
    """The topics that were changed in every way tried without ending the failure."""
    needed = {need.aspect for need in needs} - {SIZE}
    # An experiment that changed several things and passed is held against its topic only if no other need is lacking.
    cured = {
        each.topic
        for each in passing
        if each.aspects == {SIZE} or all(need.is_met(each.features) for need in needs if need.aspect != SIZE)
    }
    cured |= {each.topic for each in seen if _is_single(each) and _main_aspect(each) in needed}
    cured |= {each.topic for each in passing if len(each.aspects) > 1 and each.topic == "dtype" and DTYPE in needed}
    cured |= {aspect.name for aspect in needed if aspect.category in ("argument", "type")}
    cured |= {"shape" for need in needs if need.aspect == SIZE}
    cured |= {word for need in needs if need.aspect == SIZE and need.forms for word in str(need).split()}
    topics = [*dict.fromkeys(each.topic for each in seen if each.outcome is ExperimentResult.FAILS and each.topic)]
    words = sorted((topic for topic in topics if topic not in cured), key=lambda topic: topic != "dtype")
    for category in ("strides", "offset", "values"):
        tried = [*dict.fromkeys(each.topic for each in seen if each.topic.startswith(f"{category} of "))]
        free = [topic.removeprefix(f"{category} of ") for topic in tried if topic in words]
        words = [word for word in words if word not in tried]
        if free:
            name = "storage offset" if category == "offset" else category
            is_all = len(free) == len(tried) and all(aspect.category != category for aspect in needed)
            words.append(name if is_all else f"{name} of {' and '.join(free)}")
    return tuple(words)
