"""Fills a tensor's values in bulk from a few drawn bytes: a pattern, a structure laid over it, and a seed.

Drawing each element through Hypothesis is fifty times slower, and noise has none of the structure
that breaks kernels: ties, runs, rows of one sign, a lone extreme.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from hypothesis import strategies as st

from kernelfuzz.model.case.dtypes import DTYPES, Array, family_of, float_info
from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.byte_choices import BYTE_VALUES, pick, sometimes
from kernelfuzz.strategies.scope import Scope

#: Large enough to overflow `exp`, small enough for sums and products to stay finite in float32.
DEFAULT_FLOAT_BOUND = 1000.0


@dataclass(frozen=True)
class Domain:
    """The values that a tensor may hold: `low` to `high`, both exact in the dtype, and `extras` such as NaN."""

    dtype: str
    low: float
    high: float
    extras: tuple[float, ...] = ()
    #: What it gets now and then because its declaration has no bounds and does not say: see `special_values.py`.
    unasked: tuple[float, ...] = ()
    may_be_huge: bool = False

    @property
    def is_float(self) -> bool:
        return family_of(self.dtype) == "float"

    def clip(self, values: Array) -> Array:
        """The nearest values in the range, in the dtype."""
        if self.is_float:
            return np.asarray(np.clip(values, self.low, self.high)).astype(DTYPES[self.dtype])
        # float64 cannot hold the ends of int64, so they are put in afterwards.
        values = np.rint(values)
        below, above = values <= self.low, values >= self.high
        clipped = np.asarray(np.where(below | above, 0, values)).astype(self.dtype)
        clipped[below], clipped[above] = self.low, self.high
        return clipped

    @property
    def simplest(self) -> float:
        return min(max(0, self.low), self.high)

    def specials(self) -> Array:
        near = [self.low, self.high, 0, 1, -1]
        near += [-0.0] if self.is_float and self.low < 0 else []
        near += [] if self.is_float else [self.low + 1, self.high - 1]
        inside = [value for value in near if self.low <= value <= self.high]
        return np.array([*inside, *self.extras, *self.extras], DTYPES[self.dtype])


@lru_cache(maxsize=1024)
def domain_of(dtype: str, low: float | None, high: float | None, nan: bool | None, infinity: bool | None) -> Domain:
    """Bounds are narrowed to values that the dtype holds. `nan` and `infinity` are as in `kf.tensors`."""
    if family_of(dtype) == "float":
        domain = _float_domain(dtype, low, high, nan, infinity)
    else:
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        domain = Domain(
            dtype,
            least if low is None else math.ceil(min(max(low, least), most + 1)),
            most if high is None else math.floor(max(min(high, most), least - 1)),
        )
    if not domain.low <= domain.high:
        raise DeclarationError(
            f"min_value={low!r}, max_value={high!r} leave no {dtype} value. Widen them or drop that dtype."
        )
    return domain


def _float_domain(dtype: str, low: float | None, high: float | None, nan: bool | None, infinity: bool | None) -> Domain:
    is_unbounded = low is None and high is None
    settings = {math.nan: nan}
    if dtype != "float8_e4m3fn":  # That format has no infinity.
        settings |= {sign * math.inf: infinity for sign, bound in ((1, high), (-1, low)) if bound is None}
    extras = tuple(value for value, setting in settings.items() if setting)
    unasked = tuple(value for value, setting in settings.items() if setting is None and is_unbounded)
    may_be_huge = is_unbounded and (infinity is None or bool(infinity))
    if low is None:
        low = -DEFAULT_FLOAT_BOUND if high is None or high > -DEFAULT_FLOAT_BOUND else 2 * high
    if high is None:
        high = DEFAULT_FLOAT_BOUND if low < DEFAULT_FLOAT_BOUND else 2 * low
    return Domain(dtype, _inward(dtype, low, 1), _inward(dtype, high, -1), extras, unasked, may_be_huge)


def _inward(dtype: str, bound: float, direction: int) -> float:
    """The nearest value of the dtype that is not outside `bound`; NaN if there is none."""
    scalar, largest = DTYPES[dtype].type, float(float_info(dtype).max)
    if bound * direction > largest:
        return math.nan
    value = scalar(min(max(bound, -largest), largest))
    if (float(value) - bound) * direction < 0:
        value = np.nextafter(value, scalar(direction * largest))
    return float(value)


Pattern = Callable[[np.random.Generator, Domain, int], Array]


def _around_simplest(domain: Domain, distances: Array) -> Array:
    """Folds what would fall outside the range back in, so that a one-sided range is not half zeros."""
    if domain.simplest == domain.low:
        distances = np.abs(distances)
    elif domain.simplest == domain.high:
        distances = -np.abs(distances)
    return domain.clip(domain.simplest + distances.astype(np.float64))


def _constant(rng: np.random.Generator, domain: Domain, count: int) -> Array:
    return domain.clip(np.zeros(count))


def _counting(rng: np.random.Generator, domain: Domain, count: int) -> Array:
    """1, 2, 3, ...: the easiest values in which to see that an element moved."""
    if domain.high - domain.low < 1:
        return _uniform(rng, domain, count)
    period = int(min(max(domain.high - domain.simplest, domain.simplest - domain.low), 1000)) + 1
    return _around_simplest(domain, np.arange(1, count + 1) % period)


def _ties(rng: np.random.Generator, domain: Domain, count: int) -> Array:
    return _around_simplest(domain, rng.integers(-3, 4, count))


def _normal(rng: np.random.Generator, domain: Domain, count: int) -> Array:
    scale = min(1 if domain.is_float else 20, (domain.high - domain.low) / 2)
    return _around_simplest(domain, rng.normal(0, scale, count))


def _uniform(rng: np.random.Generator, domain: Domain, count: int) -> Array:
    if not domain.is_float:
        return rng.integers(int(domain.low), int(domain.high), count, DTYPES[domain.dtype], endpoint=True)
    share = rng.random(count)
    return domain.clip(domain.low * (1 - share) + domain.high * share)


def _magnitudes(rng: np.random.Generator, domain: Domain, count: int) -> Array:
    """Every order of magnitude equally often."""
    log_bound = math.log(max(abs(domain.low), abs(domain.high), 10))
    sizes = np.exp(rng.uniform(-log_bound if domain.is_float else 0, log_bound, count))
    return _around_simplest(domain, sizes * rng.choice([-1, 1], count))


def _extremes(rng: np.random.Generator, domain: Domain, count: int) -> Array:
    return rng.choice(domain.specials(), count)


#: Simplest first. A pattern is repeated to come up more often.
_PATTERNS: tuple[Pattern, ...] = (
    _constant, *[_counting] * 3, *[_ties] * 4, *[_normal] * 6, *[_uniform] * 5, *[_magnitudes] * 3, *[_extremes] * 2,
)  # fmt: skip
#: A byte that picks normal noise.
NORMAL_BYTE = next(byte for byte in range(BYTE_VALUES) if pick(byte, _PATTERNS) is _normal)

#: Changes rows (the last axis) in place.
Structure = Callable[[np.random.Generator, Domain, Array], None]


def _one_special(rng: np.random.Generator, domain: Domain, rows: Array) -> None:
    rows.flat[rng.choice([0, rows.size - 1, int(rng.integers(rows.size))])] = rng.choice(domain.specials())


def _special_run(rng: np.random.Generator, domain: Domain, rows: Array) -> None:
    start = rng.choice([0, int(rng.integers(rows.size))])
    rows.flat[start : rng.integers(start, rows.size) + 1] = rng.choice(domain.specials())


def _sparse(rng: np.random.Generator, domain: Domain, rows: Array) -> None:
    rows[rng.random(rows.shape) < 0.75] = domain.simplest


def _runs(rng: np.random.Generator, domain: Domain, rows: Array) -> None:
    starts = np.where(rng.random(rows.size) < 0.2, np.arange(rows.size), 0)
    rows.flat[:] = rows.flat[np.maximum.accumulate(starts)]


def _constant_rows(rng: np.random.Generator, domain: Domain, rows: Array) -> None:
    chosen = rng.random(len(rows)) < 0.7
    rows[chosen] = rows[chosen, :1]


def _one_sided_rows(rng: np.random.Generator, domain: Domain, rows: Array) -> None:
    """Rows with a mean far from zero, where a masked lane that reads as 0 changes a max or a variance."""
    wide = rows.astype(np.float64)
    signs = rng.choice([-1, 1], (len(rows), 1)) if domain.low < 0 < domain.high else np.sign(domain.high + domain.low)
    moved = signs * (np.abs(np.nan_to_num(wide)) + rng.choice([1, 1, 10, 100]))
    rows[...] = np.where(np.isfinite(wide), domain.clip(moved), rows)


def _few_terms(rng: np.random.Generator, domain: Domain, rows: Array) -> None:
    """A few small whole numbers among zeros, mostly at the ends. Their sums are exact, so a lost term shows."""
    kept = rng.random(rows.shape) < 4 / max(rows.shape)
    kept[:, [0, -1]] |= rng.random((len(rows), 2)) < 0.7
    kept[[0, -1]] |= rng.random((2, rows.shape[1])) < min(0.7, 16 / rows.shape[1])
    rows[...] = _around_simplest(domain, kept * rng.choice([-2, -1, 1, 2, 3], rows.shape))


def _faint(rng: np.random.Generator, domain: Domain, rows: Array) -> None:
    """Scales the values down until a kernel's epsilon affects the result."""
    if domain.is_float:
        wide = rows.astype(np.float64) - domain.simplest
        scale = 2.0 ** -rng.integers(4, 14) / np.abs(wide[np.isfinite(wide)]).max(initial=1)
        rows[...] = np.where(np.isfinite(wide), domain.clip(domain.simplest + wide * scale), rows)


