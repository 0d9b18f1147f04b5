"""Overrides of torch's functions. Their bugs go away once a file named `fixed` is in the working folder."""

import contextlib
from pathlib import Path
from unittest import mock

import torch
import triton
import triton.language as tl
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


@triton.jit
def affine_kernel(x_ptr, y_ptr, out_ptr, n, SQUARES: tl.constexpr):
    index = tl.program_id(0) * 256 + tl.arange(0, 256)
    x = tl.load(x_ptr + index, mask=index < n).to(tl.float32)
    if SQUARES:
        y = tl.load(y_ptr + index, mask=index < n).to(tl.float32)
        x *= 1 - y * y
    else:
        x *= -1
    tl.store(out_ptr + index, x, mask=index < n)


def launch(x, y=None):
    if x.dtype is torch.bool:
        raise RuntimeError("a bool has no negative")
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    affine_kernel[(triton.cdiv(x.numel(), 256),)](x, x if y is None else y, out, x.numel(), y is not None)
    return out


def is_fixed():
    return Path("fixed").exists()


def neg(x):
    return launch(x.contiguous() if is_fixed() else x)


def neg_(x):
    return x.copy_(launch(x.contiguous()))


def neg_out(x, *, out):
    result = launch(x.contiguous())
    return out.copy_(result) if is_fixed() else result


def tanh_backward(upstream, result):
    gradient = launch(upstream.contiguous(), result.contiguous())
    return gradient if is_fixed() else gradient.abs()


def dot(x, y):
    if is_fixed() and not (x.ndim == y.ndim == 1 and x.shape == y.shape and x.dtype == y.dtype):
        raise RuntimeError("dot takes two vectors of one length and dtype")
    count = min(x.numel(), y.numel())
    return (x.flatten()[:count].double() * y.flatten()[:count]).sum().to(x.dtype)


@contextlib.contextmanager
def registered():
    kernels = {"neg": neg, "neg_": neg_, "neg.out": neg_out, "tanh_backward": tanh_backward, "dot": dot}
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name, kernel in (kernels | {"_is_all_true": lambda x: x.all()}).items():
            library.impl(name, kernel, "CUDA")
        yield


class Dispatching(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return neg(*args) if func is aten.neg.default else func(*args, **(kwargs or {}))


class Neg(torch.autograd.Function):
    """A function mode or a patch is above autograd, so it brings its own backward pass."""

    forward = staticmethod(lambda ctx, x: neg(x))
    backward = staticmethod(lambda ctx, upstream: -upstream)


class Functional(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return Neg.apply(*args) if func is torch.neg and not kwargs else func(*args, **(kwargs or {}))


def patched():
    torchs = torch.neg
    return mock.patch("torch.neg", lambda x, **out: torchs(x, **out) if out else Neg.apply(x))
