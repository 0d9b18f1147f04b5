"""Backward as training uses it. No declaration here hints at the fault."""

from dataclasses import replace

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import kernelfuzz as kf
from kernelfuzz.model.case.case import Case
from support import outcome, saved_and_read, search, tensor

TRAINED = kf.tensors("N", grad=True, min_value=-4, max_value=4)


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, w, way):
        context.way, context.weight = way, w
        context.kept = x.detach().clone(), w.detach().clone()
        context.set_materialize_grads(way != "assumes both results are used")
        return x * w, x + w

    @staticmethod
    def backward(context, product, total):
        (x, w), way = context.kept, context.way
        if way == "refuses a second pass":
            del context.kept
        if product is None or total is None:
            return None, None, None
        dx = w.mul_(product) + total if way == "overwrites what it kept" else product * w + total
        dw = product * x + total
        if way == "asks about the wrong input" and not context.needs_input_grad[1]:
            dx = None
        if way in ("adds to .grad", "sets .grad") and context.needs_input_grad[1]:
            before = context.weight.grad if way == "adds to .grad" else None
            context.weight.grad, dw = dw if before is None else before + dw, None
        if way == "returns what it kept":
            dx = context.dx = getattr(context, "dx", dx)
        return dx, dw, None


def multiplying(way):
    def op(x, w):
        if way == "checkpointed":
            return checkpoint(Product.apply, x, w, way, use_reentrant=True)
        product, total = Product.apply(x, w, way)
        return product, total.detach() if way == "detaches a result" else total

    return kf.op(inputs={"x": TRAINED, "w": TRAINED}, torch_reference=lambda x, w: (x * w, x + w))(op)


@pytest.mark.parametrize(
    ("way", "words"),
    [
        ("asks about the wrong input", "w frozen"),
        ("assumes both results are used", "unused"),
        ("overwrites what it kept", "x.grad is wrong after a second backward pass"),
        ("returns what it kept", "x.grad is wrong after a second backward pass"),
        ("sets .grad", "w.grad is wrong after a second backward pass"),
        ("detaches a result", "result[1] is detached"),
    ],
)
def test_a_fault_is_found_named_and_replayed(way, words):
    case, failure = search(multiplying(way))
    assert (failure.kind, words in failure.title) == ("wrong-gradient", True), failure
    assert [outcome(multiplying(each), saved_and_read(case)) for each in (way, "right")] == ["wrong-gradient", "passed"]


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("way", ["right", "refuses a second pass", "adds to .grad", "checkpointed"])
def test_a_right_op_is_silent(way):
    assert search(multiplying(way), 80) == (None, None)


@pytest.mark.parametrize("second", [torch.detach, torch.sign])
def test_a_result_that_the_reference_detaches_too_or_that_has_no_slope_is_no_finding(second):
    op = kf.op(inputs={"x": TRAINED}, torch_reference=lambda x: (x * 2, second(x)))(
        lambda x: (x * 2, second(x).detach())
    )
    assert search(op, 20) == (None, None)


def test_an_op_may_insist_that_an_input_requires_grad():
    def op(x, w):
        assert w.requires_grad, "w must require grad"
        return x * w

    case = Case({"x": replace(tensor([1]), grad=True), "w": tensor([2])}, frozen=("w",))
    declared = kf.op(inputs={}, torch_reference=lambda x, w: x * w)(op)
    assert (outcome(declared, case), outcome(declared, replace(case, frozen=()))) == ("passed", "exception")


def test_torchs_own_error_for_a_frozen_input_is_a_finding():
    class Recomputing(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            context.save_for_backward(x, w)
            return x * w

        @staticmethod
        def backward(context, gradient):
            with torch.enable_grad():
                x, w = (each.detach().requires_grad_(each.requires_grad) for each in context.saved_tensors)
                return torch.autograd.grad(x * w, (x, w), gradient)

    declare = kf.op(inputs={"x": TRAINED, "w": TRAINED}, torch_reference=lambda x, w: x * w)
    case, failure = search(op := declare(lambda x, w: Recomputing.apply(x, w)))
    assert (failure.kind, len(case.frozen), outcome(op, case.thawed())) == ("exception", 1, "passed")


@pytest.mark.parametrize("returns", [True, False])
def test_backward_runs_through_an_argument_that_is_written_in_place(returns):
    def accumulating(is_tracked):
        def op(x, residual):
            (residual if is_tracked else residual.data).add_(x)
            return x * 2 if returns else None

        return op

    declare = kf.op(inputs={"x": TRAINED, "residual": TRAINED}, mutates="residual", torch_reference=accumulating(True))
    case, failure = search(declare(accumulating(False)))
    assert (failure.kind, "residual" in case.upstream) == ("wrong-gradient", True)
    assert search(declare(accumulating(True)), 60) == (None, None)
