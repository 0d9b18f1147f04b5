"""What a check inside a kernel saw, on either device."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.region import Region

Verb = Literal["load", "store", "atomic"]

#: An offset that wrapped around in 32 bits misses by a multiple of this many bytes, however it was scaled afterwards.
_WRAP = 1 << 32
#: Any address is a multiple of that away from some element of a huge dense tensor. One within this many bytes of it is
#: taken for an ordinary overrun.
_NEAR_MISS = 1 << 24


class Pointer(NamedTuple):
    """A kernel's argument, or a tensor that it may reach by its address."""

    name: str
    address: int
    itemsize: int
    region: Region


@dataclass(frozen=True)
class AccessSite:
    """One program's access."""

    kernel: str
    program: tuple[int, ...]
    verb: Verb
    site: str | None
    text: str


@dataclass(frozen=True)
class OutOfBounds:
    access_site: AccessSite
    address: int
    #: The argument that the address was computed from or, if that is not known, the nearest tensor.
    pointer: Pointer
    #: More about the cause, where the device can tell.
    notes: tuple[str, ...] = ()

    @property
    def meant(self) -> int | None:
        """The element that the kernel would have reached if its offset had not wrapped around."""
        region, itemsize = self.pointer.region, self.pointer.itemsize
        if region.distance(self.address) < _NEAR_MISS and region.run >= _WRAP // 2:
            return None
        candidates = range(region.low + (self.address - region.low) % _WRAP, region.high, _WRAP)
        distant = (address for address in candidates if abs(address - self.pointer.address) >= _WRAP // 2)
        elements = [address for address in distant if region.holds(address, 1)]
        # Most offsets count elements, so prefer a candidate that is off by a multiple of 2^32 elements.
        return min(elements, key=lambda address: (address - self.address) % (_WRAP * itemsize) > 0, default=None)

    @property
    def kind(self) -> Kind:
        if self.meant is not None:
            return Kind.OFFSET_OVERFLOW
        return Kind.OUT_OF_BOUNDS_READ if self.access_site.verb == "load" else Kind.OUT_OF_BOUNDS_WRITE


@dataclass(frozen=True)
class Race:
    """Two accesses to one address that nothing orders, and whose outcome depends on their order."""

    write: AccessSite
    other: AccessSite
    address: int
    pointer: Pointer
    #: Whether it is a plain load of what others update atomically. Correct kernels do that, as in a running maximum.
    is_peek: bool
