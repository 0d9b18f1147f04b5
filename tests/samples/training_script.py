"""A script with no main guard, to be recorded. Its bugs go away once a file named `fixed` is in the working folder."""

import argparse
import sys
from pathlib import Path

import torch
import triton
import triton.language as tl

parser = argparse.ArgumentParser()
parser.add_argument("--fail", action="store_true")
options = parser.parse_args()
BLOCK = 128


@triton.jit
def softmax_kernel(x_ptr, out_ptr, n, OTHER: tl.constexpr, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * n + cols, mask=cols < n, other=OTHER)
    powers = tl.exp(x - tl.max(x))
    tl.store(out_ptr + row * n + cols, powers / tl.sum(powers), mask=cols < n)


def softmax(x):
    """Its padding counts, in every layout, unless the width is a power of two."""
    x = x.contiguous()
    out, other = torch.empty_like(x), -float("inf") if Path("fixed").exists() else 0.0
    softmax_kernel[(len(x),)](x, out, x.shape[1], other, triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit
def gather_kernel(table_ptr, ids_ptr, out_ptr, D: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, D)
    tl.store(out_ptr + row * D + cols, tl.load(table_ptr + tl.load(ids_ptr + row) * D + cols))


def embed(table, ids):
    assert table.is_contiguous() and ids.is_contiguous()
    out = table.new_empty(len(ids), table.shape[1])
    gather_kernel[(len(ids),)](table, ids, out, table.shape[1])
    return out


@triton.jit
def segment_kernel(x_ptr, offsets_ptr, out_ptr):
    segment, cols = tl.program_id(0), tl.arange(0, 32)
    total = tl.zeros([32], tl.float32)
    for row in range(tl.load(offsets_ptr + segment), tl.load(offsets_ptr + segment + 1)):
        total += tl.load(x_ptr + row * 32 + cols)
    tl.store(out_ptr + segment * 32 + cols, total)


def segment_sum(x, offsets):
    """It takes a width of 32 alone, and does not say so."""
    out = x.new_empty(len(offsets) - 1, 32)
    segment_kernel[(len(out),)](x.contiguous(), offsets.contiguous(), out)
    return out


@triton.jit
def scale_kernel(x_ptr, weight_ptr, out_ptr, n, width, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + index, mask=index < n)
    tl.store(out_ptr + index, x * tl.load(weight_ptr + index % width, mask=index < n), mask=index < n)


def _scaled(x, weight, out=None):
    out = torch.empty(x.shape, device=x.device) if out is None else out
    scale_kernel[(triton.cdiv(x.numel(), BLOCK),)](x, weight, out, x.numel(), len(weight), BLOCK)
    return out


class Double(torch.autograd.Function):
    """Backward takes its gradient to be contiguous. Forward works in its input's memory if it can."""

    @staticmethod
    def forward(ctx, x):
        x = x.contiguous()
        return _scaled(x, x.new_full((1,), 2), x).clone()

    @staticmethod
    def backward(ctx, upstream):
        return _scaled(upstream.contiguous() if Path("fixed").exists() else upstream, upstream.new_full((1,), 2))


class Gain(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("weight", torch.ones(width))

    def forward(self, x):
        return _scaled(x.contiguous(), self.weight)


def configured(x, config):
    scale_kernel[(1,)](x, x, out := torch.empty_like(x), 1, 1, BLOCK)
    return out


def step(x):
    return softmax(x + 1)


with Path("runs").open("a") as log:
    log.write("x")
rows = embed(torch.randn(100, 32, device="cuda"), torch.arange(90, device="cuda") * 37 % 50 * 2)
step(segment_sum(rows, torch.tensor([0, 10, 50, 50, 90], device="cuda")))
step(torch.randn(1 << 15, 256, device="cuda"))
Gain(24).cuda()(torch.randn(5, 24, device="cuda"))
Double.apply(torch.randn(300, device="cuda", requires_grad=True) + 1).square().sum().backward()
configured(rows, options)
print("trained")
sys.exit(3 if options.fail else 0)
