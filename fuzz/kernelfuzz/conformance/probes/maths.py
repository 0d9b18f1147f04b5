"""Maths functions. A GPU's are approximate, so each has a bound."""

import triton
import triton.language as tl
from triton.language import exp as imported_exp
from triton.language.extra import libdevice
from triton.language.extra.libdevice import tanh as imported_tanh

from kernelfuzz.conformance.probe import Probes
from kernelfuzz.conformance.values import MODERATE, POSITIVE, UNIT, between

probes = Probes()
WIDE = ("float32", "float64")
aliased_log = tl.log


@probes.formulas(WIDE, between(-80, 80), ulps=4)
@triton.jit
def exponentials(x, y, z):
    return tl.exp(x), tl.exp2(x), tl.sigmoid(x)


@probes.formulas(WIDE, POSITIVE, ulps=4, scale=1)
@triton.jit
def logarithms_and_roots(x, y, z):
    return tl.log(x), tl.log2(x), tl.sqrt(x), tl.rsqrt(x)


@probes.formulas(WIDE, MODERATE, ulps=4, scale=1)
@triton.jit
def waves(x, y, z):
    return tl.sin(x), tl.cos(x), tl.erf(x)


@probes.formulas(["float32"], ulps=4, scale=1)
@triton.jit
def maths_at_the_edges(x, y, z):
    return tl.exp(x), tl.log(x), tl.sqrt(x), tl.rsqrt(x), tl.erf(x), libdevice.tanh(x), 1 / x


@probes.formulas(["float32"], between(1e-45, 3e-38), ulps=4)
@triton.jit
def subnormals(x, y, z):
    rounded = libdevice.add_rn(x, y), libdevice.sub_rd(x, x), tl.exp2(x * 1e38 - 128)
    return tl.sqrt(x), tl.rsqrt(x), libdevice.fast_log2f(x), rounded[0], rounded[1], rounded[2]


@probes.formulas(["float32"], ulps=16, scale=1)
@triton.jit
def fast_at_the_edges(x, y, z):
    return libdevice.fast_sinf(x), libdevice.fast_cosf(x), libdevice.fast_expf(x), libdevice.fast_dividef(x, y)


@probes.formulas(["float64"], between(0.01, 7), ulps=16, scale=1)
@triton.jit
def bessel(x, y, z):
    return libdevice.j0(x), libdevice.j1(x), libdevice.y0(x), libdevice.y1(x)


@probes.formulas(["float32"], POSITIVE, ulps=4, scale=1)
@triton.jit
def aliases(x, y, z):
    return imported_exp(x), aliased_log(x), imported_tanh(x), tl.math.exp2(x), x.exp()


@probes.formulas(["float32"], MODERATE, ulps=8)
@triton.jit
def softmax(x, y, z):
    return (tl.softmax(x),)


@probes.formulas(WIDE, UNIT, ulps=6)
@triton.jit
def libdevice_angles(x, y, z):
    inverse = libdevice.asin(x), libdevice.acos(x), libdevice.atan(x), libdevice.atan2(x, y)
    return inverse[0], inverse[1], inverse[2], inverse[3], libdevice.tan(x), libdevice.sinpi(x), libdevice.cos(x)


@probes.formulas(WIDE, UNIT, ulps=6)
@triton.jit
def libdevice_hyperbolic(x, y, z):
    direct = libdevice.sinh(x * 8), libdevice.cosh(x * 8), libdevice.tanh(x * 8)
    return direct[0], direct[1], direct[2], libdevice.asinh(x), libdevice.acosh(x + 2), libdevice.atanh(x)


@probes.formulas(WIDE, POSITIVE, ulps=6)
@triton.jit
def libdevice_powers(x, y, z):
    powers = libdevice.pow(x, y - 15), libdevice.pow(-x, 3), libdevice.exp10(x), libdevice.expm1(x - 1)
    return powers[0], powers[1], powers[2], powers[3], libdevice.log1p(x), libdevice.log10(x), libdevice.hypot(x, y)


@probes.formulas(WIDE, UNIT, ulps=16, scale=1)
@triton.jit
def libdevice_special(x, y, z):
    errors = libdevice.erfc(x), libdevice.erfinv(x), libdevice.normcdf(x), libdevice.erfcx(x)
    gamma = libdevice.lgamma(x + 2), libdevice.tgamma(x + 2)
    return errors[0], errors[1], errors[2], errors[3], gamma[0], gamma[1], libdevice.cyl_bessel_i0(x), libdevice.cbrt(x)


@probes.formulas(["float32"], between(0.1, 3), ulps=16, scale=1)
@triton.jit
def libdevice_fast(x, y, z):
    fast = libdevice.fast_expf(x), libdevice.fast_logf(x), libdevice.fast_log2f(x), libdevice.fast_sinf(x)
    return fast[0], fast[1], fast[2], fast[3], libdevice.fast_dividef(x, y), libdevice.fast_powf(x, y)


@probes.formulas(["float32"], between(-3, 3), ulps=32)
@triton.jit
def fast_power(x, y, z):
    return libdevice.fast_powf(x, tl.floor(y)), libdevice.fast_powf(tl.floor(x), tl.floor(y))


@probes.formulas(WIDE, MODERATE)
@triton.jit
def libdevice_exact(x, y, z):
    half = tl.floor(x) / 2
    rounded = libdevice.rint(half), libdevice.round(half), libdevice.trunc(x), libdevice.llrint(half)
    others = libdevice.fmod(x, y), libdevice.copysign(x, y), libdevice.nextafter(x, y), libdevice.remainder(x, y)
    return rounded[0], rounded[1], rounded[2], rounded[3], others[0], others[1], others[2], others[3]


@probes.formulas(WIDE, MODERATE)
@triton.jit
def libdevice_rounding_modes(x, y, z):
    nearest = libdevice.add_rn(x, y), libdevice.mul_rn(x, y), libdevice.div_rn(x, y), libdevice.fma_rn(x, y, z)
    return nearest[0], nearest[1], nearest[2], nearest[3], libdevice.ldexp(x, 3), libdevice.ilogb(x)


@probes.formulas(["float32"], MODERATE)
@triton.jit
def libdevice_directed(x, y, z):
    directed = libdevice.div_rz(x, y), libdevice.div_rd(x, y), libdevice.mul_ru(x, y)
    return directed[0], directed[1], directed[2], libdevice.float2int_rn(x), libdevice.float2int_rd(x)


@probes.formulas(WIDE, out=["int32"])
@triton.jit
def libdevice_classes(x, y, z):
    return libdevice.isnan(x), libdevice.isinf(x), libdevice.signbit(tl.where(x == x, x, 0.0)) != 0, libdevice.ilogb(x)


@probes.formulas(["int32", "int64"], out=["int64"])
@triton.jit
def libdevice_bits(x, y, z):
    return libdevice.popc(x), libdevice.clz(x), libdevice.ffs(x), libdevice.brev(x), libdevice.mulhi(x, y)


@probes.formulas(["int32"], between(0, 1e9))
@triton.jit
def random_integers(x, y, z):
    return tl.randint(7, x), tl.randint(1 << 40, y)


@probes.formulas(["int32"], between(0, 1e9), out=["float32"], ulps=16, scale=1)
@triton.jit
def random_floats(x, y, z):
    return tl.rand(7, x), tl.randn(7, x)
