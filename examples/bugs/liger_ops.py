"""Three of Liger's autograd functions, forward and backward. Needs liger-kernel."""

import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.group_norm import LigerGroupNormFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction

import kernelfuzz as kf


@kf.op(
    inputs={"logits": kf.tensors("B V", grad=True), "target": kf.indices("B", below="V")},
    sizes={"B": (1, 64), "V": (2, 4096)},
    torch_reference=lambda logits, target: F.cross_entropy(logits, target),
    mutates="logits",  # Liger documents that it keeps the gradient there.
)
def cross_entropy(logits, target):
    return LigerCrossEntropyFunction.apply(logits, target, None)[0]


@kf.op(
    inputs={"x": kf.tensors("B D"), "w": kf.tensors("D"), "b": kf.tensors("D")},
    sizes={"D": (1, 4096)},
    torch_reference=lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-5),
)
def layer_norm(x, w, b):
    return LigerLayerNormFunction.apply(x, w, b, 1e-5)


@kf.op(
    inputs={
        "x": kf.tensors("B G*C *space", grad=True),
        "w": kf.tensors("G*C", grad=True),
        "b": kf.tensors("G*C", grad=True),
        "groups": kf.size("G"),
    },
    sizes={"B": (1, 4), "G": (1, 8), "C": (1, 8), "*space": (1, 3), "space": (2, 32)},
    torch_reference=lambda x, w, b, groups: F.group_norm(x, groups, w, b, 1e-5),
)
def group_norm(x, w, b, groups):
    return LigerGroupNormFunction.apply(x, w, b, len(w), groups, 1e-5)
