"""What works across a block's elements: shapes, reductions, scans and matrix products."""

import triton
import triton.language as tl

from kernelfuzz.conformance.probe import FLOATS, Probes
from kernelfuzz.conformance.values import MODERATE, SMALL, between, whole

probes = Probes()


@triton.jit
def _spread(value):
    """A reduction of a 16 by 16 block, or of all of it, as a row of 256."""
    return (tl.zeros([16, 16], value.dtype) + value).reshape(256)


@probes.formulas(["float32", "int8"], MODERATE)
@triton.jit
def reshaping(x, y, z):
    cube = x.reshape(4, 8, 8)
    return x.reshape(8, 32).T.reshape(256), tl.permute(cube, (2, 0, 1)).reshape(256), tl.flip(cube, 1).reshape(256)


@probes.formulas(["float32", "bfloat16"], MODERATE)
@triton.jit
def join_and_split(x, y, z):
    even, odd = tl.split(x.reshape(128, 2))
    return tl.interleave(odd, even), tl.join(even, odd).T.reshape(256)


@probes.formulas(["int32"], between(0, 16))
@triton.jit
def broadcasting(x, y, z):
    index = tl.arange(0, 16)
    return (index[:, None] * 100 + index[None, :]).reshape(256) + x, tl.arange(256, 512)


@probes.formulas(["int32"], between(0, 16))
@triton.jit
def gather(x, y, z):
    source, index = x.reshape(16, 16), y.reshape(16, 16)
    return tl.gather(source, index, 0).reshape(256), tl.gather(source, index, 1).reshape(256)


@probes.formulas(["int32"], between(0, 256))
@triton.jit
def histogram(x, y, z):
    return tl.histogram(x, 256), tl.histogram(x, 256, mask=y < 100)


@probes.formulas(["int32"], between(-300, 300), before_triton=(3, 8))
@triton.jit
def histogram_out_of_range(x, y, z):
    return tl.histogram(x, 256), _spread(tl.histogram(x, 16))


@probes.kernel(["float32", "int32"], between(-99, 99))
@triton.jit
def reordering_cat(x_ptr, y_ptr, z_ptr, out_ptr):
    index = tl.arange(0, 128)
    tl.store(out_ptr + tl.arange(0, 256), tl.cat(tl.load(x_ptr + index), tl.load(y_ptr + index), can_reorder=True))


@probes.formulas(["float32", "int32", "bfloat16"], between(-99, 99))
@triton.jit
def sort(x, y, z):
    return tl.sort(x.reshape(32, 8)).reshape(256), tl.sort(y.reshape(64, 4), descending=True).reshape(256)


@probes.formulas([*FLOATS, "int32", "int8", "uint8"], SMALL, out=["float64"])
@triton.jit
def exact_sums(x, y, z):
    square = x.reshape(16, 16)
    return _spread(tl.sum(square, 0)), _spread(tl.sum(square, 1, keep_dims=True)), _spread(tl.sum(square))


@probes.formulas(FLOATS, MODERATE, ulps=4, scale=32)
@triton.jit
def rounded_sums(x, y, z):
    return _spread(tl.sum(x.reshape(16, 16), 0)), _spread(tl.sum((x * y).reshape(16, 16), 1))


@probes.formulas([*FLOATS, "int8", "uint32"], out=["float64"])
@triton.jit
def largest_and_smallest(x, y, z):
    square = x.reshape(16, 16)
    return _spread(tl.max(square, 0)), _spread(tl.min(square, 1)), _spread(tl.max(y))


@probes.formulas(["float32", "bfloat16", "int32"], SMALL, out=["int32"])
@triton.jit
def first_of_the_largest(x, y, z):
    square = x.reshape(16, 16)
    value, index = tl.max(square, 0, return_indices=True)
    return _spread(tl.argmax(square, 1)), _spread(tl.argmin(square, 0)), _spread(value), _spread(index)


@probes.formulas(["int32", "bool"], out=["int32"])
@triton.jit
def bit_reductions(x, y, z):
    square = x.reshape(16, 16)
    return _spread(tl.xor_sum(square, 0)), _spread(tl.reduce_or(square, 1)), _spread(tl.sum(square, 0))


@triton.jit
def _welford(mean, m2, count, other_mean, other_m2, other_count):
    delta, total = other_mean - mean, count + other_count
    return mean + delta * other_count / total, m2 + other_m2 + delta * delta * count * other_count / total, total


