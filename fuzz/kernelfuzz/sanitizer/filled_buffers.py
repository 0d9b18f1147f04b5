"""Builds a tensor from its recipe on the device, and finds there what a call has changed in its buffer.

The host only ever holds one period of the values. Both jobs go through the buffer a piece at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from kernelfuzz.model.case.dtypes import DTYPES, Array, bits
from kernelfuzz.model.case.fill import PERIOD, Fill
from kernelfuzz.model.case.tensor import Tensor, distinct_values
from kernelfuzz.model.result.region import Region
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.sanitizer.redzones import FRESH_ALIGNMENT, Allocator, PlacedInput, redzone_bytes, to_torch, view_of

#: The periods in a piece. A GPU needs long ones to be busy, and a core short ones that stay in its cache.
_PERIODS = {"cpu": 1, "cuda": 64}
#: Of a lazy buffer with more elements, only the pieces that were written while building it are read back.
_MAX_READ_BACK = 1 << 27
#: The most changed elements that are brought to the host.
_MAX_CHANGES = 1 << 16


class Changes(NamedTuple):
    """Elements of a buffer that differ from how it was built, as unsigned integers."""

    positions: Array
    before: Array
    after: Array


def _words(array: Array, device: torch.device) -> torch.Tensor:
    return to_torch(array.view(f"i{array.itemsize}")).to(device)


@dataclass(frozen=True)
class FilledBuffer(PlacedInput):
    fill: Fill
    poison: Poison
    is_lazy: bool
    #: As `distinct_values` gives them, in the bits of unsigned integers.
    values: Array

    def pieces(self, *, all_of_them: bool) -> Iterator[tuple[int, torch.Tensor, torch.Tensor]]:
        """Each piece's position in the buffer, the piece, and what belongs there.

        Without `all_of_them`, those that only repeat the period are left out.
        """
        layout, dtype, device = self.drawn.layout, self.drawn.dtype, self.raw.device
        words, size = self.raw.view(getattr(torch, f"int{8 * self.values.itemsize}")), layout.storage_size
        for start, stop in ((0, self.start), (self.start + size, len(words))):
            yield start, words[start:stop], _words(self.poison.gaps(dtype, stop - start), device)
        count = min(size, PERIOD)
        periods, overlaid = (
            min(_PERIODS[device.type], -(-size // PERIOD)),
            self.values[count:].view(f"i{self.values.itemsize}"),
        )
        tile, region = _words(self.values[:count], device).repeat(periods), Region.of_view(0, layout, 1, "")
        gaps = _words(self.poison.gaps(dtype, count), device).repeat(periods) if region.axes or layout.offset else tile
        for start in range(0, size, len(tile) or 1):
            stop = min(start + len(tile), size)
            overlays = [
                each
                for each in zip(self.fill.overlays, overlaid.tolist(), strict=True)
                if each[0][0] < stop and each[0][1] > start
            ]
            has_gaps = bool(region.axes) or start < layout.offset
            if not (all_of_them or overlays or has_gaps):
                continue
            piece = tile[: stop - start].clone() if overlays else tile[: stop - start]
            for (first, last, _), value in overlays:
                piece[max(first - start, 0) : last - start] = value
            if has_gaps:
                piece = piece.where(region.holds(torch.arange(start, stop, device=device), 1), gaps[: stop - start])
            yield self.start + start, words[self.start + start : self.start + stop], piece

    def changes(self) -> Changes:
        """The first ones. It waits for the device."""
        found, room = [np.zeros((3, 0), np.int64)], _MAX_CHANGES
        is_read_whole = not self.is_lazy or self.drawn.layout.storage_size <= _MAX_READ_BACK
        for start, piece, right in self.pieces(all_of_them=is_read_whole):
            if room and not torch.equal(piece, right):
                at = (piece != right).nonzero()[:room, 0]
                found.append(torch.stack([at + start, right[at].long(), piece[at].long()]).cpu().numpy())
                room -= len(at)
        positions, before, after = np.concatenate(found, 1)
        return Changes(positions, before.astype(self.values.dtype), after.astype(self.values.dtype))


def place_filled(label: str, drawn: Tensor, fill: Fill, allocator: Allocator, poison: Poison) -> FilledBuffer:
    layout, itemsize, values = drawn.layout, DTYPES[drawn.dtype].itemsize, bits(distinct_values(drawn))
    size = layout.storage_size * itemsize
    front, back = redzone_bytes(size, FRESH_ALIGNMENT, guard_page=False)
    is_dense = layout.offset < PERIOD and not Region.of_view(0, layout, 1, label).axes
    lazy = allocator.allocate_lazily(front + size + back, front, values[:PERIOD].view(np.uint8)) if is_dense else None
    raw = allocator.allocate(front + size + back) if lazy is None else lazy
    tensor = view_of(raw, slice(front, front + size), getattr(torch, drawn.dtype), layout)
    buffer = FilledBuffer(label, drawn, tensor, raw, front // itemsize, fill, poison, lazy is not None, values)
    for _, piece, contents in buffer.pieces(all_of_them=lazy is None):
        piece.copy_(contents)
    return buffer


def spread(tensor: Tensor, fill: Fill, values: Array, device: torch.device) -> torch.Tensor:
    """A contiguous copy of the tensor. `values` stand for its `distinct_values`, and may have another dtype."""
    layout, table = tensor.layout, _words(values, device)
    size = layout.storage_size
    count = min(size, PERIOD)
    storage = table[:count].repeat(-(-size // PERIOD))[:size]
    for (start, stop, _), value in zip(fill.overlays, table[count:], strict=True):
        storage[start:stop] = value
    view = storage.as_strided(layout.shape, layout.strides, layout.offset)
    return view.contiguous().view(to_torch(values).dtype)


def gathered(tensor: Tensor, fill: Fill, values: Array, axis: int, indices: Array) -> torch.Tensor:
    """As `spread`, on the host, and with only these indices along an axis."""
    layout = tensor.layout
    first = replace(layout, shape=(*layout.shape[:axis], 1, *layout.shape[axis + 1 :])).positions()
    positions = first + (indices * layout.strides[axis]).reshape(-1, *[1] * (first.ndim - axis - 1))
    places = positions % PERIOD
    for place, (start, stop, _) in enumerate(fill.overlays, min(layout.storage_size, PERIOD)):
        places[(positions >= start) & (positions < stop)] = place
    return to_torch(np.ascontiguousarray(values[places]))
