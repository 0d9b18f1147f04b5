"""`tl.dot_scaled` against products that torch works out from the definitions of the formats."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import kernelfuzz as kf
from kernelfuzz.backends.cpu.interpreter.lockstep import Lockstep
from kernelfuzz.model.result.cause import Cause
from kernelfuzz.model.versions import TRITON
from support import harness, is_wrong, outcome, search, tensor, verdict

FLOATS = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "bf16": torch.bfloat16, "fp16": torch.float16}


def from_e2m1(packed, axis):
    codes = torch.stack([packed & 15, packed >> 4], axis).flatten(axis - 1, axis).long()
    exponent, mantissa = codes >> 1 & 3, (codes & 1).double()
    return torch.where(exponent == 0, mantissa / 2, (2 + mantissa) * 2.0 ** (exponent - 2)) * (1 - codes // 8 * 2)


def scaled(rows, scales):
    if scales is None:
        return rows
    factors = 2 ** (scales.double() - 127) if scales.dtype == torch.uint8 else scales.double()
    return rows * factors.repeat_interleave(rows.shape[-1] // scales.shape[-1], -1)


@triton.jit
def whole(ptr, SHAPES: tl.constexpr, SIZES: tl.constexpr, WHICH: tl.constexpr):
    return tl.load(ptr + tl.arange(0, SIZES[WHICH])).reshape(SHAPES[WHICH])


@triton.jit
def block_kernel(
    a_ptr, b_ptr, a_scale_ptr, b_scale_ptr, out_ptr, SHAPES: tl.constexpr, SIZES: tl.constexpr, LHS: tl.constexpr,
    RHS: tl.constexpr, FAST: tl.constexpr, LHS_K: tl.constexpr, RHS_K: tl.constexpr,
):  # fmt: skip
    a, b = whole(a_ptr, SHAPES, SIZES, 0), whole(b_ptr, SHAPES, SIZES, 1)
    a_scale = None if a_scale_ptr is None else whole(a_scale_ptr, SHAPES, SIZES, 2)
    b_scale = None if b_scale_ptr is None else whole(b_scale_ptr, SHAPES, SIZES, 3)
    out = tl.dot_scaled(a, a_scale, LHS, b, b_scale, RHS, whole(out_ptr, SHAPES, SIZES, 4), FAST, LHS_K, RHS_K)
    tl.store(out_ptr + tl.arange(0, SIZES[4]), out.reshape(SIZES[4]))


def launched(a, b, a_scale, b_scale, start, lhs, rhs, fast=False, along_k=(True, True)):
    harness()
    tensors = [None if each is None else each.cuda() for each in (a, b, a_scale, b_scale, start.clone())]
    shapes, sizes = zip(*(((1,), 1) if t is None else (tuple(t.shape), t.numel()) for t in tensors), strict=True)
    block_kernel[(1,)](*tensors, tl.constexpr(shapes), tl.constexpr(sizes), lhs, rhs, fast, *along_k)
    return tensors[-1].cpu()


def check_product(lhs, rhs, *, has_scale=(True, True), along_k=(True, True), batch=(), group=32, scale_dtype=None):
    """The numbers are such that every sum is exact."""
    integers = partial(torch.randint, generator=torch.Generator().manual_seed(0))

    def operand(form, shape, axis):
        if form != "e2m1":
            values = integers(-4, 5, (*batch, *shape))
            return values.to(FLOATS[form]), values.double()
        shape[axis] //= 2
        packed = integers(0, 256, (*batch, *shape), dtype=torch.uint8)
        return packed, from_e2m1(packed, axis)

    def scales(rows):
        codes = integers(125, 130, (*batch, rows, 64 // group), dtype=torch.uint8)
        return codes if scale_dtype is None else ((codes - 124) / 4).to(scale_dtype)

    a, left = operand(lhs, [32, 64], -1 if along_k[0] else -2)
    b, right = operand(rhs, [64, 16], -2 if along_k[1] else -1)
    a_scale, b_scale = (scales(rows) if has else None for rows, has in zip((32, 16), has_scale, strict=True))
    start = integers(-9, 9, (*batch, 32, 16)).float()
    expected = scaled(left, a_scale) @ scaled(right.mT, b_scale).mT + start
    assert torch.equal(launched(a, b, a_scale, b_scale, start, lhs, rhs, along_k=along_k).double(), expected)


@pytest.mark.interpreter
class TestOneBlock:
    @pytest.mark.parametrize(("lhs", "rhs"), [*itertools.product(["e2m1", *FLOATS], repeat=2)])
    def test_every_pair_of_formats(self, lhs, rhs):
        check_product(lhs, rhs)

    @pytest.mark.parametrize("has_scale", [(True, False), (False, True), (False, False)])
    def test_a_scale_may_be_left_out(self, has_scale):
        check_product("e2m1", "e4m3", has_scale=has_scale)

    @pytest.mark.parametrize("along_k", [(True, False), (False, True), (False, False)])
    def test_e2m1_may_be_packed_along_the_other_axis(self, along_k):
        check_product("e2m1", "e2m1", along_k=along_k)

    def test_fp8_scales_are_for_groups_of_16(self):
        check_product("e2m1", "e2m1", group=16, scale_dtype=torch.float8_e4m3fn)

    def test_a_batch(self):
        check_product("e2m1", "e2m1", batch=(2,), has_scale=(TRITON.release >= (3, 7),) * 2)

    @pytest.mark.parametrize(
        ("rhs", "code", "fast", "expected"),
        [
            ("bf16", 255, False, np.nan),
            ("bf16", 255, True, np.inf),
            ("bf16", 0, False, 1.5 * 2.0**-127 if TRITON.release >= (3, 9) else 0),
            ("bf16", 127 + 16, False, 1.5 * 2**16),
            ("fp16", 127 + 16, False, np.inf),
            ("fp16", 127 - 24, False, 2.0**-23),
            ("fp16", 127 - 25, False, 0),
        ],
    )
    def test_an_operand_is_scaled_in_16_bits(self, rhs, code, fast, expected):
        a, b = torch.full((16, 32), 1.5).to(FLOATS["e4m3"]), torch.ones(32, 16, dtype=FLOATS[rhs])
        scale = torch.full((16, 1), code, dtype=torch.uint8)
        out = launched(a, b, scale, None, torch.zeros(16, 16), "e4m3", rhs, fast)
        np.testing.assert_array_equal(out.numpy(), np.float32(32 * expected))

    def test_large_terms_that_cancel_do_not_overflow(self):
        a, b = torch.ones(16, 32, dtype=torch.bfloat16), torch.ones(32, 16, dtype=torch.bfloat16)
        a[:, 8:24] = -1
        scale = torch.full((16, 1), 253, dtype=torch.uint8)
        assert not launched(a, b, scale, None, torch.zeros(16, 16), "bf16", "bf16").any()


@triton.jit
def matmul_kernel(a_ptr, b_ptr, a_scale_ptr, b_scale_ptr, out_ptr, groups, LHS: tl.constexpr, FAULT: tl.constexpr):
    """Each program takes 16 rows of `a`. `b` is 16 rows of e2m1, and is multiplied from its transpose."""
    WIDTH: tl.constexpr = 16 if LHS == "e2m1" else 32
    columns = tl.arange(0, 16)
    rows, total = tl.program_id(0) * 16 + columns, tl.zeros([16, 16], tl.float32)
    for group in range(groups):
        a = tl.load(a_ptr + (rows[:, None] * groups + group) * WIDTH + tl.arange(0, WIDTH)[None, :])
        b = tl.load(b_ptr + (columns[None, :] * groups + group) * 16 + tl.arange(0, 16)[:, None])
        a_scale = tl.load(a_scale_ptr + rows[:, None] * groups + (0 if FAULT == "scale index" else group))
        b_scale = tl.load(b_scale_ptr + columns[:, None] * groups + group)
        total = tl.dot_scaled(a, a_scale, LHS, b, b_scale, "e2m1", total)
        if FAULT == "narrow sum":
            total = total.to(tl.bfloat16).to(tl.float32)
    tl.store(out_ptr + rows[:, None] * 16 + columns[None, :], total)


def matmul(a, b, a_scale, b_scale, *, fault=""):
    out, lhs = a.new_empty(len(a), 16, dtype=torch.float32), "e2m1" if a.dtype == torch.uint8 else "e4m3"
    operands = (each.contiguous() for each in (a, b, a_scale, b_scale))
    matmul_kernel[(len(a) // 16,)](*operands, out, a.shape[1], lhs, fault)
    return out


def reference(a, b, a_scale, b_scale):
    left = from_e2m1(a.flatten(1), -1) if a.dtype == torch.uint8 else a.flatten(1).double()
    return (scaled(left, a_scale) @ scaled(from_e2m1(b.flatten(1), -1), b_scale).T).float()


def declared(fault="", lhs="e2m1", **options):
    scales = partial(kf.tensors, dtypes="uint8", min_value=107, max_value=147)
    inputs = {
        "a": kf.tensors("32 G 16", dtypes="uint8") if lhs == "e2m1" else kf.tensors("32 G 32", dtypes="float8_e4m3fn"),
        "b": kf.tensors("16 G 16", dtypes="uint8"),
        "a_scale": scales("32 G"),
        "b_scale": scales("16 G"),
    }
    declare = kf.op(inputs=inputs, sizes={"G": (1, 8)}, **{"torch_reference": reference} | options)
    return declare(partial(matmul, fault=fault))


def arbitrary(rows, groups):
    integers = np.random.default_rng(0).integers
    inputs = {"a": integers(256, size=(rows, groups, 16)), "b": integers(256, size=(16, groups, 16))}
    inputs |= {"a_scale": integers(120, 135, (rows, groups)), "b_scale": integers(120, 135, (16, groups))}
    return {name: tensor(values, "uint8") for name, values in inputs.items()}


@pytest.mark.parametrize("lhs", ["e2m1", "e4m3"])
def test_a_right_kernel_passes_and_a_wrong_scale_index_is_found(lhs):
    assert search(declared(lhs=lhs), 40) == (None, None)
    faulty, inputs = declared("scale index", lhs), arbitrary(16, 2)
    inputs |= {"a": tensor(np.ones((16, 2, 32)), "float8_e4m3fn")} if lhs == "e4m3" else {}
    assert outcome(declared(lhs=lhs), **inputs) == "passed" and is_wrong(verdict(faulty, **inputs))


def test_a_launch_is_allowed_the_error_of_the_type_that_it_scales_in():
    def off_by(factor):
        return declared(torch_reference=lambda **inputs: reference(**inputs) * factor)

    assert outcome(off_by(1.01), **arbitrary(16, 2)) == "passed"
    assert is_wrong(verdict(off_by(1.2), **arbitrary(16, 2)))


@pytest.mark.interpreter
def test_many_programs_run_in_lockstep(monkeypatch):
    together = []
    monkeypatch.setattr(Lockstep, "check_apart", lambda self: together.append(self.programs))
    assert outcome(declared(), **arbitrary(16 * 64, 2)) == "passed"
    assert max(together) > 16


@pytest.mark.interpreter
def test_the_widened_run_tells_a_wrong_scale_from_a_sum_in_16_bits():
    def details(fault, inputs):
        return verdict(declared(fault), **inputs).failure.details

    assert Cause.LOGIC in details("scale index", arbitrary(16, 2))
    ones = tensor(np.full((16, 41, 16), 0x22), "uint8")
    swamped = {"a": ones, "b": ones, "b_scale": tensor(np.full((16, 41), 127), "uint8")}
    swamped["a_scale"] = tensor([[127] + [118] * 40] * 16, "uint8")
    assert outcome(declared(), **swamped) == "passed"
    assert Cause.COARSE in details("narrow sum", swamped)
