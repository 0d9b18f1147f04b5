"""Faults in attention masks, rotary embeddings, norms, convolutions, losses and casts."""

import numpy as np
import torch
import triton
import triton.language as tl
from hypothesis import strategies as st
from planting import is_contiguous, plant

import kernelfuzz as kf


@triton.jit
def causal_kernel(scores_ptr, out_ptr, keys, shift, window, BUG: tl.constexpr):
    query, key = tl.program_id(0), tl.arange(0, 64)
    scores = tl.load(scores_ptr + query * keys + key, mask=key < keys)
    behind = query + shift - key
    seen = (behind >= 0) & (behind < window + (BUG == "window_too_wide"))
    tl.store(out_ptr + query * keys + key, tl.where(seen, scores, 0.0), mask=key < keys)


def causal(scores, window=64, *, bug):
    (queries, keys), out = scores.shape, scores.new_empty(scores.shape)
    shift = 0 if bug == "top_left_mask" else keys - queries
    causal_kernel[(queries,)](scores.contiguous(), out, keys, shift, window, bug)
    return out


def masked(scores, window=64):
    return np.triu(np.tril(scores, shift := scores.shape[1] - len(scores)), shift - window + 1)


CAUSAL = {"sizes": {"Q": (1, 48), "K": (1, 48)}, "reference": masked}
plant(globals(), causal, {"top_left_mask": lambda c: c.Q != c.K}, inputs={"scores": kf.tensors("Q K")}, **CAUSAL)
plant(
    globals(),
    causal,
    {"window_too_wide": lambda c: c.window < c.K},
    inputs={"scores": kf.tensors("Q K"), "window": st.integers(1, 32)},
    **CAUSAL,
)


@triton.jit
def swap_halves_kernel(x_ptr, out_ptr, half, batch_stride, head_stride, heads):
    batch, head, col = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64), tl.arange(0, 32)
    source, target = x_ptr + batch * batch_stride + head * head_stride, out_ptr + (batch * heads + head) * 2 * half
    tl.store(target + col, -tl.load(source + half + col, mask=col < half), mask=col < half)
    tl.store(target + half + col, tl.load(source + col, mask=col < half), mask=col < half)


