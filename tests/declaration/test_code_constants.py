import math

import torch
import triton
import triton.language as tl

import kernelfuzz as kf
from kernelfuzz.declaration.code_constants import constants_of, thresholds_of
from support import drawn_cases

SPLIT_AT = 12_345


@triton.jit
def helper(n):
    return n % 777


@triton.autotune([triton.Config({"BLOCK": 96}), triton.Config({"BLOCK": 384})], key=[])
@triton.jit
def kernel(out_ptr, n, BLOCK: tl.constexpr):
    tl.store(out_ptr, helper(n))


def launcher(x):
    kernel[(1,)](x, min(len(x), SPLIT_AT))


def test_constants_are_found_in_globals_kernels_helpers_and_configs():
    assert {96, 384, 777, SPLIT_AT} <= set(constants_of(launcher))
    assert constants_of(lambda x: x + 1) == ()


def test_a_callable_need_not_be_hashable():
    class Scale(dict):
        def __call__(self, x):
            return x

    assert drawn_cases(kf.op(inputs={"x": kf.tensors("N")}, name="scale")(Scale()), 3)


def test_large_sizes_stand_beside_small_ones_within_a_budget():
    wide = (1, 100_000)
    op = kf.op(inputs={"x": kf.tensors("M N", layouts="contiguous")}, sizes={"M": wide, "N": wide})(launcher)
    shapes = [case.inputs["x"].shape for case in drawn_cases(op, 1000)]
    assert any(rows > 65_535 for rows, _ in shapes) and any(columns > 65_535 for _, columns in shapes)
    assert any(SPLIT_AT + 1 in shape for shape in shapes)
    assert sum(max(shape) <= 64 for shape in shapes) > len(shapes) / 4
    assert max(map(math.prod, shapes)) <= 4 * 100_000


class Masking:
    FILL = -2e4

    def __init__(self):
        self.fill = -3e4


MASKING = Masking()


def test_a_fill_is_found_however_it_is_written():
    def op():
        return -1e4, Masking.FILL, MASKING, float("-1e9"), torch.finfo(torch.float16).min, 1024, 0.5, "12345"

    def plain():
        return float("-inf"), torch.finfo(torch.float32).min, 4096

    assert {-1e9, -65504, -3e4, -2e4, -1e4} <= {*thresholds_of(op)} and 1024 not in thresholds_of(op)
    assert thresholds_of(plain) == ()
