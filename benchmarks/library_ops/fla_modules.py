"""fla's SwiGLU and short convolution, with gradients. Each takes a width as a constant. Needs fla-core and einops."""

import torch.nn.functional as F
from fla.modules.activations import swiglu as fla_swiglu
from fla.modules.causal_conv1d import causal_conv1d as fla_causal_conv1d
from hypothesis import strategies as st

import kernelfuzz as kf

FLOATS = ["float32", "float16", "bfloat16"]


def learnt(shape):
    return kf.tensors(shape, min_value=-4, max_value=4, grad=True)


@kf.op(
    inputs={"x": learnt("B T D"), "y": learnt("B T D")},
    sizes={"B": (1, 4), "T": (1, 64), "D": (1, 512)},
    dtypes=FLOATS,
    torch_reference=lambda x, y: F.silu(x) * y,
)
def swiglu(x, y):
    return fla_swiglu(x, y)


def padded_convolution(x, weight, bias, activation):
    padded = F.pad(x, (0, 0, weight.shape[1] - 1, 0))
    y = (padded.unfold(1, weight.shape[1], 1) * weight).sum(-1) + bias
    return F.silu(y) if activation else y


@kf.op(
    inputs={
        "x": learnt("B T D"),
        "weight": learnt("D W"),
        "bias": learnt("D"),
        "activation": st.sampled_from([None, "silu"]),
    },
    sizes={"B": (1, 4), "T": (1, 128), "D": (1, 256), "W": (2, 4)},
    dtypes=FLOATS,
    torch_reference=padded_convolution,
)
def causal_conv1d(x, weight, bias, activation):
    return fla_causal_conv1d(x, weight, bias, activation=activation)[0]
