"""Proposes smaller draws of a failing case to its Shrinker."""

import itertools
import time
from functools import partial
from random import Random

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.drawn import DrawnCase, needs_its_size
from kernelfuzz.strategies.hypothesis.provider import Chooser
from kernelfuzz.worker.generate.fresh import distinct_draws, draw_like, try_draw
from kernelfuzz.worker.generate.redraw import Redrawer
from kernelfuzz.worker.shrink.bisect_sizes import bisect_sizes
from kernelfuzz.worker.shrink.shrink_choices import shrink_choices
from kernelfuzz.worker.shrink.shrinker import Shrinker

_REDRAWS = 16
#: A second look ends after this many cases, or once they have run for long, as on a GPU that compiles each.
_SEARCH_CASES = 150
#: The more there is to gain, the longer: this much for each bit of the element count past the first, up to five.
_SEARCH_SECONDS = 3.0


def run_passes(op: Op, skip: frozenset[Kind], seed: int, shrinker: Shrinker) -> None:
    """Lowers the case's choices. Then searches anew among smaller cases, for as long as that finds any.

    A bisection stays at 9 for "any odd size", and never trades a long axis for a twist of the layout.
    """
    for attempt in itertools.count(1):
        if isinstance(shrinker.best, DrawnCase) and not shrinker.best.is_ordinary:
            bisect_sizes(op, skip, shrinker)
            if needs_its_size(shrinker.best) and shrinker.is_gradual:  # Each run takes every probe.
                return
        if isinstance(best := shrinker.best, DrawnCase):
            shrink_choices(best, partial(draw_like, op, skip, best.record), shrinker.still_fails)
        if needs_its_size(shrinker.best):
            return
        while _shrink_a_size(op, skip, shrinker):
            pass
        if not (
            _redraw_layouts(op, skip, seed + attempt, shrinker) or _search_smaller(op, skip, seed + attempt, shrinker)
        ):
            return


def _shrink_a_size(op: Op, skip: frozenset[Kind], shrinker: Shrinker) -> bool:
    """Tries each named size at its usual values, the smallest first, with all else as it is."""
    if not isinstance(shrinker.best, DrawnCase):
        return False
    redrawer = Redrawer(op, skip, shrinker.best)
    drawn = (redrawer.resized({name: size}) for name in redrawer.sizes for size in redrawer.smaller_sizes(name))
    return any(map(shrinker.fails_and_is_smaller, filter(None, drawn)))


def _redraw_layouts(op: Op, skip: frozenset[Kind], seed: int, shrinker: Shrinker) -> bool:
    """A smaller case may fail only in another layout or with other values, so each is tried with several."""
    if not isinstance(best := shrinker.best, DrawnCase):
        return False
    random, draw, choices = Random(seed), partial(draw_like, op, skip, best.record), best.record.choices
    fixed = {at: choice for at, choice in choices.items() if at[1] not in ("transforms", "values", "lengths")}
    for at in (at for at, choice in fixed.items() if choice.value and choice.is_small):
        lowered = {at: fixed[at]._replace(value=type(fixed[at].value)(0))}
        if (first := draw(Chooser({**choices, **lowered}))) and shrinker.is_smaller(first):
            drawn = (draw(Chooser(fixed | lowered, random)) for _ in range(_REDRAWS))
            if any(map(shrinker.fails_and_is_smaller, filter(None, drawn))):
                return True
    return False


def _search_smaller(op: Op, skip: frozenset[Kind], seed: int, shrinker: Shrinker) -> bool:
    shapes = [tensor.shape for tensor in shrinker.best.tensors().values()]
    axis = max([1, *itertools.chain(*shapes)])
    if axis == 1 and all(len(shape) < 2 for shape in shapes):
        return False
    until = time.monotonic() + _SEARCH_SECONDS * min(max(shrinker.best.input_elements.bit_length() - 1, 1), 5)
    longest = sorted(min(limit, axis) for limit in (2, 2, 4, 8, axis // 2 + 1, *[max(axis - 1, 1)] * 2, axis))
    drawn = itertools.islice(distinct_draws(lambda chooser: try_draw(op, skip, chooser, longest), seed), _SEARCH_CASES)
    return any(map(shrinker.fails_and_is_smaller, itertools.takewhile(lambda _: time.monotonic() < until, drawn)))
