"""Runs the programs of a launch: one by one, many in lockstep, or only a sample of a grid that is too large."""

import itertools
import math
import time
from collections.abc import Callable, Iterable

import numpy as np

from kernelfuzz.backends.cpu.interpreter.lockstep import Apart, Lockstep
from kernelfuzz.backends.cpu.interpreter.state import LaunchState
from kernelfuzz.model.case.dtypes import Array

#: Programs run in lockstep until their largest block has this many lanes in all. More would outgrow the core's cache.
_LOCKSTEP_LANES = 1 << 16
#: Fewer programs are no quicker in lockstep, and the most keeps a program's number within the bits that are free beside
#: an address.
_FEWEST, _MOST = 6, 1 << 14
#: Programs that part ways start again in groups, up to this many times over.
_MAX_SPLITS = 3
#: After this many seconds, the programs so far predict the grid's time, so that a hopeless one is given up early. A
#: shorter sample is noisier, so it counts only if the grid would take `_HOPELESS` times too long.
_SAMPLE_SECONDS, _QUICK_SECONDS, _HOPELESS = 0.2, 0.03, 20
#: A sample has this many programs spread evenly, beside those at the boundaries.
_SPREAD = 16


def run_grid(launch: LaunchState, body: Callable[[], object], lanes: int | None) -> bool:
    """Returns whether every program ran. `lanes` is the size of the largest block, or None to rule out lockstep."""
    count, start = math.prod(map(int, launch.grid)), time.monotonic()
    checker, done = launch.checker, 0
    is_backwards = checker is not None and checker.is_backwards
    width = min(_LOCKSTEP_LANES // lanes, _MOST) if lanes and checker and not is_backwards else 1
    while done < count:
        if min(width, count - done) >= _FEWEST:
            _in_lockstep(launch, body, numbers := np.arange(done, min(done + width, count)), _MAX_SPLITS)
            done += len(numbers)
        else:
            _one_by_one(launch, body, [count - 1 - done if is_backwards else done])
            done += 1
        spent = time.monotonic() - start
        needed = spent * (count / done - 1) if spent > _QUICK_SECONDS else 0
        needed /= 1 if spent > _SAMPLE_SECONDS else _HOPELESS
        if (
            (share := launch.sampled_past) is not None
            and needed
            and (needed + spent) / (launch.deadline - start) > share
        ):
            _one_by_one(launch, body, (number for number in _boundaries(launch) if number >= done))
            return False
        launch.check_time(needed)
    return True


def _place(launch: LaunchState, numbers: int | Array) -> None:
    rest, x = divmod(numbers, int(launch.grid[0]))
    z, y = divmod(rest, int(launch.grid[1]))
    launch.program = np.int32(x), np.int32(y), np.int32(z)


def _one_by_one(launch: LaunchState, body: Callable[[], object], numbers: Iterable[int]) -> None:
    for number in numbers:
        launch.check_time()
        _place(launch, number)
        body()


def _in_lockstep(launch: LaunchState, body: Callable[[], object], numbers: Array, splits: int) -> None:
    assert launch.checker is not None
    launch.lockstep = lockstep = Lockstep(len(numbers))
    _place(launch, numbers)
    try:
        body()
        lockstep.check_apart()
    except Exception as error:  # Alone, the program at fault raises it again.
        lockstep.undo()
        keys = error.keys if isinstance(error, Apart) and splits else None
    else:
        for touch in lockstep.touches:
            launch.checker.record(touch.access, touch.addresses, touch.old, touch.new, touch.counts)
        return
    finally:
        launch.lockstep = None
    if keys is None:
        _one_by_one(launch, body, numbers.tolist())
        return
    order = np.argsort(keys, kind="stable")
    groups = np.split(numbers[order], np.flatnonzero(np.diff(keys[order])) + 1)
    for group in sorted(groups, key=lambda group: group[0]):
        if len(group) >= _FEWEST:
            _in_lockstep(launch, body, group, splits - 1)
        else:
            _one_by_one(launch, body, group.tolist())


def _boundaries(launch: LaunchState) -> list[int]:
    """The corners of the grid, both sides of each power of two along an axis or in the whole, and a few others."""

    def edges(size: int) -> set[int]:
        powers = {(1 << power) + step for power in range(size.bit_length()) for step in (-1, 0)}
        return {index for index in (*powers, size - 2, size - 1) if 0 <= index < size}

    sizes = [*map(int, launch.grid)]
    count, ends = math.prod(sizes), [{0, size - 1} for size in sizes]
    lines = (itertools.product(*ends[:axis], edges(size), *ends[axis + 1 :]) for axis, size in enumerate(sizes))
    numbers = {(z * sizes[1] + y) * sizes[0] + x for x, y, z in itertools.chain(*lines)}
    return sorted(numbers | edges(count) | {count * part // _SPREAD for part in range(_SPREAD)})