@probes.formulas(["float32"], MODERATE, ulps=8, scale=8)
@triton.jit
def own_reduction(x, y, z):
    square = x.reshape(16, 16)
    mean, m2, _ = tl.reduce((square, tl.zeros_like(square), tl.full([16, 16], 1, tl.float32)), 1, _welford)
    return _spread(mean), _spread(m2)


@triton.jit
def _farther_from_zero(a, b):
    if a * a > b * b:
        return a
    return b


@probes.formulas(["float32"], MODERATE)
@triton.jit
def branching_reduction(x, y, z):
    return (_spread(tl.reduce(x.reshape(16, 16), 0, _farther_from_zero)),)


@probes.formulas(["float32", "bfloat16", "int32", "int8"], SMALL, out=["float64"])
@triton.jit
def exact_scans(x, y, z):
    square, signs = x.reshape(16, 16), tl.where(y < 0, -1, 1)
    return tl.cumsum(x), tl.cumsum(square, 0).reshape(256), tl.cumsum(y, reverse=True), tl.cumprod(signs)


@probes.formulas(["float32", "float16"], MODERATE, ulps=8, scale=64)
@triton.jit
def rounded_scan(x, y, z):
    return (tl.cumsum(x),)


@triton.jit
def _then(gain, total, next_gain, next_total):
    return gain * next_gain, total * next_gain + next_total


@probes.kernel(["int32"], arguments={"N": 32, "num_warps": 1})
@triton.jit
def order_of_a_reduction(x_ptr, y_ptr, z_ptr, out_ptr, N: tl.constexpr):
    index = tl.arange(0, N)
    tl.store(out_ptr, tl.reduce((tl.load(x_ptr + index) * 2 + 3, tl.load(y_ptr + index) + index), 0, _then)[1])


probes.add("order_across_warps", lambda *tensors: order_of_a_reduction[(1,)](*tensors, 128), ["int32"], between(0, 99))


@probes.formulas(["int32"])
@triton.jit
def ordered_scan(x, y, z):
    return tl.associative_scan((x | 1, y), 0, _then)[1], tl.associative_scan((x | 1, y), 0, _then, reverse=True)[1]


@triton.jit
def _sign(a):
    if a < 0:
        return -1
    if a > 0:
        return 1
    return 0


@probes.formulas(["int32"], SMALL)
@triton.jit
def mapped(x, y, z):
    return (tl.map_elementwise(_sign, x),)


@triton.jit
def _square(pointer):
    return tl.load(pointer + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :])


@triton.jit
def _store_flat(out_ptr, block):
    tl.store(out_ptr + tl.arange(0, block.numel), block.reshape(block.numel))


@probes.kernel(["float8_e4m3fn", "float8_e5m2"], SMALL, out=["float32"], elements=1024)
@probes.kernel(["int8"], whole(-128, 128), out=["int32"], elements=1024)
@probes.kernel(["float64"], MODERATE, elements=1024, ulps=4, scale=128)
@probes.kernel(FLOATS[:3], MODERATE, out=["float32"], elements=1024, ulps=8, scale=128)
@triton.jit
def dot(x_ptr, y_ptr, z_ptr, out_ptr):
    _store_flat(out_ptr, tl.dot(_square(x_ptr), _square(y_ptr)))


@probes.kernel(["float32"], MODERATE, elements=1024, ulps=32, scale=128)
@triton.jit
def precise_dot(x_ptr, y_ptr, z_ptr, out_ptr):
    x, y = _square(x_ptr), _square(y_ptr)
    _store_flat(out_ptr, tl.dot(x, y, input_precision="ieee"))
    _store_flat(out_ptr + 1024, tl.dot(x, y, input_precision="tf32x3"))


@probes.kernel(["float16"], SMALL, elements=1024)
@triton.jit
def accumulating_dot(x_ptr, y_ptr, z_ptr, out_ptr):
    _store_flat(out_ptr, tl.dot(_square(x_ptr), _square(y_ptr).T, _square(z_ptr), out_dtype=tl.float16))


@probes.kernel(["bfloat16"], SMALL, out=["float32"], elements=1024)
@triton.jit
def batched_dot(x_ptr, y_ptr, z_ptr, out_ptr):
    _store_flat(out_ptr, tl.dot(_square(x_ptr).reshape(4, 16, 16), _square(y_ptr).reshape(4, 16, 16)))
