"""Textbook kernels that round as real ones do. `flaw` names a subtle mistake to make; the default is none.

They work on contiguous copies, and leave their sizes unspecialised, so a run's time goes to values and not to builds.
"""

import torch
import triton
import triton.language as tl

BLOCK = 256
TILE = 32


@triton.jit(do_not_specialize=["n"])
def _sum(x_ptr, out_ptr, n, FLAW: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    end = n - 1 if FLAW == "last term" else n
    total = tl.zeros([BLOCK], x_ptr.dtype.element_ty if FLAW == "accumulator" else tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        total += tl.load(x_ptr + row * n + cols, mask=cols < end, other=0).to(total.dtype)
    tl.store(out_ptr + row, tl.sum(total.to(tl.float32)))


def row_sum(x, flaw=""):
    out = x.new_empty(len(x))
    _sum[(len(x),)](x.contiguous(), out, x.shape[1], flaw, BLOCK)
    return out


@triton.jit(do_not_specialize=["n"])
def _softmax(x_ptr, out_ptr, n, FLAW: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    places = tl.program_id(0) * n + cols
    x = tl.load(x_ptr + places, mask=cols < n, other=-float("inf")).to(tl.float32)
    powers = tl.exp(x if FLAW == "shift" else x - tl.max(x))
    out = powers / tl.sum(powers)
    tl.store(out_ptr + places, out.to(tl.bfloat16).to(tl.float32) if FLAW == "detour" else out, mask=cols < n)


def softmax(x, flaw=""):
    out, n = x.new_empty(x.shape), x.shape[1]
    _softmax[(len(x),)](x.contiguous(), out, n, flaw, max(BLOCK, triton.next_power_of_2(n)))
    return out


@triton.jit(do_not_specialize=["n"], do_not_specialize_on_alignment=["w_ptr", "b_ptr"])
def _layer_norm(x_ptr, w_ptr, b_ptr, out_ptr, n, eps, FLAW: tl.constexpr, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    places, mask = tl.program_id(0) * n + cols, cols < n
    x = tl.load(x_ptr + places, mask=mask, other=0).to(tl.float32)
    centred = tl.where(mask, x - tl.sum(x) / n, 0)
    variance = tl.sum(centred * centred) / n
    scale = 1 / (tl.sqrt(variance) + eps) if FLAW == "epsilon" else tl.rsqrt(variance + eps)
    out = centred * scale * tl.load(w_ptr + cols, mask=mask) + tl.load(b_ptr + cols, mask=mask)
    tl.store(out_ptr + places, out, mask=mask)


def layer_norm(x, w, b, eps, flaw=""):
    out, n = x.new_empty(x.shape), x.shape[1]
    block = max(BLOCK, triton.next_power_of_2(n))
    _layer_norm[(len(x),)](x.contiguous(), w.contiguous(), b.contiguous(), out, n, eps, flaw, block)
    return out


@triton.jit(do_not_specialize=["n"])
def _cumsum(x_ptr, out_ptr, n, FLAW: tl.constexpr, BLOCK: tl.constexpr):
    carry = tl.zeros([1], tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        places = tl.program_id(0) * n + cols
        x = tl.load(x_ptr + places, mask=cols < n, other=0).to(tl.float32)
        tl.store(out_ptr + places, carry + tl.cumsum(x), mask=cols < n)
        carry += tl.sum(x)
        if FLAW == "accumulator":
            carry = carry.to(x_ptr.dtype.element_ty).to(tl.float32)


def cumsum(x, flaw=""):
    out = x.new_empty(x.shape)
    _cumsum[(len(x),)](x.contiguous(), out, x.shape[1], flaw, BLOCK)
    return out


@triton.jit
def _tile(pointer, rows, cols, height, width):
    mask = (rows[:, None] < height) & (cols[None, :] < width)
    return pointer + rows[:, None] * width + cols[None, :], mask


@triton.jit
def _load_tile(pointer, rows, cols, height, width):
    pointers, mask = _tile(pointer, rows, cols, height, width)
    return tl.load(pointers, mask=mask, other=0)


@triton.jit(do_not_specialize=["m", "k", "n"])
def _matmul(a_ptr, b_ptr, out_ptr, m, k, n, PRECISION: tl.constexpr, FLAW: tl.constexpr, TILE: tl.constexpr):
    lanes = tl.arange(0, TILE)
    rows, cols = tl.program_id(0) * TILE + lanes, tl.program_id(1) * TILE + lanes
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, k, TILE):
        a = _load_tile(a_ptr, rows, start + lanes, m, k)
        b = _load_tile(b_ptr, start + lanes, cols, k - 1 if FLAW == "last term" else k, n)
        total = tl.dot(a, b, total, input_precision=PRECISION)
        if FLAW == "accumulator":
            total = total.to(a_ptr.dtype.element_ty).to(tl.float32)
    pointers, mask = _tile(out_ptr, rows, cols, m, n)
    tl.store(pointers, total, mask=mask)


def matmul(a, b, precision="ieee", flaw=""):
    (m, k), n = a.shape, b.shape[1]
    out, grid = a.new_empty(m, n), (triton.cdiv(m, TILE), triton.cdiv(n, TILE))
    _matmul[grid](a.contiguous(), b.contiguous(), out, m, k, n, precision, flaw, TILE)
    return out


@triton.jit(do_not_specialize=["m", "n", "d"], do_not_specialize_on_alignment=["q_ptr", "k_ptr", "v_ptr"])
def _attention(q_ptr, k_ptr, v_ptr, out_ptr, m, n, d, scale, FLAW: tl.constexpr, TILE: tl.constexpr):
    lanes = tl.arange(0, TILE)
    rows = tl.program_id(0) * TILE + lanes
    q = _load_tile(q_ptr, rows, lanes, m, d)
    peak, weight = tl.full([TILE], -float("inf"), tl.float32), tl.zeros([TILE], tl.float32)
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, n, TILE):
        keys = start + lanes
        k, v = _load_tile(k_ptr, keys, lanes, n, d), _load_tile(v_ptr, keys, lanes, n, d)
        scores = tl.where(keys[None, :] < n, tl.dot(q, tl.trans(k)) * scale, -float("inf"))
        new_peak = tl.zeros_like(peak) if FLAW == "shift" else tl.maximum(peak, tl.max(scores, 1))
        powers, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total = tl.dot(powers.to(v.dtype), v, total * decay[:, None])
        peak, weight = new_peak, weight * decay + tl.sum(powers, 1)
    pointers, mask = _tile(out_ptr, rows, lanes, m, d)
    tl.store(pointers, total / weight[:, None], mask=mask)


def attention(q, k, v, flaw=""):
    """One head of up to TILE channels, with an online softmax."""
    (m, d), out = q.shape, torch.empty(q.shape, dtype=q.dtype, device=q.device)
    inputs = q.contiguous(), k.contiguous(), v.contiguous()
    _attention[(triton.cdiv(m, TILE),)](*inputs, out, m, len(k), d, d**-0.5, flaw, TILE)
    return out
