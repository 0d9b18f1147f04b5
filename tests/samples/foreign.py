"""A kernel that is not Triton's: CUDA C through CuPy on a GPU, and the same steps in ctypes on the CPU."""

import ctypes
from functools import cache

import numpy as np
import torch

from samples.twins import twins

SOURCE = """
extern "C" __global__ void copy(const volatile int* x, int* out, int n, int loads, int stores, int stride, int wide) {
    int i = threadIdx.x;
    int value = i < loads ? x[wide ? (long long) i * stride : (int) ((unsigned) i * stride)] : 0;
    if (i < stores) out[i] = value;
}
"""


@cache
def kernel():
    import cupy

    return cupy.RawKernel(SOURCE, "copy")


def copy(x, *, loads=0, stores=0, stride=None, wide=True):
    out, n = x.new_empty(len(x)), len(x)
    numbers = n, n + loads, n + stores, x.stride(0) if stride is None else stride, wide
    if torch._C.TensorBase.is_cuda.__get__(x):
        kernel()((1,), (128,), (np.uint64(x.data_ptr()), np.uint64(out.data_ptr()), *map(np.int32, numbers)))
        return out
    for i in range(128):
        offset = i * numbers[3] if wide else ctypes.c_int32(i * numbers[3]).value
        value = ctypes.c_int32.from_address(x.data_ptr() + 4 * offset).value if i < numbers[1] else 0
        if i < numbers[2]:
            ctypes.c_int32.from_address(out.data_ptr() + 4 * i).value = value
    return out


copying = twins(lambda x: x, "N")


@copying
def ignores_stride(x, fault):
    return copy(x, stride=1 if fault else None)


@copying
def caps_stride(x, fault):
    """Only a far layout shows it, and it is not an overflow."""
    return copy(x, stride=min(x.stride(0), 1000) if fault else None)


@copying
def stores_too_many(x, fault):
    return copy(x, stores=fault)


@copying
def stores_too_few(x, fault):
    return copy(x, stores=-fault)


@copying
def loads_too_many(x, fault):
    return copy(x, loads=4 * fault)


@copying
def narrow_offsets(x, fault):
    return copy(x, wide=not fault)
