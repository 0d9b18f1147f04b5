"""Rounding in a right algorithm passes. A wrong formula, a coarser format and a lossy formula are told apart."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.cause import Cause
from samples import rounding
from support import DEVICE, is_wrong, outcome, tensor, verdict

RNG = np.random.default_rng(0)
UNEVEN = [1000, 0.3, 0.011, -0.007, 20]


def cause(judged):
    return next(Cause(line) for line in judged.failure.details if line in [*Cause])


def round_trip(fault, dtype="float16"):
    op = kf.op(inputs={}, torch_reference=lambda x: x)(partial(rounding.by_way_of_the_mean, fault=fault))
    return verdict(op, x=tensor(UNEVEN, dtype))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_small_elements_may_lose_their_digits_beside_large_ones(dtype):
    judged = round_trip("", dtype)
    assert (judged.status, judged.is_in_doubt) == ("passed", DEVICE != "cpu")
    assert "result" in judged.accuracy.zeros_fail


@pytest.mark.interpreter
@pytest.mark.parametrize(("fault", "expected"), [("offset", Cause.LOGIC), ("bfloat16", Cause.COARSE)])
def test_an_error_of_that_size_is_a_finding_if_it_is_not_such_rounding(fault, expected):
    assert cause(round_trip(fault)) is expected


@pytest.mark.interpreter
def test_a_long_axis_leaves_a_widened_run_no_more_room():
    op = kf.op(inputs={}, reference=lambda x: x)(lambda x: x + 1)
    assert cause(verdict(op, x=tensor(np.arange(150_000)))) is Cause.LOGIC


@pytest.mark.gpu
def test_on_a_gpu_an_error_well_up_to_the_ceiling_is_suspect():
    def adding(amount):
        return kf.op(inputs={}, torch_reference=lambda x: x)(lambda x: rounding.by_way_of_the_mean(x) + amount)

    suspects = [verdict(adding(amount), x=tensor(UNEVEN, "float16")).suspect for amount in (0, 1.5)]
    assert suspects[0] is None and 1 < suspects[1].error < 2


def test_where_nothing_is_wider_a_pass_says_that_it_is_in_doubt():
    op = kf.op(inputs={}, torch_reference=lambda x: x)(lambda x: x + x.sum() - x.sum())
    judged = verdict(op, x=tensor([1e9, 1e-3], "float64"))
    assert (judged.status, judged.is_in_doubt) == ("passed", True) and "float64" in judged.reason
    assert not verdict(op, x=tensor([1, 2], "float64")).is_in_doubt


def test_a_variance_in_one_pass_is_a_finding_though_it_is_only_rounding():
    declare, x = kf.op(inputs={}, torch_reference=lambda x: x.var(correction=0)), tensor(1000.1 + RNG.random(7) / 50)
    assert outcome(declare(rounding.variance), x=x) == "passed"
    judged = verdict(declare(partial(rounding.variance, one_pass=True)), x=x)
    assert judged.failure.kind == "wrong-value"
    assert DEVICE != "cpu" or cause(judged) is Cause.ROUNDING


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_backward_pass_may_use_the_rounded_output(dtype):
    declare = kf.op(inputs={}, torch_reference=lambda scores, v: scores.softmax(0) @ v)
    inputs = {"scores": replace(tensor([0, -1.5], dtype), grad=True), "v": tensor([[3, 3], [2.3, 2.3 + 0.04]], dtype)}
    case = Case(inputs, upstream={"result": tensor([1, -1], dtype)})
    assert outcome(declare(rounding.attend), case) == "passed"
    assert outcome(declare(partial(rounding.attend, fault=1)), case) == "wrong-gradient"


def added_at(source, index):
    out = np.zeros(2)
    np.add.at(out, index, source)
    return out


SCATTERS = {
    "index_add": {"torch_reference": lambda source, index: source.new_zeros(2).index_add_(0, index, source)},
    "index_put": {"torch_reference": lambda source, index: source.new_zeros(2).index_put_((index,), source, True)},
    "add.at": {"reference": added_at},
}
SWAMPED = {"source": tensor([1, *[0.0035] * 199, 1], "bfloat16"), "index": tensor([0] * 200 + [1], "int64")}


@pytest.mark.parametrize("name", SCATTERS)
def test_atomics_may_add_in_16_bits_where_the_reference_scatters(name):
    declare = kf.op(inputs={}, **SCATTERS[name])
    assert outcome(declare(rounding.scatter_sum), **SWAMPED) == "passed"
    assert is_wrong(verdict(declare(partial(rounding.scatter_sum, dropped=1)), **SWAMPED))


@pytest.mark.interpreter
def test_they_may_not_where_it_sums():
    def summed(source, index):
        return torch.stack([source[index == 0].sum(), source[index == 1].sum()])

    assert cause(verdict(kf.op(inputs={}, torch_reference=summed)(rounding.scatter_sum), **SWAMPED)) is Cause.COARSE


@pytest.mark.interpreter
@pytest.mark.parametrize("way", ["registers", "atomics", "launches", "in place", "by casts"])
def test_a_sum_in_16_bits_gets_no_more_than_each_elements_own_error(way):
    kernel = rounding.column_sums if way == "registers" else partial(rounding.sums_in_memory, way=way)

    def judged(narrow, **options):
        declare = kf.op(inputs={}, torch_reference=lambda x: x.sum(0), **options)
        return verdict(declare(partial(kernel, narrow=narrow)), x=x)

    x = tensor([[1, 100], *[[0.0004, 0]] * 40], "float16")
    assert judged(narrow=False).status == judged(narrow=True, precision="float16").status == "passed"
    assert cause(judged(narrow=True)) is Cause.COARSE


@pytest.mark.interpreter
def test_a_tf32_dot_does_not_excuse_float16s_range():
    declare, x = kf.op(inputs={}, torch_reference=lambda x: x @ x), tensor(np.diag([0.03] + [1e-4] * 15))
    assert outcome(declare(rounding.matrix_square), x=x) == "passed"
    assert cause(verdict(declare(partial(rounding.matrix_square, through_float16=True)), x=x)) is Cause.COARSE


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_8_bit_inputs_excuse_rounding_to_8_bits_and_no_other_error(dtype):
    declare, x = kf.op(inputs={}, reference=lambda x: x * 1.1), tensor([1, 1.5, -3, 7], dtype)
    assert outcome(declare(lambda x: (x.float() * 1.1).to(x.dtype).float()), x=x) == "passed"
    assert is_wrong(verdict(declare(lambda x: x.float() * 1.16), x=x))
