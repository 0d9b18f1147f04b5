"""A reference that cannot be afforded whole runs on some rows, but only if they are independent."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import kernelfuzz as kf
from kernelfuzz.executor.large import rows
from kernelfuzz.executor.repro_expected import answers
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.result.verdict import Depth
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.store.format import dumps, loads
from samples.large import filled, large
from support import finding, harness, verdict

N = 300
X, W = filled((N, N)), filled((N,), fill=Fill(1.0, 2.0, 3))
OPTIONS = CaseOptions(seconds=60)


@pytest.fixture(autouse=True)
def ten_rows(monkeypatch):
    monkeypatch.setattr(rows, "_USUAL_ELEMENTS", 10 * N)


def op_of(function, reference, **options):
    def unaffordable(x, w):
        if type(x) is torch.Tensor and x.numel() >= N * N:
            raise MemoryError
        return reference(x, w)

    return kf.op(inputs={"x": kf.tensors("R C"), "w": kf.tensors("C")}, torch_reference=unaffordable, **options)(
        function
    )


def judged(function, reference, x=X, w=W, **options):
    return verdict(op_of(function, reference, **options), large(x=x, w=w), options=OPTIONS)


def wrapping(function, axis=0):
    """The last ten rows are read from the first, as when an unsigned offset wraps."""
    return lambda x, w: function(x.index_select(axis, torch.arange(N, device=x.device) % (N - 10)), w)


@pytest.mark.parametrize(
    ("function", "axis"),
    [
        (lambda x, w: (x * w).softmax(1), 0),
        (lambda x, w: (x.logsumexp(-1), F.layer_norm(x, w.shape, w)), 0),
        (lambda x, w: x[:, :-1] @ w[1:, None].expand(-1, 3), 0),
        (lambda x, w: x * w[:, None], 0),
        (lambda x, w: x.cumsum(0), 1),
    ],
)
def test_a_wrong_row_is_found(function, axis):
    right, faulty = judged(function, function), judged(wrapping(function, axis), function)
    assert (right.status, right.depth, right.compared) == ("passed", "rows", 0)
    assert faulty.failure.kind == "wrong-value" and str(N - 1) in " ".join(faulty.failure.details)


def test_the_rows_of_a_strided_tensor_with_overlays_are_its_own():
    x = filled((N, N), fill=Fill(-2.0, 2.0, 1, overlays=((5, 9, 7.0), (7, 900, 3.0))), strides=(1, N + 1), offset=4)
    assert judged(lambda x, w: x * w, lambda x, w: x * w, x).depth == "rows"


@pytest.mark.parametrize(("slope", "expected"), [(1, None), (2, "wrong-gradient")])
def test_gradients_are_compared_where_they_have_the_rows(slope, expected):
    def op(x, w):
        x = x * 1
        x.register_hook(lambda gradient: torch.cat([gradient[:-1], slope * gradient[-1:]]))
        return x * w

    outcome = judged(op, lambda x, w: x * w, replace(X, grad=True), replace(W, grad=True))
    assert (outcome.failure and outcome.failure.kind, outcome.depth == "rows") == (expected, expected is None)


@pytest.mark.parametrize(("stop", "expected"), [(N, "passed"), (N - 1, "failed")])
def test_a_written_argument_is_compared(stop, expected):
    def scale(x, w, stop=None):
        x[:stop] *= w

    assert judged(lambda x, w: scale(x, w, stop), scale, mutates="x").status == expected


def zero_from(x, row):
    x = x.clone()
    x[row:] = 0
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cumsum(0),
        lambda x: x.roll(1, 0),
        lambda x: x.roll(1),
        lambda x: x.where(x > 4, 0).roll(1, 0),
        lambda x: x.triu(-200),
        lambda x: x / x.amax(),
        lambda x: x / len(x),
        lambda x: x / torch.tensor(len(x)),
        lambda x: x * (2 if len(x) > 200 else 1),
        lambda x: x * (torch.arange(len(x), device=x.device) < 200)[:, None],
        lambda x: x * torch.tensor(2 if len(x) > 200 else 1),
        lambda x: x * torch.from_numpy(np.arange(len(x)) < 200).to(x.device)[:, None],
        lambda x: zero_from(x, 200),
        lambda x: x.reshape(x.shape[1], -1).softmax(0).reshape(x.shape),
        lambda x: x[torch.full((len(x),), len(x) - 1, device=x.device)],
        lambda x: torch.stack([row * number for number, row in enumerate(x)]),
    ],
)
@pytest.mark.parametrize("fill", [X.data, Fill(1.0, 1.0, overlays=((N * N - N - 2, N * N - N, 5.0),))])
def test_rows_that_depend_on_their_place_or_on_others_are_no_false_alarm(function, fill):
    def both_ways(x, w):
        return function(function(x).T.contiguous()).T

    outcome = judged(both_ways, both_ways, replace(X, data=fill))
    assert (outcome.status, outcome.depth) == ("passed", "uncompared")


def test_a_pass_in_rows_clears_only_a_failure_that_was_seen_in_them():
    failure = judged(wrapping(torch.mul), lambda x, w: x * w).failure
    saved = loads(dumps(replace(finding(), failure=failure))).failure
    assert Depth.ROWS.would_show(saved) and not Depth.ROWS.would_show(replace(saved, is_in_rows=False))
    assert Depth.COMPARED.would_show(saved) and not Depth.UNCOMPARED.would_show(saved)


def test_a_script_gets_the_right_values_of_the_wrong_row():
    op = op_of(wrapping(torch.mul), torch.mul)
    (answer,) = answers(harness(), op, large(x=X, w=W), OPTIONS, may_call=True).answers
    right = (X.numpy().astype(float) * W.numpy()).ravel()
    assert {*answer.places // N} == {N - 1} and answer.expected.tolist() == right[answer.places].tolist()
