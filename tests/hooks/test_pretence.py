"""Code that was written for a GPU. Unless marked, each test holds on a real one too."""

import pytest
import torch
import triton

import kernelfuzz as kf
from support import outcome, tensor, verdict

X = tensor([1, 2, 3])
identity = kf.op(inputs={}, reference=lambda x: x)


def asserts(x):
    assert x.is_cuda and not x.is_cpu and x.device.type == "cuda" and x.get_device() == 0
    assert (x + 1).device == triton.runtime.driver.active.get_active_torch_device()
    return x


def allocates(x):
    made = [
        torch.zeros(3, device="cuda"),
        torch.zeros_like(x, device=x.device),
        x.new_zeros(3, device=torch.device("cuda:0")),
        torch.arange(3, device=0) * 0,
        torch.tensor([0, 0, 0]).cuda(),
        torch.zeros(3, pin_memory=True).to("cuda", non_blocking=True),
        torch.nn.Linear(3, 3, bias=False).to(x.device)(x * 0).detach(),
    ]
    with torch.device("cuda"):
        return x + sum(made) + torch.zeros(3)


def queries(x):
    assert torch.cuda.is_available() and torch.version.cuda and torch.cuda.device_count() >= 1
    properties = torch.cuda.get_device_properties(x.device)
    assert properties.multi_processor_count > 0
    assert divmod(triton.runtime.driver.active.get_current_target().arch, 10) == torch.cuda.get_device_capability()
    assert triton.runtime.driver.active.utils.get_device_properties(x.device.index)["max_shared_mem"] > 48 << 10
    return x


def guards(x):
    with torch.cuda.device(x.device), torch.cuda.device_of(x), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.current_stream().synchronize()
    torch.cuda.synchronize()
    return x


def writes_to_a_host_copy(x):
    copy = x.cpu()
    assert not copy.is_cuda
    copy += 1
    return x


@torch.library.custom_op("pretence::copy", mutates_args=(), device_types="cuda")
def only_for_cuda(x: torch.Tensor) -> torch.Tensor:
    return x + torch.zeros(3, device=x.device)


def calls_a_custom_op(x):
    return only_for_cuda(x)


@pytest.mark.parametrize("function", [asserts, allocates, queries, guards, writes_to_a_host_copy, calls_a_custom_op])
def test_it_runs_unchanged(function):
    result = verdict(identity(function), x=X)
    assert result.status == "passed", result


def test_the_ops_own_error_is_a_verdict_though_it_speaks_of_cuda():
    def needs_contiguous(x):
        if not (x.is_cuda and x.is_contiguous()):
            raise ValueError("x must be a contiguous CUDA tensor")
        return x

    assert outcome(identity(needs_contiguous), x=X) == "passed"
    assert outcome(identity(needs_contiguous), x=tensor([1, 2], strides=(2,))) == "exception"


def test_the_reference_is_told_the_truth():
    op = kf.op(inputs={}, torch_reference=lambda x: x + x.is_cuda, name="op")(lambda x: x + (not x.is_cuda))
    assert outcome(op, x=X) == "passed"


def wants_the_host(x):
    lengths = torch.tensor([3])
    assert lengths.device.type == "cpu"


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("function", "reason"), [(lambda x: torch.cuda.CUDAGraph(), "needs a GPU"), (wants_the_host, "on the host")]
)
def test_what_the_pretence_cannot_give_is_not_checked(function, reason):
    result = verdict(kf.op(inputs={}, reference=lambda x: x, name="op")(function), x=X)
    assert (result.status, reason in result.reason) == ("not_checked", True), result
