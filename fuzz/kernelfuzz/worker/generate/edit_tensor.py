"""Gives a drawn tensor other layouts and values, as far as its Freedom allows."""

import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.case.layout import Layout, Shape, nonzero_numel, row_major
from kernelfuzz.model.case.tensor import values_of
from kernelfuzz.strategies.drawn import DrawnTensor
from kernelfuzz.strategies.layouts import SELF_OVERLAPPING, arrange
from kernelfuzz.strategies.values import Domain

#: For each layout transform, codes for `arrange` that apply it to different axes and by different amounts.
_TRANSFORM_CODES = {
    "stepped": (0, 3, 6, 2),
    "padded": (0, 4, 6, 18),
    "permuted": (0, 1),
    "broadcast": (0, 1),
    "overlapping": (0,),
    "unit-strides": (0, 1, 7),
}
#: Storage offsets in elements. Powers of two give the pointer each alignment in turn.
_OFFSETS = (0, 1, 2, 4, 8, 16)
#: Rows are padded to multiples of these. An alignment bug passes only on aligned rows, so no other experiment can show
#: that alignment is its trigger.
_PITCHES = (8, 16, 32, 64, 128)


def _with_values(tensor: DrawnTensor, values: Array) -> DrawnTensor:
    return replace(tensor, data=tensor.layout.as_stored(values).tobytes())


def _moved(tensor: DrawnTensor, layout: Layout) -> DrawnTensor:
    """The tensor in another layout. A recipe stays as it is, so the view gets other values of the same sort."""
    moved = replace(tensor, layout=layout)
    return _with_values(moved, values_of(tensor)) if isinstance(tensor.data, bytes) else moved


def other_strides(tensor: DrawnTensor, *, is_written: bool) -> Iterator[DrawnTensor]:
    """The tensor in each other layout that it may have, the contiguous one first."""
    allowed, offset = tensor.freedom.layouts, tensor.layout.offset
    names = [name for name in _TRANSFORM_CODES if name in allowed and not (is_written and name in SELF_OVERLAPPING)]
    transforms = [
        {name: _TRANSFORM_CODES[name][turn]}
        for turn in range(4)
        for name in names
        if turn < len(_TRANSFORM_CODES[name])
    ]
    plain = Layout.contiguous(tensor.shape)
    aligned = _aligned_rows(tensor.shape) if "padded" in allowed else ()
    for layout in dict.fromkeys([plain, *(arrange(tensor.shape, transform) for transform in transforms), *aligned]):
        is_allowed = layout != plain or "contiguous" in allowed or (offset and "offset" in allowed)
        if is_allowed and layout.strides != tensor.layout.strides:
            moved = _moved(tensor, replace(layout, offset=offset))
            if tensor.freedom.domain or moved.data == tensor.data:
                yield moved


