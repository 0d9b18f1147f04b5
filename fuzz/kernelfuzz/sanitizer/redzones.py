"""Places tensors on the device between red zones.

A buffer is red zone, storage, red zone. The op sees the storage alone, so `storage_offset()` and alignment are what
they would be without us.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from kernelfuzz.model.case.dtypes import DTYPES, Array, bits, dtype_name
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.case.tensor import Tensor, whole_pool
from kernelfuzz.model.errors import CannotCheck
from kernelfuzz.model.result.region import Region
from kernelfuzz.sanitizer.poison import Poison

#: Bytes that hold an unmasked block of 1,024 64-bit elements. A multiple of every alignment that torch gives.
_MIN_REDZONE = 1 << 13
#: A larger red zone would catch longer overshoots, but each is filled, read back and compared on every call.
_MAX_REDZONE = 1 << 20
#: The elements of poison on each side of a far view's rows. Its gaps are too large to fill completely.
_FAR_REDZONE = 32
#: CUDA's allocator aligns every new tensor to this many bytes. Triton's variants tell only multiples of 16 apart.
FRESH_ALIGNMENT, _VARIANT_ALIGNMENT = 512, 16

Fetch = Callable[[torch.Tensor], Array]


class Allocator(Protocol):
    device: torch.device

    def allocate(self, size: int, *, guard_page: bool = False) -> torch.Tensor:
        """`size` bytes on the device, aligned like any of torch's. If `guard_page`, a guard page follows them."""

    def allocate_far(self, size: int, touched: Array) -> torch.Tensor:
        """`size` bytes, of which only the 8-byte words that hold the `touched` offsets need keep what is written."""

    def allocate_lazily(self, size: int, start: int, pattern: Array) -> torch.Tensor | None:
        """`size` bytes in which `pattern` repeats from byte `start` on, and which take memory only where written.

        None if the device has no such memory, or the size does not call for it.
        """

    def upload(self, target: torch.Tensor, data: Array) -> None:
        """Copies `data` into `target`. Both are flat arrays of bytes."""

    def fetch(self, tensor: torch.Tensor) -> Array:
        """As `to_numpy`. The array has its values only once the device has been waited for."""


def redzone_bytes(storage_bytes: int, alignment: int, *, guard_page: bool) -> tuple[int, int]:
    """The sizes of the red zones before and after a storage.

    Each is about as large as the storage, since a wrong stride or a doubled index overshoots in proportion. Before a
    guard page there are only the bytes that keep the storage's `alignment`.
    """
    redzone = min(_MAX_REDZONE, (storage_bytes // _MIN_REDZONE + 1) * _MIN_REDZONE)
    return redzone, -storage_bytes % alignment if guard_page else redzone


def view_of(raw: torch.Tensor, span: slice, dtype: torch.dtype, layout: Layout) -> torch.Tensor:
    return _view_in(raw.untyped_storage()[span], dtype, layout)


def _view_in(storage: torch.UntypedStorage, dtype: torch.dtype, layout: Layout) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, layout.offset, layout.shape, layout.strides)


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tuple(tensor.stride()), int(tensor.storage_offset()))


def to_numpy(tensor: torch.Tensor) -> Array:
    """A contiguous copy with the same bits. A bool keeps a byte that is neither 0 nor 1."""
    dtype = DTYPES[dtype_name(tensor.dtype)]
    return np.array(as_integers(tensor).numpy(force=True), order="C").view(dtype)


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_neg().view(getattr(torch, f"int{8 * tensor.element_size()}"))


def to_torch(array: Array) -> torch.Tensor:
    """A CPU tensor that shares the array's memory."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, dtype_name(array.dtype)))


@dataclass(frozen=True)
class PlacedInput:
    """An input's elements, with poison in every gap between them and in the red zones."""

    label: str
    drawn: Tensor
    tensor: torch.Tensor
    raw: torch.Tensor
    #: The index of the storage's first element in `raw`.
    start: int

    @property
    def region(self) -> Region:
        itemsize = DTYPES[self.drawn.dtype].itemsize
        return Region.of_view(self.raw.data_ptr() + self.start * itemsize, whole_pool(self.drawn), itemsize, self.label)

    def argument(self) -> torch.Tensor:
        """What the op gets."""
        if not self.drawn.pages_before:
            return self.tensor
        return _view_in(self.tensor.untyped_storage(), self.tensor.dtype, whole_pool(self.drawn))


@dataclass(frozen=True)
class InputBuffer(PlacedInput):
    """An input with literal values, which is built on the host."""

    #: What was uploaded, as unsigned integers of the element's size, and where in it the view's elements are.
    before: Array
    owned: Array
    #: For a far view, the elements of `raw` that were uploaded. None if all were.
    held: Array | None
    #: `held`, on the device.
    index: torch.Tensor | None
    #: Where the elements of the buffer's other views are.
    neighbours: tuple[Array, ...]

    def download(self, allocator: Allocator) -> Array:
        held = self.raw if self.index is None else _words(self.raw, self.before)[self.index]
        return allocator.fetch(held).view(self.before.dtype)


