"""Loads, stores and atomics, through pointers and tensor descriptors."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from kernelfuzz.conformance.probe import Probes
from kernelfuzz.conformance.values import MODERATE, SMALL, between

probes = Probes()


@probes.kernel(["float32", "bfloat16", "int8", "bool", "int64", "float8_e5m2"], between(0, 4))
@triton.jit
def masks(x_ptr, y_ptr, z_ptr, out_ptr):
    index = tl.arange(0, 256)
    tl.store(out_ptr + index, tl.load(x_ptr + 255 - index, mask=index < 100, other=1.0), mask=index % 3 != 0)
    tl.store(out_ptr + 256, tl.load(y_ptr + 5, cache_modifier=".cg"))
    tl.store(out_ptr + 257, tl.load(y_ptr + 6, volatile=True))


@probes.kernel(["int32"], between(0, 256))
@triton.jit
def pointers(x_ptr, y_ptr, z_ptr, out_ptr):
    index = tl.arange(0, 256)
    tl.store(out_ptr + index, tl.load(y_ptr + tl.load(x_ptr + index)))
    tl.store(out_ptr + 256 + index, tl.load(x_ptr.to(tl.pointer_type(tl.uint8)) + index))
    tl.store(out_ptr + 512, tl.load((y_ptr.to(tl.int64) + 8).to(tl.pointer_type(tl.int32))))
    tl.store(out_ptr + 768 + index, tl.load(tl.where(index % 2 == 0, x_ptr, z_ptr) + index))
    tl.store(out_ptr + 1024 + index, tl.load(x_ptr + 128 + index.to(tl.int8)))


@probes.kernel(["float32", "float16", "bfloat16", "float64", "int32", "int64"], SMALL, grid=(4,))
@triton.jit
def atomic_add(x_ptr, y_ptr, z_ptr, out_ptr):
    index = tl.arange(0, 64)
    x = tl.load(x_ptr + tl.program_id(0) * 64 + index)
    tl.atomic_add(out_ptr + index, x, mask=index < 50)
    tl.atomic_add(out_ptr + 64 + index % 5, x)


@probes.kernel(["float32", "float16", "float64"])
@triton.jit
def atomic_add_at_the_edges(x_ptr, y_ptr, z_ptr, out_ptr):
    index = tl.arange(0, 256)
    tl.atomic_add(out_ptr + index, tl.load(x_ptr + index))


@probes.kernel(["float32", "int32", "uint32", "int64"], between(-99, 99), grid=(4,))
@triton.jit
def atomic_extrema(x_ptr, y_ptr, z_ptr, out_ptr):
    index = tl.arange(0, 64)
    x = tl.load(x_ptr + tl.program_id(0) * 64 + index)
    tl.atomic_max(out_ptr + index, x)
    tl.atomic_min(out_ptr + 64 + index // 2, x)


@probes.kernel(["int32", "int64"])
@triton.jit
def atomic_results(x_ptr, y_ptr, z_ptr, out_ptr):
    index = tl.arange(0, 256)
    y = tl.load(y_ptr + index)
    tl.store(out_ptr + index, tl.atomic_and(x_ptr + index, y))
    tl.store(out_ptr + 256 + index, tl.atomic_xor(x_ptr + index, y + 1))
    tl.store(out_ptr + 512 + index, tl.atomic_or(x_ptr + index, y * 8))
    tl.store(out_ptr + 768 + index, tl.atomic_xchg(x_ptr + index, y & 1))
    tl.store(out_ptr + 1024 + index, tl.atomic_cas(x_ptr + index, y * 0, y))
    tl.store(out_ptr + 1280 + index, tl.atomic_add(x_ptr + index, y))


@probes.kernel(["int32"], SMALL, grid=(8,))
@triton.jit
def lock(x_ptr, y_ptr, z_ptr, out_ptr):
    index = tl.arange(0, 32)
    while tl.atomic_cas(out_ptr + 32, 0, 1) == 1:
        pass
    total = tl.load(out_ptr + index, volatile=True) + tl.load(x_ptr + tl.program_id(0) * 32 + index)
    tl.store(out_ptr + index, total)
    tl.debug_barrier()
    tl.atomic_xchg(out_ptr + 32, 0)


@probes.kernel(["float32"], MODERATE, arguments={"start": 32})
@triton.jit
def true_hints(x_ptr, y_ptr, z_ptr, out_ptr, start):
    tl.assume(start > 0)
    index = tl.max_contiguous(tl.multiple_of((start + tl.arange(0, 128)) % 256, 32), 32)
    tl.store(out_ptr + index, tl.load(x_ptr + index))


@triton.jit
def _through_descriptors(source, target, ADD: tl.constexpr):
    tile = source.load([8, 0])
    target.store([4, 0], tile)
    if ADD:
        target.atomic_add([16, 0], tile)
        target.atomic_add([20, 0], tile)


def _host_descriptors(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor, out: torch.Tensor) -> None:
    source = TensorDescriptor(x, [14, 12], [16, 1], [8, 16], "nan" if x.dtype == torch.float16 else "zero")
    _through_descriptors[(1,)](source, TensorDescriptor(out, [26, 16], [32, 1], [8, 16]), x.dtype != torch.float16)


@triton.jit
def _making_descriptors(x_ptr, out_ptr, rows):
    source = tl.make_tensor_descriptor(x_ptr, [rows, 16], [16, 1], [8, 16])
    _through_descriptors(source, tl.make_tensor_descriptor(out_ptr, [26, 16], [32, 1], [8, 16]), True)


def _device_descriptors(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor, out: torch.Tensor) -> None:
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=x.device))
    _making_descriptors[(1,)](x, out, 13)


@triton.jit
def _to_ragged_rows(source, target, ADD: tl.constexpr):
    tile = source.load([-1, 0])
    if ADD:
        target.atomic_add([0, 0], tile)
    else:
        target.store([0, 0], tile)


def _ragged_rows(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor, out: torch.Tensor) -> None:
    source = TensorDescriptor(x, [14, 13], [16, 1], [8, 16])
    for part, columns, adds in ((out, 5, False), (out[256:], 9, True)):
        _to_ragged_rows[(1,)](source, TensorDescriptor(part, [7, columns], [32, 1], [8, 16]), adds)


probes.add("ragged_rows", _ragged_rows, ["float32", "float16"], between(1, 9))
probes.add("host_descriptors", _host_descriptors, ["float32", "float16", "int32"], SMALL)
probes.add("device_descriptors", _device_descriptors, ["float32", "bfloat16"], SMALL)