def _aligned_rows(shape: Shape) -> Iterator[Layout]:
    for pitch in _PITCHES if nonzero_numel(shape[:-1]) > 1 else ():
        yield Layout(shape, row_major((*shape[:-1], (shape[-1] // pitch + 1) * pitch)))


def other_offsets(tensor: DrawnTensor) -> Iterator[DrawnTensor]:
    allowed = tensor.freedom.layouts
    for offset in _OFFSETS if "offset" in allowed else ():
        layout = replace(tensor.layout, offset=offset)
        if layout != tensor.layout and (layout != Layout.contiguous(tensor.shape) or "contiguous" in allowed):
            yield replace(tensor, layout=layout)


def _ordinary(domain: Domain, tensor: DrawnTensor, label: str) -> Array:
    """Values that are distinct, of both signs, and neither large nor near zero."""
    rng, count = np.random.default_rng(zlib.crc32(label.encode(errors="replace"))), tensor.layout.size
    steps = rng.permutation(count) + 1.0
    sizes = 0.5 + 2.3 * steps / (count + 1) if domain.is_float else steps % 100 + 1
    if domain.is_float and domain.low < 0 < domain.high:  # Spread evenly over a narrow range, one would be zero.
        sizes = sizes * min(1, -domain.low / 2.8, domain.high / 2.8)
    values = domain.simplest + sizes * np.where(np.arange(count) % 2, -1, 1)
    if domain.simplest in (domain.low, domain.high):
        values = domain.simplest + sizes * (1 if domain.simplest == domain.low else -1)
    if ((values < domain.low) | (values > domain.high)).any():
        share = steps / (count + 1)
        values = domain.low * (1 - share) + domain.high * share
    return np.asarray(values.reshape(tensor.shape))


def with_ordinary_values(tensor: DrawnTensor, label: str) -> DrawnTensor:
    domain = tensor.freedom.domain
    return _with_values(tensor, domain.clip(_ordinary(domain, tensor, label))) if domain else tensor


def _fitted(domain: Domain, wide: Array) -> Array:
    """The values clipped to the domain, in its dtype. NaN and infinity stay if the domain has them."""
    values = domain.clip(np.nan_to_num(wide, nan=1, posinf=1, neginf=-1))
    for extra in domain.extras:
        values[np.isnan(wide) if np.isnan(extra) else wide == extra] = extra
    return values


def other_values(tensor: DrawnTensor, label: str, *, is_ordinary: bool) -> Iterator[DrawnTensor]:
    """The tensor with other values. `is_ordinary` says that the case fails with ordinary ones in it.

    Bland values, such as all ones, hide most bugs. So they are tried only where ordinary ones pass.
    """
    if (domain := tensor.freedom.domain) is None:
        return
    own, usual = values_of(tensor).astype(np.float64), _ordinary(domain, tensor, label)
    options = [np.abs(usual), -np.abs(usual), usual * max(abs(domain.low), abs(domain.high)) / 128]
    if not is_ordinary:
        finite, level = (
            np.where(np.isfinite(own), own, 1),
            np.abs(np.nan_to_num(own, posinf=0, neginf=0)).max(initial=0),
        )
        scaled = [own * factor for factor in (0.5, 2, 0.25, 1 / 16, 16, 1 / 256)]
        hidden = [np.where(np.isfinite(own) & (own != 0), usual, own), np.where(own == 0, usual, own)]
        options = [finite, usual, np.abs(own), -np.abs(own), *scaled, *hidden, *options, usual * level, own * 0 + 1]
        options.append(np.rint(own))
    for wide in options:
        with np.errstate(over="ignore"):
            changed = _with_values(tensor, _fitted(domain, np.asarray(wide)))
        if changed.data != tensor.data:
            yield changed


def blank_values(tensor: DrawnTensor) -> Iterator[DrawnTensor]:
    """The tensor as all zeros, as a constant, and constant along each of its last two axes: each less blank."""
    if (domain := tensor.freedom.domain) is None or not tensor.layout.size:
        return
    own = values_of(tensor)
    yield _with_values(tensor, domain.clip(np.zeros(own.shape)))
    parts = [own.flat[-1], *(own.take([-1], axis) for axis in (-1, -2) if own.ndim > 1)]
    yield from (_with_values(tensor, np.broadcast_to(part, own.shape)) for part in parts)


def without_overlap(tensor: DrawnTensor) -> DrawnTensor:
    """The tensor with contiguous strides, if it may have them and some of its elements share an address."""
    if "contiguous" in tensor.freedom.layouts and tensor.layout.overlaps():
        return _moved(tensor, replace(tensor.layout, strides=row_major(tensor.shape)))
    return tensor


def resembling(tensor: DrawnTensor, like: DrawnTensor) -> DrawnTensor:
    """The tensor with a layout like that of `like`, as far as its Freedom allows. `like` may have another shape."""
    layout, allowed = tensor.layout, tensor.freedom.layouts
    if allowed and allowed == like.freedom.layouts:
        if like.shape == tensor.shape:
            layout = like.layout
        elif "contiguous" in allowed:
            wanted = like.layout.transforms() - {"offset"}
            transforms = {name: 0 for name in wanted if name in allowed}
            if not (wanted and wanted <= layout.transforms()):
                layout = arrange(tensor.shape, transforms)
            layout = replace(layout, offset=like.layout.offset)
    moved = _moved(tensor, layout)
    return moved if tensor.freedom.domain or moved.data == tensor.data else tensor


def with_values_like(tensor: DrawnTensor, like: DrawnTensor) -> DrawnTensor:
    """The tensor with the values of `like`, cut or repeated along each axis."""
    if (domain := tensor.freedom.domain) is None or not (like.layout.size and isinstance(like.data, bytes)):
        return tensor
    rank, values = len(tensor.shape), values_of(like)
    values = values.reshape((1,) * (rank - values.ndim) + values.shape)[(0,) * (values.ndim - rank)]
    for axis, size in enumerate(tensor.shape):
        values = np.take(values, np.arange(size), axis, mode="wrap")
    values = np.asarray(values)
    is_kept = domain == like.freedom.domain
    return _with_values(tensor, values if is_kept else _fitted(domain, values.astype(np.float64)))
