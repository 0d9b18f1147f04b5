"""fla's softmax attention and two of its chunked linear attentions, with gradients. Needs fla-core and einops."""

import itertools

import torch
from fla.ops.attn import parallel_attn
from fla.ops.gated_delta_rule import chunk_gated_delta_rule
from fla.ops.gla import chunk_gla
from hypothesis import strategies as st

import kernelfuzz as kf

PACKED_SIZES = {"T": (1, 200), "N": (1, 3), "H": (1, 2), "K": [16, 32, 60], "V": [16, 32, 100]}


def between(low, high, shape, **options):
    return kf.tensors(shape, min_value=low, max_value=high, grad=True, **options)


def masked_attention(q, k, v, window):
    length, repeats = q.shape[1], q.shape[2] // k.shape[2]
    k, v = (each.repeat_interleave(repeats, 2) for each in (k, v))
    distance = torch.arange(length)[:, None] - torch.arange(length)
    is_hidden = (distance < 0) | (distance >= (window or length))
    scores = torch.einsum("bihd,bjhd->bhij", q, k) * q.shape[-1] ** -0.5
    return torch.einsum("bhij,bjhd->bihd", scores.masked_fill(is_hidden, -torch.inf).softmax(-1), v)


@kf.op(
    inputs={
        "q": between(-3, 3, "B T H*G D"),
        "k": between(-3, 3, "B T H D"),
        "v": between(-3, 3, "B T H D"),
        "window": st.none() | st.integers(1, 200),
    },
    sizes={"B": (1, 2), "T": (1, 512), "H": (1, 2), "G": [1, 2, 4], "D": [16, 64, 80, 128]},
    dtypes=["float16", "bfloat16"],
    torch_reference=masked_attention,
)
def flash_attn(q, k, v, window):
    return parallel_attn(q, k, v, window_size=window)


def recur(update, q, h0, offsets):
    """Runs each packed sequence token by token from its initial state. Returns the outputs and the final states."""
    outputs, finals = [], []
    for state, (start, stop) in zip(h0, itertools.pairwise(offsets), strict=True):
        for token in range(start, stop):
            state = update(state, token)
            outputs.append((q[0, token][..., None] * state).sum(1))
        finals.append(state)
    return (torch.stack(outputs)[None] * q.shape[-1] ** -0.5).to(q.dtype), torch.stack(finals)


def gla_by_token(q, k, v, g, h0, offsets):
    def update(state, token):
        return state * g[0, token].exp()[..., None] + k[0, token][..., None] * v[0, token][:, None]

    return recur(update, q, h0, offsets)


def delta_by_token(q, k, v, g, beta, h0, offsets):
    q, k = (each * (each.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for each in (q, k))

    def update(state, token):
        key, state = k[0, token][..., None], state * g[0, token].exp()[:, None, None]
        return state + key * (beta[0, token][:, None] * (v[0, token] - (key * state).sum(1)))[:, None]

    return recur(update, q, h0, offsets)


PACKED = {
    "q": between(-2, 2, "1 T H K"),
    "k": between(-2, 2, "1 T H K"),
    "v": between(-2, 2, "1 T H V"),
    "h0": between(-2, 2, "N H K V", dtypes=["float32"]),
    "offsets": kf.offsets("N", total="T"),
}


@kf.op(
    inputs={**PACKED, "g": between(-1, 0, "1 T H K")},
    sizes=PACKED_SIZES,
    dtypes=["float32", "bfloat16"],
    torch_reference=gla_by_token,
)
def gla(q, k, v, g, h0, offsets):
    return chunk_gla(q, k, v, g, initial_state=h0, output_final_state=True, cu_seqlens=offsets)


@kf.op(
    inputs={**PACKED, "g": between(-1, 0, "1 T H", dtypes=["float32"]), "beta": between(0, 1, "1 T H")},
    sizes=PACKED_SIZES,
    dtypes=["bfloat16", "float16"],
    torch_reference=delta_by_token,
)
def gated_delta(q, k, v, g, beta, h0, offsets):
    return chunk_gated_delta_rule(
        q, k, v, g, beta, initial_state=h0, output_final_state=True, use_qk_l2norm_in_kernel=True, cu_seqlens=offsets
    )
