"""Rules for branches, loops and a program's place in the grid. A region comes as a function of its arguments."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.coverage import outcomes
from kernelfuzz.backends.cpu.interpreter.lockstep import Apart, common
from kernelfuzz.backends.cpu.interpreter.parser import Operation
from kernelfuzz.backends.cpu.interpreter.state import Evaluate, LaunchState, at
from kernelfuzz.model.errors import Trap, Unmodelled
from kernelfuzz.model.result.coverage import CoveragePoint, PointKind


def _if(operation: Operation, launch: LaunchState, then: Evaluate, otherwise: Evaluate) -> Evaluate:
    hits, points = launch.hits, outcomes(operation)

    def branch(condition: Any) -> Any:
        if launch.lockstep:
            (condition,) = common(condition)
        hits.add(points[bool(condition)])
        return then() if condition else otherwise()

    return branch


def _for(operation: Operation, launch: LaunchState, body: Evaluate) -> Evaluate:
    variable, repeats = operation.operand_types[0].dtype.type, CoveragePoint(*operation.place, PointKind.REPEATS)

    def loop(start: Any, stop: Any, step: Any, *carried: Any) -> Sequence[Any]:
        if launch.lockstep:
            return in_lockstep(start, stop, step, carried)
        if start >= stop:
            return carried
        if step <= 0:
            raise Unmodelled("a loop with a run-time step of 0 or less is undefined", operation.site)
        if int(start) + int(step) < stop:
            launch.hits.add(repeats)
        for index in range(start, stop, step):
            launch.check_time()
            carried = body(variable(index), *carried)
        return carried

    def in_lockstep(start: Any, stop: Any, step: Any, carried: Sequence[Any]) -> Sequence[Any]:
        """The programs' bounds may differ, as long as they make equally many turns."""
        if (step <= 0).any():
            raise Apart
        (turns,) = common(np.maximum(-((start.astype(np.int64) - stop) // step), 0))
        if turns > 1:
            launch.hits.add(repeats)
        for _ in range(turns):
            launch.check_time()
            carried, start = body(start, *carried), start + step
        return carried

    return loop


def _while(operation: Operation, launch: LaunchState, test: Evaluate, body: Evaluate) -> Evaluate:
    polls = any(
        step.name.startswith("tt.atomic") or step.name == "tt.call" or step.attributes.get("isVolatile") == "true"
        for step in operation.walk()
    )

    steps = operation.regions[0][0].operations
    compared = [step.operands for step in steps if step.name in ("arith.cmpi", "arith.cmpf")]

    def gaps() -> Any:
        """How far apart the sides of each comparison in the loop's test last were."""
        sides = ([np.asarray(launch.values[number], np.float64) for number in pair] for pair in compared)
        return np.array([np.abs(left - right).sum() for left, right in sides])

    def spin(turns: Iterable[int], carried: Sequence[Any]) -> tuple[bool, Sequence[Any]]:
        """Whether the loop ended, and with which values."""
        for turn in turns:
            launch.check_time()
            goes_on, *carried = test(*carried)
            if not goes_on:
                return True, carried
            if turn == 1:
                launch.hits.add(CoveragePoint(*operation.place, PointKind.REPEATS))
            carried = body(*carried)
        return False, carried

    # A frame on the loop's own line tells the watchdog that interpreting is no longer progress.
    overdue = at(operation.place, spin)

    def loop(*initial: Any) -> Any:
        carried: Sequence[Any] = initial
        closest = np.full(len(compared), np.inf)
        while True:  # While the sides of some comparison are getting closer, the loop is long and not stuck.
            ended, carried = spin(range(launch.patience), carried)
            if ended:
                return carried
            latest = gaps()
            if not (latest < closest).any():
                break
            closest = np.fmin(closest, latest)
        if launch.follows_sample:
            raise Unmodelled("a loop may be stuck on what an earlier kernel left unwritten", operation.site)
        if polls and any(index + 1 < size for index, size in zip(launch.program, launch.grid, strict=True)):
            raise Unmodelled("a program may be waiting for a later one, and the CPU runs one at a time", operation.site)
        deadline, launch.deadline = launch.deadline, math.inf
        _, carried = overdue(itertools.count(), carried)
        launch.deadline = deadline
        return carried

    return loop


def _program_id(operation: Operation, launch: LaunchState) -> Evaluate:
    axis = operation.number("axis")
    return lambda: launch.program[axis]


def _num_programs(operation: Operation, launch: LaunchState) -> Evaluate:
    axis = operation.number("axis")
    return lambda: launch.grid[axis]


def _assert(operation: Operation, launch: LaunchState) -> Evaluate:
    def check(condition: Any) -> None:
        if not condition.all():
            raise Trap("device-side assert triggered", operation.site, operation.text("message"))

    return check


def _assume(operation: Operation, launch: LaunchState) -> Evaluate:
    def check(condition: Any) -> None:
        if not condition.all():
            raise Unmodelled("a tl.assume is false, so the result is undefined", operation.site)

    return check


def _nothing(operation: Operation, launch: LaunchState) -> Evaluate:
    return lambda *operands: None


#: These order threads or kernels, which run in order here anyway. `tt.print` is ignored too.
_WITHOUT_EFFECT = ("gpu.barrier", "ttg.barrier", "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents")
RULES: dict[str, Callable[..., Evaluate]] = {
    "scf.if": _if,
    "scf.for": _for,
    "scf.while": _while,
    "tt.get_program_id": _program_id,
    "tt.get_num_programs": _num_programs,
    "tt.assert": _assert,
    "llvm.intr.assume": _assume,
    **dict.fromkeys((*_WITHOUT_EFFECT, "tt.print"), _nothing),
}
