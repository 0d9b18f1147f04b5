"""Finds out by trials how far each size of a draft may vary.

A size varies only if the op tells its kernels of it, if indices count along it, or if no kernel's tensor has it.
It takes only values that the op's assertions and the compiler let pass, and that the op can tell from their neighbours.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch

from kernelfuzz.model.case.case import leaves
from kernelfuzz.patches.triton.classify_error import is_compiler_error, is_own_assertion
from kernelfuzz.record.calls import Call
from kernelfuzz.record.declare.scalars import freeze, is_axis
from kernelfuzz.record.declare.sizes import Size, earlier, formulas_for
from kernelfuzz.record.declare.trial import Outcome, Trials, Undrawable

#: A trial's sizes are cut down to the first of these that the op accepts.
_CAPS = (16, 64, 128, 256)
#: One size goes back to what it was seen as if no tensor then has more elements than this.
_TRIAL_ELEMENTS = 1 << 21
#: A size that only sets the grid goes up to twice what was seen, and at least to this.
_LEAST_HIGH = 64
_PAST_ANY_BLOCK = 8200
_MAX_STEPS, _MAX_FORMULAS, _MAX_NAME = 10, 4, 11
_PARTS = (8, 4, 3, 2)


@dataclass
class SizeLearner:
    trials: Trials
    #: The call whose options the trials have, and small sizes that the op accepts.
    call: Call
    base: dict[Size, int]
    outcome: Outcome

    def _at(self, size: Size, value: int) -> Outcome:
        return self.trials.run(self.base | {size: value}, self.call)

    def _accepts(self, outcome: Outcome) -> bool:
        """Code after a launch may trip over results that were never computed, at any size."""
        return outcome.error is None or (bool(outcome.launches) and type(outcome.error) is type(self.outcome.error))

    def learn(self) -> None:
        draft = self.trials.draft
        for size in draft.free:
            bold = [*formulas_for(size.seen, earlier(size, draft.sizes), is_bold=True)][:_MAX_FORMULAS]
            if bold and not self._is_told(size):
                any(self._try_formula(size, *each) for each in bold)
        unread = [size for size in draft.free if not self._learn_values(size)]
        for size in unread:
            freeze(size)
        for size in (size for size in unread if earlier(size, draft.sizes)):
            self._keep_within(size)
        self.base = {size: size.nearest(self.base[size]) for size in draft.free}
        self._learn_group()

    def _try_formula(self, size: Size, formula: str, operands: tuple[Size, ...]) -> bool:
        """Keeps it if the op takes other sizes that follow it."""
        steps = [each.step for each in operands]
        size.follow(formula, operands)
        base = _capped(self.trials.draft.free, max(self.base.values()), self.base)
        grown = {each: 2 * value if size.depends_on(each) else value for each, value in base.items()}
        if is_kept := all(self._accepts(self.trials.run(at, self.call)) for at in (base, grown)):
            self.base = base
        else:
            size.follow("", ())
            for each, step in zip(operands, steps, strict=True):
                each.step = step
        return is_kept

    def _keep_within(self, unread: Size) -> None:
        """The op works it out from other sizes, or takes it to be enough for them, as the length of a table is."""
        shapes = [slot.shape for slot in self.trials.draft.slots.values()]
        widths = [shape[-1] for shape in shapes if len(shape) > 1]
        for size in self.trials.draft.free:
            size.high = max(min(size.high, size.seen[0]), size.low)
            if unread in widths and any(width.depends_on(size) for width in widths):
                freeze(size)

    def _wide(self, size: Size) -> int:
        """The greatest of its seen value's halves that is quick to try. A small size would fit in one block."""
        value, shapes = max(size.seen[0], size.step), [slot.shape for slot in self.trials.draft.slots.values()]
        while value % (2 * size.step) == 0 and value > self.base[size]:
            if (
                max(math.prod(each.value(self.base | {size: value}) for each in shape) for shape in shapes)
                <= _TRIAL_ELEMENTS
            ):
                return value
            value //= 2
        return value if value <= _TRIAL_ELEMENTS >> 8 else self.base[size]

    def _is_told(self, size: Size) -> bool:
        before, after = self._at(size, self.base[size]), self._at(size, 2 * self.base[size])
        return self._accepts(after) and after.numbers != before.numbers

    def _learn_values(self, size: Size) -> bool:
        """False if nothing shows that it may vary."""
        wide = self._wide(size)
        if not self._accepts(before := self._at(size, wide)):
            wide, before = self.base[size], self._at(size, self.base[size])
        common, has_objected = math.gcd(*size.seen), False
        size.step = math.lcm(size.step, self._divisor(size, wide, before))
        steps = [step for step in range(size.step, min(common, 4096) + 1, size.step) if common % step == 0]
        for step in [step for step in steps if step.bit_count() == 1 or step in (steps[0], steps[-1])][:_MAX_STEPS]:
            after = self._at(size, near := wide + step)
            if not self._accepts(after) and wide > step:  # It may be at the op's limit.
                after = self._at(size, near := wide - step)
            if not (self._accepts(after) and (near.bit_count() > 1 or self._takes_odd_multiple(size, step))):
                has_objected = True
            elif after.numbers != before.numbers or after.elements == before.elements or self._is_indexed(size):
                size.step = step
                self._learn_ends(size, wide, before)
                return True
        if has_objected:
            powers = [1 << power for power in range(max(size.seen).bit_length())] if wide.bit_count() == 1 else []
            tried = {n: self._at(size, n) for n in powers if n % size.step == 0 and size.low <= n <= wide}
            taken = {n for n, each in tried.items() if self._accepts(each) and each.numbers != before.numbers}
            # If it refuses a size that it was seen with, another one has to change along.
            is_alone = all(
                self._accepts(tried.get(n) or self._at(size, n)) for n in {*size.seen} if n <= _PAST_ANY_BLOCK
            )
            size.values = tuple(sorted(taken | {*size.seen})) if is_alone else size.seen[:1]
            self._name(size, wide, before)
        return has_objected

    def _divisor(self, size: Size, wide: int, before: Outcome) -> int:
        """The number of equal parts that the op cuts it into, as rotary embeddings take halves, or else 1."""
        divisors = [each for each in _PARTS if all(value % each == 0 for value in (wide, *size.seen))]
        if not divisors:
            return 1
        sides = [_told_by_name(each) for each in (before, self._at(size, wide + 1), self._at(size, 2 * wide))]
        rows = {key: [side.get(key) for side in sides] for key in sides[0]}
        for parts in divisors:
            cut = [wide // parts, wide // parts, 2 * wide // parts]
            for (source, name), row in rows.items():
                is_cut_inside = row[::2] == [wide, 2 * wide] and re.search(rf"\b{name}\s*//\s*{parts}\b", source)
                if is_cut_inside or row == cut:
                    return parts
        return 1

    def _is_indexed(self, size: Size) -> bool:
        """Whether the kernels learn of it through indices or offsets."""
        slots = self.trials.draft.slots.values()
        return any(size is slot.options.get(name) for slot in slots for name in ("below", "total"))

    def _takes_odd_multiple(self, size: Size, step: int) -> bool:
        return any(self._accepts(self._at(size, step * factor)) for factor in (3, (self.base[size] // step + 2) | 1))

    def _learn_ends(self, size: Size, wide: int, before: Outcome) -> None:
        """A block that holds a size holds all up to the next power of two, but perhaps no more."""
        top, double = max(size.seen), self._at(size, 2 * wide)
        is_compiled_in = double.constexprs != before.constexprs
        grids = [[launch.grid for launch in each.launches] for each in (before, double)]
        only_sets_grid = self._accepts(double) and not is_compiled_in and grids[0] != grids[1]
        high = 1 << (top - 1).bit_length()
        if only_sets_grid or self._is_indexed(size):
            high = max(2 * top, _LEAST_HIGH, 4 * size.step)
        elif self._accepts(double) and (is_compiled_in or not size.places or double.elements == before.elements):
            high = max(high, _LEAST_HIGH if size.places else 8)
        elif blocks := [each for each in before.constexprs if type(each) is int and each.bit_count() == 1]:
            high = min((each for each in blocks if high <= each <= _PAST_ANY_BLOCK), default=high)
        for low in self._lows(size):
            error = self._at(size, low).error
            is_refused = error and (is_own_assertion(error) or (is_compiled_in and is_compiler_error(error)))
            if not is_refused or isinstance(error, Undrawable):
                size.low = low if size.low else 0
                break
        else:
            size.low = max(size.low, min(size.seen))
        size.high = max(min(size.high, high), -(-size.low // size.step) * size.step)
        self._name(size, wide, before)

    def _lows(self, size: Size) -> Iterator[int]:
        low = max(-(-size.low // size.step), 1) * size.step
        while low < min(size.seen) or low == size.step:
            yield low
            low *= 2

    def _name(self, size: Size, value: int, outcome: Outcome) -> None:
        """After the argument or the kernel's parameter that it is."""
        draft, others = self.trials.draft, {self.base.get(each) for each in self.base if each is not size}
        names = [label.rpartition(".")[2] for label, each in draft.tied.items() if each is size]
        told = (
            name for launch in outcome.launches for name, n in launch.arguments.items() if type(n) is int and n == value
        )
        names += [
            name for name in told if value not in others and not any(w in name.lower() for w in ("stride", "block"))
        ]
        taken = {*(each.name for each in draft.sizes), *draft.slots}
        fitting = (name for name in names if name.isidentifier() and len(name) <= _MAX_NAME and name not in taken)
        size.name = next(fitting, size.name) if size.step == 1 or size.values else size.name

    def _learn_group(self) -> None:
        """Lets the first or the last axis be several, if the kernels are launched just the same then."""
        draft = self.trials.draft
        if any(is_axis(label, [leaf]) for label, leaf in self.call.leaves.items()) or not draft.slots:
            return
        shape = next(iter(draft.slots.values())).shape
        for size in dict.fromkeys(shape[:1] + shape[-1:]):
            used = [*draft.tied.values(), *(each for each in draft.sizes if each is not size)]
            used += [
                part
                for slot in draft.slots.values()
                for _, part in leaves([slot.first, slot.options])
                if isinstance(part, Size)
            ]
            is_plain = size.is_free and not size.values and size.step == size.low == 1 and size.high >= 12
            if not is_plain or any(each.depends_on(size) for each in used) or shape.count(size) > 1:
                continue
            at = self.base | {size: 12}
            whole, split = self.trials.run(at, self.call), self.trials.run(at, self.call, partial(self._split, size))
            is_alike = whole.error is split.error is None and _told(whole) == _told(split)
            if is_alike and _is_split_too(whole, split) and self._is_unbounded(size):
                size.is_group = True
                return

    def _is_unbounded(self, size: Size) -> bool:
        """Several axes multiply to more than any range. That is safe if the grid or a block grows to match."""
        small, large = self._at(size, 12), self._at(size, _PAST_ANY_BLOCK)
        grids = [[launch.grid for launch in each.launches] for each in (small, large)]
        return (
            bool(large.error and is_own_assertion(large.error))
            or grids[0] != grids[1]
            or small.constexprs != large.constexprs
        )

    def _split(self, size: Size, label: str, tensor: torch.Tensor) -> torch.Tensor:
        shape = self.trials.draft.slots[label].shape if label in self.trials.draft.slots else []
        return tensor.unflatten(shape.index(size), (3, 4)) if size in shape else tensor


def _told_by_name(outcome: Outcome) -> dict[tuple[str, str], int]:
    """By the kernel's source and the parameter."""
    pairs = ((launch.source, *pair) for launch in outcome.launches for pair in launch.arguments.items())
    return {(source, name): value for source, name, value in pairs if type(value) is int}


def _told(outcome: Outcome) -> list[object]:
    return [(each.grid, [n for n in each.arguments.values() if isinstance(n, int)]) for each in outcome.launches]


def _is_split_too(whole: Outcome, split: Outcome) -> bool:
    sides = ([each.numel() for _, each in leaves(side.result) if torch.is_tensor(each)] for side in (whole, split))
    return next(sides) == next(sides)


def _capped(free: list[Size], cap: int, known: dict[Size, int]) -> dict[Size, int]:
    def small(size: Size) -> int:
        least = max(-(-max(cap, size.low) // size.step), 1) * size.step
        return min(max(size.seen[0], size.step), least)

    return {size: known[size] if size in known and known[size] % size.step == 0 else small(size) for size in free}


def size_learner(trials: Trials) -> SizeLearner | BaseException:
    """Or else the error, if the op accepts not even the sizes of its smallest call."""
    draft = trials.draft
    call = max(draft.fitting, key=lambda each: len(each.tensors))
    for cap in (*_CAPS, 1 << 62):
        base = _capped(draft.free, cap, {})
        if (error := (outcome := trials.run(base, call)).error) is None:
            return SizeLearner(trials, call, base, outcome)
    assert error is not None
    if outcome.launches and isinstance(error, Exception) and not (is_compiler_error(error) or is_own_assertion(error)):
        return SizeLearner(trials, call, base, outcome)
    return error
