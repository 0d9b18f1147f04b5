"""Names a failure's trigger: a first rule from its neighbours, which new cases then bear out or correct."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.trigger.differences import differences
from kernelfuzz.model.trigger.features import DTYPE, SIZE, Aspect, contiguity
from kernelfuzz.model.trigger.trigger import Need, Trigger, meets
from kernelfuzz.strategies.drawn import DrawnCase, editable, needs_its_size
from kernelfuzz.strategies.upstream import with_free_upstream
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.generate import edit_tensor
from kernelfuzz.worker.triage.experiments import NEAR, Experimenter
from kernelfuzz.worker.triage.hiders import hiders, try_blank_values
from kernelfuzz.worker.triage.new_cases import NewCases
from kernelfuzz.worker.triage.observations import ExperimentTimeUp, Observation, Observations, Outcome, RunExperiment
from kernelfuzz.worker.triage.verify import Verifier

#: In the order in which a trigger lists its needs.
_CATEGORIES = ("strides", "offset", "values", "type", "argument", "backward", "config", "dtype", "size")


def name_trigger(
    op: Op,
    skip: frozenset[Kind],
    case: DrawnCase,
    trial: RunExperiment,
    confirm: Callable[[Case], None] = lambda case: None,
    *,
    seed: int = 0,
    earlier: Sequence[Trigger] = (),
    is_gradual: bool = False,
    is_pressed: Callable[[], bool] = lambda: False,
) -> Trigger:
    """Runs all cases through `trial`. `confirm` gets each case that the trigger says passes.

    `earlier` has the triggers of the op's other findings. Once `is_pressed`, the further neighbours are left out, so
    that there is time for new cases.
    """
    is_costly = needs_its_size(case)
    is_gradual &= is_costly
    runs = Observations(case, trial, is_gradual=is_gradual)
    experimenter = Experimenter(op, skip, runs, is_gradual=is_gradual)
    is_cut_short = True
    try:
        experimenter.run(is_pressed)
        is_cut_short = False
    except ExperimentTimeUp:
        pass
    except OutOfTime:
        if not experimenter.has_begun_each_topic:
            raise
    neighbours = runs.seen[:]
    verifier = Verifier(op, runs, NewCases(op, skip, case, experimenter.sensitive(), seed), earlier, few=is_costly)
    if not (is_cut_short or is_gradual):
        try:
            verifier.run()
            if not is_costly:
                try_blank_values(op, runs, verifier.rule.needs)
        except (ExperimentTimeUp, OutOfTime):
            is_cut_short = True
            verifier.refit()
    # A large case's sizes are bisected, which is all that there may ever be time for.
    trigger = verifier.conclusion(is_cut_short=is_cut_short and not experimenter.has_bounds)
    needs = [*trigger.needs]
    if trigger.is_partial or not trigger.tally:
        needs += (
            need
            for need in _vague(neighbours, needs)
            if need.aspect.category in ("strides", "values") or not trigger.tally
        )
    needs.sort(key=lambda need: (need.is_circumstance, _CATEGORIES.index(need.aspect.category), str(need)))
    smallest = with_free_upstream(case, op.upstream_layouts)
    return replace(
        trigger,
        needs=tuple(replace(need, passes=_passes(need, needs, smallest, runs, confirm)) for need in needs),
        indifferent=_indifferent(neighbours + _other_strides(neighbours, runs.seen), needs),
        hidden_by=() if trigger.is_partial else hiders(runs.seen, needs),
    )


def _is_single(each: Observation) -> bool:
    """Whether it changed one aspect. A change of size beside it does not count, as that may follow from an argument."""
    return len(each.aspects - {SIZE}) <= 1 and bool(each.aspects)


def _main_aspect(each: Observation) -> Aspect:
    return next(iter(each.aspects - {SIZE}), SIZE)


def _vague(neighbours: Sequence[Observation], needs: Sequence[Need]) -> list[Need]:
    """The aspects that end the failure in a way that no condition describes."""
    passes = (each for each in neighbours if each.outcome is Outcome.PASSES and each.rank < NEAR and _is_single(each))
    aspects = {_main_aspect(each) for each in passes if meets(needs, each.features)}
    return [Need(aspect) for aspect in sorted(aspects - {need.aspect for need in needs})]


def _passes(
    need: Need, needs: Sequence[Need], smallest: Case, runs: Observations, confirm: Callable[[Case], None]
) -> str:
    """Describes the nearest passing case that lacks the need, as its difference from the smallest case.

    Experiments had other values than the smallest case, so it is run again with those. Whatever is described here
    has been run as described.
    """

    def distance(each: Observation) -> tuple[bool, bool, int, int, float]:
        broken = sum(not other.is_met(each.features) for other in needs)
        rank = each.rank if each.aspects else each.case.input_elements
        return not each.aspects, not need.aspects & each.aspects, broken, len(each.aspects), rank

    def lacks(each: Observation) -> bool:
        return not need.is_met(each.features) if need.forms else need.aspect in each.aspects

    lacking = (each for each in runs.seen if each.outcome is Outcome.PASSES and lacks(each))
    if (nearest := min(lacking, key=distance, default=None)) is None:
        return ""
    shown = plain = with_free_upstream(nearest.case, ())
    models = editable(smallest)
    for label, tensor in editable(plain).items():
        if label in models and need.aspect != Aspect("values", label) and not needs_its_size(smallest):
            plain = plain.with_tensor(label, edit_tensor.with_values_like(tensor, models[label]))
    with contextlib.suppress(ExperimentTimeUp, OutOfTime):
        shown = plain if runs.run(plain)[1] in (Outcome.PASSES, Outcome.PASSES_EMPTY) else shown
    with contextlib.suppress(OutOfTime):
        confirm(shown)
    return differences(smallest, shown, {aspect for other in needs for aspect in other.aspects})


def _other_strides(neighbours: Sequence[Observation], seen: Sequence[Observation]) -> list[Observation]:
    """New cases that have failed with a strided tensor, where the smallest case's is too small to have strides."""
    tried = {aspect for each in neighbours for aspect in each.aspects}
    return [
        replace(each, topic=f"strides of {label}")
        for label in seen[0].case.tensors()
        if (aspect := Aspect("strides", label)) not in tried
        for each in seen[len(neighbours) :]
        if each.outcome is Outcome.FAILS and each.features.get(aspect, {}).get(contiguity(label)) is False
    ]


