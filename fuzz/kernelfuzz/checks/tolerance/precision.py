"""The precision that a correct kernel has, given the number formats in play."""

from collections.abc import Collection
from dataclasses import dataclass

from kernelfuzz.model.case.dtypes import DTYPES, float_info

#: The relative error of one step in an accumulator. A GPU divides, and takes roots and powers, to within a few ulps,
#: and a float64 reference errs as much as a float64 kernel does.
_FINE = {"float32": 8 * 2.0**-24, "float64": 1024 * 2.0**-53}
#: The relative error of an intermediate that is held in each format.
UNITS = {
    **_FINE,
    "tf32x3": 2.0**-19,
    "bf16x3": 2.0**-15,
    "float16": 2.0**-11,
    # tf32 has the mantissa of float16, but is truncated and not rounded.
    "tf32": 1.25 * 2.0**-11,
    "bfloat16": 2.0**-8,
    # No chain of arithmetic runs in 8 bits, so these count as half a rounding.
    "float8_e4m3fn": 2.0**-5,
    "float8_e5m2": 2.0**-4,
}
#: A sum is allowed one more accumulator error for each this many terms. Added one by one, as by atomics or a GPU's IEEE
#: dot, each term can cost half an ulp, all in one direction. That comes to 0.8 of the sum's allowed error.
_TERMS_PER_STEP = 32


@dataclass(frozen=True)
class Precision:
    #: The relative error of an intermediate.
    unit: float
    #: The absolute error of an intermediate that underflows.
    tiny: float
    #: The relative error of one step in an accumulator, and the largest value that an accumulator holds.
    fine: float
    largest: float
    #: `unit`, plus the error that the case's longest sum may add.
    summed: float
    #: The unit of the coarsest dtype. A tf32 dot does not raise it, since float16 has tf32's digits but not its range.
    of_dtypes: float


def precision_of(formats: Collection[str], terms: int) -> Precision:
    """The precision of the coarsest of `formats`. Sums of up to `terms` run in float32, unless all are float64."""
    accumulator = "float64" if set(formats) == {"float64"} else "float32"
    fine = _FINE[accumulator]
    unit = max([fine, *(UNITS[name] for name in formats)])
    tiny = underflow_of("float16" if "float16" in formats else accumulator)
    summed, of_dtypes = (
        unit + fine * terms / _TERMS_PER_STEP,
        max([fine, *map(UNITS.__getitem__, DTYPES.keys() & formats)]),
    )
    return Precision(unit, tiny, fine, float(float_info(accumulator).max), summed, of_dtypes)


def underflow_of(dtype: str) -> float:
    """The error of an underflow. Formats with float32's range may flush to zero; narrower ones keep subnormals."""
    info = float_info(dtype)
    return float(info.smallest_normal if info.nexp >= 8 else info.smallest_subnormal)
