"""The derived allowance, on the numerics suite and on what tends to raise false alarms."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import kernelfuzz as kf
from kernelfuzz.declaration.loading import describe_ops, load_op
from kernelfuzz.model.result.finding import Source
from support import ROOT, drawn_cases, is_wrong, outcome, tensor, verdict


def suite(file):
    return {ref.id.name: load_op(ref) for ref in describe_ops(Source(str(ROOT / "examples/numerics" / file)))}


RIGHT, WRONG = suite("right.py"), suite("wrong.py")
RNG = np.random.default_rng(0)


def swamped(count, bits, lead=256):
    return np.where(np.arange(count) < lead, 1, 0.97 * 2.0**-bits)


def lone_last(count):
    return np.arange(count) == count - 1


#: For each twin, its right kernel and a case that tells them apart.
TELLING = {
    "row_sum_accumulator": ("row_sum", {"x": [swamped(8192, 11)]}),
    "cumsum_accumulator": ("cumsum", {"x": [swamped(8192, 8)]}),
    "matmul_accumulator": ("matmul", {"a": [swamped(2048, 11, 32)], "b": np.ones((2048, 1))}),
    "softmax_detour": ("softmax", {"x": RNG.normal(size=(4, 200)) / 8}),
    "softmax_shift": ("softmax", {"x": [[100, 99]]}),
    "attention_shift": ("attention", {"q": [[10]], "k": [[10], [9]], "v": [[1], [2]]}),
    "layer_norm_epsilon": ("layer_norm", {"x": [[0, 0.004]], "w": [1, 1], "b": [0, 0]}),
    "row_sum_last_term": ("row_sum", {"x": [lone_last(20000)]}),
    "matmul_last_term": ("matmul_tf32", {"a": [lone_last(2000)], "b": np.ones((2000, 1))}),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_raises_no_alarm(name):
    assert {outcome(RIGHT[name], case) for case in drawn_cases(RIGHT[name], 40)} == {"passed"}


@pytest.mark.parametrize("name", WRONG)
def test_a_subtle_flaw_shows_where_the_right_kernel_passes(name):
    right, values = TELLING[name]
    inputs = {label: tensor(value, WRONG[name].dtypes[0]) for label, value in values.items()}
    inputs |= {"eps": 1e-5} if right == "layer_norm" else {}
    assert outcome(RIGHT[right], **inputs) == "passed" and not is_wrong(verdict(RIGHT[right], **inputs))
    assert is_wrong(verdict(WRONG[name], **inputs))


def test_tf32_is_allowed_only_to_a_kernel_that_uses_it():
    inputs = {"a": tensor(RNG.normal(size=(8, 32))), "b": tensor(RNG.normal(size=(32, 8)))}
    assert outcome(RIGHT["matmul_tf32"], **inputs) == "passed"

    def coarse(a, b):
        return (a.half().double() @ b.half().double()).float()

    assert outcome(kf.op(inputs={}, reference=lambda a, b: a @ b)(coarse), **inputs) == "wrong-value"
    assert outcome(kf.op(inputs={}, reference=lambda a, b: a @ b, precision="tf32")(coarse), **inputs) == "passed"


@pytest.mark.parametrize(
    ("reference", "kernel", "x", "dtype"),
    [
        (torch.sum, lambda x: x[0] + x[1] + x[2], [1000, 1e-5, -1000], "float32"),
        (lambda x: F.gelu(x), lambda x: x / 2 * (1 + (x * 0.5**0.5).erf()), [-5.2, -6], "float32"),
        (lambda x: x.log_softmax(0), lambda x: x - x.logsumexp(0), [900, 890], "float32"),
        (lambda x: (x / 3 * 3).floor(), lambda x: (x * 0.33333331 * 3).floor(), [1, 7], "float32"),
        (lambda x: F.silu(x[0]) * x[1], lambda x: F.silu(x[0]) * x[1], [6e-8, 618], "float16"),
        (lambda x: x * x, lambda x: x * x, [1000], "float16"),
    ],
    ids=["cancellation", "inner cancellation", "large shift", "near a threshold", "underflow", "overflow"],
)
def test_rounding_that_a_right_kernel_cannot_avoid_passes(reference, kernel, x, dtype):
    declare = kf.op(inputs={}, torch_reference=lambda x: reference(x))
    assert outcome(declare(kernel), x=tensor(x, dtype)) == "passed"
    assert is_wrong(verdict(declare(lambda x: kernel(x).clamp(-1e4, 1e4) + 5), x=tensor(x, dtype)))


@pytest.mark.parametrize("count", [400, 30_000])
@pytest.mark.parametrize("last", [0, -1], ids=["as it is", "cancelled"])
def test_a_sum_may_lose_the_terms_that_float32_loses_and_not_those_that_float16_does(count, last):
    def adding(dtype):
        def one_by_one(x):
            return x.new_tensor(float(np.cumsum(x.cpu().numpy(), dtype=dtype)[-1]))

        return kf.op(inputs={}, reference=lambda x: x.sum())(one_by_one)

    assert outcome(adding(np.float32), x=tensor([*swamped(count, 24, lead=1), last])) == "passed"
    assert outcome(adding(np.float16), x=tensor([*swamped(count, 22, lead=1), last])) == "wrong-value"


def test_a_result_in_eight_bits_must_be_rounded_and_not_cut_off():
    def cut_off(x):
        return (x.view(torch.int32) & -(1 << 20)).view(torch.float32).to(torch.float8_e4m3fn)

    declare, x = (
        kf.op(inputs={}, reference=lambda x: x, result_dtypes="float8_e4m3fn"),
        tensor(np.linspace(-448, 448, 3000)),
    )
    assert outcome(declare(lambda x: x.to(torch.float8_e4m3fn)), x=x) == "passed"
    assert outcome(declare(lambda x: x.bfloat16().to(torch.float8_e4m3fn)), x=x) == "passed"
    assert outcome(declare(cut_off), x=x) == "wrong-value"


def test_a_finding_states_its_error_as_a_multiple_of_the_allowance():
    declare = kf.op(inputs={}, reference=lambda x: x, atol=0.25, rtol=0)
    failure = verdict(declare(lambda x: x + 2), x=tensor([1])).failure
    assert failure.excess == 8
    assert "by up to 8 times the allowed error" in failure.details[0]


@pytest.mark.parametrize(("atol", "worst", "zeros_pass"), [(0.25, 0.5, set()), (2, 0.0625, {"result"})])
def test_a_pass_says_how_close_it_came_and_whether_zeros_would_have_done(atol, worst, zeros_pass):
    op = kf.op(inputs={}, reference=lambda x: x, atol=atol, rtol=0)(lambda x: x + 0.125)
    accuracy = verdict(op, x=tensor([1])).accuracy
    assert (accuracy.worst, accuracy.zeros_pass) == (worst, zeros_pass)
