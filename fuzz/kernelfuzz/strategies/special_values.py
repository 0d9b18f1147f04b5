"""Puts NaN, infinities and huge values into some cases' float tensors, where the declaration gives no bounds.

It happens after the op's own strategies have run, so a composite never sees such a value, and a tensor whose values it
has read is left alone.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from kernelfuzz.model.case.case import Case, Stale
from kernelfuzz.model.case.dtypes import Array, float_info
from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.case.tensor import values_of
from kernelfuzz.strategies.byte_choices import BYTE_VALUES, least_byte, pick
from kernelfuzz.strategies.drawn import DrawnTensor, editable
from kernelfuzz.strategies.scope import Scope
from kernelfuzz.strategies.values import Domain

#: The share of cases that get special values at drawn places. Most of those leave the results unjudged, so more would
#: check fewer values.
_SCATTERED_SHARE = 0.16
#: The share that get them where the reference does not look. Those are judged like any other, so it can be high.
_STALE_SHARE = 0.5


def with_special_values(
    draw: st.DrawFn, scope: Scope, case: Case, thresholds: Sequence[float], *, finds_stale: bool
) -> Case:
    """`thresholds` are the large numbers in the op's code. `finds_stale` is whether `Case.stale` can be carried out."""
    free = {
        label: (tensor, domain)
        for label, tensor in editable(case).items()
        if (domain := tensor.freedom.domain) and (domain.unasked or domain.may_be_huge) and tensor.layout.size
    }
    if not free:
        return case
    how, which, value_byte, seed = scope.choose(draw, "values", (BYTE_VALUES,) * 4)
    if how < least_byte(_SCATTERED_SHARE + _STALE_SHARE * finds_stale):
        return case
    chosen = pick(which, [*([label] for label in free for _ in range(3)), [*free]])
    if how < least_byte(_SCATTERED_SHARE):
        if not (values := free[chosen[0]][1].unasked):
            return case
        value = pick(value_byte, [values[0], *values])
        return replace(case, stale=Stale(tuple(at for at in chosen if value in free[at][1].unasked), value))
    data = {}
    for label in chosen:
        tensor, domain = free[label]
        if options := _fills(domain, thresholds):
            data[label] = _scattered(tensor, pick(value_byte, options), np.random.default_rng((how, seed)))
    return replace(case.with_data(data), has_specials=bool(data))


def _fills(domain: Domain, thresholds: Sequence[float]) -> list[float]:
    """What may be put in, -inf most often, since that is what masks hold. A finite one stands for all beyond it."""
    largest = float(float_info(domain.dtype).max)
    huge = [value for value in thresholds if abs(value) < largest and domain.may_be_huge]
    unasked = [*(value for value in domain.unasked if value == -math.inf for _ in range(2)), *domain.unasked]
    return [*unasked * max(len(huge) // 2, 1), *huge * 2, *(-value for value in huge)]


def _scattered(tensor: DrawnTensor, fill: float, rng: np.random.Generator) -> bytes:
    values = values_of(tensor).flatten()
    shape = tensor.shape or (1,)
    where = np.broadcast_to(_PLACES[rng.integers(len(_PLACES))](rng, shape), shape).ravel()
    if math.isfinite(fill):
        largest = min(2 * abs(fill), float(float_info(tensor.dtype).max))
        values[where] = math.copysign(1, fill) * rng.uniform((abs(fill) + largest) / 2, largest, where.sum())
    else:
        values[where] = fill
    return tensor.layout.as_stored(values).tobytes()


def _run(rng: np.random.Generator, length: int) -> Array:
    """A run at the start, at the end or anywhere. At an end it leaves an element out, if there is more than one."""
    index, cut = np.arange(length), int(rng.integers(1, max(length, 2)))
    start = rng.integers(length)
    runs = (index < cut, index < cut, index >= length - cut, (index >= start) & (index < start + cut))
    return runs[rng.integers(len(runs))]


def _flat_run(rng: np.random.Generator, shape: Shape) -> Array:
    return _run(rng, math.prod(shape)).reshape(shape)


def _along_an_axis(rng: np.random.Generator, shape: Shape) -> Array:
    """The same run in each row or column, like padding."""
    axis = rng.choice([len(shape) - 1, int(rng.integers(len(shape)))])
    return _run(rng, shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))


def _rows(rng: np.random.Generator, shape: Shape) -> Array:
    """One or more whole rows. Of a vector, that is all of it."""
    chosen = rng.random((*shape[:-1], 1)) < rng.choice([0, 0.1, 0.5])
    chosen.flat[rng.integers(chosen.size)] = True
    return np.asarray(chosen)


def _elements(rng: np.random.Generator, shape: Shape) -> Array:
    return _rows(rng, (*shape, 1)).reshape(shape)


def _everywhere(rng: np.random.Generator, shape: Shape) -> Array:
    return np.ones(shape, bool)


_PLACES: tuple[Callable[[np.random.Generator, Shape], Array], ...] = (
    _flat_run, _along_an_axis, _along_an_axis, _along_an_axis, _rows, _rows, _elements, _everywhere,
)  # fmt: skip
