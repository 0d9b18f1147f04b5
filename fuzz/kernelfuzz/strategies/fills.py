"""Draws the recipe for a large tensor's values, from the same bytes as `values.py` draws a small one's."""

from dataclasses import replace

import numpy as np

from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.strategies.byte_choices import pick, sometimes
from kernelfuzz.strategies.layouts import SELF_OVERLAPPING
from kernelfuzz.strategies.values import Domain

#: A float tensor's lowest and highest value, counted from the domain's simplest, with the simplest band first. They are
#: moderate, so that sums of millions stay finite. None stands for a few whole numbers among zeros, with exact sums.
_BANDS = ((1, 1), *[(-2, 2)] * 4, (-0.125, 0.125), (-0.125, 0.125), (0.25, 1), None, None)
#: Terms of one sign and nearly one size. They all round the same way, so a narrow accumulator drifts after tens of
#: them, and they are small enough that their products do not make a softmax ill-conditioned.
_LONG_SUMS = (0.1, 0.105)
#: The terms that are not zero in a sparse tensor's longest line, on average.
_FEW_TERMS = 8
#: The share of tensors whose last element stands out, as a maximum that the last tile must not lose.
_PEAKED_SHARE = 0.3


def large_layouts(layouts: tuple[str, ...]) -> tuple[str, ...]:
    """Those that have an address for each element, and little between them. The small cases try the others."""
    return tuple(name for name in layouts if name not in (*SELF_OVERLAPPING, "far")) or layouts


def fill_from(domain: Domain, layout: Layout, pattern: int, structure: int, seed: int, *, for_long_sums: bool) -> Fill:
    if not domain.is_float:
        low, high = (domain.low, domain.high) if pattern % 2 else _band(domain, -3, 3)
        return Fill(low, high, seed)
    if for_long_sums:
        return Fill(*_band(domain, *_LONG_SUMS), seed)
    if (band := pick(pattern, _BANDS)) is None:
        low, high = _band(domain, -2, 3)
        density = min(max(_FEW_TERMS / max((1, *layout.shape)), 2**-12), 1)
        fill = Fill(low, high, seed, whole=low.is_integer() and high.is_integer(), density=density)
    else:
        fill = Fill(*_band(domain, *band), seed)
    if sometimes(structure, _PEAKED_SHARE) is None or not layout.size:
        return fill
    return replace(fill, overlays=((layout.storage_size - 1, layout.storage_size, _band(domain, 4, 4)[1]),))


def _band(domain: Domain, low: float, high: float) -> tuple[float, float]:
    """Bounds that the domain has. If all of it lies below its simplest value, they are mirrored."""
    sign = -1 if domain.simplest == domain.high else 1
    ends = domain.clip(domain.simplest + sign * np.array([low, high], np.float64))
    first, last = sorted(map(float if domain.is_float else int, ends))
    return first, last
