"""Liger's mixture of experts and its SwiGLU MLP module, with gradients. Needs liger-kernel."""

from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from liger_kernel.ops.fused_moe import LigerFusedMoEFunction
from liger_kernel.transformers.mlp import LigerMLP

import kernelfuzz as kf


def learnt(shape, low=-1, **options):
    return kf.tensors(shape, min_value=low, max_value=1, grad=True, **options)


@st.composite
def routed_tokens(draw):
    """Each token goes to distinct experts. With a skew, most go to the same few."""
    tokens, experts = draw(kf.size("T")), draw(kf.size("E"))
    top = draw(st.integers(1, min(experts, 4)))
    noise = np.random.default_rng(draw(st.integers(0, 1000))).random((tokens, experts))
    ranking = np.argsort(noise + draw(st.sampled_from([0, 0.3, 2])) * np.arange(experts))
    return {
        "x": draw(learnt("T H")),
        "gate_up": draw(learnt("E 2*I H")),
        "down": draw(learnt("E H I")),
        "routes": draw(kf.views(ranking[:, :top].astype(np.int32))),
        "weights": draw(learnt((tokens, top), 0)),
    }


def every_expert(x, gate_up, down, routes, weights):
    gate, up = torch.einsum("th,enh->ten", x, gate_up).chunk(2, -1)
    outputs = torch.einsum("tei,ehi->teh", F.silu(gate) * up, down)
    return (outputs[torch.arange(len(x))[:, None], routes.long()] * weights[..., None]).sum(1)


@kf.op(
    inputs=routed_tokens(),
    sizes={"T": (1, 300), "E": (1, 9), "H": (1, 160), "I": (1, 160)},
    dtypes=["float32", "bfloat16"],
    torch_reference=every_expert,
)
def fused_moe(x, gate_up, down, routes, weights):
    return LigerFusedMoEFunction.apply(x, gate_up, down, routes, weights)


# The kernels use tensor descriptors, which need strides that are multiples of 16 bytes.
MLP_SHAPES = {"x": "B T 8*D", "gate": "8*I 8*D", "up": "8*I 8*D", "down": "8*D 8*I"}


@kf.op(
    inputs={name: learnt(shape, layouts=["contiguous"]) for name, shape in MLP_SHAPES.items()},
    sizes={"B": (1, 3), "T": (1, 300), "D": (1, 24), "I": (1, 40)},
    dtypes=["float16", "bfloat16"],
    upstream_layouts=["contiguous"],
    torch_reference=lambda x, gate, up, down: F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down),
)
def mlp_module(x, gate, up, down):
    with torch.device("meta"):
        module = LigerMLP(SimpleNamespace(hidden_size=x.shape[-1], intermediate_size=len(gate), hidden_act="silu"))
    weights = {f"{name}_proj.weight": weight for name, weight in (("gate", gate), ("up", up), ("down", down))}
    return torch.func.functional_call(module, weights, (x,))
