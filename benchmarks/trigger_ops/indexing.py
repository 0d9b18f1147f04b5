"""Faults in kernels that move data: windows, scatters, grouped heads and jagged rows."""

import numpy as np
import triton
import triton.language as tl
from hypothesis import strategies as st
from planting import plant, repeats

import kernelfuzz as kf


@triton.jit
def shift_state_kernel(state_ptr, x_ptr, out_ptr, T, kept, BUG: tl.constexpr):
    row, slot = tl.program_id(0), tl.arange(0, 16)
    at = slot + T - kept
    new = tl.load(x_ptr + row * T + at, mask=(slot < kept) & (at >= 0), other=0.0)
    old = tl.load(state_ptr + row * kept + slot + T, mask=at < 0, other=0.0)
    tl.store(out_ptr + row * kept + slot, new if BUG == "short_input" else tl.where(at < 0, old, new), mask=slot < kept)


def shift_state(state, x, width, *, bug):
    """The last `width - 1` steps, as a causal convolution keeps them."""
    out = state.new_empty(state.shape)
    shift_state_kernel[(len(x),)](state.contiguous(), x.contiguous(), out, x.shape[1], width - 1, bug)
    return out


plant(
    globals(),
    shift_state,
    {"short_input": lambda c: c.T < c.W - 1},
    inputs={"state": kf.tensors("D W-1"), "x": kf.tensors("D T"), "width": kf.size("W")},
    sizes={"D": (1, 16), "T": (1, 100), "W": (2, 8)},
    reference=lambda state, x, width: np.concatenate([state, x], 1)[:, 1 - width :],
)


@triton.jit
def roll_kernel(x_ptr, out_ptr, n, shift, stride, BUG: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)
    source = index + shift
    source = tl.where(source >= n, source - n, source) if BUG == "wraps_once" else source % n
    tl.store(out_ptr + index, tl.load(x_ptr + source * stride, mask=index < n), mask=index < n)


def roll(x, shift, *, bug):
    out = x.new_empty(len(x))
    roll_kernel[(triton.cdiv(len(x), 64),)](x, out, len(x), shift, x.stride(0), bug)
    return out


plant(
    globals(),
    roll,
    {"wraps_once": lambda c: c.shift > c.N},
    inputs={"x": kf.tensors("N", layouts=["contiguous", "offset", "stepped"]), "shift": st.integers(0, 40)},
    sizes={"N": (1, 100)},
    reference=lambda x, shift: np.roll(x, -shift),
)


@triton.jit
def pool_kernel(x_ptr, out_ptr, n, windows, size):
    row, window, lane = tl.program_id(0), tl.program_id(1), tl.arange(0, 8)
    at = window * size + lane
    x = tl.load(x_ptr + row * n + at, mask=(lane < size) & (at < n), other=0.0)
    tl.store(out_ptr + row * windows + window, tl.sum(x.to(tl.float32)))


