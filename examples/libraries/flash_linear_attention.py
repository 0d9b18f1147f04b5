"""fla's functions, called as their users call them. Needs fla-core and einops."""

import torch.nn.functional as F
from fla.modules.norm.l2norm import l2norm as fla_l2norm
from fla.modules.norm.layernorm import rms_norm as fla_rms_norm
from fla.modules.token_shift import token_shift as fla_token_shift
from fla.ops.utils import logsumexp_fwd
from fla.ops.utils import matmul as fla_matmul

import kernelfuzz as kf

FLOATS = ["float32", "float16", "bfloat16"]
SIZES = {"B": (1, 4), "T": (1, 64), "D": (1, 2048)}


@kf.op(
    inputs={"x": kf.tensors("B T D")},
    sizes=SIZES,
    dtypes=FLOATS,
    torch_reference=lambda x: x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt(),
)
def l2norm(x):
    return fla_l2norm(x)


@kf.op(
    inputs={"x": kf.tensors("B T D"), "w": kf.tensors("D")},
    sizes=SIZES,
    dtypes=FLOATS,
    torch_reference=lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
)
def rms_norm(x, w):
    return fla_rms_norm(x, w, None, eps=1e-5)


@kf.op(
    inputs={"x": kf.tensors("B T D")},
    sizes=SIZES,
    dtypes=FLOATS,
    torch_reference=lambda x: F.pad(x, (0, 0, 1, -1)) - x,
)
def token_shift(x):
    return fla_token_shift(x)


@kf.op(
    inputs={"x": kf.tensors("B T D")},
    sizes=SIZES,
    dtypes=FLOATS,
    torch_reference=lambda x: x.logsumexp(-1),
    result_dtypes="float32",  # Unless it is given another.
)
def logsumexp(x):
    return logsumexp_fwd(x)


@kf.op(
    inputs={"a": kf.tensors("M K"), "b": kf.tensors("K N")},
    sizes=dict.fromkeys("MKN", (1, 300)),
    dtypes=FLOATS,
    torch_reference=lambda a, b: a @ b,
)
def matmul(a, b):
    return fla_matmul(a, b)