def rotate_half(x, *, bug):
    (batches, heads, width), out = x.shape, x.new_empty(x.shape)
    x = x if bug == "unit_last_stride" else x.contiguous()
    grid = batches, heads // 4 * 4 if bug == "heads_in_fours" and heads > 4 else heads
    swap_halves_kernel[grid](x, out, width // 2, x.stride(0), x.stride(1), heads)
    return out


plant(
    globals(),
    rotate_half,
    {"unit_last_stride": lambda c: c.x.strides[2] != 1, "heads_in_fours": lambda c: c.H > 4 and c.H % 4},
    inputs={"x": kf.tensors("B H 2*D")},
    sizes={"B": (1, 4), "H": (1, 16), "D": (1, 32)},
    reference=lambda x: np.concatenate(np.split(x, 2, -1)[::-1], -1) * np.repeat([-1, 1], x.shape[-1] // 2),
)


@triton.jit
def norm_kernel(x_ptr, bias_ptr, out_ptr, n, bias_stride, BUG: tl.constexpr, BLOCK: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, BLOCK).to(tl.int64)
    x = tl.load(x_ptr + row * n + col, mask=col < n, other=0.0).to(tl.float32)
    x *= tl.rsqrt(tl.sum(x * x) / n + 1e-5)
    if bias_ptr is not None:
        x += tl.load(bias_ptr + col * (1 if BUG == "optional_bias_stride" else bias_stride), mask=col < n)
    tl.store(out_ptr + row * n + col, x, mask=col < n)


def rms_norm(x, bias, *, bug):
    (rows, n), out = x.shape, x.new_empty(x.shape)
    block = triton.next_power_of_2(n)
    if bug == "block_by_bytes":
        block = min(block, 256 // x.element_size())
    norm_kernel[(rows,)](x.contiguous(), bias, out, n, 0 if bias is None else bias.stride(0), bug, block)
    return out


plant(
    globals(),
    rms_norm,
    {
        "optional_bias_stride": lambda c: c.bias is not None and not is_contiguous(c.bias),
        "block_by_bytes": lambda c: c.x.numpy().itemsize * c.N > 256,
    },
    inputs={"x": kf.tensors("M N"), "bias": st.none() | kf.tensors("N")},
    sizes={"M": (1, 8), "N": (1, 256)},
    reference=lambda x, bias: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) + (0 if bias is None else bias),
)


@triton.jit
def conv_kernel(x_ptr, w_ptr, out_ptr, n, taps, dilation):
    at, total = tl.program_id(0) * 32 + tl.arange(0, 32), tl.zeros((32,), tl.float32)
    for tap in range(taps):
        source = at - tap * dilation
        total += tl.load(x_ptr + source, mask=(source >= 0) & (at < n), other=0.0) * tl.load(w_ptr + tap).to(tl.float32)
    tl.store(out_ptr + at, total, mask=at < n)


def conv(x, w, dilation, *, bug):
    out = x.new_empty(len(x))
    conv_kernel[(triton.cdiv(len(x), 32),)](x.contiguous(), w.contiguous(), out, len(x), len(w), 1)
    return out


def convolved(x, w, dilation):
    return np.convolve(x, np.kron(w, np.arange(dilation) == 0))[: len(x)]


plant(
    globals(),
    conv,
    {"ignored_dilation": lambda c: c.dilation > 1 and c.W > 1 and c.T > 1},
    inputs={"x": kf.tensors("T"), "w": kf.tensors("W", min_value=-2, max_value=2), "dilation": st.integers(1, 4)},
    sizes={"T": (1, 100), "W": (1, 5)},
    reference=convolved,
)


@triton.jit
def pick_kernel(x_ptr, target_ptr, out_ptr, classes, BUG: tl.constexpr):
    row = tl.program_id(0)
    target = tl.load(target_ptr + row)
    at = target.to(tl.uint8).to(tl.int64) if BUG == "narrow_target" else target
    tl.store(out_ptr + row, -tl.load(x_ptr + row * classes + at, mask=target >= 0, other=0.0))


def nll(x, target, reduction, *, bug):
    out = x.new_empty(len(x))
    pick_kernel[(len(x),)](x.contiguous(), target.contiguous(), out, x.shape[1], bug)
    count = len(x) if bug == "mean_counts_ignored" else (target >= 0).sum().clamp(min=1)
    return out / count if reduction == "mean" else out


def picked(x, target, reduction):
    losses = -x[np.arange(len(x)), np.maximum(target, 0)] * (target >= 0)
    return losses / max((target >= 0).sum(), 1) if reduction == "mean" else losses


plant(
    globals(),
    nll,
    {
        "narrow_target": lambda c: c.target.numpy().max() > 255,
        "mean_counts_ignored": lambda c: c.reduction == "mean" and c.target.numpy().min() < 0 <= c.target.numpy().max(),
    },
    inputs={
        "x": kf.tensors("B V"),
        "target": kf.indices("B", below="V", extra=-100),
        "reduction": st.sampled_from(["none", "mean"]),
    },
    sizes={"B": (1, 16), "V": (2, 1000)},
    dtypes=["float32"],
    reference=picked,
)


@triton.jit
def transpose_kernel(x_ptr, out_ptr, rows, cols, BUG: tl.constexpr):
    row, col = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None], tl.program_id(1) * 8 + tl.arange(0, 8)[None, :]
    inside = (row < rows) & (col < cols)
    x = tl.load(x_ptr + row * cols + col, mask=inside)
    if BUG == "through_float32":
        x = x.to(tl.float32).to(x.dtype)
    tl.store(out_ptr + col * (cols if BUG == "transposed_pitch" else rows) + row, x, mask=inside)


def transpose(x, *, bug):
    rows, cols = x.shape
    out = torch.empty(cols, rows, dtype=x.dtype, device=x.device)
    transpose_kernel[triton.cdiv(rows, 8), triton.cdiv(cols, 8)](x.contiguous(), out, rows, cols, bug)
    return out


plant(
    globals(),
    transpose,
    {
        "transposed_pitch": lambda c: c.M != c.N and c.N > 1,
        "through_float32": lambda c: c.dtype == "int32" and abs(c.x.numpy().astype(float)).max() > 2**24,
    },
    inputs={"x": kf.tensors("M N")},
    sizes={"M": (1, 32), "N": (1, 32)},
    dtypes=["float32", "int32", "int16"],
    reference=lambda x: x.T,
    exact=True,
)