def pool(x, size, *, bug):
    rows, n = x.shape
    out = x.new_empty(rows, triton.cdiv(n, size))
    pool_kernel[rows, n // size](x.contiguous(), out, n, out.shape[1], size)
    return out


plant(
    globals(),
    pool,
    {"last_window": lambda c: c.N % c.size},
    inputs={"x": kf.tensors("B N"), "size": st.integers(1, 8)},
    sizes={"B": (1, 4), "N": (1, 64)},
    reference=lambda x, size: np.add.reduceat(x, np.arange(0, x.shape[1], size), 1),
)


@triton.jit
def scatter_kernel(source_ptr, index_ptr, out_ptr, d, row_stride, col_stride, index_stride, BUG: tl.constexpr):
    row, col = tl.program_id(0).to(tl.int64), tl.arange(0, 32).to(tl.int64)
    target = tl.load(index_ptr + row * index_stride)
    inside = (col < d) & ((target >= 0) | (BUG == "padding_index"))
    value = tl.load(source_ptr + row * row_stride + col * col_stride, mask=col < d)
    at = out_ptr + (target * row_stride if BUG == "scatter_with_source_stride" else target * d) + col
    if BUG == "scatter_without_atomics":
        tl.store(at, tl.load(at, mask=inside) + value, mask=inside)
    else:
        tl.atomic_add(at, value, mask=inside)


def scatter_add(source, index, rows, *, bug):
    out = source.new_zeros(rows, source.shape[1])
    index_stride = 1 if bug == "index_stride" else index.stride(0)
    scatter_kernel[(len(index),)](source, index, out, source.shape[1], *source.stride(), index_stride, bug)
    return out


def scattered(source, index, rows):
    out = np.zeros((rows, source.shape[1]))
    np.add.at(out, index[index >= 0], source[index >= 0])
    return out


def scattering(**options):
    return {
        "inputs": {"source": kf.tensors("T D"), "index": kf.indices("T", below="V", **options), "rows": kf.size("V")},
        "sizes": {"T": (1, 24), "D": (1, 32), "V": (1, 64)},
        "dtypes": ["float32"],
        "reference": scattered,
    }


plant(
    globals(),
    scatter_add,
    {
        "scatter_with_source_stride": lambda c: c.source.strides[0] != c.D and c.index.numpy().any(),
        "scatter_without_atomics": lambda c: repeats(c.index),
        "index_stride": lambda c: c.index.strides != (1,) and c.T > 1,
    },
    **scattering(),
)
plant(globals(), scatter_add, {"padding_index": lambda c: (c.index.numpy() < 0).any()}, **scattering(extra=-1))


@triton.jit
def add_heads_kernel(q_ptr, k_ptr, out_ptr, kv_heads, d):
    head, col = tl.program_id(0), tl.arange(0, 32)
    k = tl.load(k_ptr + head % kv_heads * d + col, mask=col < d)
    tl.store(out_ptr + head * d + col, tl.load(q_ptr + head * d + col, mask=col < d) + k, mask=col < d)


def add_heads(q, k, *, bug):
    out = q.new_empty(q.shape)
    add_heads_kernel[(len(q),)](q.contiguous(), k.contiguous(), out, *k.shape)
    return out


plant(
    globals(),
    add_heads,
    {"interleaved_heads": lambda c: c.G > 1 and c.H > 1},
    inputs={"q": kf.tensors("H*G D"), "k": kf.tensors("H D")},
    sizes={"H": (1, 8), "G": (1, 4), "D": (1, 32)},
    reference=lambda q, k: q + k.repeat(len(q) // len(k), 0),
)


@triton.jit
def segment_sum_kernel(x_ptr, offsets_ptr, out_ptr, BUG: tl.constexpr):
    segment = tl.program_id(0)
    start, stop = tl.load(offsets_ptr + segment), tl.load(offsets_ptr + segment + 1)
    at = start + tl.arange(0, 16 if BUG == "long_segment" else 128)
    total = tl.sum(tl.load(x_ptr + at, mask=at < stop, other=0.0).to(tl.float32))
    tl.store(out_ptr + segment, total, mask=(stop > start) | (BUG != "empty_segment"))


def segment_sum(x, offsets, *, bug):
    out = x.new_empty(len(offsets) - 1)
    segment_sum_kernel[(len(out),)](x.contiguous(), offsets.contiguous(), out, bug)
    return out


plant(
    globals(),
    segment_sum,
    {"empty_segment": lambda c: repeats(c.offsets), "long_segment": lambda c: np.diff(c.offsets.numpy()).max() > 16},
    inputs={"x": kf.tensors("T"), "offsets": kf.offsets("S", total="T")},
    sizes={"S": (1, 8), "T": (1, 128)},
    reference=lambda x, offsets: np.array([part.sum() for part in np.split(x, offsets[1:-1])]),
)
