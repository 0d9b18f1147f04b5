"""Two of Conch's functions. Needs conch-triton-kernels."""

import torch.nn.functional as F
from conch.ops.activation.gelu_tanh_and_mul import gelu_tanh_and_mul as conch_gelu_tanh_and_mul
from conch.ops.normalization.gemma_rms_norm import gemma_rms_norm as conch_gemma_rms_norm

import kernelfuzz as kf

SIZES = {"D": (1, 4096)}


@kf.op(
    inputs={"x": kf.tensors("B D"), "w": kf.tensors("D")},
    sizes=SIZES,
    torch_reference=lambda x, w: F.rms_norm(x, w.shape, 1 + w, 1e-6),
    mutates="x",
    refuses=AssertionError,
)
def gemma_rms_norm(x, w):
    return conch_gemma_rms_norm(x, w, 1e-6)


def gelu_tanh_and_mul_reference(x):
    gate, value = x.chunk(2, -1)
    return F.gelu(gate, approximate="tanh") * value


@kf.op(
    inputs={"x": kf.tensors("B 2*D")}, sizes=SIZES, torch_reference=gelu_tanh_and_mul_reference, refuses=AssertionError
)
def gelu_tanh_and_mul(x):
    return conch_gelu_tanh_and_mul(x)
