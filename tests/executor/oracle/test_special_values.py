"""NaN, infinities and huge values that no declaration asks for: the faults that they show, and what goes unjudged."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import kernelfuzz as kf
from kernelfuzz.model.case.case import Case
from support import drawn_cases, draws, outcome, saved_and_read, search, tensor, verdict

ROWS = {"x": kf.tensors("M N", layouts="contiguous")}
INF, NAN = np.inf, np.nan


@triton.jit(do_not_specialize=["n"])
def logsumexp_kernel(x_ptr, out_ptr, n, GUARDED: tl.constexpr):
    largest, total = -float("inf"), 0.0
    for start in range(0, n, 8):
        cols = start + tl.arange(0, 8)
        x = tl.load(x_ptr + tl.program_id(0) * n + cols, mask=cols < n, other=-float("inf"))
        new = tl.maximum(largest, tl.max(x))
        shift = tl.where(new == -float("inf"), 0.0, new) if GUARDED else new
        largest, total = new, total * tl.exp(largest - shift) + tl.sum(tl.exp(x - shift))
    tl.store(out_ptr + tl.program_id(0), largest + tl.log(total))


def logsumexp(fault):
    def op(x):
        out = x.new_empty(len(x))
        logsumexp_kernel[(len(x),)](x, out, x.shape[1], not fault)
        return out

    return kf.op(inputs=ROWS, sizes={"M": (1, 2)}, torch_reference=lambda x: x.logsumexp(-1))(op)


def row_max(fault):
    fill = -1e4 if fault else -INF
    return kf.op(inputs=ROWS, reference=lambda x: x.max(-1))(lambda x: F.pad(x, (0, 1), value=fill).amax(-1))


def masked_softmax(fault):
    def reference(x):
        return x.softmax(-1).masked_fill(x.isneginf().all(-1, keepdim=True), 0)

    return kf.op(inputs=ROWS, torch_reference=reference)(
        lambda x: x.softmax(-1) if fault else x.softmax(-1).nan_to_num()
    )


def live_sum(fault):
    def op(x, length):
        live = torch.arange(x.shape[1], device=x.device) < length
        return (x * live if fault else x.where(live, 0)).sum(-1)

    inputs = ROWS | {"length": kf.size("L")}
    return kf.op(inputs=inputs, torch_reference=lambda x, length: x[:, :length].sum(-1))(op)


@pytest.mark.parametrize(
    ("make", "words"),
    [(logsumexp, "with -inf in x"), (row_max, "in x"), (masked_softmax, "with -inf in x"), (live_sum, "in x")],
)
def test_they_find_masked_rows_finite_fills_and_stale_slots(make, words):
    case, failure = search(make(True), 600)
    assert (failure.kind, failure.title.endswith(words)) == ("wrong-value", True)
    assert "allow_nan=False" in failure.details[-1]
    assert [outcome(make(fault), saved_and_read(case)) for fault in (True, False)] == ["wrong-value", "passed"]
    assert search(make(False), 120) == (None, None)


def test_values_beyond_a_constant_of_the_op_are_drawn():
    def smallest(op):
        values = np.concatenate([case.inputs["x"].numpy().ravel() for case in drawn_cases(op, 300)])
        return values[np.isfinite(values)].min()

    assert -2e4 <= smallest(row_max(True)) < -1e4 and smallest(row_max(False)) == -1000
    assert smallest(replace(row_max(True), reference=lambda x: x.max(-1, initial=-5e3))) == -1000


@pytest.mark.parametrize(
    ("reference", "function", "inputs"),
    [
        (lambda x: x.relu(), lambda x: x.where(x > 0, 0), {"x": [NAN, 1]}),
        (lambda x: x.where(x > 0, 0), lambda x: x.relu(), {"x": [NAN, 1]}),
        (lambda x: x.argmax(), lambda x: x.nan_to_num(-1).argmax(), {"x": [NAN, 1]}),
        (lambda x: x.sum(), lambda x: x.sum() * 2 - x.sum(), {"x": [INF, 1]}),
        (lambda q, k: (q * k).exp(), lambda q, k: (q * k - k + k).exp(), {"q": [2, 1], "k": [-INF, 1]}),
        (lambda x: x.softmax(0).nan_to_num(), lambda x: x.softmax(0), {"x": [INF, 1]}),
    ],
    ids=["dropped", "kept", "index", "infinite", "by the luck of a sign", "scrubbed"],
)
def test_how_they_spread_is_judged_only_if_they_were_asked_for(reference, function, inputs):
    op, inputs = kf.op(inputs={}, torch_reference=reference)(function), {at: tensor(x) for at, x in inputs.items()}
    unasked = verdict(op, Case(inputs, has_specials=True))
    assert (unasked.status, unasked.compared, outcome(op, Case(inputs))) == ("passed", 0, "wrong-value")


def test_memory_is_checked_where_values_are_not():
    op = kf.op(inputs={}, torch_reference=lambda x: x)(lambda x: x.nan_to_num_())
    assert outcome(op, Case({"x": tensor([NAN])}, has_specials=True)) == "input-modified"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"nan", "inf", "-inf"}),
        ({"allow_nan": False}, {"inf", "-inf"}),
        ({"allow_infinity": False}, {"nan"}),
        ({"allow_nan": False, "allow_infinity": False}, set()),
        ({"min_value": 0}, set()),
    ],
)
def test_a_bound_or_an_explicit_false_keeps_them_out(options, expected):
    values = np.concatenate([each.numpy() for each in draws(kf.tensors((4,), **options), 500)])
    assert set(map(str, values[~np.isfinite(values)])) == expected
