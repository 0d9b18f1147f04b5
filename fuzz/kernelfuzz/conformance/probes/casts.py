"""Conversions. A store converts to the pointer's dtype, so most need no code."""

import triton
import triton.language as tl

from kernelfuzz.conformance.probe import FLOATS, Probes
from kernelfuzz.conformance.values import between, ties

probes = Probes()
FP8 = ("float8_e4m3fn", "float8_e5m2")


@probes.formulas(["float32"], ties, out=["float16", "bfloat16", *FP8])
@probes.formulas(["float16"], ties, out=["bfloat16", *FP8])
@probes.formulas(["bfloat16"], ties, out=["float16", *FP8])
@probes.formulas(["float64"], ties, out=["float32", "float16", "bfloat16"])
@triton.jit
def narrow(x, y, z):
    return x, y, z


@probes.formulas(["float16", "bfloat16"], out=["float32", "float64"])
@triton.jit
def widen(x, y, z):
    return (x,)


@probes.formulas(["float32"], ties, out=["float32"])
@triton.jit
def toward_zero(x, y, z):
    return x.to(tl.float16, fp_downcast_rounding="rtz"), x.to(tl.bfloat16, fp_downcast_rounding="rtz")


@probes.formulas(["uint8"], out=["float32", "float16", "bfloat16"])
@triton.jit
def every_fp8(x, y, z):
    code = tl.arange(0, 256).to(tl.uint8)
    return code.to(tl.float8e4nv, bitcast=True), code.to(tl.float8e5, bitcast=True)


@probes.formulas(FP8, between(-8, 8), out=["float32"])
@triton.jit
def fp8_arithmetic(x, y, z):
    return x.to(tl.float16) * y.to(tl.float16), tl.abs(x), tl.where(x.to(tl.float32) > 0, y, z)


@probes.formulas(["int32", "uint32", "int64", "uint64", "int8", "bool"], out=["float32", "bfloat16"])
@probes.formulas(["int32", "uint8"], out=["float16", "float64"])
@triton.jit
def integer_to_float(x, y, z):
    return x, y


@probes.formulas(FLOATS, between(-120, 120), out=["int32", "int8"])
@probes.formulas(["float32"], between(0, 255), out=["uint8", "uint32", "int64"])
@triton.jit
def float_to_integer(x, y, z):
    return (x,)


@probes.formulas(["float32"], ties, out=["int32", "uint32", "int64", "int16"])
@triton.jit
def float_past_the_integers(x, y, z):
    return x, y * 1e5


@probes.formulas(["int64", "int8", "uint8", "uint32"], out=["int64"])
@triton.jit
def integer_to_integer(x, y, z):
    return x.to(tl.int8), x.to(tl.uint8), x.to(tl.int16), x.to(tl.uint32), x.to(tl.int32), x.to(tl.int1)


@probes.formulas(["float32", "bfloat16"], out=["bool"])
@triton.jit
def float_to_bool(x, y, z):
    return (x.to(tl.int1),)


@probes.formulas(["float32"], between(-9, 9), out=["int32"])
@triton.jit
def bitcast(x, y, z):
    back = (x.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True)
    return x.to(tl.int32, bitcast=True), y.to(tl.bfloat16).to(tl.int16, bitcast=True), back * 100


@probes.formulas(FLOATS, out=["float64"])
@triton.jit
def constants(x, y, z):
    filled = tl.full([256], 0.1, x.dtype).to(tl.float32), tl.full([256], -1e9, x.dtype).to(tl.float32)
    return filled[0], filled[1], tl.full([256], float("-inf"), tl.bfloat16), tl.full([256], 1e-40, tl.float64)
