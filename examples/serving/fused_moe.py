"""Liger's fused mixture of experts, with its gradients. It needs liger-kernel."""

import torch
import torch.nn.functional as F
from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

import kernelfuzz as kf


def all_experts(x, w_in, w_out, ids, weights):
    gate, up = torch.einsum("th,enh->ten", x, w_in).chunk(2, -1)
    y = torch.einsum("tei,ehi->teh", F.silu(gate) * up, w_out)
    return (y.take_along_dim(ids.long()[..., None], 1) * weights[..., None]).sum(1)


# fmt: off
def real(shape, low=-1):
    return kf.tensors(shape, min_value=low, max_value=1, grad=True)


@kf.op(
    inputs={"ids": kf.routing("T", experts="E", top_k="K", other_ranks=False).ids, "weights": real("T K", 0),
            "x": real("T H"), "w_in": real("E 2*I H"), "w_out": real("E H I")},
    sizes={"T": (1, 300), "E": (1, 9), "K": (1, 4), "H": (1, 160), "I": (1, 160)},
    dtypes=["float32", "bfloat16"], torch_reference=all_experts,
)
def fused_moe(x, w_in, w_out, ids, weights):
    return LigerFusedMoEFunction.apply(x, w_in, w_out, ids, weights)
