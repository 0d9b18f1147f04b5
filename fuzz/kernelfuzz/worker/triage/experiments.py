"""Changes one thing at a time about a failing case, and sees what becomes of the failure."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import Case, argument_of
from kernelfuzz.model.case.dtypes import family_of
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.trigger.features import DTYPE, SIZE, UNUSED, Aspect, features
from kernelfuzz.strategies.drawn import DrawnCase, DrawnTensor, NamedSizes, editable, needs_its_size
from kernelfuzz.strategies.hypothesis.provider import Address
from kernelfuzz.strategies.upstream import with_free_upstream
from kernelfuzz.worker.generate import edit_tensor
from kernelfuzz.worker.generate.redraw import Axis, Redrawer
from kernelfuzz.worker.triage.observations import Observations, Outcome, is_empty

#: One choice is tried at up to _PER_CHOICE other values: the NEAR nearest, and a few spread over the rest.
#: Higher numbers give a better first rule, and take longer.
_PER_CHOICE, NEAR = 14, 9
#: A seed picks an autotune config, so this many are tried to reach a kernel's other configs.
_CONFIG_SEEDS = 16
#: If the run ends before each topic has had this many experiments, the trigger is too unsure and is left to a later
#: run.
_FEWEST_TURNS = 4
#: The experiments that each topic but the sizes gets in a large case.
_LARGE_TURNS = 2
#: The categories that a redraw can change. If it changes several, the earliest names the experiment's topic.
_ORDER = ("dtype", "type", "argument", "backward", "values", "size")


@dataclass(frozen=True)
class _Experiment:
    #: What a person would say was changed.
    topic: str
    aspects: frozenset[Aspect]
    #: The same change with different values in its tensors. It fails if any of them does.
    fillings: tuple[Case, ...]
    seed: int = 0


class Experimenter:
    """Runs the neighbours of the finding's case, which suggest a first rule and show what does not matter."""

    def __init__(self, op: Op, skip: frozenset[Kind], runs: Observations, *, is_gradual: bool) -> None:
        case = runs.seen[0].case
        assert isinstance(case, DrawnCase)
        self._is_costly, self._is_gradual = needs_its_size(case), is_gradual
        self._op, self._runs, self._redrawer = op, runs, Redrawer(op, skip, case)
        #: Where experiments start from. A shrunk case is mostly zeros, and one change might move its error onto them.
        self._base = with_free_upstream(case, op.upstream_layouts)
        self._ordinary: set[str] = set()
        self._drawn: set[bytes] = set()
        #: For a large case: whether the experiments on its sizes have all run.
        self.has_bounds = False

    def run(self, is_pressed: Callable[[], bool]) -> None:
        if self._is_costly:
            self._vary_large_case()
            return
        self._use_ordinary_values()
        series = [*self._resizings(), *self._edits(self._base), *self._choices(), self._configs(), self._all_results()]
        self._run(series, is_pressed)

    @property
    def has_begun_each_topic(self) -> bool:
        return self.has_bounds or max(each.rank for each in self._runs.seen) >= _FEWEST_TURNS

    def sensitive(self) -> set[str]:
        """The tensors whose values have been seen to matter, or may well, as integers do that are indices."""
        passes = (each for each in self._runs.seen if each.outcome is Outcome.PASSES and len(each.aspects) == 1)
        labels = {aspect.name for each in passes for aspect in each.aspects if aspect.category == "values"}
        for label, tensor in editable(self._base).items():
            if label not in self._ordinary or family_of(tensor.dtype) != "float":
                labels.add(label)
        return labels

    def _vary_large_case(self) -> None:
        """Each run is costly, and the sizes are what matters, so they go first and the rest gets a few turns."""
        axes = self._redrawer.axes
        self._run(map(self._halved, axes) if self._is_gradual else [*map(self._around, axes), self._rounded()])
        self.has_bounds = True
        strides = (self._strides(self._base, *item) for item in editable(self._base).items())
        self._run(itertools.islice(series, _LARGE_TURNS) for series in (*self._choices(), *strides, self._configs()))

    def _choices(self) -> Iterator[Iterator[_Experiment]]:
        addresses = self._redrawer.choices(lambda case: bool(self._changed(case)))
        return (self._by_choice(address) for address in addresses)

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
                if self._runs.run(experiment.fillings[0])[1] is Outcome.PASSES:
                    return

    def _rounded(self) -> Iterator[_Experiment]:
        """Every size at a power of two: the nearest, for a product right at a limit such as 2^31, and the next."""
        own = {axis: self._redrawer.length_of(axis) for axis in self._redrawer.axes}
        for whole in (round, math.ceil):
            rounded = {axis: 1 << whole(math.log2(length)) for axis, length in own.items() if length}
            yield from filter(None, [self._resized("", self._redrawer.with_lengths(rounded))])

    def _observe(self, experiment: _Experiment, rank: int) -> None:
        results = []
        for filling in experiment.fillings:
            results.append(self._runs.run(filling, experiment.seed))
            if results[-1][1] is Outcome.FAILS:
                break
        case, outcome = results[-1] if results[-1][1] is Outcome.FAILS else results[0]
        if outcome is Outcome.PASSES and self._has_new_overlap(case, experiment):
            outcome = Outcome.HIDDEN
        seen = self._runs.record(case, outcome, was_empty=self._was_empty_before(experiment))
        seen.topic, seen.aspects, seen.rank = experiment.topic, experiment.aspects, rank

    def _has_new_overlap(self, case: Case, experiment: _Experiment) -> bool:
        """Whether elements have come to share an address. They are then equal, which hides most wrong values."""
        labels = (aspect.name for aspect in experiment.aspects if aspect.category == "strides")
        before, after = self._base.tensors(), case.tensors()
        return any(at in after and after[at].layout.overlaps() and not before[at].layout.overlaps() for at in labels)

    def _was_empty_before(self, experiment: _Experiment) -> bool:
        """Whether a pass with an empty result counts, because the experiment is not what emptied it.

        A change that empties the result passes without having met the bug. But some bugs show with an empty result.
        """
        if all(aspect.category in ("strides", "offset", "config") for aspect in experiment.aspects):
            return True
        return SIZE not in experiment.aspects and is_empty(self._base)

    def _run(self, series: Iterable[Iterable[_Experiment]], is_pressed: Callable[[], bool] = lambda: False) -> None:
        """Runs the series in turns, so that each topic has had its nearest experiments if time runs out."""
        for rank, turn in enumerate(itertools.zip_longest(*series)):
            if rank > _FEWEST_TURNS and is_pressed():
                return
            for experiment in filter(None, turn):
                self._observe(experiment, rank)

    def _use_ordinary_values(self) -> None:
        """Gives each tensor of the base case ordinary values, if the case still fails with them."""
        for label, tensor in editable(self._base).items():
            if tensor.freedom.domain:
                usual = self._base.with_tensor(label, edit_tensor.with_ordinary_values(tensor, label))
                if self._runs.run(usual)[1] is Outcome.FAILS:
                    self._base = usual
                    self._ordinary.add(label)
        self._observe(_Experiment("", frozenset(), (self._base,)), 0)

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

    def _by_choice(self, address: Address) -> Iterator[_Experiment]:
        drawn = (case for case in self._redrawer.by_choice(address) if self._changed(case))
        distinct = {fillings[0].digest(): (case, fillings) for case in drawn for fillings in [self._fillings(case)]}
        new = [pair for digest, pair in distinct.items() if digest not in self._drawn]
        self._drawn.update(distinct)
        for case, fillings in new[:NEAR] + new[: NEAR - 1 : -1][:: len(new) // (_PER_CHOICE - NEAR) + 1]:
            aspects = self._changed(case)
            topic = _topic_of(min(aspects, key=lambda aspect: (_ORDER.index(aspect.category), aspect.name)))
            yield _Experiment(topic, aspects, fillings)

    def _configs(self) -> Iterator[_Experiment]:
        for kernel in self._base.configs:
            others = {name: config for name, config in self._base.configs.items() if name != kernel}
            aspects, case = frozenset([Aspect("config", kernel)]), replace(self._base, configs=others)
            yield from (_Experiment("autotune config", aspects, (case,), seed) for seed in range(1, _CONFIG_SEEDS + 1))

    def _all_results(self) -> Iterator[_Experiment]:
        """Sends a gradient through the results that the case leaves unused, if it may have any."""
        if self._base.recipe.unused and self._base.upstream:
            case = replace(self._base, upstream={}, recipe=replace(self._base.recipe, unused=0))
            if len(self._runs.run(case)[0].upstream) > len(self._base.upstream):
                yield _Experiment(_topic_of(UNUSED), frozenset([UNUSED]), (case,))

    def _changed(self, drawn: Case) -> frozenset[Aspect]:
        """The aspects in which `drawn` differs from the finding's case.

        Layouts and values that may be edited do not count, since `_fillings` gives them the base case's.
        """
        before, after = self._runs.seen[0].features, features(drawn)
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


def _edited(base: Case, aspect: Aspect, tensors: Iterable[DrawnTensor]) -> Iterator[_Experiment]:
    for tensor in tensors:
        yield _Experiment(_topic_of(aspect), frozenset([aspect]), (base.with_tensor(aspect.name, tensor),))


def _topic(size: str) -> str:
    return size.removeprefix("*")


def _topic_of(aspect: Aspect) -> str:
    if aspect in (SIZE, DTYPE):
        return "dtype" if aspect == DTYPE else "shape"
    return aspect.name if aspect.category in ("argument", "type", "backward") else f"{aspect.category} of {aspect.name}"
