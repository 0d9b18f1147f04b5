"""Ops of every sort that a script must call. Each is faulty until the file `fixed` exists."""

import enum
from pathlib import Path

import numpy as np
import torch
import triton
import triton.language as tl

import kernelfuzz as kf

FAULT = not Path("fixed").exists()


@triton.jit
def add_kernel(x_ptr, out_ptr, n, stride, AMOUNT: tl.constexpr):
    index = tl.arange(0, 256).to(tl.int64)
    tl.store(out_ptr + index, tl.load(x_ptr + index * stride, mask=index < n) + AMOUNT, mask=index < n)


tuned_kernel = triton.autotune([triton.Config({"AMOUNT": n}) for n in (1, 1 + FAULT, 1)], key=[])(add_kernel)


def add_one(x, n=None, stride=None):
    out = torch.empty(len(x), dtype=x.dtype, device=x.device)
    add_kernel[(1,)](x, out, n or len(x), x.stride(0) if stride is None else stride, 1)
    return out


adding = kf.op(inputs={"x": kf.tensors("N")}, reference=lambda x: x + 1)


@adding
def ignores_stride(x):
    return add_one(x, stride=1 if FAULT else None)


@adding
def ignores_offset(x):
    return x + 1 + FAULT * x.storage_offset()


@adding
def leaves_the_last(x):
    return add_one(x, len(x) - FAULT)


@adding
def rounds_twice(x):
    return (x.half() if FAULT else x).float() + 1


@adding
def scribbles(x):
    return x.add_(1) if FAULT else x + 1


@adding
def raises(x):
    assert not FAULT
    return [x + 1]


@adding
def wrong_shape(x):
    return (x + 1)[None] if FAULT else x + 1


@adding
def bad_config(x):
    out = torch.empty(len(x), dtype=x.dtype, device=x.device)
    tuned_kernel[(1,)](x, out, len(x), x.stride(0))
    return out


TWO = [triton.Config({"AMOUNT": 1}, num_warps=warps) for warps in (1, 2)]
in_place_kernel = triton.autotune(TWO, key=[], restore_value=[] if FAULT else ["out_ptr"])(add_kernel)


@adding
def no_restore(x):
    out = x.clone()
    in_place_kernel[(1,)](out, out, len(x), 1)
    return out


def by_length(configs, arguments, **_):
    return [config for config in configs if config.kwargs["AMOUNT"] == arguments["n"]]


LENGTHS = [triton.Config({"AMOUNT": n}) for n in (2, 3)]
keyed_kernel = triton.autotune(LENGTHS, [] if FAULT else ["n"], {"early_config_prune": by_length})(add_kernel)


@kf.op(inputs={"x": kf.tensors("N")}, reference=lambda x: x + len(x))
def short_key(x):
    out = torch.empty_like(x)
    keyed_kernel[(1,)](x, out, len(x), 1)
    return out


@kf.op(inputs={"x": kf.tensors("N")}, reference=lambda x: x, exact=True)
def wrong_dtype(x):
    return x.double() if FAULT else x.clone()


def is_shuffled(result, x, upstream, gradients):
    assert torch.equal(result.sort().values, x.sort().values)
    assert torch.equal(gradients["x"].sort().values, upstream["result"].sort().values)


@kf.op(inputs={"x": kf.tensors("N", grad=True)}, check=is_shuffled)
def has_a_check(x):
    return (x.detach() if FAULT else x)[torch.randperm(len(x))] + 0 * x


@kf.op(inputs={"x": kf.tensors("N")})
def has_no_reference(x):
    return x + FAULT * x.stride(0)


@kf.op(inputs={"x": kf.tensors("N")}, reference=lambda x: np.add(x, 1, out=x), mutates="x")
def in_place(x):
    x += 1 + FAULT


@kf.op(inputs={"x": kf.tensors("N", grad=True)}, torch_reference=lambda x: (x * x, x + 1))
def wrong_gradient(x):
    return x * (x.detach() if FAULT else x), x + 1


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.doubled = 2 * x
        return x * x

    @staticmethod
    def backward(context, gradient):
        return context.doubled.mul_(gradient).clone() if FAULT else context.doubled * gradient


@kf.op(inputs={"x": kf.tensors("N", grad=True)}, torch_reference=lambda x: x * x)
def second_backward(x):
    return Square.apply(x)


@kf.op(inputs={"x": kf.tensors("N", grad=True)}, torch_reference=lambda x: (x * x, x + 1))
def detached(x):
    return x * x, (x.detach() if FAULT else x) + 1


@adding
def coarse_dtype(x):
    return (x + 1).half() if FAULT else x + 1


@kf.op(inputs={"x": kf.tensors("N")}, torch_reference=lambda x: x[1:] + 1)
def stale_slot(x):
    return x[1:] + 1 + (x[0] * 0 if FAULT else 0)


@kf.op(inputs={"x": kf.tensors("N", grad=True)}, torch_reference=lambda x: x.mul_(2).sum(), mutates="x")
def untracked_write(x):
    total = 2 * x.sum()
    (x.data if FAULT else x).mul_(2)
    return total


def refuse(x):
    raise kf.Invalid


@kf.op(inputs={"x": kf.tensors("N")}, reference=refuse)
def accepts(x):
    if not FAULT:
        raise ValueError
    return x


class Sign(enum.Enum):
    MINUS = -1


@kf.op(inputs={"torch": kf.tensors("N"), "sign": Sign.MINUS}, reference=lambda **given: -given["torch"][0])
def odd_arguments(**given):
    assert given["a b"] == {"it's": (None, slice(1, 2), torch.int8, np.float32(2), float("inf"))}
    return given["torch"][0] * given["sign"].value + FAULT


@adding
def late_row(x):
    out = x + 1
    out[-1, -3:] += FAULT
    return out


@adding
def late_integer(x):
    return late_row(x)
