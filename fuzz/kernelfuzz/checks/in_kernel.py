"""Turns what the checks inside a kernel saw, an out-of-bounds access or a race, into a Failure."""

import numpy as np

from kernelfuzz.checks.evidence import index_text, storage_map
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.result.access import AccessSite, OutOfBounds, Pointer, Race
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.maps import StorageMap
from kernelfuzz.model.result.verdict import Failure


def out_of_bounds_failure(oob: OutOfBounds) -> Failure:
    access_site, pointer = oob.access_site, oob.pointer
    where = f"{_by(access_site)}: {_offset(pointer, oob.address)} is {_outside(pointer, oob.address)}"
    title, more = f"{access_site.verb} outside {pointer.name}", oob.notes
    if (meant := oob.meant) is not None:
        title = f"an offset into {pointer.name} wraps around in 32 bits"
        more = (f"it should be {_offset(pointer, meant)}; cast the index to tl.int64 before it is multiplied", *more)
    storage = _storage(pointer, oob.address)
    return Failure(
        oob.kind, title, (*_source(access_site), where, *more), access_site.site, f"{access_site.site}", storage=storage
    )


def race_failure(race: Race) -> Failure:
    write, other = race.write, race.other
    details = (
        *_source(write),
        f"{_by(write)}: {write.verb} to {_offset(race.pointer, race.address)}",
        f"program {other.program}: {other.verb} of the same address at {other.site}",
        *(f"  {text}" for text in _source(other) if other.site != write.site),
        "no atomic or lock orders the two",
    )
    title, storage = f"programs race for {race.pointer.name}", _storage(race.pointer, race.address)
    return Failure(Kind.RACE, title, details, write.site, f"{write.site}", storage=storage)


def _storage(pointer: Pointer, address: int) -> StorageMap:
    region = pointer.region
    itemsize = region.itemsize if region.layout else pointer.itemsize
    layout = region.layout or Layout.contiguous((region.run // itemsize,))
    return storage_map(region.label or pointer.name, layout, [(address - region.low) // itemsize])


def _source(access_site: AccessSite) -> tuple[str, ...]:
    return (access_site.text,) if access_site.text else ()


def _by(access_site: AccessSite) -> str:
    return f"{access_site.kernel}, program {access_site.program}"


def _offset(pointer: Pointer, address: int) -> str:
    elements = (address - pointer.address) // pointer.itemsize
    return f"{pointer.name} {'-' if elements < 0 else '+'} {abs(elements)}"


def _outside(pointer: Pointer, address: int) -> str:
    region = pointer.region
    if not region.run:
        return "in a tensor that is empty"
    if region.layout is None:
        index, size = (address - region.low) // pointer.itemsize, region.run // pointer.itemsize
        side = f"{-index} element(s) before" if index < 0 else f"{max(index - size + 1, 1)} element(s) past"
        return f"{side} the {size} of its storage"
    index, layout = (address - region.low) // region.itemsize, region.layout
    nearest, position = layout.nearest(index)
    distance = index - position
    gap = ", in a gap of the view" if layout.offset < index < layout.storage_size - 1 else ""
    element = f"{region.label}{index_text(np.array(nearest))}"
    return f"{abs(distance)} element(s) {'before' if distance < 0 else 'past'} {element}{gap}"
