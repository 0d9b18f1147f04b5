"""Liger's SwiGLU MLP as a module, beside a plain one. It needs liger-kernel.

Release 0.8.7 raises under autocast, and is wrong in a second backward pass under `retain_graph`.
"""

from types import SimpleNamespace

import torch.nn.functional as F
from liger_kernel.transformers.mlp import LigerMLP
from torch import nn

import kernelfuzz as kf


class PlainMLP(nn.Module):
    def __init__(self, hidden, inner):
        super().__init__()
        self.gate_proj, self.up_proj = nn.Linear(hidden, inner, bias=False), nn.Linear(hidden, inner, bias=False)
        self.down_proj = nn.Linear(inner, hidden, bias=False)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


@kf.module(
    config={"hidden": kf.size("8*D"), "inner": kf.size("8*I")},
    inputs={"x": kf.tensors("B T 8*D", min_value=-4, max_value=4, layouts="contiguous", grad=True)},
    sizes={"B": (1, 3), "T": (1, 300), "D": (1, 24), "I": (1, 40)},
    dtypes=["float16", "bfloat16"],
    upstream_layouts="contiguous",
    reference=PlainMLP,
)
def mlp_module(hidden, inner):
    return LigerMLP(SimpleNamespace(hidden_size=hidden, intermediate_size=inner, hidden_act="silu"))
