"""Adds the errors of a kernel's arithmetic to each step of a reference.

Moving the inputs shows a problem's conditioning, but not that of the usual way to solve it: `1 + tanh(x)` and
`p * (g - sum(p * g))` cancel where the exact result hardly depends on the inputs at all.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kernelfuzz.checks.tolerance.perturb_inputs import noise
from kernelfuzz.checks.tolerance.precision import Precision
from kernelfuzz.model.case.dtypes import Array

# Steps are matched by their names in torch and NumPy. Any other step, such as a maximum or a copy, adds no error.
_PRODUCTS = re.compile(r"(nan|cum)?prod")
_DIFFERENCES = re.compile(r"sub|subtract")
#: Exact where the result fits the format, so that a tie between small whole numbers stays a tie.
_ROUNDED = re.compile(
    rf"{_PRODUCTS.pattern}|{_DIFFERENCES.pattern}|add|rsub|mul|multiply|square|(nan|cum|ein)?sum"
    r"|(add|b|badd)?b?m[mv]|matmul|(v|vec|tensor)?dot|inner|outer|convol\w+|(index|scatter)_add"
)
_EXPONENTIALS = re.compile(r"exp2?")
#: Kernels build these from `exp` and a sum with 1, so near zero their error is absolute.
_NEAR_ONE = re.compile(r"log(2|10|1p|addexp2?|cumsumexp)?|expm1|tanh|sigmoid|erfc?|sinh?|cos")
_APPROXIMATED = re.compile(
    rf"{_EXPONENTIALS.pattern}|{_NEAR_ONE.pattern}|div|(true_)?divide|reciprocal|r?sqrt|pow|power"
    r"|(nan)?mean|average|(var|std)(_mean)?|(linalg_vector_)?norm|hypot|cosh|tan|a(rc)?(sin|cos|tan)[2h]?"
    r"|_?(adaptive_)?avg_pool\w+|_?upsample_(bi|tri)?(linear|cubic)\w+|grid_sampler\w+|_?cdist\w*|erfinv|l?gamma"
)
#: Reported after a step that adds into places which an index names. Its operands are each place's count of terms, and
#: the sum of their magnitudes.
SCATTER = "scatter of sums"
#: Caps the relative error that a shift adds, so that a softmax is still checked however large its logits are.
_MAX_UNIT = 2.0**-4


@cache
def rounds(step: str) -> bool:
    return bool(step == SCATTER or _ROUNDED.fullmatch(step) or _APPROXIMATED.fullmatch(step))


class StepPerturber:
    """Perturbs each step of one run of a reference. An odd seed mirrors the one before, so a tie falls both ways."""

    def __init__(self, precision: Precision, seed: int, scale: float = 1.0, *, is_harsh: bool = False) -> None:
        """With `is_harsh` no step is exact, and a scatter adds in the case's own format, in the worst order."""
        #: Whether a step gave a value too large for any kernel's accumulator.
        self.overflowed = False
        #: False if some of the reference's arithmetic may have gone unseen.
        self.saw_all = True
        #: Whether any step has rounded.
        self.has_rounded = False
        #: The most terms that a scatter has added into one element.
        self.most_scattered = 0.0
        self._precision, self._scale, self._is_harsh = precision, scale * (-1) ** seed, is_harsh
        self._rng = np.random.default_rng(seed // 2)
        #: Small terms that underflow may all be lost together, so in every other pair of runs they share that error.
        self._loses_alike = bool(seed // 2 % 2)
        self._subtracted: Any = None
        #: The largest shift under an exponential; None before the first. Kernels add it back, as in `max + log(sum)`,
        #: so all later steps are only as precise as an accumulator that holds the shift.
        self._shift: float | None = None

    def __call__(self, step: str, operands: Sequence[Any], result: Any, library: "ArrayLibrary | None" = None) -> None:
        """Changes `result` in place. Without a `library`, the arrays are NumPy's. With one, they all hold floats."""
        if (library is None and result.dtype.kind != "f") or 0 in result.shape or not rounds(step):
            return
        library = library or _NUMPY
        xp, self.has_rounded = library.functions, True
        if step == SCATTER:
            terms, total = operands
            self.most_scattered = max(self.most_scattered, float(terms.max()))
            worst = (self._precision.unit - self._precision.fine) * (terms - 1).clip(min=0) / 2 * total
            result += xp.where(xp.isfinite(worst), worst, 0) if self._is_harsh else 0
            return
        if _DIFFERENCES.fullmatch(step) and len(operands) > 1:
            self._subtracted = operands[1]
        if _EXPONENTIALS.fullmatch(step):
            self._shift = max(self._shift or 0, 0 if self._subtracted is None else largest_in(self._subtracted, xp))
        moved = result + self._scale * self._error(step, result, library)
        # A reference may write a softmax without the shift and rely on float64's range. A kernel must shift, so after
        # an exponential a large value does not count as an overflow.
        limit = self._precision.largest if self._shift is None else xp.finfo(result.dtype).max
        lost = xp.abs(result) > limit
        if lost.any() and all(xp.isfinite(operand).all() for operand in operands):
            self.overflowed = self.overflowed or bool(not step.startswith(("log", "div", "recip")))
        moved = xp.where(lost, result * np.inf, xp.where(xp.isfinite(result), moved, result))
        if _PRODUCTS.fullmatch(step) and operands and self._leaves_range(*map(library.on_host, (operands[0], result))):
            moved, self.overflowed = np.nan, True
        result[...] = moved

    def _error(self, step: str, result: Any, library: "ArrayLibrary") -> Any:
        precision, xp = self._precision, library.functions
        size, shift = xp.abs(result), min(precision.fine * (self._shift or 0), _MAX_UNIT)
        error = size * max(precision.unit, shift)
        if _NEAR_ONE.fullmatch(step):
            error = error + max(precision.fine, shift)
        elif _ROUNDED.fullmatch(step) and not self._is_harsh:
            steps = xp.frexp(result)[0] * 2.0 ** math.floor(-math.log2(precision.unit))
            error = xp.where(steps == xp.round(steps), 0, error)
        each = library.noise_like(self._rng, result)
        lost = float(noise(self._rng.random(()))) if self._loses_alike else each
        return error * each + size.clip(max=precision.tiny) * lost

    def _leaves_range(self, factors: Array, products: Array) -> bool:
        """Whether a product, taken in some order, may overflow or underflow on its way."""
        powers = np.log(np.abs(factors[np.isfinite(factors) & (factors != 0)]))
        count = factors.size // products.size if factors.size > products.size else max(factors.shape, default=1)
        ordered = np.sort(powers)
        reach = max(ordered[-count:].clip(min=0).sum(), -ordered[:count].clip(max=0).sum())
        return bool(reach > np.log(self._precision.largest) - 2)


class ArrayLibrary(NamedTuple):
    """What it takes to perturb arrays that are not NumPy's, such as torch's on a GPU."""

    #: A module with NumPy's elementwise functions.
    functions: Any
    noise_like: Callable[[np.random.Generator, Any], Any]
    on_host: Callable[[Any], Array]


_NUMPY = ArrayLibrary(np, lambda rng, like: noise(rng.random(like.shape)), np.asarray)


def largest_in(array: Any, xp: Any = np) -> float:
    finite = array[xp.isfinite(array)]
    return float(xp.abs(finite).max()) if len(finite) else 0.0
