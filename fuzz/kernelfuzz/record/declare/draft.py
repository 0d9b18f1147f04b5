"""A declaration in the making: what the calls of one form show, which trials then add to."""

import contextlib
import itertools
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelfuzz.model.case.case import UPSTREAM, argument_of
from kernelfuzz.record.calls import Call, Callee, Sort
from kernelfuzz.record.declare.forms import main_dtype
from kernelfuzz.record.declare.scalars import freeze, integers_of, tie_integers
from kernelfuzz.record.declare.sizes import Size, relate, tied_sizes
from kernelfuzz.record.declare.tensors import DENSE, Slot, Unexplained, elements_of, slot_for

_PLAINEST_FIRST = ("float32", "float16", "bfloat16", "float64")
_LONGEST = re.compile(r"max.*(len|seq)|(len|seq).*max", re.IGNORECASE)


@dataclass
class Draft:
    callee: Callee
    #: Smallest first.
    calls: list[Call]
    sizes: list[Size]
    slots: dict[str, Slot]
    #: By label, the size that an integer is.
    tied: dict[str, Size]
    mutates: set[str]
    #: The expression for its reference's result, if torch has a function that was seen to agree with it.
    reference: str | None = None
    #: Whether it returns other things beside tensors.
    returns_more: bool = False
    remarks: list[str] = field(default_factory=list)

    @property
    def free(self) -> list[Size]:
        return [size for size in self.sizes if size.is_free]

    @property
    def fitting(self) -> list[Call]:
        """The calls that have the frozen sizes. Only their options are known to suit those."""
        frozen = [size for size in self.sizes if not size.formula and not size.is_free]
        return [call for n, call in enumerate(self.calls) if all(size.seen[n] == size.values[0] for size in frozen)]

    @property
    def names(self) -> list[str]:
        """The arguments that are passed. One that always had its default is not, unless a later one needs its place."""
        first = self.calls[0]
        given = [name for name in first.arguments if not all(name in call.defaulted for call in self.calls)]
        needs_places = self.callee.sort is Sort.AUTOGRAD or any(name[-1].isdigit() for name in first.positional[-1:])
        last = max((first.positional.index(name) for name in given if name in first.positional), default=-1)
        return [name for name in first.arguments if name in given or (needs_places and name in first.positional[:last])]

    @property
    def scratch(self) -> set[str]:
        """What it writes to only to save memory. Autograd would not follow a write to a tensor that has a gradient."""
        if not any(call.returns_tensors for call in self.calls) or self.callee.named.name.endswith("_"):
            return set()
        learnt = {argument_of(label) for label, slot in self.slots.items() if slot.options.get("grad")}
        sometimes = {name for name in self.mutates if not any(name in call.mutated for call in self.calls)}
        reused = {name for call in self.calls for name in call.reused}
        return (self.mutates & learnt | sometimes | reused) - {UPSTREAM}

    @property
    def dtypes(self) -> list[str]:
        seen = {main_dtype(call) for call in self.calls}
        return [name for name in _PLAINEST_FIRST if name in seen]

    def freeze(self, why: str) -> None:
        for size in self.sizes:
            freeze(size)
        self.remarks.append(f"The sizes are those of one call, since {why}.")


def draft_of(calls: Sequence[Call], *, is_helper: bool) -> Draft:
    """Raises Unexplained if not even one call can be written down."""
    calls = sorted(calls, key=elements_of)
    try:
        draft = _drafted(calls, as_seen=False)
    except Unexplained as error:
        draft = _as_seen(calls, f"no strategy is known to make valid values for {error}")
    for slot in draft.slots.values():
        if slot.strategy != "attention_mask" and (is_helper or any("stride" in at.lower() for at in draft.names)):
            slot.options["layouts"] = DENSE
    if is_helper:
        draft.remarks.append("Its caller cannot be declared, and may make tensors contiguous for it.")
    return draft


def _as_seen(calls: list[Call], why: str) -> Draft:
    for call in calls[:-1]:
        with contextlib.suppress(Unexplained):
            return _frozen(call, calls, why)
    return _frozen(calls[-1], calls, why)


def _frozen(call: Call, calls: list[Call], why: str) -> Draft:
    draft = _drafted([call], as_seen=True)
    draft.mutates.update(*(each.mutated for each in calls))
    draft.freeze(why)
    return draft


def _drafted(calls: list[Call], *, as_seen: bool) -> Draft:
    sizes, mutates = tied_sizes(calls), {name for call in calls for name in call.mutated}
    relate(sizes, calls)
    has_offsets = any(each.integers and each.integers.lengths for each in calls[0].tensors.values())
    longest = [at for at in integers_of(calls) if has_offsets and _LONGEST.search(at)]
    tied = {} if as_seen else tie_integers(calls, sizes, longest)
    slots = {
        at: slot_for(at, calls, sizes, tied, is_written=argument_of(at) in mutates, as_seen=as_seen)
        for at in dict.fromkeys(label for call in calls for label in call.tensors)
    }
    grads = {argument_of(label) for label, slot in slots.items() if slot.options.get("grad")}
    _check_independent(slots, bool(mutates - grads))
    total = next((slot.options["total"] for slot in slots.values() if slot.strategy == "offsets"), None)
    tied |= dict.fromkeys(longest, total) if total else {}
    names = (letter * count for count in itertools.count(1) for letter in string.ascii_uppercase)
    for size, name in zip(sizes, (name for name in names if name not in calls[0].arguments), strict=False):
        size.name = name
    return Draft(calls[0].callee, calls, sizes, slots, tied, mutates)


def _check_independent(slots: dict[str, Slot], writes: bool) -> None:
    """Offsets and lengths are likely to bound each other. Rows of indices to write at may have to be disjoint."""
    indices = {at: slot for at, slot in slots.items() if slot.strategy in ("indices", "distinct_indices")}
    lengths = [at for at, slot in indices.items() if "min_value" in slot.options]
    offsets = [at for at, slot in slots.items() if slot.strategy == "offsets"]
    if offsets and len(offsets + lengths) > 1:
        raise Unexplained(" and ".join(offsets + lengths))
    for label in (at for at, slot in indices.items() if writes and len(slot.shape) > 1):
        raise Unexplained(label)