def _swamped(rng: np.random.Generator, domain: Domain, rows: Array) -> None:
    """Large terms, then many that are just too small to change them in 16 bits. A narrow accumulator loses them all."""
    if domain.is_float:
        large = 2.0 ** rng.integers(-1, 3) * (1 if domain.high > 0 else -1)
        bits = 8 if domain.dtype == "bfloat16" else 11
        lead = np.indices(rows.shape)[int(rng.random() < 0.75)] < 2 ** rng.integers(0, 8)
        rows[...] = domain.clip(np.where(lead, large, large * 0.97 * 2.0**-bits))


_STRUCTURES: tuple[Structure, ...] = (
    _one_special, _special_run, _sparse, _runs, _constant_rows, _one_sided_rows, _one_sided_rows,
    _few_terms, _faint, _swamped,
)  # fmt: skip


def draw_values(draw: st.DrawFn, scope: Scope, domain: Domain, shape: Shape) -> Array:
    pattern, structure, first, second = scope.choose(draw, "values", (BYTE_VALUES,) * 4)
    return values_from(domain, shape, pattern, structure, (first, second))


def values_from(domain: Domain, shape: Shape, pattern_byte: int, structure_byte: int, seed: tuple[int, int]) -> Array:
    pattern, structure = pick(pattern_byte, _PATTERNS), sometimes(structure_byte, 0.55)
    rng = np.random.default_rng(seed)
    with np.errstate(over="ignore", invalid="ignore"):
        values = pattern(rng, domain, math.prod(shape))
        if structure is not None and values.size:
            rows = values.reshape(-1, shape[-1] if shape else 1)
            _STRUCTURES[structure % len(_STRUCTURES)](rng, domain, rows)
    return values.reshape(shape)
