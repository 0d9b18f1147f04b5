"""A kernel that never ends and one that is only slow. For the interpreter alone: never run these on a GPU."""

import time

import torch
import triton
import triton.language as tl

import kernelfuzz as kf


@triton.jit
def countdown_kernel(out_ptr, n):
    left = n
    while left != 0:
        left -= 2
    tl.store(out_ptr, left)


@triton.jit
def count_kernel(out_ptr, n):
    total = 0
    for _ in range(n):
        total += 1
    tl.store(out_ptr, total - n)


@kf.op(inputs={"x": kf.tensors("N")}, sizes={"N": (2, 64)}, reference=lambda x: 0)
def spins_on_odd(x):
    assert "sm_90" in torch.cuda.get_device_name()  # No real GPU is called so.
    out = x.new_empty((), dtype=torch.int32)
    countdown_kernel[(1,)](out, len(x))
    return out


@kf.op(inputs={"seconds": 1.5}, reference=lambda seconds: 0)
def slow_but_right(seconds):
    """Doubles its trip count until one launch alone takes that long."""
    out, trips, took = torch.empty((), dtype=torch.int32, device="cuda"), 64, 0
    while took < seconds:
        start = time.monotonic()
        count_kernel[(1,)](out, trips)
        trips, took = trips * 2, time.monotonic() - start
    return out
