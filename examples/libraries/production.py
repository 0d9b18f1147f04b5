"""Ten kernels that models train with, whose algorithms are not their references' formulas.

Needs fla-core, einops and liger-kernel.
"""

import math

import torch
import torch.nn.functional as F
from fla.ops.forgetting_attn import parallel_forgetting_attn
from fla.ops.gla import fused_recurrent_gla
from fla.ops.hgrn import chunk_hgrn
from fla.ops.kda import chunk_kda
from fla.ops.simple_gla import chunk_simple_gla
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
from liger_kernel.ops.fused_linear_cross_entropy import LigerFusedLinearCrossEntropyFunction
from liger_kernel.ops.jsd import LigerJSDFunction
from liger_kernel.ops.sparsemax import LigerSparsemaxFunction

import kernelfuzz as kf

FLOATS = ["float32", "float16", "bfloat16"]
HEADS = {"B": (1, 2), "T": (1, 160), "H": (1, 2), "K": [32, 64], "V": [32, 64]}


def between(low, high, shape, grad=True, **options):
    return kf.tensors(shape, min_value=low, max_value=high, grad=grad, **options)


QKV = {"q": between(-2, 2, "B T H K"), "k": between(-2, 2, "B T H K"), "v": between(-2, 2, "B T H V")}


def token_by_token(q, k, v, update):
    state, outputs = q.new_zeros(len(q), *k.shape[2:], v.shape[-1]), []
    for t in range(q.shape[1]):
        state = update(state, t)
        outputs.append((q[:, t, ..., None] * state).sum(-2))
    return torch.stack(outputs, 1) * q.shape[-1] ** -0.5


def gated(q, k, v, g):
    return token_by_token(q, k, v, lambda h, t: h * g[:, t, ..., None].exp() + k[:, t, ..., None] * v[:, t, :, None])


@kf.op(inputs=QKV | {"g": between(-1, 0, "B T H K")}, sizes=HEADS, dtypes=FLOATS, torch_reference=gated)
def recurrent_gla(q, k, v, g):
    return fused_recurrent_gla(q, k, v, gk=g)[0]


@kf.op(
    inputs=QKV | {"g": between(-1, 0, "B T H")},
    sizes=HEADS,
    dtypes=FLOATS,
    torch_reference=lambda q, k, v, g: gated(q, k, v, g[..., None]),
)
def simple_gla(q, k, v, g):
    return chunk_simple_gla(q, k, v, g)[0]


def gated_delta(q, k, v, g, beta):
    q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))

    def update(state, t):
        key, state = k[:, t, ..., None], state * g[:, t, ..., None].exp()
        return state + key * (beta[:, t, :, None] * (v[:, t] - (key * state).sum(-2)))[:, :, None]

    return token_by_token(q, k, v, update)


@kf.op(
    inputs=QKV | {"g": between(-1, 0, "B T H K", dtypes="float32"), "beta": between(0, 1, "B T H")},
    sizes=HEADS,
    dtypes="bfloat16",
    torch_reference=gated_delta,
)
def kda(q, k, v, g, beta):
    return chunk_kda(q, k, v, g, beta, use_qk_l2norm_in_kernel=True)[0]


def forgetful(q, k, v, g):
    decay = g.cumsum(1).transpose(1, 2)
    scores = torch.einsum("bihd,bjhd->bhij", q, k) * q.shape[-1] ** -0.5 + decay[..., None] - decay[..., None, :]
    is_later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return torch.einsum("bhij,bjhd->bihd", scores.masked_fill(is_later, -torch.inf).softmax(-1), v)


@kf.op(inputs=QKV | {"g": between(-1, 0, "B T H")}, sizes=HEADS, dtypes=FLOATS[1:], torch_reference=forgetful)
def forgetting_attention(q, k, v, g):
    return parallel_forgetting_attn(q, k, v, g)


def scanned(x, g):
    states = [x[:, 0] + 0 * g[:, 0]]
    for t in range(1, x.shape[1]):
        states.append(states[-1] * g[:, t].exp() + x[:, t])
    return torch.stack(states, 1)


@kf.op(
    inputs={"x": between(-2, 2, "B T D"), "g": between(-1, 0, "B T D")},
    sizes={"B": (1, 2), "T": (1, 300), "D": [16, 100]},
    dtypes=FLOATS,
    torch_reference=scanned,
)
def hgrn(x, g):
    return chunk_hgrn(x, g)[0]


@kf.op(
    inputs={"x": between(-2, 2, "T D"), "w": between(-1, 1, "V D"), "target": kf.indices("T", below="V")},
    sizes={"T": (1, 100), "D": (1, 128), "V": (1, 1000)},
    dtypes=FLOATS,
    torch_reference=lambda x, w, target: (F.cross_entropy(x @ w.T, target.long()), (x @ w.T).argmax(-1)),
    result_dtypes=["float32", None],
)
def linear_cross_entropy(x, w, target):
    options = None, None, -100, 0.0, 0.0, "mean", None, False, torch.float32, False, False, True
    loss, _, _, predicted = LigerFusedLinearCrossEntropyFunction.apply(x, w, target.long(), *options)
    return loss, predicted


def projected(x):
    ordered = x.sort(descending=True).values
    threshold = ((ordered.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1).to(x.dtype)).amax(-1, keepdim=True)
    return (x - threshold).relu()


@kf.op(inputs={"x": between(-4, 4, "T D")}, sizes={"D": (1, 1024)}, dtypes=FLOATS, torch_reference=projected)
def sparsemax(x):
    return LigerSparsemaxFunction.apply(x, -1)


@kf.op(
    inputs={"x": between(-8, 8, "T D"), "residual": between(-8, 8, "T D"), "w": between(-2, 2, "D")},
    sizes={"T": (1, 300), "D": (1, 2048)},
    dtypes=FLOATS,
    torch_reference=lambda x, residual, w: (F.rms_norm(x + residual, w.shape, w, 1e-6), x + residual),
)
def add_rms_norm(x, residual, w):
    return LigerFusedAddRMSNormFunction.apply(x, residual, w, 1e-6)


@kf.op(
    inputs={"table": between(-2, 2, "V D"), "tokens": kf.indices("T", below="V")},
    sizes={"V": (1, 50), "D": (1, 200), "T": (1, 500)},
    dtypes=FLOATS,
    torch_reference=lambda table, tokens: F.embedding(tokens, table),
)
def embedding(table, tokens):
    return LigerEmbeddingFunction.apply(table, tokens)


def divergence(student, teacher):
    log_q, log_p = student.log_softmax(-1), teacher.log_softmax(-1)
    log_m = torch.logaddexp(log_q, log_p) - math.log(2)
    return (log_q.exp() * (log_q - log_m) + log_p.exp() * (log_p - log_m)).sum() / (2 * len(student))


@kf.op(
    inputs={"student": between(-8, 8, "T V"), "teacher": between(-8, 8, "T V", grad=False)},
    sizes={"T": (1, 32), "V": (1, 2048)},
    dtypes=FLOATS,
    torch_reference=divergence,
)
def jsd(student, teacher):
    return LigerJSDFunction.apply(student.log_softmax(-1), teacher.log_softmax(-1))
