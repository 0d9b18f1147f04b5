"""Finds races in the record of one launch, whose programs ran one after another.

Two accesses race if nothing orders them and their order matters. Order comes from flags, which include locks. A flag is
a word that some program reads atomically, using the result. That program is then ordered after all that the flag's
earlier writers had done, and after all that they were ordered after. It is said to know of those events.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kernelfuzz.backends.cpu.interpreter.state import AccessInfo
from kernelfuzz.model.case.dtypes import Array, bits

_NONE = -1


class AccessEvent(NamedTuple):
    """One operation of one program, over the lanes that were not masked off."""

    access: AccessInfo
    #: The program's index. All events of one program share the same object, so it is compared by identity.
    program: tuple[Any, ...]
    addresses: Array
    #: The values that a write, or a read of a flag, found; and the values that a write left.
    old: Array | None = None
    new: Array | None = None
    #: For programs in lockstep, how many of the addresses each has. They count as one program, since none of them wrote
    #: to an address that another touched.
    counts: Array | None = None

    def program_at(self, address: int) -> tuple[Any, ...]:
        if self.counts is None:
            return self.program
        owner = np.searchsorted(self.counts.cumsum(), np.argmax(self.addresses == address), "right")
        return tuple(indices[owner] for indices in self.program)


class _Step(NamedTuple):
    """An event that touches addresses which several programs use. Each such address has a number, its slot."""

    number: int
    event: AccessEvent
    slots: Array
    #: The events that are ordered before it, not counting what it learns itself, as the bits of an integer.
    known: int
    is_on_flags: bool


#: A write, the access that it races with, and their address.
Conflict = tuple[AccessEvent, AccessEvent, int]


def conflicts(events: list[AccessEvent]) -> Iterator[Conflict]:
    """Yields the races among a launch's events. Accesses of different widths are never compared."""
    if not events:
        return
    lengths = [len(event.addresses) for event in events]

    def by_lane(facts: list[Any]) -> Array:
        return np.repeat(facts, lengths)

    keys = np.concatenate([event.addresses for event in events]) * 16 + by_lane([e.access.width for e in events])
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    if not (again := ordered[1:] == ordered[:-1]).any():
        return
    programs = by_lane([id(event.program) for event in events])[order]
    shared = np.unique(ordered[1:][again & (programs[1:] != programs[:-1])])
    if not len(shared):
        return
    slots = np.searchsorted(shared, keys).clip(max=len(shared) - 1)
    slots[shared[slots] != keys] = _NONE

    def touched(by: list[bool]) -> Array:
        return np.bincount(slots[by_lane(by)] + 1, minlength=len(shared) + 1)[1:] > 0

    if (touched([e.new is not None for e in events]) & touched([not e.access.is_atomic for e in events])).any():
        is_flag = touched([event.access.acquires for event in events])
        ends = list(itertools.accumulate(lengths, initial=0))
        lanes = [slots[start:end] for start, end in itertools.pairwise(ends)]
        if not _take_turns(_steps(events, lanes, is_flag), len(shared)):
            yield from _RaceAnalysis(events, shared, is_flag).conflicts(_steps(events, lanes, is_flag))


class _Flags:
    """For each flag, the events that a program which reads it comes to know of."""

    def __init__(self) -> None:
        self._passed_on: dict[int, int] = defaultdict(int)
        self._initial: dict[int, bytes] = {}

    def meet(self, flag: int, event: AccessEvent, lane: int, known: int) -> int:
        """Applies an access to a flag, and returns the events that its program knows of afterwards."""
        if event.old is None:
            return known
        old, new = (values[lane].tobytes() for values in (event.old, event.old if event.new is None else event.new))
        initial = self._initial.setdefault(flag, old)
        # A read that finds the initial value might as well have come first, so it orders nothing.
        if event.access.acquires and not old == new == initial:
            known |= self._passed_on[flag]
        if event.new is not None:
            self._passed_on[flag] |= known
        return known


def _steps(events: list[AccessEvent], lanes: list[Array], is_flag: Array) -> Iterator[_Step]:
    """Yields the events that touch shared slots, each with what is ordered before it. `lanes` has their slots."""
    flags, program, known = _Flags(), None, 0
    #: For a block of slots: each flag with its lane, and how many slots it has.
    blocks: dict[bytes, tuple[dict[int, int], int]] = {}
    for number, (event, slots) in enumerate(zip(events, lanes, strict=True)):
        if event.program is not program:
            program, known = event.program, 0
        if (key := slots.tobytes()) not in blocks:
            at = np.flatnonzero((slots != _NONE) & is_flag[slots])
            blocks[key] = dict(zip(slots[at].tolist(), at.tolist(), strict=True)), len({*slots.tolist()} - {_NONE})
        met, count = blocks[key]
        before = known = known | 1 << number
        for flag, lane in met.items():
            known = flags.meet(flag, event, lane, known)
        if count:
            yield _Step(number, event, slots, before, len(met) == count)


def _take_turns(steps: Iterator[_Step], count: int) -> bool:
    """A quick proof that there is no race, as is usual under a lock.

    It holds if each block of addresses passes in order from one program to the next.
    """
    latest: dict[bytes, int] = {}
    is_taken = np.zeros(count, bool)
    for step in steps:
        if step.is_on_flags and step.event.access.is_atomic and not step.event.access.accumulates:
            continue
        if (block := step.slots.tobytes()) not in latest:
            slots = step.slots[step.slots != _NONE]
            if is_taken[slots].any():
                return False
            is_taken[slots] = True
        elif not step.known >> latest[block] & 1:
            return False
        latest[block] = step.number
    return True


