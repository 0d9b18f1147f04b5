"""A function under `torch.compile`, forward and backward, against the same function run eagerly in float64."""

import torch

import kernelfuzz as kf


def rms_norm(x, w):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * w).to(x.dtype)


compiled_rms_norm = kf.op(
    inputs={"x": kf.tensors("B D", grad=True), "w": kf.tensors("D", grad=True)},
    sizes={"D": (1, 4096)},
    dtypes=["float32", "bfloat16"],
    torch_reference=rms_norm,
    name="compiled_rms_norm",
)(torch.compile(rms_norm, dynamic=True))
