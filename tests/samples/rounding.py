"""Right kernels whose formulas round otherwise than their references', each with faults to switch on."""

import torch
import triton
import triton.language as tl


@triton.jit
def _mean(x_ptr, mean_ptr, n, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(mean_ptr + lanes, tl.sum(tl.load(x_ptr + lanes, lanes < n, 0).to(tl.float32)) / n, lanes < n)


@triton.jit
def _add(x_ptr, mean_ptr, out_ptr, n, SIGN: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    total = tl.load(x_ptr + lanes, lanes < n).to(tl.float32) + SIGN * tl.load(mean_ptr + lanes, lanes < n)
    tl.store(out_ptr + lanes, total, lanes < n)


def by_way_of_the_mean(x, fault=""):
    """Returns x, after a round trip through workspaces in x's own dtype and through torch."""
    n, (mean, shifted, out) = len(x), (torch.empty_like(x) for _ in range(3))
    _mean[(1,)](x, mean, n, 64)
    _add[(1,)](x, mean, shifted, n, 1, 64)
    shifted = (shifted.flip(0) * 3).clone().flip(0).contiguous() / 3
    if fault == "bfloat16":
        shifted = shifted.bfloat16().to(x.dtype)
    _add[(1,)](shifted, mean, out, n, -1, 64)
    return out + 0.05 if fault == "offset" else out


@triton.jit
def _scatter(source_ptr, index_ptr, out_ptr, n, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr + tl.load(index_ptr + lanes, lanes < n), tl.load(source_ptr + lanes, lanes < n), lanes < n)


def scatter_sum(source, index, dropped=0):
    out = source.new_zeros(2)
    _scatter[(triton.cdiv(len(source), 64),)](source, index, out, len(source) - dropped, 64)
    return out


@triton.jit
def _column_sums(x_ptr, out_ptr, rows, NARROW: tl.constexpr):
    total = tl.zeros([2], tl.float16 if NARROW else tl.float32)
    for row in range(rows):
        total += tl.load(x_ptr + 2 * row + tl.arange(0, 2))
    tl.store(out_ptr + tl.arange(0, 2), total)


def column_sums(x, narrow=False):
    out = x.new_empty(2)
    _column_sums[(1,)](x, out, len(x), narrow)
    return out


@triton.jit
def _add_row(x_ptr, out_ptr, ATOMIC: tl.constexpr):
    places, row = out_ptr + tl.arange(0, 2), tl.load(x_ptr + 2 * tl.program_id(0) + tl.arange(0, 2))
    if ATOMIC:
        tl.atomic_add(places, row)
    else:
        tl.store(places, tl.load(places) + row)


def sums_in_memory(x, way, narrow=False):
    out = x.new_zeros(2, dtype=x.dtype if narrow else torch.float32)
    if way == "atomics":
        _add_row[(len(x),)](x, out, True)
    for row in x if way != "atomics" else ():
        if way == "launches":
            _add_row[(1,)](row, out, False)
        else:
            out = out.add_(row) if way == "in place" else (out.float() + row).to(out.dtype)
    return out.to(x.dtype)


@triton.jit
def _variance(x_ptr, out_ptr, n, ONE_PASS: tl.constexpr, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + lanes, lanes < n, 0)
    mean = tl.sum(x) / n
    centred = tl.where(lanes < n, x - mean, 0)
    tl.store(out_ptr, tl.sum(x * x) / n - mean * mean if ONE_PASS else tl.sum(centred * centred) / n)


def variance(x, one_pass=False):
    out = x.new_empty(())
    _variance[(1,)](x, out, len(x), one_pass, 64)
    return out


class _Attend(torch.autograd.Function):
    """One query. Like flash attention, its backward takes the row sum from the rounded output."""

    @staticmethod
    def forward(context, scores, v, fault):
        out = (scores.float().softmax(0) @ v.float()).to(v.dtype)
        context.save_for_backward(scores, v, out)
        context.fault = fault
        return out

    @staticmethod
    def backward(context, upstream):
        scores, v, out, upstream = (each.float() for each in (*context.saved_tensors, upstream))
        row_sum = (out * upstream)[context.fault :].sum()
        return (scores.softmax(0) * (v @ upstream - row_sum)).to(context.saved_tensors[0].dtype), None, None


def attend(scores, v, fault=0):
    return _Attend.apply(scores, v, fault)


@triton.jit
def square_kernel(x_ptr, out_ptr, THROUGH_FLOAT16: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    x = tl.load(x_ptr + at)
    square = tl.dot(x, x, input_precision="tf32")
    tl.store(out_ptr + at, square.to(tl.float16).to(tl.float32) if THROUGH_FLOAT16 else square)


def matrix_square(x, through_float16=False):
    out = torch.empty_like(x)
    square_kernel[(1,)](x, out, through_float16)
    return out
