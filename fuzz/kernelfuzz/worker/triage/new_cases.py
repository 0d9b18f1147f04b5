"""Draws cases to test a rule on: fresh ones, and crosses between a failing case and a fresh one.

A rule may hold for one fresh case in a thousand. A cross keeps some of a failing case's choices and sizes, so it often
meets the rule or just misses it, and still differs in much that the rule does not name.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from random import Random

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import Case, Configs, argument_of
from kernelfuzz.model.case.layout import Shape, nonzero_numel
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.drawn import DrawnCase, DrawnTensor, NamedSizes, editable
from kernelfuzz.strategies.hypothesis.provider import Chooser
from kernelfuzz.strategies.shapes import TENSOR_ELEMENTS
from kernelfuzz.strategies.sizes import DEFAULT_RANKS
from kernelfuzz.strategies.upstream import with_plain_noise
from kernelfuzz.worker.generate import edit_tensor
from kernelfuzz.worker.generate.fresh import COPY_CHANCE, try_draw

#: The shares of a failing case's choices that a cross keeps. The high ones reach rules with many conditions. One that
#: keeps all has the same values and one other size, so that a size is not blamed for what rare values do.
_KEPT = (0.3, 0.3, 0.6, 0.6, 0.85, 0.85, 1)
#: How often a cross has a tensor in a layout that is picked evenly among all, and not by the strategy's odds.
_RELAID = 0.15
#: In place of a shrinker's cap on the sizes. The draw then makes the same choices, and caps nothing.
_UNCAPPED = (1 << 62,)


@dataclass(frozen=True)
class NewCase:
    #: With ordinary values wherever values have not been seen to matter, so that no pass is down to blank ones.
    case: Case
    #: With the values that the strategies gave it.
    drawn: Case


class NewCases:
    def __init__(
        self, op: Op, skip: frozenset[Kind], smallest: DrawnCase, sensitive: Container[str], seed: int
    ) -> None:
        """`sensitive` has the labels of the tensors whose values matter."""
        self._op, self._skip, self._smallest, self._sensitive = op, skip, smallest, sensitive
        self._random = Random(f"new cases {seed}")
        #: A new case stays about as cheap as a small one, or as the finding's.
        self._elements = max(2 * TENSOR_ELEMENTS, 4 * smallest.input_elements)
        self._volume = max(8 * TENSOR_ELEMENTS, 4 * _volume(smallest.record.sizes))

    def fresh(self, configs: Sequence[Configs]) -> NewCase | None:
        drawn = try_draw(self._op, self._skip, Chooser(random=self._random, copy_chance=COPY_CHANCE))
        return self._dressed(drawn, None, configs)

    def cross(self, parents: Sequence[DrawnCase], configs: Sequence[Configs]) -> NewCase | None:
        random, parent = self._random, self._random.choice(parents)
        record, share = parent.record, random.choice(_KEPT)
        kept = {group: random.random() < share for group in dict.fromkeys(at[:2] for at in record.choices)}
        choices = {at: choice for at, choice in record.choices.items() if kept[at[:2]]}
        sizes = {name: self._resized(name, size, parent, share) for name, size in record.sizes.items()}
        if share == 1 and sizes:
            name = random.choice([*sizes])
            sizes = {**record.sizes, name: self._resized(name, record.sizes[name], parent, 0)}
        if _volume(sizes) > self._volume:
            return None
        longest = _UNCAPPED if record.longest else ()
        drawn = try_draw(self._op, self._skip, Chooser(choices, random), longest, sizes, is_aimed=record.is_aimed)
        return self._dressed(drawn, parent, configs, share)

    def one_signed(self, case: Case) -> Case:
        """The case with values of one sign wherever values have not been seen to matter."""
        for label, tensor in editable(case).items():
            if label not in self._sensitive:
                case = case.with_tensor(label, next(edit_tensor.other_values(tensor, label, is_ordinary=True), tensor))
        return case

    def _resized(self, name: str, size: int | Shape, parent: Case, share: float) -> int | Shape:
        random = self._random
        if isinstance(size, int):
            return size if random.random() < share * 0.7 else self._length(name, size, parent)
        axes = [n if random.random() < share * 0.7 else self._length(name, n, parent) for n in size]
        rank = len(axes) + random.choice((-1, 0, 0, 0, 1))
        if rank >= 0 and self._op.sizes.get(name, DEFAULT_RANKS).within(rank, rank):
            axes.insert(random.randint(0, len(axes)), self._length(name, 2, parent))
            axes = axes[:rank] if random.random() < 0.5 else axes[len(axes) - rank :]
        return tuple(axes)

    def _length(self, name: str, length: int, parent: Case) -> int:
        """Any length, or one where a rule may turn: near the old one, or near a multiple of a block or another size."""
        random, sizes = self._random, self._op.range_of(name)
        numbers = [*parent.arguments.values(), *(n for config in parent.configs.values() for n in config.values())]
        numbers += [n for tensor in parent.tensors().values() for n in tensor.shape]
        blocks = [1 << power for power in range(2, max(sizes.high.bit_length(), 3))] + [*self._op.constants]
        unit = random.choice([n for n in random.choice((numbers, blocks)) if type(n) is int] or [1])
        options = (
            unit * random.choice((1, 1, 2, 3, 5)) + random.choice((-1, 0, 0, 0, 1)),
            unit * random.choice((1, 2, 3)) + random.choice((-2, -1, 0, 0, 1, 2)),
            length + random.choice((-2, -1, 1, 2)),
            round(length * 2 ** random.uniform(-1, 1.5)),
            *[-1] * 2,
        )
        length = random.choice(options)
        return length if sizes.within(length, length) else sizes.choose(random.randrange(256), random.getrandbits(30))

    def _dressed(
        self, drawn: DrawnCase | None, parent: Case | None, configs: Sequence[Configs], share: float = 0
    ) -> NewCase | None:
        if drawn is None or drawn.input_elements > self._elements:
            return None
        random = self._random
        config = parent.configs if parent and random.random() < 0.5 else random.choice(configs)
        own: Case = replace(drawn.pinned_like(self._smallest), configs=config, stale=None)
        models = editable(parent) if parent else {}
        for label, tensor in editable(own).items() if parent else ():
            own = own.with_tensor(label, self._laid_out(label, tensor, models.get(label), share))
        case, is_plain = own, True
        for label, tensor in editable(own).items():
            way = (1 if share == 1 else random.randrange(4)) if label in self._sensitive else 0
            is_plain &= way == 0
            if way == 0:
                case = case.with_tensor(label, edit_tensor.with_ordinary_values(tensor, label))
            elif way == 1 and label in models:
                case = case.with_tensor(label, edit_tensor.with_values_like(tensor, models[label]))
        has_specials = not is_plain and (own.has_specials or bool(parent and parent.has_specials))
        recipe = with_plain_noise(own.recipe, random.randrange(256)) if own.wants_gradients else own.recipe
        return NewCase(replace(case, has_specials=has_specials, recipe=recipe), own)

    def _laid_out(self, label: str, tensor: DrawnTensor, model: DrawnTensor | None, share: float) -> DrawnTensor:
        """A failing case's layout may have come from an edit, which its choices do not hold."""
        if self._random.random() < _RELAID:
            others = edit_tensor.other_strides(tensor, is_written=argument_of(label) in self._op.mutates)
            return self._random.choice([tensor, *others])
        return edit_tensor.resembling(tensor, model) if model and self._random.random() < share else tensor


def _volume(sizes: NamedSizes) -> int:
    return nonzero_numel(size if isinstance(size, int) else nonzero_numel(size) for size in sizes.values())
