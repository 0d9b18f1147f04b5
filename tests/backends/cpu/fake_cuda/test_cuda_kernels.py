"""Kernels that are registered for CUDA behind torch's own functions. Each test holds on a real GPU too."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.model.result.cause import Cause
from support import DEVICE, outcome, tensor, verdict

pytestmark = pytest.mark.filterwarnings("ignore:.*(Overriding a previously|autograd kernel was not)")
X = tensor([1, 2, 3])


@contextmanager
def overriding(name, kernel, key="CUDA"):
    library = torch.library.Library("aten", "IMPL")
    try:
        library.impl(name, kernel, key)
        yield
    finally:
        library._destroy()


def judged(function, reference, x=X):
    return outcome(kf.op(inputs={}, torch_reference=reference, name="op")(function), x=x)


@pytest.mark.parametrize(
    ("name", "kernel", "call"),
    [
        ("neg", lambda x: 0 - x, lambda x: -x),
        ("add.Tensor", lambda x, y, alpha=1: x - -y * alpha, lambda x: x + 1),
        ("square", lambda x: x * x, torch.square),
        ("eye", lambda n, device, **_: torch.ones(n, device=device).diag(), lambda x: torch.eye(3, device=x.device)),
    ],
    ids=["plain", "with a number", "composite", "factory"],
)
@pytest.mark.parametrize(("factor", "expected"), [(1, "passed"), (2, "wrong-value")])
def test_the_op_runs_the_cuda_kernel_and_the_reference_does_not(name, kernel, call, factor, expected):
    def inside(x):
        with overriding(name, lambda *args, **kwargs: kernel(*args, **kwargs) * factor):
            return call(x)

    assert judged(inside, call) == expected
    with overriding(name, lambda *args, **kwargs: kernel(*args, **kwargs) * factor):
        assert judged(lambda x: call(x), call) == expected
    assert judged(lambda x: call(x), call) == "passed"


@pytest.mark.parametrize(
    ("kernel", "expected"), [(lambda x: x * x, "passed"), (lambda x: (x * x).detach(), "wrong-gradient")]
)
def test_a_composite_functions_result_requires_grad_whatever_its_cuda_kernel_does(kernel, expected):
    def square(x):
        result = x.square()
        assert result.requires_grad == x.requires_grad
        return result

    with overriding("square", kernel):
        assert judged(square, torch.square, replace(X, grad=True)) == expected


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda x: 0.5 * (x.dtype == torch.float32) - x, Cause.LOGIC),
        (lambda x: 1e9 - x - 1e9, Cause.ROUNDING),
    ],
)
def test_an_override_is_widened_inside_and_not_given_other_tensors(kernel, cause):
    with overriding("neg", kernel):
        found = verdict(kf.op(inputs={}, torch_reference=torch.neg, name="op")(lambda x: -x), x=X)
    assert (cause in found.failure.details) == (DEVICE == "cpu")


def test_a_host_tensor_gets_torchs_own_kernel():
    with overriding("neg", lambda x: x * 5):
        assert judged(lambda x: (-x.cpu()).cuda(), torch.neg) == "passed"


@pytest.mark.parametrize(("factor", "expected"), [(1, "passed"), (2, "wrong-gradient")])
def test_backward_runs_it_too(factor, expected):
    with overriding("sigmoid_backward", lambda gradient, y: gradient * y * (1 - y) * factor):
        assert judged(lambda x: x.sigmoid(), torch.sigmoid, replace(X, grad=True)) == expected


@pytest.mark.parametrize("keys", [("CompositeImplicitAutograd", "CUDA"), ("CUDA", "CompositeImplicitAutograd")])
def test_a_custom_ops_cuda_kernel_wins_over_its_composite_one(keys):
    library = torch.library.Library("over_composite", "DEF")
    try:
        library.define("shift(Tensor x) -> Tensor")
        for key in keys:
            library.impl("shift", (lambda x: x + 2) if key == "CUDA" else (lambda x: x + 1), key)
        shift = torch.ops.over_composite.shift
        assert judged(lambda x: shift(x), lambda x: shift(x) + 1) == "passed"
        assert judged(lambda x: shift(x), lambda x: shift(x)) == "wrong-value"
    finally:
        library._destroy()
