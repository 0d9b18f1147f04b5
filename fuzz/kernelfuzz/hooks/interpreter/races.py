"""Finds races in the record of one launch, whose programs ran one after another.

Two accesses race if nothing orders them and their order matters. Order comes from flags and locks: a program that
reads a word atomically, and uses what it read, knows all that the word's writers knew and had done.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kernelfuzz.model.dtypes import Array, bits

_NONE = -1


class Event(NamedTuple):
    """One operation of one program, over the lanes that were on."""

    #: An `Access`.
    access: Any
    program: tuple[Any, ...]
    addresses: Array
    #: What a write found there, and what it left.
    old: Array | None = None
    new: Array | None = None


#: A write, the access that it races with, and their address.
Conflict = tuple[Event, Event, int]


def conflicts(events: list[Event]) -> Iterator[Conflict]:
    """Accesses of different widths are never compared."""
    if not events:
        return
    lengths = [len(event.addresses) for event in events]
    keys = np.concatenate([event.addresses * 16 + event.access.dtype.itemsize for event in events])
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    again = keys[1:] == keys[:-1]
    if not again.any():
        return
    starts = np.cumsum([0, *(first.program is not second.program for first, second in itertools.pairwise(events))])
    programs = np.repeat(starts, lengths)[order]
    shared = np.unique(keys[1:][again & (programs[1:] != programs[:-1])])

    def touched(chosen: list[bool]) -> Array:
        return np.isin(shared, keys[np.repeat(chosen, lengths)[order]])

    if not len(shared):
        return
    written, plain = touched([e.new is not None for e in events]), touched([not e.access.is_atomic for e in events])
    if (written & plain).any():
        yield from _Replay(events, shared, touched([event.access.acquires for event in events])).conflicts()


class _Replay:
    """Goes through the events again, with the state of each address that programs share."""

    def __init__(self, events: list[Event], shared: Array, is_flag: Array) -> None:
        self._events, self._shared, self._is_flag = events, shared, is_flag
        #: Of the programs that have ended: the last load, store, store that changed the value, and atomic write.
        self._loaded, self._stored, self._changed, self._updated = np.full((4, len(shared)), _NONE)
        #: The last program that wrote, by its first event, and the value that those before it left.
        self._writer, self._left = np.full(len(shared), _NONE), np.zeros(len(shared), np.uint64)
        self._value = self._left.copy()
        #: Sets of events are the bits of an integer. These are what each flag passes on, and what the program knows.
        self._released: dict[int, int] = {}
        self._known = 0

    def conflicts(self) -> Iterator[Conflict]:
        for _, group in itertools.groupby(range(len(self._events)), lambda number: id(self._events[number].program)):
            steps = [step for step in map(self._step, group) if len(step.slots)]
            self._known, overwrites = 0, []
            for step in steps:
                self._synchronise(step)
                yield from self._against_loads(step, steps[0].number)
                overwrites += self._write(step, steps[0].number)
            # Only what a program leaves in the end counts, so equal-value writes are silent.
            for step, earlier, suspect in overwrites:
                yield from self._report(step, earlier, suspect & (self._value != self._left)[step.slots])
            for step in steps:
                self._commit(step)

    def _step(self, number: int) -> "_Step":
        event = self._events[number]
        keys = event.addresses * 16 + event.access.dtype.itemsize
        slots = np.searchsorted(self._shared, keys).clip(max=len(self._shared) - 1)
        lanes = self._shared[slots] == keys
        if event.old is None or event.new is None:
            return _Step(number, event.access, slots[lanes], None, None)
        return _Step(number, event.access, slots[lanes], bits(event.old)[lanes], bits(event.new)[lanes])

    def _synchronise(self, step: "_Step") -> None:
        self._known |= 1 << step.number
        flags = set(step.slots[self._is_flag[step.slots]].tolist())
        for flag in flags if step.access.acquires else ():
            self._known |= self._released.get(flag, 0)
        for flag in flags if step.new is not None else ():
            self._released[flag] = self._released.get(flag, 0) | self._known

    def _unordered(self, earlier: Array) -> Array:
        numbers = [number for number in np.unique(earlier).tolist() if number != _NONE]
        return np.isin(earlier, [number for number in numbers if not self._known >> number & 1])

    def _against_loads(self, step: "_Step", program: int) -> Iterator[Conflict]:
        slots, ordinary = step.slots, ~self._is_flag[step.slots]
        if step.new is not None:
            loaded = self._loaded[slots]
            matters = (step.new != step.old) & (ordinary | (not step.access.is_atomic))
            yield from self._report(step, loaded, matters & self._unordered(loaded))
        elif not step.access.is_atomic:
            changed, updated = self._changed[slots], self._updated[slots]
            # A store of the same value, whether the program's own or one that it knows of, hides the change.
            unsure = self._unordered(changed) & self._unordered(self._stored[slots]) & (self._writer[slots] != program)
            yield from self._report(step, changed, unsure)
            yield from self._report(step, updated, ordinary & self._unordered(updated))

    def _write(self, step: "_Step", program: int) -> list[tuple["_Step", Array, Array]]:
        """The earlier writes that it is not ordered with, and in which lanes."""
        if step.new is None or step.old is None:
            return []
        slots, ordinary = step.slots, ~self._is_flag[step.slots]
        is_first = self._writer[slots] != program
        self._left[slots[is_first]] = step.old[is_first]
        self._writer[slots], self._value[slots] = program, step.new
        stored, updated = self._stored[slots], self._updated[slots]
        if step.access.is_atomic:
            return [(step, stored, ordinary & self._unordered(stored))]
        return [(step, stored, self._unordered(stored)), (step, updated, ordinary & self._unordered(updated))]

    def _commit(self, step: "_Step") -> None:
        if step.access.is_atomic:
            if step.new is not None:
                self._updated[step.slots[step.new != step.old]] = step.number
        elif step.new is None:
            self._loaded[step.slots] = step.number
        else:
            self._stored[step.slots] = self._changed[step.slots[step.new != step.old]] = step.number

    def _report(self, step: "_Step", earlier: Array, lanes: Array) -> Iterator[Conflict]:
        for lane in np.flatnonzero(lanes)[:1]:
            pair = self._events[step.number], self._events[earlier[lane]]
            write, other = sorted(pair, key=lambda event: (event.new is None, event.access.is_atomic))
            yield write, other, int(self._shared[step.slots[lane]]) // 16


class _Step(NamedTuple):
    """An event's lanes at shared addresses."""

    number: int
    access: Any
    slots: Array
    old: Array | None
    new: Array | None
