"""What torch and Triton take and refuse of host tensors. Each test holds on a real GPU too."""

import copy
import io

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import kernelfuzz as kf
from support import source_line, tensor, verdict

X = tensor([1, 2, 3, 4])


@triton.jit
def touch_kernel(x_ptr, other_ptr):
    tl.store(other_ptr, tl.load(other_ptr) + tl.load(x_ptr) * 0)


def judged(action):
    def op(x):
        action(x)
        return x

    return verdict(kf.op(inputs={}, reference=lambda x: x)(op), x=X)


def by_default(device):
    with torch.device(device):
        return torch.ones(4)


@torch.library.custom_op("host_tensors::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


def saved_and_loaded(value):
    torch.save({"key": value}, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))["key"]


def rebound():
    held = torch.zeros(4)
    held.data = held.data.cuda()
    return held


ON_THE_HOST = {
    "made": lambda x: torch.empty(x.shape, dtype=x.dtype),
    "computed": lambda x: (torch.arange(4) * 2).cumsum(0).float(),
    "joined": lambda x: torch.cat([torch.zeros(2), torch.from_numpy(np.ones(2, "f"))]),
    "moved": lambda x: x.cpu().exp().detach().data,
    "split": lambda x: torch.ones(2, 4).T.unbind(1)[0],
    "like": lambda x: torch.zeros_like(x.cpu()).to(torch.float16).to(torch.float32),
    "legacy": lambda x: torch.Tensor([1, 2, 3, 4]),
    "legacy type": lambda x: torch.LongTensor([1, 2, 3, 4]).float(),
    "cast by type": lambda x: x.type(torch.FloatTensor),
    "copied to": lambda x: torch.empty(4).copy_(x),
    "sized by the gpu": lambda x: torch.arange(x.long().max()).float(),
    "weight": lambda x: torch.nn.LayerNorm(4).double().float().weight.detach(),
    "moved back": lambda x: torch.nn.BatchNorm1d(4).cuda().cpu().running_var,
    "from a custom op": lambda x: doubled(torch.ones(4)),
    "loaded": lambda x: saved_and_loaded(torch.ones(4)),
    "by DLPack": lambda x: torch.from_dlpack(np.ones(4, "f")),
    "copied": lambda x: copy.deepcopy(torch.ones(4)),
    "by default": lambda x: by_default("cpu"),
    "shaped as": lambda x: torch.ones(1).expand_as(x),
}
ON_THE_GPU = {
    "made": lambda x: torch.empty(x.shape, device=x.device),
    "computed": lambda x: (torch.arange(4) * 2.0).cuda() + 1,
    "like": lambda x: torch.zeros_like(torch.zeros(4), device="cuda"),
    "new": lambda x: torch.zeros(4).new_zeros(4, device=x.device),
    "scaled": lambda x: torch.tensor(2.0) * x,
    "indexed": lambda x: x[torch.tensor([0, 1, 2, 3])],
    "copied to": lambda x: torch.empty_like(x).copy_(torch.ones(4)),
    "shaped as": lambda x: x.clone().view_as(torch.ones(4)),
    "by default": lambda x: by_default("cuda"),
    "converted": lambda x: torch.as_tensor(x, dtype=torch.float16).float(),
    "buffer": lambda x: copy.deepcopy(torch.nn.BatchNorm1d(4)).to(x).running_var,
    "rebound": lambda x: rebound(),
    "weight": lambda x: torch.nn.LayerNorm(4).cuda().weight.detach(),
    "parameter": lambda x: torch.nn.ParameterList([torch.nn.Parameter(torch.ones(4))]).to(x.device)[0].detach(),
}


@pytest.mark.parametrize("make", ON_THE_HOST.values(), ids=ON_THE_HOST)
def test_a_host_tensor_is_refused_by_a_kernel_and_beside_a_gpu_tensor(make):
    launched = judged(lambda x: touch_kernel[(1,)](x, make(x))).failure
    assert launched.title == "ValueError: Pointer argument (at 1) cannot be accessed from Triton (cpu tensor?)"
    assert "touch_kernel[(1,)]" in source_line(launched.site)
    assert "Expected all tensors to be on the same device" in judged(lambda x: x + make(x)).failure.title
    assert judged(lambda x: (make(x).numpy(), np.asarray(make(x) * torch.ones(4)))).status == "passed"


@pytest.mark.parametrize("make", ON_THE_GPU.values(), ids=ON_THE_GPU)
def test_a_gpu_tensor_is_refused_by_numpy_alone(make):
    assert judged(lambda x: (touch_kernel[(1,)](x, make(x)), x + make(x), make(x).numpy(force=True))).status == "passed"
    for convert in (lambda each: each.numpy(), lambda each: np.asarray(each)):
        assert "can't convert cuda:0" in judged(lambda x, convert=convert: convert(make(x))).failure.title


@pytest.mark.parametrize(
    "mix",
    [
        lambda x, other: other - x,
        lambda x, other: x.clone().mul_(other),
        lambda x, other: x < other,
        lambda x, other: x @ other,
        lambda x, other: torch.cat([x, other]),
        lambda x, other: torch.where(other > 0, x, 0),
        lambda x, other: x.gather(0, other.long()),
        lambda x, other: other[x.long() - 1],
    ],
)
def test_mixing_devices_raises(mix):
    assert judged(lambda x: mix(x, torch.ones(4))).failure.kind == "exception"
    assert judged(lambda x: mix(x, torch.ones(4, device="cuda"))).status == "passed"


@torch.library.custom_op("host_tensors::filled", mutates_args=())
def filled(lengths: torch.Tensor) -> torch.Tensor:
    return torch.ones(int((lengths + torch.ones(1)).numpy()[0]), device="cuda")


@pytest.mark.parametrize(
    "action",
    [
        lambda x: touch_kernel[(1,)](x, torch.zeros(4).pin_memory()[1:]),
        lambda x: touch_kernel[(1,)](x, filled(torch.tensor([3]))),
        lambda x: torch.nn.Linear(4, 4)(x.cpu()).detach().numpy(),
        lambda x: torch.cat([torch.empty(0, device="cuda"), x]),
        lambda x: x.tensor_split(torch.tensor([1, 2])),
        lambda x: x.clone().__setitem__(torch.tensor([True, False, True, False]), torch.tensor(1.0)),
        lambda x: (x.tolist(), x[0].item(), str(x), torch.get_rng_state().numpy()),
    ],
)
def test_what_a_gpu_allows_is_not_refused(action):
    result = judged(action)
    assert result.status == "passed", result


def test_code_outside_the_op_may_use_a_tensor_that_torch_made_on_the_host():
    assert (torch.utils.dlpack.from_dlpack(np.ones(2)) + torch.ones(2)).numpy().tolist() == [2, 2]
