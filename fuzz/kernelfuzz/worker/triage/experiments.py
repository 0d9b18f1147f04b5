"""Changes one thing at a time about a failing case, and sees what becomes of the failure."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import Case, argument_of
from kernelfuzz.model.case.dtypes import family_of
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.trigger.differences import differences
from kernelfuzz.model.trigger.features import DTYPE, SIZE, UNUSED, Aspect, features, lengths
from kernelfuzz.model.trigger.trigger import Need, Trigger
from kernelfuzz.strategies.drawn import DrawnCase, DrawnTensor, NamedSizes, editable, needs_its_size
from kernelfuzz.strategies.hypothesis.provider import Address
from kernelfuzz.strategies.upstream import with_free_upstream
from kernelfuzz.worker.client.executor_handle import OutOfTime
from kernelfuzz.worker.generate import edit_tensor
from kernelfuzz.worker.generate.redraw import Axis, Redrawer
from kernelfuzz.worker.triage.infer_trigger import ExperimentResult, Observation, infer, nearest_pass

#: Runs a case, and answers with the case as it ran. Where it names no autotune config, the seed picks one.
RunExperiment = Callable[[Case, int], tuple[Case, ExperimentResult]]
#: One choice is tried at up to _PER_CHOICE other values: the _NEAR nearest, and a few spread over the rest. In any
#: series the first _NEAR experiments count as near, and a trigger is tentative if time ran out before those. Higher
#: numbers give tighter conditions, and take longer.
_PER_CHOICE, _NEAR = 14, 9
#: How many values of a choice that ends the failure are tried again in a larger case.
_FURTHER = 6
#: A seed picks an autotune config, so this many are tried to reach a kernel's other configs.
_CONFIG_SEEDS = 16
#: If the run ends before each topic has had this many experiments, the trigger is too unsure and is left to a later
#: run.
_FEWEST_TURNS = 4
#: The experiments that each topic but the sizes gets in a large case.
_LARGE_TURNS = 2
#: The categories that a redraw can change. If it changes several, the earliest names the experiment's topic.
_ORDER = ("dtype", "type", "argument", "backward", "values", "size")


class ExperimentTimeUp(BaseException):
    """From a RunExperiment: the time for experiments is spent, and the trigger is to rest on those that ran."""


@dataclass(frozen=True)
class _Experiment:
    #: What a person would say was changed.
    topic: str
    aspects: frozenset[Aspect]
    #: The same change with different values in its tensors. It fails if any of them does.
    fillings: tuple[Case, ...]
    seed: int = 0
    #: The choice that was changed, if one was.
    address: Address | None = None


def name_trigger(
    op: Op,
    skip: frozenset[Kind],
    case: DrawnCase,
    trial: RunExperiment,
    confirm: Callable[[Case], None] = lambda case: None,
    *,
    is_gradual: bool = False,
) -> Trigger:
    """Runs the experiments through `trial`, and infers the trigger. `confirm` gets each case that it says passes."""
    return _Experimenter(op, skip, case, trial, is_gradual=is_gradual).conclude(confirm)


class _Experimenter:
    def __init__(
        self, op: Op, skip: frozenset[Kind], case: DrawnCase, trial: RunExperiment, *, is_gradual: bool
    ) -> None:
        self._is_costly = needs_its_size(case)
        self._is_gradual = is_gradual and self._is_costly
        self._op, self._trial, self._redrawer = op, trial, Redrawer(op, skip, case)
        self._smallest = with_free_upstream(case, op.upstream_layouts)
        #: Where experiments start from. A shrunk case is mostly zeros, and one change might move its error onto them.
        self._base: Case = self._smallest
        self._ordinary: set[str] = set()
        self._seen: list[Observation] = [
            self._observation(_Experiment("", frozenset(), ()), case, ExperimentResult.FAILS, 0)
        ]
        self._outcomes: dict[object, tuple[Case, ExperimentResult]] = {}
        self._drawn: set[bytes] = set()
        #: The choices that can end the failure by way of an argument's value.
        self._cures: dict[Address, None] = {}
        #: For a large case: whether the experiments on its sizes have all run.
        self._has_bounds = False

    def conclude(self, confirm: Callable[[Case], None]) -> Trigger:
        is_complete = is_tentative = False
        try:
            if self._is_costly:
                self._vary_large_case()
            else:
                self._vary_small_case()
            is_complete = True
        except ExperimentTimeUp:
            is_tentative = max(seen.rank for seen in self._seen) < _NEAR and not self._has_bounds
        except OutOfTime:
            if max(seen.rank for seen in self._seen) < _FEWEST_TURNS and not self._has_bounds:
                raise
            is_tentative = True
        trigger = infer(self._seen, self._op.constants, is_complete=is_complete)
        needs = tuple(replace(need, passes=self._passes(need, confirm)) for need in trigger.needs)
        return replace(trigger, needs=needs, is_tentative=is_tentative)

    def _vary_small_case(self) -> None:
        self._use_ordinary_values()
        self._run(
            [*self._resizings(), *self._edits(self._base), *self._choices(), self._configs(), self._all_results()]
        )
        self._try_larger_sizes()
        self._drop_lucky_passes()

    def _vary_large_case(self) -> None:
        """Each run is costly, and the sizes are what matters, so they go first and the rest gets a few turns."""
        axes = self._redrawer.axes
        self._run(map(self._halved, axes) if self._is_gradual else [*map(self._around, axes), self._rounded()])
        self._has_bounds = True
        strides = (self._strides(self._base, *item) for item in editable(self._base).items())
        self._run(itertools.islice(series, _LARGE_TURNS) for series in (*self._choices(), *strides, self._configs()))

    def _choices(self) -> Iterator[Iterator[_Experiment]]:
        addresses = self._redrawer.choices(lambda case: bool(self._changed(case)))
        return (self._by_choice(address, self._redrawer.sizes) for address in addresses)

    def _around(self, axis: Axis) -> Iterator[_Experiment]:
        """Lengths near an axis's own. One less beside longer other axes tells its own limit from a product's."""
        redrawer, length = self._redrawer, self._redrawer.length_of(axis)
        below = (redrawer.range_of(axis[0]).at_most(length - 1)).high
        longer = {other: 2 * redrawer.length_of(other) for other in redrawer.axes if other != axis}
        changes = [{axis: below}, *({other: twice, axis: below} for other, twice in longer.items())]
        changes += [{axis: other} for other in (length + 1, length // 2, 2 * length, length // 8)]
        for sizes in map(redrawer.with_lengths, changes):
            is_alone = all(sizes[name] == size for name, size in redrawer.sizes.items() if name != axis[0])
            yield from filter(None, [self._resized(_topic(axis[0]) if is_alone else "", sizes)])

    def _halved(self, axis: Axis) -> Iterator[_Experiment]:
        """Halves an axis until the case passes. Beside an error that grows with size, a near length passes by luck."""
        redrawer, length = self._redrawer, self._redrawer.length_of(axis)
        halves = (redrawer.with_lengths({axis: length >> shift}) for shift in range(1, length.bit_length()))
        for sizes, _ in itertools.groupby(halves):
            if experiment := self._resized(_topic(axis[0]), sizes):
                yield experiment
                if self._try(experiment.fillings[0])[1] is ExperimentResult.PASSES:
                    return

    def _rounded(self) -> Iterator[_Experiment]:
        """Every size at a power of two: the nearest, for a product right at a limit such as 2^31, and the next."""
        own = {axis: self._redrawer.length_of(axis) for axis in self._redrawer.axes}
        for whole in (round, math.ceil):
            rounded = {axis: 1 << whole(math.log2(length)) for axis, length in own.items() if length}
            yield from filter(None, [self._resized("", self._redrawer.with_lengths(rounded))])

    def _try(self, case: Case, seed: int = 0) -> tuple[Case, ExperimentResult]:
        key = case.digest(), repr(case.configs), seed
        if key not in self._outcomes:
            self._outcomes[key] = self._trial(case, seed)
        return self._outcomes[key]

    def _observation(self, experiment: _Experiment, case: Case, outcome: ExperimentResult, rank: float) -> Observation:
        names = case.record.sizes if isinstance(case, DrawnCase) else {}
        facts = features(case)
        if self._is_gradual:  # One axis at a time is halved, which says nothing about a product.
            facts[SIZE] = {name: n for item in case.tensors().items() for name, n in lengths(*item).items()}
        for label, tensor in case.tensors().items():  # Offsets and the like have no rows to speak of.
            if isinstance(tensor, DrawnTensor) and not tensor.freedom.domain and family_of(tensor.dtype) == "integer":
                own = facts[Aspect("values", label)]
                facts[Aspect("values", label)] = {
                    name: own[name] for name in own if " row" not in name.removeprefix(label)
                }
        return Observation(experiment.topic, experiment.aspects, case, facts, names, outcome, rank, rank < _NEAR)

    def _observe(self, experiment: _Experiment, rank: float) -> Observation:
        results = []
        for filling in experiment.fillings:
            results.append(self._try(filling, experiment.seed))
            if results[-1][1] is ExperimentResult.FAILS:
                break
        case, outcome = results[-1] if results[-1][1] is ExperimentResult.FAILS else results[0]
        if outcome is ExperimentResult.PASSES_EMPTY:
            outcome = ExperimentResult.PASSES if self._was_empty_before(experiment) else ExperimentResult.SAYS_NOTHING
        self._seen.append(self._observation(experiment, case, outcome, rank))
        if (
            outcome is ExperimentResult.PASSES
            and experiment.address
            and any(a.category == "argument" for a in experiment.aspects)
        ):
            self._cures[experiment.address] = None
        return self._seen[-1]

    def _was_empty_before(self, experiment: _Experiment) -> bool:
        """Whether a pass with an empty result counts, because the experiment is not what emptied it.

        A change that empties the result passes without having met the bug. But some bugs show with an empty result.
        """
        if all(aspect.category in ("strides", "offset", "config") for aspect in experiment.aspects):
            return True
        return SIZE not in experiment.aspects and any(0 in tensor.shape for tensor in self._base.tensors().values())

    def _run(self, series: Iterable[Iterable[_Experiment]], first_rank: int = 0) -> None:
        """Runs the series in turns, so that each topic has had its nearest experiments if time runs out."""
        for rank, turn in enumerate(itertools.zip_longest(*series), first_rank):
            for experiment in filter(None, turn):
                self._observe(experiment, rank)

    def _use_ordinary_values(self) -> None:
        """Gives each tensor of the base case ordinary values, if the case still fails with them."""
        for label, tensor in editable(self._base).items():
            if tensor.freedom.domain:
                usual = self._base.with_tensor(label, edit_tensor.with_ordinary_values(tensor, label))
                if self._try(usual)[1] is ExperimentResult.FAILS:
                    self._base = usual
                    self._ordinary.add(label)
        self._observe(_Experiment("", frozenset(), (self._base,)), 0)

    def _try_larger_sizes(self) -> None:
        """Repeats some experiments in a larger case.

        With only a few elements, most layouts are alike, few arguments fit, and a size equals the count of elements.
        """
        roomy = self._redrawer.roomy()
        if (larger := self._resized("", roomy)) and (
            seen := self._observe(larger, math.inf)
        ).outcome is ExperimentResult.FAILS:
            upstream = with_free_upstream(seen.case, self._op.upstream_layouts)
            self._run((self._strides(upstream, *item) for item in editable(upstream).items()), _NEAR)
            self._run([itertools.islice(self._by_choice(address, roomy), _FURTHER) for address in self._cures], _NEAR)
        for name in self._redrawer.sizes:
            passed = (
                seen for seen in self._seen if seen.topic == _topic(name) and seen.outcome is ExperimentResult.PASSES
            )
            if (cure := next(passed, None)) and (larger := self._resized("", {**roomy, name: cure.names[name]})):
                self._observe(larger, math.inf)

    def _drop_lucky_passes(self) -> None:
        """Forgets larger cases that passed only by the strides that they happened to have, and fail with others."""
        passes = [seen for seen in self._seen if seen.outcome is ExperimentResult.PASSES]
        labels = {aspect.name for seen in passes for aspect in seen.aspects if aspect.category == "strides"}
        larger = [
            seen for seen in passes if SIZE in seen.aspects and seen.case.input_elements >= self._base.input_elements
        ]
        for topic in dict.fromkeys(seen.topic for seen in larger) if labels else ():
            suspect = [seen for seen in larger if seen.topic == topic]
            case = with_free_upstream(suspect[0].case, self._op.upstream_layouts)
            series = (self._strides(case, *item) for item in editable(case).items() if item[0] in labels)
            others = (each.fillings[0] for each in itertools.chain(*series))
            if any(
                self._try(other)[1] in (ExperimentResult.FAILS, ExperimentResult.FAILS_OTHERWISE) for other in others
            ):
                self._seen = [seen for seen in self._seen if seen not in suspect]

    def _edits(self, base: Case) -> Iterator[Iterator[_Experiment]]:
        for label, tensor in editable(base).items():
            yield self._strides(base, label, tensor)
            yield _edited(base, Aspect("offset", label), edit_tensor.other_offsets(tensor))
            others = edit_tensor.other_values(tensor, label, is_ordinary=label in self._ordinary)
            yield _edited(base, Aspect("values", label), others)

    def _strides(self, base: Case, label: str, tensor: DrawnTensor) -> Iterator[_Experiment]:
        others = edit_tensor.other_strides(tensor, is_written=argument_of(label) in self._op.mutates)
        return _edited(base, Aspect("strides", label), others)

    def _resizings(self) -> Iterator[Iterator[_Experiment]]:
        def series(name: str) -> Iterator[_Experiment]:
            sizes = self._redrawer.other_sizes(name)
            return filter(None, (self._resized(_topic(name), {name: size}) for size in sizes))

        return map(series, self._redrawer.sizes)

    def _resized(self, topic: str, sizes: NamedSizes) -> _Experiment | None:
        drawn = self._redrawer.resized(sizes)
        if drawn is None or not (aspects := self._changed(drawn)):
            return None
        return _Experiment(topic, aspects, self._fillings(drawn))

    def _by_choice(self, address: Address, sizes: NamedSizes) -> Iterator[_Experiment]:
        drawn = (case for case in self._redrawer.by_choice(address, sizes) if self._changed(case))
        distinct = {fillings[0].digest(): (case, fillings) for case in drawn for fillings in [self._fillings(case)]}
        new = [pair for digest, pair in distinct.items() if digest not in self._drawn]
        self._drawn.update(distinct)
        for case, fillings in new[:_NEAR] + new[: _NEAR - 1 : -1][:: len(new) // (_PER_CHOICE - _NEAR) + 1]:
            aspects = self._changed(case)
            topic = _topic_of(min(aspects, key=lambda aspect: (_ORDER.index(aspect.category), aspect.name)))
            yield _Experiment(topic, aspects, fillings, address=address)

    def _configs(self) -> Iterator[_Experiment]:
        for kernel in self._base.configs:
            others = {name: config for name, config in self._base.configs.items() if name != kernel}
            aspects, case = frozenset([Aspect("config", kernel)]), replace(self._base, configs=others)
            yield from (_Experiment("autotune config", aspects, (case,), seed) for seed in range(1, _CONFIG_SEEDS + 1))

    def _all_results(self) -> Iterator[_Experiment]:
        """Sends a gradient through the results that the case leaves unused, if it may have any."""
        if self._base.recipe.unused and self._base.upstream:
            case = replace(self._base, upstream={}, recipe=replace(self._base.recipe, unused=0))
            if len(self._try(case)[0].upstream) > len(self._base.upstream):
                yield _Experiment(_topic_of(UNUSED), frozenset([UNUSED]), (case,))

    def _changed(self, drawn: Case) -> frozenset[Aspect]:
        """The aspects in which `drawn` differs from the finding's case.

        Layouts and values that may be edited do not count, since `_fillings` gives them the base case's.
        """
        before, after = self._seen[0].features, features(drawn)
        free = {label for label, tensor in editable(drawn).items() if tensor.freedom.domain}
        changed = set()
        for aspect in (aspect for aspect in before.keys() & after.keys() if aspect.category in _ORDER):
            shared = before[aspect].keys() & after[aspect].keys()
            if aspect.category in ("values", "argument") and aspect.name in free:
                continue
            if any(before[aspect][name] != after[aspect][name] for name in shared):
                changed.add(aspect)
        # A tensor that stands for a number has a dtype, a shape and values too.
        numbers = {aspect.name for aspect in changed if aspect.category == "argument"}
        return frozenset(a for a in changed if not (a.category == "values" and argument_of(a.name) in numbers))

    def _fillings(self, drawn: Case) -> tuple[Case, ...]:
        """The case with the base case's layouts and values; and, if values matter, also with its drawn values."""
        if self._is_costly or drawn.is_large:  # The same choices give like layouts and values.
            return (drawn.pinned_like(self._base),)
        models = editable(self._base)
        has_specials = drawn.has_specials or self._base.has_specials
        own = carried = replace(drawn.pinned_like(self._base), upstream=self._base.upstream, has_specials=has_specials)
        for label, tensor in editable(drawn).items():
            if label in models:
                tensor = edit_tensor.resembling(tensor, models[label])
                is_usual = label in self._ordinary
                filled = edit_tensor.with_values_like(tensor, models[label])
                filled = edit_tensor.with_ordinary_values(tensor, label) if is_usual else filled
                own = own.with_tensor(label, filled if is_usual else tensor)
                carried = carried.with_tensor(label, filled)
            else:
                carried = carried.with_tensor(label, edit_tensor.with_ordinary_values(tensor, label))
        return (carried,) if own.digest() == carried.digest() else (carried, own)

    def _passes(self, need: Need, confirm: Callable[[Case], None]) -> str:
        """Describes the nearest passing case that lacks the need, as its difference from the smallest case.

        Experiments had other values than the smallest case, so it is run again with those. Whatever is described here
        has been run exactly as described.
        """
        if (nearest := nearest_pass(need, self._seen)) is None:
            return ""
        plain = nearest.case
        models = editable(self._smallest)
        for label, tensor in editable(plain).items():
            if label in models and need.aspect != Aspect("values", label) and not self._is_costly:
                plain = plain.with_tensor(label, edit_tensor.with_values_like(tensor, models[label]))
        passing = nearest.case
        with contextlib.suppress(ExperimentTimeUp, OutOfTime):
            passing = (
                plain if self._try(plain)[1] in (ExperimentResult.PASSES, ExperimentResult.PASSES_EMPTY) else passing
            )
        with contextlib.suppress(OutOfTime):
            confirm(passing)
        return differences(self._smallest, passing)


def _edited(base: Case, aspect: Aspect, tensors: Iterable[DrawnTensor]) -> Iterator[_Experiment]:
    for tensor in tensors:
        yield _Experiment(_topic_of(aspect), frozenset([aspect]), (base.with_tensor(aspect.name, tensor),))


def _topic(size: str) -> str:
    return size.removeprefix("*")


def _topic_of(aspect: Aspect) -> str:
    if aspect in (SIZE, DTYPE):
        return "dtype" if aspect == DTYPE else "shape"
    return aspect.name if aspect.category in ("argument", "type", "backward") else f"{aspect.category} of {aspect.name}"
