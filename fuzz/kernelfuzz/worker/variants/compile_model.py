"""Learns from an op's launches which selectors pick its variants, and so what a change to a case will cost."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from kernelfuzz.model.result.verdict import Verdict
from kernelfuzz.worker.variants.selectors import Aspect, Selector, Selectors

#: The chance that a change needs a new variant, before any launch has said more.
_PRIORS = {
    Aspect.KIND: 0.9,
    Aspect.PATH: 0.5,
    Aspect.CLASS: 0.5,
    Aspect.DERIVED: 0.3,
    Aspect.BUCKET: 0.002,
    Aspect.NUMBER: 1e-4,
    Aspect.STRIDE: 1e-8,
}
#: That for a selector whose value was compiled into a kernel, and for any bucket while a block size is unexplained.
_COMPILED_IN, _MAYBE_A_BLOCK = 0.9, 0.2
#: A constant that is the same in this many variants does not depend on the case.
_STEADY = 4
#: Selectors with less than this chance are not worth covering. Beyond this many pairs, covering them starts again.
_WORTH_COVERING, _MAX_PAIRS = 0.15, 200_000
#: The weight of the latest compile in `seconds`.
_RECENCY = 0.2


class CompileModel:
    def __init__(self) -> None:
        #: What a fresh case has lately taken to compile, if it compiled.
        self.seconds = 0.0
        #: For each selector: the siblings that have run with it changed, and the compile seconds put down to it.
        self._tries, self._blamed = Counter[Selector](), defaultdict[Selector, float](float)
        #: For each kernel's constant: its first few values, and the selectors that have always had the same value.
        self._values = defaultdict[tuple[str, str], list[float]](list)
        self._sources: dict[tuple[str, str], set[Selector]] = {}
        self._compiled_in = set[Selector]()
        self._priors = dict(_PRIORS)
        self._singles, self._pairs = set[int](), set[int]()

    def expected_seconds(self, changed: Sequence[Selector]) -> float:
        """The time that a case is expected to compile for, if it differs in these from one that has run."""
        tries, blamed = self._tries, self._blamed
        seen = sum([blamed[each] / (tries[each] + 1) for each in changed if each in blamed])
        return seen + self.seconds * max([self._prior(each) / (tries[each] + 1) for each in changed], default=0)

    def novelty(self, selectors: Selectors) -> tuple[int, float]:
        """How many of its values no fresh case has had, and what share of its pairs of values."""
        singles, pairs = self._combinations(selectors)
        return len(singles - self._singles), len(pairs - self._pairs) / max(len(pairs), 1)

    def learn_from_fresh(self, selectors: Selectors, verdict: Verdict) -> None:
        """For one that has compiled."""
        spent = verdict.cost.compile_seconds
        self.seconds += (spent - self.seconds) * (_RECENCY if self.seconds else 1)
        self._explain_constants(selectors, verdict)

    def cover(self, selectors: Selectors) -> None:
        """For a fresh case that has had its turn, whether or not it launched anything."""
        singles, pairs = self._combinations(selectors)
        self._singles |= singles
        self._pairs |= pairs
        if len(self._pairs) > _MAX_PAIRS:
            self._singles, self._pairs = set(), set()

    def learn_from_sibling(self, selectors: Selectors, changed: Sequence[Selector], verdict: Verdict) -> None:
        if verdict.cost.compile_seconds:
            self._explain_constants(selectors, verdict)
        self.note_changes(changed, verdict.cost.compile_seconds)

    def note_changes(self, changed: Sequence[Selector], spent: float) -> None:
        """The seconds that they cost are put down to each as far as it was suspected."""
        if spent:
            chances = [self.chance(each) for each in changed]
            total = sum(chances)
            for selector, chance in zip(changed, chances, strict=True):
                self._blamed[selector] += spent * chance / total
        self._tries.update(changed)

    def _prior(self, selector: Selector) -> float:
        return _COMPILED_IN if selector in self._compiled_in else self._priors[selector.aspect]

    def chance(self, selector: Selector) -> float:
        """That a change of the selector needs a new variant."""
        compiles = self._blamed.get(selector, 0) / self.seconds if self.seconds else 0
        return (self._prior(selector) + compiles) / (self._tries[selector] + 1)

    def _explain_constants(self, selectors: Selectors, verdict: Verdict) -> None:
        """Looks for each `tl.constexpr` number among the case's numbers, sizes, strides and their buckets."""
        having = defaultdict[Hashable, set[Selector]](set)
        for selector, value in selectors.items():
            if selector.aspect in (Aspect.NUMBER, Aspect.STRIDE, Aspect.BUCKET):
                having[value].add(selector)
        for constant, number in verdict.cost.constants.items():
            if constant[1] not in verdict.configs.get(constant[0], ()):
                self._sources[constant] = self._sources.get(constant, having[number]) & having[number]
                if len(values := self._values[constant]) < _STEADY or number not in values:
                    values[:] = [*values[: 2 * _STEADY], number]
        self._compiled_in, self._priors = set(), dict(_PRIORS)
        for constant, sources in self._sources.items():
            values = self._values[constant]
            if len(values) >= _STEADY and len(set(values)) == 1:
                continue
            # A contiguous tensor's stride equals a size, which is the likelier source.
            self._compiled_in |= {each for each in sources if each.aspect is not Aspect.STRIDE} or sources
            if not sources and all(isinstance(value, int) and value.bit_count() == 1 for value in values):
                self._priors[Aspect.BUCKET] = _MAYBE_A_BLOCK

    def _combinations(self, selectors: Selectors) -> tuple[set[int], set[int]]:
        singles = {hash(pair) for pair in selectors.items() if self.chance(pair[0]) >= _WORTH_COVERING}
        return singles, set(itertools.starmap(int.__xor__, itertools.combinations(singles, 2)))
