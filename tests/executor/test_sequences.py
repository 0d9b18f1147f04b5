"""Second calls, shared memory and CUDA graphs, judged in this process."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.model.case.case import Case, SameAs, SecondCall
from kernelfuzz.model.result.verdict import Check
from samples import stateful, switched
from support import DEVICE, outcome, saved_and_read, search, tensor, verdict

X = tensor([1, 2])
TWICE = Case({"x": X}, second=SecondCall({"x": tensor([5, 7]).data}))


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("reused_result", "state"),
        ("saved_in_a_global", "state"),
        ("output_is_input", "wrong-value"),
        ("fused_views", "out-of-bounds-read"),
        ("returns_its_input", "aliased-output"),
        pytest.param("waits_in_a_graph", "cuda-graph", marks=pytest.mark.gpu),
        pytest.param("planned_outside_the_graph", "cuda-graph", marks=pytest.mark.gpu),
    ],
)
def test_a_fault_is_found_and_its_twin_is_clean(name, kind):
    faulty, right = getattr(stateful, f"{name}_bad"), getattr(stateful, f"{name}_ok")
    assert search(right, 60) == (None, None)
    case, failure = search(faulty)
    assert (failure.kind, outcome(faulty, saved_and_read(case)), outcome(right, saved_and_read(case))) == (
        kind,
        kind,
        "passed",
    )


def test_a_second_call_is_not_blamed_for_a_fault_that_needs_none():
    declare = kf.op(inputs={}, reference=lambda x: 2 * x)
    assert outcome(declare(lambda x: 3 * x), TWICE) == "wrong-value"
    assert outcome(stateful.reused_result_bad, TWICE) == "state"
    assert outcome(stateful.reused_result_bad, TWICE, skip=["state"]) == "passed"


def test_a_second_call_that_is_invalid_or_raises_is_no_finding():
    def reference(x):
        if x[0] > 4:
            raise kf.Invalid
        return x + 0

    def strict(x):
        assert x[0] <= 4
        return x + 0

    assert Check.SECOND_CALL not in verdict(kf.op(inputs={}, reference=reference)(strict), TWICE).checks
    judged = verdict(kf.op(inputs={}, reference=lambda x: x + 0)(strict), TWICE)
    assert (judged.status, Check.SECOND_CALL in judged.checks) == ("passed", True)


@pytest.mark.parametrize(("goes_back_first", "expected"), [(True, "passed"), (False, "state")])
def test_a_stack_of_saved_tensors_fails_only_when_the_first_call_goes_back_first(goes_back_first, expected):
    stack = []

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            stack.append(2 * x)
            return x * x

        @staticmethod
        def backward(context, upstream):
            return upstream * stack.pop()

    case = Case({"x": replace(X, grad=True)}, second=replace(TWICE.second, goes_back_first=goes_back_first))
    assert outcome(kf.op(inputs={}, torch_reference=lambda x: x * x)(lambda x: Square.apply(x)), case) == expected


def test_one_tensor_for_two_arguments_is_one_on_both_sides_with_one_gradient():
    def product(x, y):
        assert x is y
        return x * y

    declare, case = kf.op(inputs={}, torch_reference=product), Case({"x": replace(X, grad=True), "y": SameAs("x")})
    assert outcome(declare(product), case) == "passed"
    assert outcome(declare(lambda x, y: x * y.detach()), case) == "wrong-gradient"


def test_a_store_into_a_fused_neighbour_is_found_and_an_op_may_join_the_views_again():
    q, k = (replace(tensor([[1], [2]], strides=(2, 1), offset=offset), storage=1) for offset in (0, 1))
    declare = kf.op(inputs={}, torch_reference=lambda q, k: torch.cat([q, k], 1) * 2)

    def joined(q, k):
        both = q.as_strided((2, 2), (2, 1))
        return stateful.axpy(both, both)

    assert outcome(declare(joined), q=q, k=k) == "passed"
    assert (
        outcome(declare(lambda q, k: (joined(q, k), q.as_strided((1,), (1,), 1).zero_())[0]), q=q, k=k)
        == "input-modified"
    )


@pytest.mark.parametrize(
    ("reference", "function", "x", "expected"),
    [
        (lambda x: x.clone(), lambda x: x, X, "aliased-output"),
        (lambda x: x[1:].clone(), lambda x: x[1:], X, "aliased-output"),
        (lambda x: x[1:], lambda x: x[1:], X, "passed"),
        (lambda x: x[1:], lambda x: x[1:].clone(), X, "passed"),
        (lambda x: x.float(), lambda x: x.float(), X, "passed"),
        (lambda x: x.T.contiguous(), lambda x: x.T.contiguous(), tensor(np.eye(2), strides=(1, 2)), "passed"),
    ],
)
def test_a_result_may_be_a_view_where_the_references_would_be(reference, function, x, expected):
    assert outcome(kf.op(inputs={}, torch_reference=reference)(function), x=x) == expected


@pytest.mark.parametrize(("reference", "expected"), [(np.copy, "aliased-output"), (np.ravel, "passed")])
def test_so_it_may_beside_a_numpy_reference_and_always_of_a_written_input(reference, expected):
    declared = {"inputs": {"x": kf.tensors("N")}, "reference": lambda x: reference(x)}
    assert outcome(kf.op(**declared)(lambda x: x), x=X) == expected
    assert outcome(kf.op(**declared, mutates="x")(lambda x: x), x=X) == "passed"


def test_a_pass_says_whether_it_was_captured():
    index = tensor([1, 0], "int64")
    judged = verdict(stateful.waits_in_a_graph_ok, replace(TWICE, inputs={"x": X, "index": index}))
    assert (judged.status, Check.GRAPH in judged.checks, "needs a GPU" in judged.reason) == (
        "passed",
        DEVICE != "cpu",
        DEVICE == "cpu",
    )


@pytest.mark.parametrize("overwrites", [True, False])
def test_a_wrong_second_backward_pass_shows_in_a_first_call_without_a_reference(monkeypatch, overwrites):
    monkeypatch.setattr(switched, "FAULT", overwrites)
    op = kf.op(inputs={"x": kf.tensors("2", grad=True)})(lambda x: switched.Square.apply(x))
    case = Case({"x": replace(X, grad=True)}, upstream={"result": tensor([3, 3])}, retains_graph=True, before=())
    assert (verdict(op, case).failure is not None) == overwrites