def _indifferent(neighbours: Sequence[Observation], needs: Sequence[Need]) -> tuple[str, ...]:
    """The topics that were changed in every way tried without ending the failure."""
    needed = {aspect for need in needs for aspect in need.aspects} - {SIZE}
    passing = [each for each in neighbours if each.outcome is Outcome.PASSES]
    # An experiment that changed several things and passed is held against its topic only if no other need is lacking.
    cured = {
        each.topic
        for each in passing
        if each.aspects == {SIZE} or meets((need for need in needs if need.aspect != SIZE), each.features)
    }
    cured |= {each.topic for each in neighbours if _is_single(each) and _main_aspect(each) in needed}
    cured |= {each.topic for each in passing if len(each.aspects) > 1 and each.topic == "dtype" and DTYPE in needed}
    cured |= {aspect.name for aspect in needed if aspect.category in ("argument", "type")}
    cured |= {"shape" for need in needs if SIZE in need.aspects}
    cured |= {word for need in needs if SIZE in need.aspects and need.forms for word in re.findall(r"\w+", str(need))}
    topics = [*dict.fromkeys(each.topic for each in neighbours if each.outcome is Outcome.FAILS and each.topic)]
    cured |= {topic for topic in topics if topic.startswith("_")}
    words = sorted((topic for topic in topics if topic not in cured), key=lambda topic: topic != "dtype")
    for category in ("strides", "offset", "values"):
        tried = [*dict.fromkeys(each.topic for each in neighbours if each.topic.startswith(f"{category} of "))]
        free = [topic.removeprefix(f"{category} of ") for topic in tried if topic in words]
        words = [word for word in words if word not in tried]
        if free:
            name = "storage offset" if category == "offset" else category
            is_all = len(free) == len(tried) and all(aspect.category != category for aspect in needed)
            words.append(name if is_all else f"{name} of {' and '.join(free)}")
    return tuple(words)
