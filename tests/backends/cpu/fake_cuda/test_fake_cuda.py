"""Code that was written for a GPU. Unless marked, each test holds on a real one too."""

import functools

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import kernelfuzz as kf
from support import outcome, tensor, verdict

X = tensor([1, 2, 3])
identity = kf.op(inputs={}, reference=lambda x: x)


def asserts(x):
    assert x.is_cuda and not x.is_cpu and x.device.type == "cuda" and x.get_device() == 0
    assert x.type() == "torch.cuda.FloatTensor"
    assert (x + 1).device == triton.runtime.driver.active.get_active_torch_device()
    return x


def allocates(x):
    made = [
        torch.zeros(3, device="cuda"),
        torch.zeros_like(x, device=x.device),
        x.new_zeros(3, device=torch.device("cuda:0")),
        torch.arange(3, device=0) * 0,
        torch.tensor([0, 0, 0]).cuda(),
        torch.rand(3, device=x.device, generator=torch.Generator(x.device).manual_seed(0)) * 0,
        torch.zeros(3, pin_memory=True).to("cuda", non_blocking=True),
        torch.nn.Linear(3, 3, bias=False).to(x.device)(x * 0).detach(),
    ]
    with torch.device("cuda"):
        return x + sum(made) + torch.zeros(3)


def queries(x):
    assert torch.cuda.is_available() and torch.version.cuda and torch.cuda.device_count() >= 1
    assert torch.backends.cuda.is_built() and torch.utils._triton.has_triton()
    assert isinstance(torch.default_generator, torch.Generator)
    properties = torch.cuda.get_device_properties(x.device)
    assert properties.multi_processor_count > 0
    assert divmod(triton.runtime.driver.active.get_current_target().arch, 10) == torch.cuda.get_device_capability()
    drivers = triton.runtime.driver.active.utils.get_device_properties(x.device.index)
    assert drivers["max_shared_mem"] > 48 << 10 and not {"max_threads_per_sm", "arch"} & drivers.keys()
    return x


def guards(x):
    with torch.cuda.device(x.device), torch.cuda.device_of(x), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.current_stream().synchronize()
    with torch.cuda.Stream() as stream:
        assert stream.device_index == 0
    torch.accelerator.set_stream(torch.accelerator.current_stream())
    torch.cuda.synchronize()
    return x


def counts_on_alignment(x):
    computed = [x + n for n in range(8)]
    views = [each[1:] for each in computed]
    assert all(view.data_ptr() % 512 == 4 for view in views) and x.data_ptr() % 512 == 0
    assert all(fresh.data_ptr() % 512 == 0 for fresh in (torch.empty_like(x), x.clone(), *computed))
    views[0].zero_()
    return x + computed[0][1]


def writes_to_a_host_copy(x):
    copy = x.cpu()
    assert not copy.is_cuda
    copy += 1
    return x


@torch.library.custom_op("fake_cuda::copy", mutates_args=(), device_types="cuda")
def only_for_cuda(x: torch.Tensor) -> torch.Tensor:
    return x + torch.zeros(3, device=x.device)


def calls_a_custom_op(x):
    return only_for_cuda(x)