class _Lanes(NamedTuple):
    """A step, cut down to its lanes that are shared."""

    number: int
    is_atomic: bool
    accumulates: bool
    known: int
    slots: Array
    #: For a write, the bits that it found and those that it left.
    old: Array | None
    new: Array | None

    @staticmethod
    def of(step: _Step) -> "_Lanes":
        event, on = step.event, step.slots != _NONE
        old, new = (None if values is None else bits(values)[on] for values in (event.old, event.new))
        return _Lanes(
            step.number, event.access.is_atomic, event.access.accumulates, step.known, step.slots[on], old, new
        )

    def unaware_of(self, earlier: Array) -> Array:
        """A mask of the lanes whose event in `earlier` is not ordered before this step."""
        unknown = [number for number in set(earlier.tolist()) if number != _NONE and not self.known >> number & 1]
        return np.isin(earlier, unknown) if unknown else np.zeros(len(earlier), bool)


class _RaceAnalysis:
    """The full search. It replays the steps program by program, and keeps the state of each slot."""

    def __init__(self, events: list[AccessEvent], shared: Array, is_flag: Array) -> None:
        self._events, self._shared = events, shared
        #: On a flag, an atomic races with nothing, unless it adds to what a plain store may yet overwrite.
        self._is_data = ~is_flag
        #: For each slot, among the programs that have ended: the last load, store, store that changed the value, and
        #: atomic write.
        self._loaded, self._stored, self._changed, self._updated = np.full((4, len(shared)), _NONE)
        #: The last program that wrote, by its first step, and the value that those before it left.
        self._writer, self._left = np.full(len(shared), _NONE), np.zeros(len(shared), np.uint64)
        self._value = self._left.copy()
        #: The last program that wrote the slot atomically, and whether that program made the last plain store, as when
        #: it frees a lock.
        self._holder, self._was_freed = np.full(len(shared), _NONE), np.zeros(len(shared), bool)

    def conflicts(self, steps: Iterator[_Step]) -> Iterator[Conflict]:
        for _, group in itertools.groupby(steps, lambda step: id(step.event.program)):
            program, overwrites = [*map(_Lanes.of, group)], []
            for lanes in program:
                yield from self._against_loads(lanes, program[0].number)
                overwrites += self._write(lanes, program[0].number)
            # Only what a program leaves in the end counts, so equal-value writes are silent.
            for lanes, earlier, suspect in overwrites:
                yield from self._report(lanes, earlier, suspect & (self._value[lanes.slots] != self._left[lanes.slots]))
            for lanes in program:
                self._commit(lanes)

    def _against_loads(self, lanes: _Lanes, program: int) -> Iterator[Conflict]:
        slots = lanes.slots
        if lanes.new is not None:
            loaded = self._loaded[slots]
            matters = (lanes.new != lanes.old) & (self._is_data[slots] | (not lanes.is_atomic))
            yield from self._report(lanes, loaded, matters & lanes.unaware_of(loaded))
        elif not lanes.is_atomic:
            changed, updated = self._changed[slots], self._updated[slots]
            # A store of the same value, whether the program's own or one that it knows of, hides the change.
            is_hidden = ~lanes.unaware_of(self._stored[slots]) | (self._writer[slots] == program)
            yield from self._report(lanes, changed, lanes.unaware_of(changed) & ~is_hidden)
            yield from self._report(lanes, updated, self._is_data[slots] & lanes.unaware_of(updated))

    def _write(self, lanes: _Lanes, program: int) -> list[tuple[_Lanes, Array, Array]]:
        """Applies a write. Returns the earlier writes, each with a mask of the lanes where the two are not ordered."""
        if lanes.new is None or lanes.old is None:
            return []
        slots, is_data = lanes.slots, self._is_data[lanes.slots]
        is_first = self._writer[slots] != program
        self._left[slots[is_first]] = lanes.old[is_first]
        self._writer[slots], self._value[slots] = program, lanes.new
        stored, updated = self._stored[slots], self._updated[slots]
        if lanes.is_atomic:
            self._holder[slots] = program
            adds = lanes.accumulates & (lanes.new != lanes.old) & ~self._was_freed[slots]
            return [(lanes, stored, (is_data | adds) & lanes.unaware_of(stored))]
        self._was_freed[slots] = self._holder[slots] == program
        return [(lanes, stored, lanes.unaware_of(stored)), (lanes, updated, is_data & lanes.unaware_of(updated))]

    def _commit(self, lanes: _Lanes) -> None:
        if lanes.new is None:
            if not lanes.is_atomic:
                self._loaded[lanes.slots] = lanes.number
        elif lanes.is_atomic:
            self._updated[lanes.slots[lanes.new != lanes.old]] = lanes.number
        else:
            self._stored[lanes.slots] = self._changed[lanes.slots[lanes.new != lanes.old]] = lanes.number

    def _report(self, lanes: _Lanes, earlier: Array, racing: Array) -> Iterator[Conflict]:
        if racing.any():
            lane = racing.argmax()
            pair = self._events[lanes.number], self._events[earlier[lane]]
            write, other = sorted(pair, key=lambda event: (event.new is None, event.access.is_atomic))
            yield write, other, int(self._shared[lanes.slots[lane]]) // 16
