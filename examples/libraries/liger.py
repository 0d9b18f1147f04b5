"""Liger's functions, called as their users call them. Needs liger-kernel."""

import torch.nn.functional as F
from liger_kernel.ops.group_norm import LigerGroupNormFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.relu_squared import LigerReLUSquaredFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction

import kernelfuzz as kf

FLOATS = ["float32", "float16", "bfloat16"]


@kf.op(
    inputs={"x": kf.tensors("B T D", grad=True), "w": kf.tensors("D", grad=True), "b": kf.tensors("D", grad=True)},
    sizes={"B": (1, 4), "T": (1, 16), "D": (1, 4096)},
    dtypes=FLOATS,
    torch_reference=lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-5),
)
def liger_layer_norm(x, w, b):
    return LigerLayerNormFunction.apply(x, w, b, 1e-5)


@kf.op(
    inputs={
        "x": kf.tensors("B G*C L", grad=True),
        "w": kf.tensors("G*C", grad=True),
        "b": kf.tensors("G*C", grad=True),
        "groups": kf.size("G"),
    },
    sizes={"B": (1, 4), "G": (1, 4), "C": (1, 4), "L": (2, 256)},
    dtypes=FLOATS,
    torch_reference=lambda x, w, b, groups: F.group_norm(x, groups, w, b, 1e-5),
)
def group_norm(x, w, b, groups):
    return LigerGroupNormFunction.apply(x, w, b, len(w), groups, 1e-5)


@kf.op(
    inputs={"a": kf.tensors("B T D", grad=True), "b": kf.tensors("B T D", grad=True)},
    sizes={"B": (1, 4), "T": (1, 16), "D": (1, 4096)},
    dtypes=FLOATS,
    torch_reference=lambda a, b: F.silu(a) * b,
    mutates=["a", "b"],  # Its backward pass leaves the gradients there.
)
def silu_mul(a, b):
    return LigerSiLUMulFunction.apply(a, b)


@kf.op(
    inputs={"x": kf.tensors("B T D", grad=True)},
    sizes={"B": (1, 4), "T": (1, 16), "D": (1, 4096)},
    dtypes=FLOATS,
    torch_reference=lambda x: F.relu(x) ** 2,
)
def relu_squared(x):
    return LigerReLUSquaredFunction.apply(x)
