import math

import numpy as np
import pytest
import torch

import kernelfuzz as kf
from support import drawn_cases, outcome, tensor

NAN, INF = math.nan, math.inf


def compared(got, expected, dtype="float32", **options):
    op = kf.op(inputs={}, reference=lambda x: np.array([expected], dtype if options.get("exact") else None), **options)
    return outcome(op(lambda x: x.clone()), x=tensor([got], dtype))


@pytest.mark.parametrize(
    ("got", "expected", "options", "result"),
    [
        (NAN, NAN, {"exact": True}, "passed"),
        (-0.0, 0.0, {"exact": True}, "passed"),
        (1 + 2**-23, 1.0, {"exact": True}, "wrong-value"),
        (1 + 2**-23, 1.0, {}, "passed"),
        (1.001, 1.0, {}, "wrong-value"),
        (1.001, 1.0, {"dtype": "float16"}, "passed"),
        (1.02, 1.0, {"dtype": "float16"}, "wrong-value"),
        (1.4, 1.0, {"atol": 0.5}, "passed"),
        (1.4, 1.0, {"rtol": 0.3}, "wrong-value"),
        (1 + 2**-23, 1.0, {"atol": 0, "rtol": 0}, "wrong-value"),
        (NAN, 1.0, {"atol": 1e9}, "wrong-value"),
        (1.0, NAN, {}, "wrong-value"),
        (1e30, INF, {}, "wrong-value"),
        (-INF, INF, {}, "wrong-value"),
        (INF, 1e6, {"dtype": "float16"}, "passed"),
        (INF, 6e4, {"dtype": "float16"}, "wrong-value"),
        (2**60 + 1, 2**60, {"dtype": "int64", "atol": 5}, "wrong-value"),
        (3, 3, {"dtype": "int8"}, "passed"),
        (3, 3.0, {"dtype": "int8"}, "wrong-dtype"),
    ],
)
def test_one_element(got, expected, options, result):
    assert compared(got, expected, **options) == result


def layer_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda x: x.sum(-1), lambda x: x[:, 1:].sum(-1)),
        (lambda x: x.cumsum(-1), lambda x: x.cumsum(-1).roll(1, -1)),
        (lambda x: x.softmax(-1), lambda x: x.exp() / x.exp().sum(-1, keepdim=True)),
        (layer_norm, lambda x: layer_norm(x) * 1.2),
    ],
    ids=["sum", "cumsum", "softmax", "layer norm"],
)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_cancellation_raises_no_alarm_and_hides_no_fault(right, wrong, dtype):
    declare = kf.op(inputs={"x": kf.tensors("B D")}, torch_reference=right, sizes={"D": (1, 1024)}, dtypes=dtype)
    right_op, wrong_op = (declare(lambda x, f=f: f(x.float()).to(x.dtype)) for f in (right, wrong))
    drawn = drawn_cases(right_op, 150)
    assert {outcome(right_op, case) for case in drawn} == {"passed"}
    assert any(outcome(wrong_op, case) == "wrong-value" for case in drawn)


def test_a_tie_is_not_taken_for_rounding():
    declare = kf.op(inputs={}, reference=lambda x, y: np.where(x >= y, 1.0, 0.0))
    ties = {"x": tensor([3]), "y": tensor([3])}
    assert outcome(declare(lambda x, y: torch.where(x > y, 1.0, 0.0)), **ties) == "wrong-value"
    assert outcome(declare(lambda x, y: torch.where(x >= y, 1.0, 0.0)), **ties) == "passed"
