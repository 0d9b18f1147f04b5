"""Real tensors inside guarded memory. Lives in an executor.

A buffer is guard band, storage, guard band. The op sees the storage alone, so `storage_offset()` and
alignment are what they would be without us.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from kernelfuzz.inputs.poison import Poison
from kernelfuzz.model.dtypes import DTYPES, Array, bits, dtype_name
from kernelfuzz.model.errors import CannotCheck
from kernelfuzz.model.layout import Layout
from kernelfuzz.model.tensor import Tensor

#: Gives that many bytes on the device, aligned like any torch allocation.
Allocate = Callable[[int], torch.Tensor]

#: Holds an unmasked block of 1,024 64-bit elements. A multiple of every alignment that torch gives.
_MIN_GUARD = 1 << 13
_MAX_GUARD = 1 << 20


def _guard_bytes(storage_bytes: int) -> int:
    """As large as the storage, since a wrong stride or a doubled index overshoots in proportion."""
    return min(_MAX_GUARD, (storage_bytes // _MIN_GUARD + 1) * _MIN_GUARD)


def _view(raw: torch.Tensor, guard: int, dtype: torch.dtype, layout: Layout) -> torch.Tensor:
    storage = raw.untyped_storage()[guard : len(raw) - guard]
    return torch.empty(0, dtype=dtype, device=raw.device).set_(storage, layout.offset, layout.shape, layout.strides)


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tuple(tensor.stride()), int(tensor.storage_offset()))


def to_numpy(tensor: torch.Tensor) -> Array:
    """A contiguous copy with the same bits. A bool keeps a byte that is neither 0 nor 1."""
    dtype = DTYPES[dtype_name(tensor.dtype)]
    integers = tensor.detach().resolve_neg().view(getattr(torch, f"int{8 * dtype.itemsize}"))
    return np.array(integers.cpu().numpy(), order="C").view(dtype)


def to_torch(array: Array) -> torch.Tensor:
    """A CPU tensor that shares the array's memory."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, dtype_name(array.dtype)))


@dataclass(frozen=True)
class InputBuffer:
    """An input's elements, with poison in every gap between them and in the guard bands."""

    label: str
    drawn: Tensor
    tensor: torch.Tensor
    raw: torch.Tensor
    #: The whole buffer as it was uploaded, as unsigned integers of the element's size.
    before: Array
    #: The storage's first index in `before`.
    start: int

    def download(self) -> Array:
        return self.raw.cpu().numpy().view(self.before.dtype)


def place_input(label: str, drawn: Tensor, allocate: Allocate, poison: Poison) -> InputBuffer:
    itemsize, layout = DTYPES[drawn.dtype].itemsize, drawn.layout
    guard = _guard_bytes(layout.storage_size * itemsize)
    start = guard // itemsize
    before = poison.gaps(drawn.dtype, layout.storage_size + 2 * start)
    before[start + layout.positions()] = bits(drawn.numpy())
    raw = allocate(before.nbytes)
    raw.copy_(torch.from_numpy(before.view(np.uint8)))
    return InputBuffer(label, drawn, _view(raw, guard, getattr(torch, drawn.dtype), layout), raw, before, start)


def verify_placement(buffer: InputBuffer, device: torch.device) -> None:
    """A harness that drops strides, or falls back to the CPU, passes every test while testing nothing."""
    tensor, drawn = buffer.tensor, buffer.drawn
    first = buffer.raw.data_ptr() + (buffer.start + drawn.offset) * tensor.element_size()
    misplaced = drawn.layout.size > 0 and tensor.data_ptr() != first
    if misplaced or tensor.device != device or layout_of(tensor) != drawn.layout:
        raise CannotCheck(
            f"{buffer.label} was drawn as {drawn.layout} for {device}, but torch built {layout_of(tensor)} "
            f"on {tensor.device}. Layouts cannot be tested with this torch and device."
        )


@dataclass(frozen=True)
class Allocation:
    """A tensor that the op allocated."""

    site: str | None
    dtype: str
    layout: Layout
    raw: torch.Tensor
    guard: int
    guard_byte: int


def rehouse(
    tensor: torch.Tensor, site: str | None, allocate: Allocate, guard_byte: int, fill: int | None
) -> Allocation:
    """Moves a new tensor between guard bands. It keeps its contents unless `fill` gives a byte."""
    old = tensor.untyped_storage()
    guard, layout = _guard_bytes(old.nbytes()), layout_of(tensor)
    raw = allocate(old.nbytes() + 2 * guard).fill_(guard_byte)
    moved = _view(raw, guard, tensor.dtype, layout)
    if fill is None:
        moved.untyped_storage().copy_(old)
    else:
        raw[guard:-guard].fill_(fill)
    tensor.data = moved
    return Allocation(site, dtype_name(tensor.dtype), layout, raw, guard, guard_byte)
