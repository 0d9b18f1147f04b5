"""Checks each access of one launch against the memory that it may touch, and records it for the race search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.lockstep import Apart
from kernelfuzz.backends.cpu.interpreter.races import AccessEvent, conflicts
from kernelfuzz.backends.cpu.interpreter.state import AccessInfo, LaunchState
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.result.access import AccessSite, OutOfBounds, Pointer, Race
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.region import Region
from kernelfuzz.model.result.verdict import Check
from kernelfuzz.sanitizer.allowed_memory import nearest
from kernelfuzz.sanitizer.call_report import CallReport, Stopped, access_site
from kernelfuzz.util.stack_frames import is_users, shown

#: Recording stops after `_MAX_LANES` lanes, to bound memory: a lane takes up to 24 bytes, and as much again to sort. An
#: event has a cost of its own, so it counts as at least `_MIN_LANES`.
_MAX_LANES, _MIN_LANES = 1 << 23, 64
#: A large case is searched for races in its first programs only.
_MAX_LARGE_LANES = 1 << 20
#: Where out-of-bounds loads and writes of a skipped kind are diverted to. Nothing writes to `_ZEROS`.
_ZEROS, _JUNK = np.zeros((2, 1), np.int64)


class BoundsChecker:
    def __init__(
        self, report: CallReport, kernel: str, launch: LaunchState, grid: Sequence[int], pointers: dict[int, Pointer]
    ) -> None:
        """`pointers` are by their position among the IR's parameters."""
        self._report, self._kernel, self._launch = report, kernel, launch
        self._pointers: Mapping[Any, Pointer] = pointers
        self._events: list[AccessEvent] = []
        self._lanes, self._max_lanes = 0, _MAX_LARGE_LANES if report.is_large else _MAX_LANES
        self._diverted: set[AccessInfo] = set()
        written = {pointers[origin].region.low if origin in pointers else None for origin in launch.written}
        recorded = [None, *(origin for origin, at in pointers.items() if None in written or at.region.low in written)]
        regions = self._everything if None in written else ()
        report.written |= {low for low in written if low} | {region.low for region in regions}
        self.is_backwards = report.backwards and not launch.may_poll
        #: The origins whose accesses may race, and those for which they are still recorded.
        self.contended = self.recorded = set(recorded if written and math.prod(grid) > 1 else ())

    def admit(self, access: AccessInfo, addresses: Array) -> Array:
        """Returns the addresses to use. One that is out of bounds raises Stopped, or is diverted if skipped."""
        width, pointer = access.width, self._pointers.get(access.origin)
        if not len(addresses) or (pointer and _holds_all(pointer.region, addresses, width)):
            return addresses
        allowed = np.zeros(len(addresses), bool)
        for region in [pointer.region, *self._exposed] if pointer else self._everything:
            allowed |= region.holds(addresses, width)
            if allowed.all():
                return addresses
        if self._launch.lockstep:
            raise Apart
        self._note(access, int(addresses[~allowed][0]), pointer)
        return np.where(allowed, addresses, (_ZEROS if access.verb == "load" else _JUNK).ctypes.data)

    def record(
        self,
        access: AccessInfo,
        addresses: Array,
        old: Array | None = None,
        new: Array | None = None,
        counts: Array | None = None,
    ) -> None:
        if not self.recorded:
            return
        self._events.append(AccessEvent(access, self._launch.program, addresses, old, new, counts))
        self._lanes += max(len(addresses), _MIN_LANES)
        if self._lanes > self._max_lanes:  # The programs that have ended are still searched.
            self._events = [event for event in self._events if event.program is not self._launch.program]
            if not self._report.is_large:
                self._report.unchecked(self._kernel, "there are too many to search for races")
            self.recorded = set()

    def finish(self) -> None:
        """Searches the launch for races. Keeps the call's first, and a peek (`Race.is_peek`) that came before it."""
        report = self._report
        report.checks |= {Check.BOUNDS, Check.RACE_TRACKING}
        if any(not race.is_peek for race in report.races):
            return
        for write, other, address in conflicts(self._events):
            if address == _JUNK.ctypes.data:
                continue
            is_peek = write.access.is_atomic and not write.access.overwrites and other.new is None
            first, second = (self._access_site(event.access, event.program_at(address)) for event in (write, other))
            race = Race(first, second, address, self._nearest(address), is_peek)
            if not (race.is_peek and report.races):
                report.races.append(race)
            if not race.is_peek:
                return

    @cached_property
    def _exposed(self) -> list[Region]:
        return self._report.allowed_memory.exposed()

    @cached_property
    def _everything(self) -> list[Region]:
        return self._report.allowed_memory.everything()

    def _nearest(self, address: int) -> Pointer:
        return nearest(address, list(self._pointers.values()), self._everything)

    def _access_site(self, access: AccessInfo, program: Sequence[int]) -> AccessSite:
        return access_site(self._kernel, program, access.verb, access.operation.stack)

    def _note(self, access: AccessInfo, address: int, pointer: Pointer | None) -> None:
        launch, operation = self._launch, access.operation
        if access in self._diverted:
            return
        oob = OutOfBounds(self._access_site(access, launch.program), address, pointer or self._nearest(address))
        if (kind := oob.kind) not in self._report.oob_accesses:
            callers = [place for place in operation.stack if is_users(place[0])][1:]
            notes = [f"called from {shown(place)}" for place in callers]
            wrapping = kind is Kind.OFFSET_OVERFLOW and launch.provenance.wrapping(operation.operands[0], launch.values)
            if wrapping and wrapping.place != operation.place:
                culprit = access_site(self._kernel, launch.program, access.verb, wrapping.stack)
                notes.insert(0, f"it wraps at {culprit.site}: {culprit.text}")
            self._report.oob_accesses[kind] = replace(oob, notes=tuple(notes))
        if kind not in self._report.skip:
            self._report.checks.add(Check.BOUNDS)
            raise Stopped(f"a {access.verb} was out of bounds")
        self._diverted.add(access)


def _holds_all(region: Region, addresses: Array, width: int) -> bool:
    if region.axes:
        return bool(region.holds(addresses, width).all())
    return int((addresses - region.first).view(np.uint64).max()) <= region.run - width
