"""Kernels that read as right, and that a binary gets wrong."""

import numpy as np
import triton
import triton.language as tl

from samples.twins import twins


@triton.jit
def first_unless_zero(a, b):
    return tl.where(a != 0, a, b)


@triton.jit
def pitfall_kernel(x_ptr, out_ptr, WHAT: tl.constexpr, FAULT: tl.constexpr):
    index = tl.arange(0, 128)
    x = tl.load(x_ptr + index)
    if WHAT == "cat":
        both = tl.cat(x, -x, can_reorder=True) if FAULT else tl.join(x, -x).T.reshape(256)
        tl.store(out_ptr + tl.arange(0, 256), both)
    elif WHAT == "remainder":
        whole = x.to(tl.float32)
        tl.store(out_ptr + index, (whole % 0.1 if FAULT else tl.extra.libdevice.fmod(whole, 0.1)) * 99)
    elif WHAT == "histogram":
        tl.store(out_ptr + index, tl.histogram(x, 128, mask=None if FAULT else x >= 0))
    else:
        tail = tl.where(index > 0, x, 0)
        found = tl.sum(tl.where(index == tl.min(tl.where(tail != 0, index, 128)), tail, 0))
        tl.store(out_ptr, tl.reduce(tail, 0, first_unless_zero) if FAULT else found)


def launched(what, x, fault, length=128):
    out = x.new_empty(length)
    pitfall_kernel[(1,)](x.contiguous(), out, what, fault)
    return out


@twins(lambda x: np.concatenate([x, -x]), "128")
def cat(x, fault):
    return launched("cat", x, fault, 256)


@twins(lambda x: (np.fmod(x.astype("f"), np.float32(0.1)) * 99).astype("i"), "128")
def remainder(x, fault):
    return launched("remainder", x, fault)


@twins(lambda x: np.bincount(x[x >= 0], minlength=128), "128")
def histogram(x, fault):
    return launched("histogram", x, fault)


@twins(lambda x: np.append(x[1:][x[1:] != 0], 0)[:1], "128")
def reduction(x, fault):
    return launched("reduction", x, fault, 1)
