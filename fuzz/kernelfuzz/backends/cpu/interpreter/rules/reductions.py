"""Rules that apply a function of scalars across a block. Like a GPU's threads, they combine in a tree."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelfuzz.backends.cpu.interpreter.parser import Operation
from kernelfuzz.backends.cpu.interpreter.state import WARP_LANES, Evaluate, LaunchState
from kernelfuzz.model.errors import Unmodelled
from kernelfuzz.model.result.pitfall import Pitfall
from kernelfuzz.util.stack_frames import is_users


def _lifted(operation: Operation, launch: LaunchState, function: Evaluate) -> Evaluate:
    """Lifts `function` of scalars to arrays of equal shape."""
    (region,) = operation.regions
    inner = [step for block in region for step in block.operations]
    dtypes = [result.dtype for result in operation.result_types]

    def at_once(*arrays: Any) -> Sequence[Any]:
        shape = arrays[0].shape
        return [result if result.shape == shape else np.broadcast_to(result, shape) for result in function(*arrays)]

    def one_by_one(*arrays: Any) -> Sequence[Any]:
        launch.check_time()
        rows = [function(*scalars) for scalars in zip(*(array.flat for array in arrays), strict=True)]
        columns = zip(zip(*rows, strict=True), dtypes, strict=True)
        return [np.array(column, dtype).reshape(arrays[0].shape) for column, dtype in columns]

    is_straight = len(region) == 1 and not any(
        step.regions or step.name == "tt.call" or any(t.shape or t.is_pointer for t in step.result_types)
        for step in inner
    )
    return at_once if is_straight else one_by_one


def _from_the_end(operation: Operation) -> int:
    """Its axis, counted so that a leading axis of programs makes no difference."""
    return operation.number("axis") - len(operation.operand_types[0].shape)


def _alike(blocks: Sequence[Any]) -> Sequence[Any]:
    """In lockstep, some blocks may lack the axis of programs."""
    return np.broadcast_arrays(*blocks) if len(blocks) > 1 else blocks


def _reduce(operation: Operation, launch: LaunchState, function: Evaluate) -> Evaluate:
    """The order is that of a GPU whose threads hold one element each: the farthest lanes first, and then the warps."""
    axis, combine = _from_the_end(operation), _lifted(operation, launch, function)
    is_own = is_users(operation.stack[0][0])  # Triton's own functions do not depend on the order.

    def reduce(*blocks: Any) -> Sequence[Any]:
        parts = [block if axis == -1 else np.moveaxis(block, axis, -1) for block in _alike(blocks)]
        if is_own and not launch.falls_into(Pitfall.REDUCTION, operation):
            while parts[0].shape[-1] > 1:
                parts = combine(*[part[..., ::2] for part in parts], *[part[..., 1::2] for part in parts])
        lanes = min(parts[0].shape[-1], WARP_LANES)
        parts = [part.reshape(*part.shape[:-1], -1, lanes) for part in parts]
        for _ in ("lanes", "warps"):
            while half := parts[0].shape[-1] // 2:
                parts = combine(*[part[..., :half] for part in parts], *[part[..., half:] for part in parts])
            parts = [part[..., 0] for part in parts]
        return [part[()] for part in parts]

    return reduce


def _scan(operation: Operation, launch: LaunchState, function: Evaluate) -> Evaluate:
    axis, combine = _from_the_end(operation), _lifted(operation, launch, function)
    direction = -1 if operation.attributes["reverse"] == "true" else 1

    def scan(*blocks: Any) -> Sequence[Any]:
        results = [block.copy() for block in _alike(blocks)]
        views = [result.swapaxes(0, axis)[::direction] for result in results]
        for distance in (1 << power for power in range(len(views[0]).bit_length() - 1)):
            combined = combine(
                *[view[:-distance].copy() for view in views], *[view[distance:].copy() for view in views]
            )
            for view, part in zip(views, combined, strict=True):
                view[distance:] = part
        return results

    return scan


def _map(operation: Operation, launch: LaunchState, function: Evaluate) -> Evaluate:
    if operation.number("pack") != 1:
        raise Unmodelled("the CPU models tl.map_elementwise with pack=1 only", operation.site)
    lifted = _lifted(operation, launch, function)
    return lambda *blocks: lifted(*_alike(blocks))


RULES: dict[str, Callable[..., Evaluate]] = {"tt.reduce": _reduce, "tt.scan": _scan, "tt.map_elementwise": _map}