@torch.library.custom_op("fake_cuda::both", mutates_args=())
def for_both(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@for_both.register_kernel("cuda")
def _(x):
    return x + 2


@torch.library.custom_op("fake_cuda::cuda_first", mutates_args=(), device_types="cuda")
def cuda_first(x: torch.Tensor) -> torch.Tensor:
    return x + 2


@cuda_first.register_kernel("cpu")
def _(x):
    return x + 1


def keeps_metadata_on_the_host(x):
    on_host = [torch.tensor([3]), torch.zeros(4, device="cpu")[1:], torch.from_numpy(np.ones(2)), x.cpu().new_ones(1)]
    assert not any(tensor.is_cuda for tensor in on_host)
    holder = torch.nn.Module()
    holder.register_buffer("zeros", torch.zeros(3))
    moved = [torch.zeros(3).to(x), torch.zeros(3).type_as(x), torch.as_tensor(torch.zeros(3), device="cuda")]
    moved += [holder.to(x.device).zeros, torch.zeros_like(torch.zeros(3), device=x.device), torch.as_tensor(x) * 0]
    assert all(tensor.is_cuda for tensor in moved) and not torch.as_tensor(x, device="cpu").is_cuda
    return x + sum(moved)


@triton.jit
def copy_kernel(x_ptr, out_ptr, N: tl.constexpr):
    index = tl.arange(0, 4)
    tl.store(out_ptr + index, tl.load(x_ptr + index, mask=index < N), mask=index < N)


def copies(x, **options):
    assert x.is_cuda
    out = torch.empty(3, **options)
    copy_kernel[(1,)](x, out, 3)
    return out


def compiles_ahead_of_time(x):
    signature, out = {"x_ptr": "*fp32", "out_ptr": "*fp32", "N": "constexpr"}, torch.empty_like(x)
    kernel = triton.compile(triton.compiler.ASTSource(copy_kernel, signature, {"N": 3}))
    assert kernel.metadata.target.backend == "cuda" and kernel.metadata._asdict()["num_warps"] == 4
    kernel[1, 1, 1](x, out, 3)
    return out


@pytest.mark.parametrize(
    "function",
    [
        asserts,
        allocates,
        queries,
        guards,
        counts_on_alignment,
        writes_to_a_host_copy,
        calls_a_custom_op,
        keeps_metadata_on_the_host,
        compiles_ahead_of_time,
    ],
)
def test_it_runs_unchanged(function):
    result = verdict(identity(function), x=X)
    assert (result.status, result.reason) == ("passed", ""), result


@pytest.mark.parametrize("custom", [for_both, cuda_first])
def test_a_custom_op_runs_its_cuda_code_for_the_op_and_its_cpu_code_for_the_reference(custom):
    declare = functools.partial(kf.op, inputs={}, name="op")
    assert outcome(declare(torch_reference=lambda x: custom(x) + 1)(lambda x: custom(x)), x=X) == "passed"
    assert outcome(declare(torch_reference=lambda x: custom(x))(lambda x: custom(x)), x=X) == "wrong-value"


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("function", "caveat"),
    [
        (lambda x: copies(x, pin_memory=True), ""),
        (lambda x: copies(x, device=x.device), ""),
        (lambda x: torch.compile(copies)(x, device=x.device), "torch.compile ran eagerly"),
        (lambda x: torch.compile(dynamic=True)(torch.nn.Identity())(x), "torch.compile ran eagerly"),
    ],
)
def test_a_pass_that_a_gpu_may_not_repeat_says_so(function, caveat):
    result = verdict(kf.op(inputs={}, reference=lambda x: x, name="op")(function), x=X)
    assert (result.status, caveat in result.reason, bool(result.reason)) == ("passed", True, bool(caveat)), result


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


def blames_the_cpu(x):
    if len(x) == 3:
        raise ValueError("use the CPU path for this size")


def misses_a_key(x):
    return {}["gpu_block"]


@torch.compiler.disable
def is_never_traced(x):
    assert len(x) != 3


def misses_an_attribute(x):
    return X.cuda_block


@pytest.mark.parametrize("function", [blames_the_cpu, misses_a_key, misses_an_attribute, is_never_traced])
def test_an_error_that_only_looks_like_a_limit_of_the_fake_gpu_is_a_verdict(function):
    assert outcome(identity(function), x=X) == "exception"


def wants_the_host(x):
    assert torch.utils.dlpack.from_dlpack(np.ones(1)).device.type == "cpu"


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: torch.cuda.CUDAGraph().capture_begin(), "needs a GPU"),
        (lambda x: torch.histc(x.long()), "needs a GPU"),
        (lambda x: torch.cuda.get_device_properties().uuid, "needs a GPU"),
        (lambda x: torch.cuda.Event().elapsed_time(torch.cuda.Event()), "needs a GPU"),
        (lambda x: torch.cuda.default_generators[0], "CUDA generators"),
        (lambda x: copy_kernel[(1,)](x, x, 3).asm["ptx"], "its kernel's ptx"),
        (lambda x: torch.compile(asserts, backend="eager")(x), "torch.compile sees"),
        (wants_the_host, "on the host"),
    ],
)
def test_what_the_fake_gpu_cannot_give_is_not_checked(function, reason):
    result = verdict(kf.op(inputs={}, reference=lambda x: x, name="op")(function), x=X)
    assert (result.status, reason in result.reason, len(result.reason) < 200) == ("not_checked", True, True), result
