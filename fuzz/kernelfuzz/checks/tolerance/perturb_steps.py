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
from kernelfuzz.model.case.case import leaves, map_leaves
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
#: Caps the relative error that a shift adds, so that a softmax is still checked however large its logits are.
_MAX_UNIT = 2.0**-4


@cache
def rounds(step: str) -> bool:
    return bool(_ROUNDED.fullmatch(step) or _APPROXIMATED.fullmatch(step))


class StepPerturber:
    """Perturbs each step of one run of a reference. An odd seed mirrors the one before, so a tie falls both ways."""

    def __init__(self, precision: Precision, seed: int, scale: float = 1.0) -> None:
        #: Whether a step gave a value too large for any kernel's accumulator.
        self.overflowed = False
        #: False if some of the reference's arithmetic may have gone unseen.
        self.saw_all = True
        self._precision, self._scale = precision, scale * (-1) ** seed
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
        xp = library.functions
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
        elif _ROUNDED.fullmatch(step):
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


def call_with_perturbed_steps(
    perturb_step: StepPerturber, reference: Callable[..., object], arguments: dict[str, Any]
) -> object:
    """Calls a NumPy reference on arrays that report each step. They share the memory of `arguments`."""

    class Reporting(np.ndarray[Any, Any]):
        def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
            is_product = ufunc is np.multiply and method in ("reduce", "accumulate")
            return run("prod" if is_product else ufunc.__name__, getattr(ufunc, method), args, kwargs)

        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
            return run(function.__name__, function, args, kwargs)

    def plain(label: str, leaf: object) -> object:
        return leaf.view(np.ndarray) if isinstance(leaf, Reporting) else leaf

    def reporting(label: str, leaf: object) -> object:
        is_float = isinstance(leaf, np.ndarray | np.floating) and leaf.dtype.kind == "f"
        return np.asarray(leaf).view(Reporting) if is_float else leaf

    def run(step: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        args, kwargs = map_leaves(plain, args), map_leaves(plain, kwargs)
        result = function(*args, **kwargs)
        if isinstance(result, np.ndarray | np.floating):
            result = np.asarray(result)
            perturb_step(step, [arg for arg in args if isinstance(arg, np.ndarray)], result)
        return reporting("", result)

    returned = reference(**map_leaves(reporting, arguments))
    perturb_step.saw_all = all(type(leaf) is type(reporting("", leaf)) for _, leaf in leaves(returned))
    return returned
