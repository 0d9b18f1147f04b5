"""Small ops that each have one planted fault, and their right twin `double`."""

import ctypes
import os
import time

import torch
import triton
import triton.language as tl

import kernelfuzz as kf

BLOCK = 16


@triton.jit
def double_kernel(x_ptr, out_ptr, loads, stores, x_stride, factor, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + index.to(tl.int64) * x_stride, mask=index < loads, other=0)
    tl.store(out_ptr + index, x * factor, mask=index < stores)


def launch(x, out=None, *, loads=None, stores=None, stride=None, factor=2):
    n = len(x)
    out = torch.empty(n, dtype=x.dtype, device=x.device) if out is None else out
    loads, stores = n if loads is None else loads, n if stores is None else stores
    stride = x.stride(0) if stride is None else stride
    double_kernel[(triton.cdiv(n + 1, BLOCK),)](x, out, loads, stores, stride, factor, BLOCK)
    return out


class Buffer:
    """A library's own kind of pointer argument."""

    def __init__(self, data_ptr, dtype):
        self.data_ptr, self.dtype = data_ptr, dtype


def address(tensor):
    """Without telling the checks that the op knows it."""
    return torch._C.TensorBase.data_ptr(tensor)


doubling = kf.op(inputs={"x": kf.tensors("N")}, reference=lambda x: x * 2, exact=True)


@doubling
def double(x):
    """Twice x."""
    return launch(x)


@doubling
def wrong_from_five(x):
    return launch(x, factor=3 if len(x) >= 5 else 2)


@doubling
def ignores_stride(x):
    return launch(x, stride=1)


@doubling
def stores_too_many(x):
    return launch(x, stores=len(x) + 1)


@doubling
def stores_too_few(x):
    return launch(x, stores=len(x) - 1)


@doubling
def scribbles(x):
    out = launch(x)
    x[0] = 7
    return out


@doubling
def two_faults(x):
    if x.storage_offset():
        raise ZeroDivisionError("offset")
    return launch(x, factor=3 if len(x) >= 5 else 2)


@doubling
def segfaults(x):
    if len(x) >= 3:
        ctypes.string_at(8)
    return launch(x)


@doubling
def aborts(x):
    if len(x) >= 3:
        os.abort()
    return launch(x)


@doubling
def exits(x):
    if len(x) >= 3:
        os._exit(0)
    return launch(x)


@doubling
def sleeps(x):
    if len(x) >= 3:
        time.sleep(3600)
    return launch(x)


@doubling
def needs_a_graph(x):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        return launch(x)


@doubling
def wild_pointer(x):
    """The checks cannot tell whose memory it is given, so it kills a GPU's context or the CPU's process."""
    copy, out = x * 1, x.new_empty(len(x))
    source = Buffer(lambda: address(copy), x.dtype)
    double_kernel[(triton.cdiv(len(x), BLOCK),)](source, out, len(x), len(x), 2**44 if len(x) >= 3 else 1, 2, BLOCK)
    return out