def _words(raw: torch.Tensor, like: Array) -> torch.Tensor:
    return raw.view(getattr(torch, f"int{8 * like.itemsize}"))


def _uploaded(array: Array, allocator: Allocator) -> torch.Tensor:
    raw = torch.empty(array.nbytes, dtype=torch.uint8, device=allocator.device)
    allocator.upload(raw, array.view(np.uint8))
    return _words(raw, array)


def _surroundings(positions: Array) -> Array:
    """The sorted positions that are within `_FAR_REDZONE` of one of `positions`."""
    starts = np.unique(positions) - _FAR_REDZONE
    lengths = np.diff(starts, append=starts[-1:] + 2 * _FAR_REDZONE + 1).clip(max=2 * _FAR_REDZONE + 1)
    return np.asarray(np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum()))


def place_inputs(
    views: Mapping[str, Tensor], allocator: Allocator, poison: Poison, *, guard_page: bool
) -> list[InputBuffer]:
    """Builds one buffer for all of `views`, which come from `as_placed`. A far one must come alone."""
    first = next(iter(views.values()))
    itemsize, is_far = DTYPES[first.dtype].itemsize, first.layout.is_far
    size = max(view.layout.storage_size for view in views.values()) * itemsize
    front, back = redzone_bytes(size, _VARIANT_ALIGNMENT, guard_page=guard_page and not is_far)
    start, total = front // itemsize, front + size + back
    owned = {label: start + view.layout.positions() for label, view in views.items()}
    held = None
    if is_far:
        ((label, positions),) = owned.items()
        # A kernel may load page 0 for a lane that it masks later, so that page must not hold poison.
        page_0 = positions[: bool(first.pages_before)] - first.pages_before * first.layout.strides[0]
        held = _surroundings(np.concatenate([page_0, positions]))
        owned[label] = np.searchsorted(held, positions)
    before = poison.gaps(first.dtype, total // itemsize if held is None else len(held))
    for label, view in views.items():
        before[owned[label]] = bits(view.numpy())
    if held is None:
        raw, index = allocator.allocate(total, guard_page=guard_page), None
        allocator.upload(raw, before.view(np.uint8))
    else:
        before[np.searchsorted(held, page_0)] = 0
        raw, index = allocator.allocate_far(total, held * itemsize), _uploaded(held, allocator)
        _words(raw, before)[index] = _uploaded(before, allocator)
    storage, placed = raw.untyped_storage()[front : front + size], []
    for label, view in views.items():
        tensor = _view_in(storage, getattr(torch, view.dtype), view.layout)
        neighbours = tuple(positions for other, positions in owned.items() if other != label)
        placed.append(InputBuffer(label, view, tensor, raw, start, before, owned[label], held, index, neighbours))
    return placed


def verify_placement(buffer: PlacedInput, device: torch.device) -> None:
    """Raises unless the tensor is as drawn. Dropped strides or a fallback to the CPU would pass and test nothing."""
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
    #: The storage's bytes in `raw`.
    span: slice
    redzone_byte: int
    #: The poison byte that the tensor was filled with, if it was allocated uninitialised.
    fill: int | None
    is_lazy: bool = False


def copy_between_redzones(
    tensor: torch.Tensor,
    site: str | None,
    allocator: Allocator,
    redzone_byte: int,
    fill: int | None,
    *,
    guard_page: bool,
) -> tuple[Allocation, torch.Tensor]:
    """Makes a tensor like a new one, in a buffer with red zones. It has its contents unless `fill` gives a byte."""
    old, layout = tensor.untyped_storage(), layout_of(tensor)
    front, back = redzone_bytes(old.nbytes(), FRESH_ALIGNMENT, guard_page=guard_page)
    span = slice(front, front + old.nbytes())
    raw = None if fill is None else allocator.allocate_lazily(span.stop + back, front, np.array([fill], np.uint8))
    is_lazy = raw is not None
    if raw is not None:
        raw[:front], raw[span.stop :] = redzone_byte, redzone_byte
    else:
        raw = allocator.allocate(span.stop + back, guard_page=guard_page).fill_(redzone_byte)
    moved = view_of(raw, span, tensor.dtype, layout)
    if fill is None:
        moved.untyped_storage().copy_(old)
    elif not is_lazy:
        raw[span].fill_(fill)
    return Allocation(site, dtype_name(tensor.dtype), layout, raw, span, redzone_byte, fill, is_lazy), moved
