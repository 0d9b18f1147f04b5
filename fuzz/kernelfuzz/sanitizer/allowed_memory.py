"""Tracks which memory a kernel may touch, on either backend.

It may touch an input's elements, and the whole storage of any other tensor, since a slice cannot be told from a
sub-view that stands in for a base pointer. An address that is computed from a pointer argument must stay in that
argument's tensor, unless it lands in an exposed tensor: one whose `data_ptr()` the op has asked for.
"""

import contextlib
import functools
import gc
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from kernelfuzz.model.result.access import Pointer
from kernelfuzz.model.result.region import Region
from kernelfuzz.util.stack_frames import is_launcher

#: A position among a kernel's arguments, then among the items of nested tuples.
Path = tuple[int, ...]
_Storages = dict[int, weakref.ref[torch.UntypedStorage]]

_tensor_address, _storage_address = torch.Tensor.data_ptr, torch.UntypedStorage.data_ptr
_NOWHERE = Region.whole(0, 0)


def parameters(types: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """The arguments that are not constants, with tuples flattened."""
    for index, kind in enumerate(types):
        if isinstance(kind, tuple):
            yield from parameters(kind, (*path, index))
        elif kind != "constexpr":
            yield (*path, index), kind


def pointer_parameters(signature: dict[str, Any]) -> dict[Path, str]:
    """The names of the pointers and tensor descriptors."""
    names = list(signature)
    return {
        path: names[path[0]] + "".join(f"[{index}]" for index in path[1:])
        for path, kind in parameters(signature.values())
        if kind.startswith(("*", "tensordesc"))
    }


class AllowedMemory:
    """The tensors that kernels may touch. There is one per executor.

    It keeps no tensor alive, so the address of one that was freed is out of bounds.
    """

    def __init__(self) -> None:
        #: Gets a storage before the op learns its address.
        self.align: Callable[[torch.UntypedStorage], None] = lambda storage: None
        #: By the address of their storage, which only the views of a fused buffer share.
        self._inputs: dict[int, list[Region]] = {}
        self._launched: _Storages = {}
        self._exposed: _Storages = {}
        self._exposures = 0

    def reset(self, inputs: list[Region]) -> None:
        self._inputs = {}
        self.admit(inputs)
        self._launched, self._exposed = _alive(self._launched), _alive(self._exposed)

    def admit(self, inputs: list[Region]) -> None:
        for region in (region for region in inputs if region.high > region.low):
            self._inputs.setdefault(region.low, []).append(region)

    def expose(self, storage: torch.UntypedStorage) -> None:
        self._exposed[id(storage)] = weakref.ref(storage)
        self._exposures += 1

    def fingerprint(self, names: dict[Path, str], arguments: Sequence[Any]) -> tuple[object, ...] | None:
        """A cheap key that is equal for launches with equal `pointers` and `exposed`.

        None unless every pointer argument is a plain tensor.
        """
        key: tuple[object, ...] = (self._exposures,)
        for path in names:
            if len(path) > 1 or not isinstance(given := arguments[path[0]], torch.Tensor):
                return None
            storage = given.untyped_storage()
            key += (_tensor_address(given), weakref.ref(storage), storage.nbytes(), given.shape)
        return key

    def pointers(self, names: dict[Path, str], arguments: Sequence[Any]) -> list[Pointer] | None:
        """A launch's pointers, in the order of `names`. None if one points to memory that belongs to no tensor."""
        pointers = []
        for path, name in names.items():
            given = arguments
            for index in path:
                given = given[index]
            while not isinstance(given, torch.Tensor) and hasattr(given, "base"):  # A descriptor, or `reinterpret`.
                given = given.base
            if isinstance(given, torch.Tensor):
                storage = given.untyped_storage()
                self._launched[id(storage)] = weakref.ref(storage)
                pointers.append(Pointer(name, _tensor_address(given), given.element_size(), self._region_of(given)))
            elif pointer := self._look_up(name, given):
                pointers.append(pointer)
            else:
                return None
        return pointers

    def exposed(self) -> list[Region]:
        """The regions that any address may land in, whichever argument it comes from."""
        return self._regions(self._exposed) if self._exposed else []

    def everything(self) -> list[Region]:
        """The regions that an address of unknown provenance may land in."""
        inputs = itertools.chain(*self._inputs.values())
        return list(dict.fromkeys([*inputs, *self._regions(self._launched | self._exposed)]))

    def keeps_any(self, addresses: set[int]) -> bool:
        """Whether a storage at one of `addresses` is still alive and is not an input.

        Compiling leaves reference cycles that hold a launch's tensors, so garbage is collected before saying yes.
        """

        def is_any_alive() -> bool:
            return any(region.low in addresses and region.label is None for region in self.everything())

        if not is_any_alive():
            return False
        gc.collect()
        return is_any_alive()

    def _look_up(self, name: str, given: Any) -> Pointer | None:
        """The pointer for a bare address, or for a library's own kind of buffer."""
        address = given if isinstance(given, int) else given.data_ptr()
        owners = (region for region in self.everything() if region.low <= address < region.high)
        if (region := next(owners, None) if address else _NOWHERE) is None:
            return None
        return Pointer(name, address, getattr(getattr(given, "dtype", None), "itemsize", 1), region)

    def _region_of(self, tensor: torch.Tensor) -> Region:
        """In a fused buffer it is the view that the tensor lies in. One that spans several may reach all of them."""
        regions = self._regions_in(storage := tensor.untyped_storage())
        if len(regions) == 1:
            return regions[0]
        first, itemsize = _tensor_address(tensor), tensor.element_size()
        last = first + itemsize * sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        within = (region for region in regions if region.holds(first, 1) and region.holds(last, 1))
        return next(within, Region.whole(regions[0].low, storage.nbytes()))

    def _regions_in(self, storage: torch.UntypedStorage) -> list[Region]:
        low = _storage_address(storage)
        return self._inputs.get(low) or [Region.whole(low, storage.nbytes())]

    def _regions(self, storages: _Storages) -> list[Region]:
        alive = (storage for ref in storages.values() if (storage := ref()) is not None)
        return [region for storage in alive for region in self._regions_in(storage)]


def _alive(storages: _Storages) -> _Storages:
    return {key: ref for key, ref in storages.items() if ref() is not None}


def nearest(address: int, pointers: list[Pointer], regions: list[Region]) -> Pointer:
    """The argument that is nearest to `address`, unless a tensor in `regions` is nearer."""
    others = (
        Pointer(region.label or "a tensor reached by its address", region.first, region.itemsize, region)
        for region in regions
    )
    candidates = [*pointers, *others] or [Pointer("every tensor", 0, 1, _NOWHERE)]
    return min(candidates, key=lambda pointer: pointer.region.distance(address))


def watch_addresses() -> AllowedMemory:
    """Patches `data_ptr` to see which tensors the op exposes.

    Call it before importing the op, which may build a table of addresses at import.
    """
    allowed_memory = AllowedMemory()

    def watched(address_of: Callable[[Any], int], storage_of: Callable[[Any], Any]) -> Callable[[Any], int]:
        @functools.wraps(address_of)
        def data_ptr(owner: Any) -> int:
            if is_dynamo_compiling():
                return address_of(owner)
            caller = sys._getframe(1).f_code
            if not is_launcher(caller.co_filename, caller.co_name):
                # Not every kind of tensor has a storage, and not every storage has data.
                with contextlib.suppress(RuntimeError):
                    _storage_address(storage := storage_of(owner))
                    allowed_memory.expose(storage)
                    allowed_memory.align(storage)
            return address_of(owner)

        return data_ptr

    for owner, storage_of in ((torch.Tensor, torch.Tensor.untyped_storage), (torch.UntypedStorage, lambda it: it)):
        for name in {"data_ptr", "const_data_ptr"} & {*dir(owner)}:
            setattr(owner, name, watched(getattr(owner, name), storage_of))
    return allowed_memory
