"""Ops that are right on small inputs. Each faulty twin goes wrong past some size."""

import functools

import torch
import triton
import triton.language as tl

import kernelfuzz as kf
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.case.tensor import Tensor
from samples.twins import Twins

NOISE = Fill(-2.0, 2.0, 7)


def filled(shape, dtype="float32", fill=NOISE, strides=None, offset=0, grad=False):
    return Tensor(dtype, Layout(shape, strides or Layout.contiguous(shape).strides, offset), fill, grad)


def large(**inputs):
    return Case(inputs, is_large=True)


def twins(reference, sizes, shape="R C", grad=False, **options):
    def declare(launcher):
        ops = []
        for fault, name in enumerate((launcher.__name__, f"{launcher.__name__}_faulty")):
            inputs = {"x": kf.tensors(shape, grad=grad, layouts="contiguous")}
            declared = kf.op(inputs=inputs, sizes=sizes, torch_reference=reference, name=name, **options)
            ops.append(declared(functools.partial(launcher, fault=bool(fault))))
            globals()[f"{name}_op"] = ops[-1]
        return Twins(*ops)

    return declare


@triton.jit
def negate_kernel(x_ptr, out_ptr, n, IS_WIDE: tl.constexpr, BLOCK: tl.constexpr):
    program = tl.program_id(0).to(tl.int64) if IS_WIDE else tl.program_id(0)
    offsets = program * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, -tl.load(x_ptr + offsets, mask=offsets < n), mask=offsets < n)


def negate(x, n=None, *, is_wide=True, out=None, programs=None):
    x, n = x.contiguous(), n or x.numel()
    out = torch.empty_like(x) if out is None else out
    negate_kernel[(programs or triton.cdiv(n, 2048),)](x, out, n, is_wide, 2048)
    return out


negating = functools.partial(twins, torch.neg)
HUGE = {"R": (1, 65536), "C": (1, 65536)}


@negating(HUGE)
def narrow_program_id(x, fault):
    return negate(x, is_wide=not fault)


@negating(HUGE)
def one_too_far(x, fault):
    return negate(x, x.numel() + fault)


@negating({"R": (1, 100_000), "C": (1, 2)})
def capped_rows(x, fault):
    return negate(x, x.shape[1] * min(len(x), 40_000 if fault else len(x)))


@triton.jit
def row_kernel(x_ptr, out_ptr, columns, AXIS: tl.constexpr):
    offsets = tl.program_id(AXIS).to(tl.int64) * columns + tl.arange(0, 4)
    mask = tl.arange(0, 4) < columns
    tl.store(out_ptr + offsets, -tl.load(x_ptr + offsets, mask=mask), mask=mask)


@negating({"A": (1, 300), "B": (1, 300)}, "A B 3")
def rows_on_the_second_axis(x, fault):
    out, rows = torch.empty_like(x), x.shape[0] * x.shape[1]
    row_kernel[(1, rows) if fault else (rows,)](x, out, 3, int(fault))
    return out


@negating({"R": (1, 2000), "C": (1, 2000)})
def third_tile(x, fault):
    out = negate(x)
    out[200:, 300:] *= 1 + fault
    return out


@triton.jit
def sum_kernel(x_ptr, out_ptr, n, LOOPS: tl.constexpr, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n if LOOPS else 1, BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        total += tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    tl.store(out_ptr, tl.sum(total))


@twins(torch.sum, {}, "N")
def one_block(x, fault):
    out = x.new_empty(())
    sum_kernel[(1,)](x, out, len(x), not fault, 512)
    return out


@twins(lambda x: x.sum(0), {"R": (1, 300), "C": (1, 300)}, dtypes=["float32", "bfloat16"])
def narrow_accumulator(x, fault):
    total = torch.zeros_like(x[0], dtype=x.dtype if fault else torch.float32)
    for row in x:
        total += row
    return total.to(x.dtype)
