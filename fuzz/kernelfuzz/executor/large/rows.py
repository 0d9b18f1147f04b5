"""Finds rows on which to run a reference that cannot be afforded whole.

That is sound only if each row of its results follows from the same row of its inputs, wherever that row stands and
however many there are. Anything else would be a false alarm, so its steps must show it, and an experiment must agree.
"""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from kernelfuzz.backends.cpu.fake_cuda.caller import suspend_fake
from kernelfuzz.checks.tolerance.perturb_inputs import at_random
from kernelfuzz.executor.harness.held import Rows, tensor_of
from kernelfuzz.executor.large.reference import LargeReference
from kernelfuzz.executor.oracle.reference import writable_in
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.patches.torch.trace_shapes import MakeTensor, Step, prepare_tracing, trace_shapes
from kernelfuzz.util.limits import OutOfSeconds, limited_memory, limited_time

#: At least this many rows are taken, and then as many as give the largest step `_USUAL_ELEMENTS`.
_FEWEST, _USUAL_ELEMENTS, _MOST_ELEMENTS = 5, 1 << 19, 1 << 24
#: The most choices of rows that are traced, the most steps of a trace, and the memory that it gets at the full size.
_CHOICES, _STEPS, _TRACE_BYTES = 12, 500, 1 << 26
#: These treat all places alike, as do pointwise steps, views, and steps along another axis.
_BLIND = re.compile(
    r"(add|badd)?b?m[mv]|native_layer_norm|embedding|(_to_)?copy|clone|_unsafe_view|(masked_)?fill|zero"
    r"|(new_)?(empty|zeros|ones|full)(_like)?"
)
#: Two runs agree if they are this close, as a share of the largest value. A reference may work in float32.
_AGREE = 1e-4


def in_rows(whole: LargeReference, seconds: float) -> LargeReference | None:
    """A reference for some rows, spread from the first to the last. None unless that is shown to be sound in time."""
    if not (whole.op.torch_reference and (choices := [*itertools.islice(_choices(whole.case), _CHOICES)])):
        return None
    prepare_tracing()
    with contextlib.suppress(OutOfSeconds), limited_time(seconds):
        for choice in choices:
            try:
                if (rows := _independent(whole, choice)) and _agrees_in_another_order(whole, rows):
                    return LargeReference(whole.harness, whole.op, whole.case, rows)
            except OutOfSeconds:
                raise
            except Exception:  # Mostly, these inputs do not share the axis.
                continue
    return None


def _independent(whole: LargeReference, rows: Rows) -> Rows | None:
    """`rows` with as many indices as can be afforded, if the reference's steps keep them apart."""
    steps, few = _trace(whole, rows, _FEWEST, _STEPS)
    with limited_memory(_TRACE_BYTES):
        longer, many = _trace(whole, rows, rows.length, len(steps))
    pairs = [*zip(steps, longer, strict=True)]
    has_rows = all(
        (rows.resized(long, _FEWEST), rows.resized(short, rows.length)) == (short, long)
        for short, long in zip(few, many, strict=True)
    )
    if not (few and has_rows and all(_keeps_rows_apart(*pair, rows.length) for pair in pairs)):
        return None
    row = max(1, *(_row_elements(*pair) for pair in pairs), *(math.prod(short) // _FEWEST for short in few))
    count = max(_USUAL_ELEMENTS // row, _FEWEST)
    if count >= rows.length or count * row > _MOST_ELEMENTS:
        return None
    return replace(rows, indices=np.linspace(0, rows.length - 1, count).round().astype(np.int64))


def _choices(case: Case) -> Iterator[Rows]:
    """Axes of the largest input, each with the others that may have it too. Sizes are often equal by chance."""
    shapes = {label: tensor.shape for label, tensor in replace(case, upstream={}).tensors().items()}
    for largest in sorted(shapes, key=lambda label: math.prod(shapes[label]))[-1:]:
        shape = shapes[largest]
        for axis in sorted(range(len(shape)), key=lambda axis: (axis == len(shape) - 1, -shape[axis])):
            alike = [at for at, other in shapes.items() if at != largest and other[axis : axis + 1] == (shape[axis],)]
            for count in reversed(range(len(alike) + 1)) if shape[axis] > _FEWEST else ():
                for others in itertools.combinations(alike, count):
                    yield Rows(axis, shape[axis], frozenset([largest, *others]), np.zeros(0, np.int64))


def _trace(whole: LargeReference, rows: Rows, length: int, most: int) -> tuple[list[Step], list[Shape]]:
    def prepare(make: MakeTensor) -> Callable[[], object]:
        def fake(label: str, tensor: Tensor) -> torch.Tensor:
            shape = rows.resized(tensor.shape, length) if label in rows.labels else tensor.shape
            return make(shape, torch.float64 if whole.widens(tensor) else getattr(torch, tensor.dtype))

        arguments = whole.arguments(fake)
        writable = [leaf for at, leaf in writable_in(whole.op, whole.case, arguments).items() if at in rows.labels]
        return lambda: (whole.call(arguments, None), writable)

    with suspend_fake():
        return trace_shapes(prepare, most)


def _keeps_rows_apart(few: Step, many: Step, length: int) -> bool:
    """Looks at one step as it ran on a few rows and on all. A tensor has rows if its shape is not the same in both."""
    operands, results = (
        [*zip(*pair, strict=True)] for pair in ((few.operands, many.operands), (few.results, many.results))
    )
    if (few.name, few.numbers, few.axes) != (many.name, many.numbers, many.axes):
        return False
    if all(short == long for short, long in (*operands, *results)):
        return True
    if not all(math.prod(short) * length == math.prod(long) * _FEWEST > 0 for short, long in results):
        return False
    if few.is_view or few.is_pointwise or _BLIND.fullmatch(few.name):
        return True
    return bool(few.axes) and all(short[at] == long[at] for short, long in operands if short for at in few.axes)


def _row_elements(few: Step, many: Step) -> int:
    shapes = zip((*few.operands, *few.results), (*many.operands, *many.results), strict=True)
    return max((math.prod(short) // _FEWEST for short, long in shapes if short != long), default=0)


def _agrees_in_another_order(whole: LargeReference, rows: Rows) -> bool:
    """Shapes do not show a view that mixes rows, so the reference runs on every other one too, from the last back.

    The values are stirred first, since equal rows would agree in any order.
    """
    first, second = (
        LargeReference(whole.harness, whole.op, whole.case, each).probe(at_random(0, 0.25), None)
        for each in (rows, replace(rows, indices=rows.indices[::-2]))
    )

    def is_alike(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
        ours, theirs = ours.double().movedim(rows.axis, 0).flip(0)[::2], theirs.double().movedim(rows.axis, 0)
        return torch.allclose(ours, theirs, 0, _AGREE * float(ours.nan_to_num(0, 0, 0).abs().max()), equal_nan=True)

    return (
        first is not None
        and second is not None
        and all(is_alike(tensor_of(array), tensor_of(second.arrays[label])) for label, array in first.arrays.items())
    )
