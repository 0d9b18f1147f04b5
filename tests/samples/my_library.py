"""What the manual's recipes call. It is plain torch, written otherwise than their references."""

import torch
from torch import nn


def _softmax_or_zeros(scores, sees):
    weights = scores.masked_fill(~sees, -1e30).softmax(-1)
    return weights * sees


def attention(q, k, v, mask):
    keys, values = (each.float().repeat_interleave(q.size(2) // k.size(2), 2) for each in (k, v))
    scores = torch.einsum("bihd,bjhd->bhij", q.float(), keys) / q.size(3) ** 0.5
    return torch.einsum("bhij,bjhd->bihd", _softmax_or_zeros(scores, mask), values).to(q.dtype)


def paged_decode(q, k, v, k_cache, v_cache, table, lengths, slots):
    """It never waits for the GPU, so padding tokens write back what some slot of their own holds."""
    size, pools = k_cache.size(1), []
    places = (table.long()[..., None] * size + torch.arange(size, device=q.device)).flatten(1)
    sees = torch.arange(places.size(1), device=q.device) < lengths[:, None]
    for pool, new in ((k_cache.flatten(0, 1), k), (v_cache.flatten(0, 1), v)):
        for token in range(len(new)):
            at = torch.where(slots[token] < 0, places[token, 0], slots[token])[None]
            pool[at] = torch.where(slots[token] < 0, pool[at], new[token])
        pools.append(torch.where(sees[..., None, None], pool[places].float(), 0))
    scores = torch.einsum("bhd,bjhd->bhj", q.float(), pools[0]) / q.size(2) ** 0.5
    return torch.einsum("bhj,bjhd->bhd", _softmax_or_zeros(scores, sees[:, None]), pools[1]).to(q.dtype)


def experts(x, w, ids, weights):
    out = x.new_zeros(len(x), w.size(1), dtype=torch.float32)
    for expert, matrix in enumerate(w):
        out += (weights.float() * (ids == expert)).sum(1, keepdim=True) * (x.float() @ matrix.float().T)
    return out.to(x.dtype)


def int4_gemm(x, packed, scales, zeros, group):
    rows = torch.arange(x.size(1), device=x.device)
    codes = packed[rows // 8] >> (rows % 8 * 4)[:, None] & 15
    return (x.float() @ ((codes - zeros[rows // group]) * scales[rows // group].float())).to(x.dtype)


class RMSNorm(nn.Module):
    def __init__(self, width, eps):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(width)), eps

    def forward(self, x):
        wide = x.float()
        return (wide * (wide.square().mean(-1, keepdim=True) + self.eps).rsqrt() * self.weight).to(x.dtype)


def step_in_place(x, gate, h):
    return h.mul_(gate[0]).add_(x[0])[None]


def chunked_scan(x, gate, h):
    h = h.clone()
    return torch.cat([step_in_place(x[t:], gate[t:], h).clone() for t in range(len(x))]), h
