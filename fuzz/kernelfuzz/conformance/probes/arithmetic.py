"""Operators, on each dtype's awkward values."""

import triton
import triton.language as tl

from kernelfuzz.conformance.probe import FLOATS, INTEGERS, Probes
from kernelfuzz.conformance.values import MODERATE, between

probes = Probes()


@probes.formulas([*FLOATS, *INTEGERS])
@triton.jit
def add_subtract_multiply(x, y, z):
    return x + y, x - z, y * z, tl.abs(x)


@probes.formulas(["float32", "bfloat16", "int32", "int8"], between(1, 100))
@triton.jit
def negate(x, y, z):
    return -x, -(y - 50.5)


@probes.formulas(FLOATS, MODERATE, ulps=2)
@triton.jit
def divide(x, y, z):
    return x / y, 1 / z, x / 3


@probes.formulas(["float32"])
@triton.jit
def correctly_rounded(x, y, z):
    return tl.div_rn(x, y), tl.sqrt_rn(x), tl.floor(x), tl.ceil(x)


@probes.formulas(FLOATS)
@triton.jit
def float_remainder(x, y, z):
    return x % y, y % z, x % 0.1


@probes.formulas(INTEGERS)
@triton.jit
def integer_division(x, y, z):
    divisor = tl.where((y == 0) | (y + 1 == 0), 5, y)  # The rest is undefined.
    return x // divisor, x % divisor, x // 3, x % 8


@probes.formulas([*INTEGERS, "bool"])
@triton.jit
def bitwise(x, y, z):
    return x & y, x | y, x ^ z, ~x


@probes.formulas(INTEGERS)
@triton.jit
def shifts(x, y, z):
    return x << (y & 7), x >> (y & 7), x >> 1


@probes.formulas(["int32", "uint32", "int64"])
@triton.jit
def high_product(x, y, z):
    return (tl.umulhi(x, y),)


@probes.formulas([*FLOATS, *INTEGERS, "bool"], out=["bool"])
@triton.jit
def comparisons(x, y, z):
    return x == y, x != y, x < y, x <= y, x > y, x >= y, x != x


@probes.formulas(["bool"], out=["int32"])
@triton.jit
def bool_arithmetic(x, y, z):
    return x + y, x * y, x.to(tl.int32) + y, tl.where(x, y, z), x + 1


@probes.formulas([*FLOATS, "int32", "uint8", "int64"])
@triton.jit
def extrema(x, y, z):
    return tl.maximum(x, y), tl.minimum(x, y), tl.where(x > y, x, z)


@probes.formulas(FLOATS[:3])
@triton.jit
def extrema_with_nan(x, y, z):
    ALL: tl.constexpr = tl.PropagateNan.ALL
    return tl.maximum(x, y, propagate_nan=ALL), tl.minimum(x, y, propagate_nan=ALL)


@probes.formulas(FLOATS[:3])
@triton.jit
def clamp(x, y, z):
    return tl.clamp(x, -1.0, 2.0), tl.clamp(x, -1.0, 2.0, propagate_nan=tl.PropagateNan.ALL)


@probes.formulas(FLOATS[:3])
@triton.jit
def symmetric_clamp(x, y, z):
    return (tl.clamp(x, -2.0, 2.0),)


@probes.formulas(["float32", "float64"])
@triton.jit
def fma_at_the_edges(x, y, z):
    return (tl.fma(x, y, z),)


@probes.formulas(FLOATS, MODERATE)
@triton.jit
def fma(x, y, z):
    return (tl.fma(x, y, z),)


@probes.formulas(FLOATS, MODERATE)
@triton.jit
def fused_product(x, y, z):
    return x * y + z, y * z - x, y - x * z


@probes.formulas(["float32"], MODERATE)
@triton.jit
def fused_sum_of_products(x, y, z):
    return x * y + z * z, x * z - y * y


@probes.kernel(["float32"], MODERATE, arguments={"enable_fp_fusion": False})
@triton.jit
def fusion_switched_off(x_ptr, y_ptr, z_ptr, out_ptr):
    index = tl.arange(0, 256)
    tl.store(out_ptr + index, tl.load(x_ptr + index) * tl.load(y_ptr + index) + tl.load(z_ptr + index))


@probes.formulas(["float16", "bfloat16", "int8", "uint8"], between(0, 100), out=["float64"])
@triton.jit
def promotion(x, y, z):
    return x + 1, x * 0.1, x + y.to(tl.float32), x * y.to(tl.int32), z.to(tl.float16) + y.to(tl.bfloat16)


@probes.formulas(["int32"], out=["int64"])
@triton.jit
def wrapping(x, y, z):
    return x * y, x.to(tl.int64) * y, x + 2147483647, x.to(tl.uint32) + y, tl.cdiv(x & 0xFFFF, 7)
