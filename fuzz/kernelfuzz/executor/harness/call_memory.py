"""Gives one call's inputs and allocations their red zones, and reads back what the checks need of them."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from kernelfuzz.backends.base import Backend
from kernelfuzz.checks.evidence import Memory
from kernelfuzz.model.case.dtypes import DTYPES
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.case.tensor import Tensor, as_placed
from kernelfuzz.model.result.region import Region
from kernelfuzz.sanitizer.filled_buffers import FilledBuffer, place_filled
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.sanitizer.redzones import (
    Allocation,
    InputBuffer,
    PlacedInput,
    copy_between_redzones,
    place_inputs,
    to_numpy,
    verify_placement,
)
from kernelfuzz.util.stack_frames import outward, place_of, user_site

#: Buffers with red zones stay alive until the case ends, which costs memory. Past these limits, what a call allocates
#: gets neither red zones nor poison. A large case may hold a share of its own memory, and any that is lazy.
_MAX_ALLOCATIONS, _MAX_REDZONED_BYTES, _REDZONED_SHARE = 256, 1 << 27, 0.3


@dataclass
class CallMemory:
    backend: Backend
    poison: Poison
    guard_page: bool
    #: The bytes that a large case may take. 0 for a small one.
    large_bytes: int
    #: False in a widened call, where a tensor that is moved would leave its shadow behind.
    moves_values: bool = True
    allocated: list[Allocation] = field(default_factory=list)

    def place(self, tensors: Mapping[str, Tensor]) -> dict[str, PlacedInput]:
        placed: dict[str, PlacedInput] = {}
        for label, tensor in tensors.items():
            if isinstance(tensor.data, Fill):
                placed[label] = place_filled(label, tensor, tensor.data, self.backend, self.poison)
            elif label not in placed:
                views = {at: each for at, each in tensors.items() if tensor.storage and each.storage == tensor.storage}
                views = views or {label: as_placed(tensor)}
                buffers = place_inputs(views, self.backend, self.poison, guard_page=self.guard_page)
                placed |= {buffer.label: buffer for buffer in buffers}
            verify_placement(placed[label], self.backend.device)
        return placed

    def add_redzones(self, tensor: torch.Tensor, uninitialised: bool) -> None:
        """Moves a tensor that the op has just allocated."""
        dtype = str(tensor.dtype).removeprefix("torch.")
        if tensor.device != self.backend.device or dtype not in DTYPES or tensor.numel() == 0:
            return
        if not (uninitialised or self.moves_values):
            return
        in_use = sum(len(each.raw) for each in self.allocated if not each.is_lazy) + tensor.untyped_storage().nbytes()
        fits = in_use <= max(_MAX_REDZONED_BYTES, _REDZONED_SHARE * self.large_bytes)
        is_lazy = self.large_bytes and uninitialised and not self.backend.runs_binaries
        if len(self.allocated) < _MAX_ALLOCATIONS and (fits or (is_lazy and tensor.nbytes > _MAX_REDZONED_BYTES)):
            tensor.data = self._copied(tensor, is_poisoned=uninitialised)

    def substitute(self, meta: torch.Tensor, uninitialised: bool) -> torch.Tensor:
        """A lazily filled tensor in place of one that memory cannot hold."""
        return self._copied(meta, is_poisoned=uninitialised).requires_grad_(meta.requires_grad)

    def _copied(self, tensor: torch.Tensor, *, is_poisoned: bool) -> torch.Tensor:
        site, dtype = user_site(map(place_of, outward(sys._getframe()))), str(tensor.dtype).removeprefix("torch.")
        fill = self.poison.fresh_byte(dtype, site) if is_poisoned else 0 if tensor.is_meta else None
        redzone_byte = self.poison.redzone_byte(len(self.allocated))
        made, copy = copy_between_redzones(tensor, site, self.backend, redzone_byte, fill, guard_page=self.guard_page)
        self.allocated.append(made)
        return copy

    def read_back(self, inputs: list[PlacedInput]) -> list[Memory]:
        made = (
            self._excerpt(each) if self.large_bytes or each.is_lazy else self._allocation(each)
            for each in self.allocated
        )
        return [*map(self._input, inputs), *made]

    def _input(self, buffer: PlacedInput) -> Memory:
        head = buffer.label, None, buffer.drawn.dtype, buffer.drawn.layout, buffer.start
        if isinstance(buffer, InputBuffer):
            after = buffer.download(self.backend)
            return Memory(*head, buffer.owned, buffer.before, after, buffer.held, neighbours=buffer.neighbours)
        assert isinstance(buffer, FilledBuffer)
        held, before, after = buffer.changes()
        owned = np.flatnonzero(Region.of_view(buffer.start, buffer.drawn.layout, 1, "").holds(held, 1))
        return Memory(*head, owned, before, after, held, is_excerpt=True)

    def _allocation(self, made: Allocation) -> Memory:
        itemsize = DTYPES[made.dtype].itemsize
        after = self.backend.fetch(made.raw).view(f"u{itemsize}")
        before = np.full(after.nbytes, made.redzone_byte, np.uint8).view(after.dtype)
        owned = slice(made.span.start // itemsize, made.span.stop // itemsize)
        return Memory(None, made.site, made.dtype, made.layout, owned.start, owned, before, after, fill=made.fill)

    def _excerpt(self, made: Allocation) -> Memory:
        """Only its red zones, and those only if they have changed."""
        itemsize, span = DTYPES[made.dtype].itemsize, made.span
        zones = torch.cat([made.raw[: span.start], made.raw[span.stop :]])
        after = to_numpy(zones if (zones != made.redzone_byte).any() else zones[:0]).view(f"u{itemsize}")
        before = np.full(after.nbytes, made.redzone_byte, np.uint8).view(after.dtype)
        start, held = span.start // itemsize, np.arange(len(after))
        held[start:] += (span.stop - span.start) // itemsize
        return Memory(
            None, made.site, made.dtype, made.layout, start, slice(0, 0), before, after, held, made.fill, True
        )
