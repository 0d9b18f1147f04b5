"""Faults in matrix products, reductions, scans and their gradients."""

import torch
import triton
import triton.language as tl
from hypothesis import strategies as st
from planting import is_contiguous, plant

import kernelfuzz as kf


@triton.jit
def matmul_kernel(a_ptr, b_ptr, out_ptr, M, N, K, steps, BUG: tl.constexpr, BLOCK_K: tl.constexpr):
    m, n = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.program_id(1) * 16 + tl.arange(0, 16)[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for step in range(steps):
        k = step * BLOCK_K + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        product = tl.dot(a, b, input_precision="ieee")
        total = product if BUG == "overwritten_accumulator" else total + product
    rows = N if BUG == "rows_masked_by_n" else M
    tl.store(out_ptr + m * N + n, total, mask=(m < M) & (m < rows) & (n < N))


def matmul(a, b, block_k=16, *, bug):
    (M, K), N = a.shape, b.shape[1]
    out = a.new_empty(M, N)
    steps = K // block_k if bug.startswith("dropped") else triton.cdiv(K, block_k)
    grid = triton.cdiv(M, 16), triton.cdiv(M if bug == "square_grid" else N, 16)
    matmul_kernel[grid](a.contiguous(), b.contiguous(), out, M, N, K, steps, bug, block_k)
    return out


MATMUL = {
    "inputs": {"a": kf.tensors("M K", min_value=-4, max_value=4), "b": kf.tensors("K N", min_value=-4, max_value=4)},
    "sizes": {"M": (1, 40), "N": (1, 40), "K": (1, 130)},
    "reference": lambda a, b: a @ b,
}
plant(
    globals(),
    matmul,
    {
        "dropped_k_block": lambda c: c.K % 16,
        "overwritten_accumulator": lambda c: c.K > 16,
        "rows_masked_by_n": lambda c: c.M > c.N,
        "square_grid": lambda c: triton.cdiv(c.N, 16) > triton.cdiv(c.M, 16),
    },
    **MATMUL,
)
plant(
    globals(),
    matmul,
    {"dropped_tuned_k_block": lambda c: c.K % c.block_k},
    tuning={"block_k": st.sampled_from([16, 32, 64])},
    **MATMUL,
)


@triton.jit
def row_kernel(x_ptr, out_ptr, n, WHAT: tl.constexpr, BUG: tl.constexpr, BLOCK: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * n + col, mask=col < n, other=0.0).to(tl.float32)
    if WHAT == "max":
        result = tl.max(x if BUG == "zero_filled_max" else tl.where(col < n, x, -float("inf")))
    else:
        result = tl.sum(x) / (BLOCK if BUG == "mean_over_block" else n)
    tl.store(out_ptr + row, result)


def reduce_rows(x, what, *, bug):
    (rows, n), out = x.shape, x.new_empty(len(x))
    block = triton.next_power_of_2(n)
    row_kernel[(rows,)](x.contiguous(), out, n, what, bug, block)
    return out


plant(
    globals(),
    reduce_rows,
    {
        "mean_over_block": lambda c: c.what == "mean" and c.N & (c.N - 1),
        "zero_filled_max": lambda c: c.what == "max" and c.N & (c.N - 1) and (c.x.numpy().max(1) < 0).any(),
    },
    inputs={"x": kf.tensors("M N"), "what": st.sampled_from(["mean", "max"])},
    sizes={"M": (1, 16), "N": (1, 200)},
    reference=lambda x, what: getattr(x, what)(1),
)


@triton.jit
def cumsum_kernel(x_ptr, out_ptr, n, REVERSE: tl.constexpr, BUG: tl.constexpr):
    row, carry = tl.program_id(0), 0.0
    for start in range(0, n, 32):
        step = start + tl.arange(0, 32)
        at = row * n + (n - 1 - step if REVERSE else step)
        x = tl.load(x_ptr + at, mask=step < n, other=0.0).to(tl.float32)
        tl.store(out_ptr + at, carry + tl.cumsum(x, 0), mask=step < n)
        if BUG == "carry_of_one_chunk":
            carry = tl.sum(x)
        elif not REVERSE:
            carry += tl.sum(x)


def cumsum(x, reverse=False, *, bug):
    out = x.new_empty(x.shape)
    cumsum_kernel[(len(x),)](x.contiguous(), out, x.shape[1], reverse, bug)
    return out


def summed(x, reverse=False):
    return x[:, ::-1].cumsum(1)[:, ::-1] if reverse else x.cumsum(1)


CUMSUM = {
    "inputs": {"x": kf.tensors("B T"), "reverse": st.booleans()},
    "sizes": {"B": (1, 8), "T": (1, 200)},
    "reference": summed,
}
plant(
    globals(),
    cumsum,
    {"carry_of_one_chunk": lambda c: c.T > 64, "no_carry_in_reverse": lambda c: c.reverse and c.T > 32},
    **CUMSUM,
)


@triton.jit
def scale_kernel(x_ptr, w_ptr, out_ptr, n, row_stride, col_stride):
    row, col = tl.program_id(0).to(tl.int64), tl.arange(0, 64).to(tl.int64)
    x = tl.load(x_ptr + row * row_stride + col * col_stride, mask=col < n)
    tl.store(out_ptr + row * n + col, x * tl.load(w_ptr + col, mask=col < n), mask=col < n)


@triton.jit
def weight_gradient_kernel(x_ptr, dy_ptr, dw_ptr, rows, n, BUG: tl.constexpr):
    row, col = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None], tl.arange(0, 64)
    at, inside = row * n + col[None, :], (row < rows) & (col[None, :] < n)
    x, dy = tl.load(x_ptr + at, mask=inside, other=0.0), tl.load(dy_ptr + at, mask=inside, other=0.0)
    part = tl.sum(x.to(tl.float32) * dy, 0)
    if BUG == "racing_weight_gradient":
        tl.store(dw_ptr + col, tl.load(dw_ptr + col, mask=col < n) + part, mask=col < n)
    else:
        tl.atomic_add(dw_ptr + col, part, mask=col < n)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, bug):
        x, w, out = x.contiguous(), w.contiguous(), x.new_empty(x.shape)
        scale_kernel[(len(x),)](x, w, out, len(w), len(w), 1)
        ctx.save_for_backward(x, w)
        ctx.bug = bug
        return out

    @staticmethod
    def backward(ctx, dy):
        (x, w), bug = ctx.saved_tensors, ctx.bug
        dx, dw = torch.empty_like(x), torch.zeros_like(w, dtype=torch.float32)
        strides = (len(w), 1) if bug == "upstream_strides" else dy.stride()
        scale_kernel[(len(x),)](dy, w, dx, len(w), *strides)
        programs = len(x) // 8 if bug == "weight_gradient_tail" else triton.cdiv(len(x), 8)
        if ctx.needs_input_grad[0 if bug == "wrong_needs_input_grad" else 1]:
            weight_gradient_kernel[(programs,)](x, dy.contiguous(), dw, len(x), len(w), bug)
        return dx, dw.to(w.dtype), None


def scale(x, w, *, bug):
    return Scale.apply(x, w, bug)


plant(
    globals(),
    scale,
    {
        "upstream_strides": lambda c: c.upstream and not is_contiguous(c.upstream["result"]),
        "weight_gradient_tail": lambda c: c.M % 8 and "w" not in c.frozen,
        "racing_weight_gradient": lambda c: c.M > 8 and "w" not in c.frozen,
        "wrong_needs_input_grad": lambda c: c.frozen == ("x",),
    },
    inputs={
        "x": kf.tensors("M N", min_value=-8, max_value=8, grad=True),
        "w": kf.tensors("N", min_value=-8, max_value=8, grad=True),
    },
    sizes={"M": (1, 40), "N": (1, 64)},
    torch_reference=lambda x, w: x * w,
)
