"""Draws layouts as independent transforms of a contiguous tensor.

Each transform is one small number (its code), whatever the rank, and names axes by their position among those longer
than 1. So when the shrinker drops or shortens the axes that do not matter, a transform stays on one that does.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from itertools import islice, permutations
from typing import NamedTuple

from hypothesis import strategies as st

from kernelfuzz.model.case.layout import Layout, Shape, row_major
from kernelfuzz.model.errors import DeclarationError, choose_from
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.byte_choices import BYTE_VALUES, integer_class, least_byte, sometimes
from kernelfuzz.strategies.hypothesis.provider import Group
from kernelfuzz.strategies.scope import Scope

#: Each transform's chance. Those that only matter for some shapes come up more often.
_CHANCES = {
    "offset": 0.3,
    "padded": 0.3,
    "stepped": 0.25,
    "permuted": 0.35,
    "broadcast": 0.12,
    "overlapping": 0.1,
    "unit-strides": 0.25,
    "far": 0.06,
}
#: The thresholds of `sometimes`. Calling it for each transform of each attempt slows a sibling's draw by up to a tenth.
_LEAST = {name: least_byte(chance) for name, chance in _CHANCES.items()}
LAYOUTS = ("contiguous", *_CHANCES)
SELF_OVERLAPPING = ("broadcast", "overlapping")
#: The chance that a tensor's transforms are applied at all. The rest stay contiguous, the layout of most real calls.
_TRANSFORMED = 0.85

#: Storage offsets, in elements. Some are unaligned for any vector load, and some are aligned to 16 bytes or more.
_OFFSETS = (1, 2, 3, 4, 5, 7, 8, 16, 17, 64)
#: Strides for an axis of size 1, which a correct kernel ignores: 0, small ones, multiples of 16, and large ones.
_UNIT_STRIDES = (2, 0, 3, 16, 7, 64, 1000)
#: The lengths that a far axis may have. With a stride below 2^31, three rows are the fewest that reach 2^31. Each row
#: costs a page of memory, so an axis longer than `_FEW_ROWS` is made far only a third as often.
_FAR_ROWS, _FEW_ROWS = range(3, 8193), 512

#: The layouts of a server's index tensors, which are slices of buffers that it keeps.
SLICES = ("contiguous", "offset", "padded")

#: The code of each transform that applies, by its name.
Transforms = Mapping[str, int]


def parse_layouts(layouts: str | Iterable[str] | None) -> tuple[str, ...]:
    names = LAYOUTS if layouts is None else (layouts,) if isinstance(layouts, str) else tuple(layouts)
    if not names:
        raise DeclarationError(f"layouts={layouts!r} allows no tensor. Choose from: {', '.join(LAYOUTS)}.")
    for name in names:
        if name not in LAYOUTS:
            raise DeclarationError(f"layouts: {name!r} is not a layout. {choose_from(str(name), LAYOUTS)}")
    return names


class DrawnTransforms(NamedTuple):
    transforms: Transforms
    #: The choices behind them, if a worker made any, and the transforms that other such choices would have given.
    group: Group | None
    transforms_of: Callable[..., Transforms]


def draw_transforms(
    draw: st.DrawFn, scope: Scope, shape: Shape, layouts: tuple[str, ...], itemsize: int = 1
) -> DrawnTransforms:
    """Draws a tensor's transforms. Without "contiguous" in `layouts`, at least one takes effect if the shape allows."""
    allowed = [
        name for name in _CHANCES if name in layouts and not (name == "far" and Kind.OFFSET_OVERFLOW in scope.skip)
    ]
    if not allowed:
        return DrawnTransforms({}, None, dict)

    def transforms_of(first: int, *rest: int) -> Transforms:
        transformed = sometimes(first, _TRANSFORMED) is not None and not scope.plain
        choices = dict(zip(allowed, rest, strict=True))
        transforms = {
            name: byte - _LEAST[name] for name, byte in choices.items() if transformed and byte >= _LEAST[name]
        }
        if "contiguous" in layouts:
            return transforms
        options = [transforms, *({name: byte} for name, byte in choices.items())]
        return next((option for option in options if arrange(shape, option) != Layout.contiguous(shape)), {})

    def classify(*choices: int) -> tuple[object, Layout | None]:
        layout_class, layout = _classified(shape, tuple(transforms_of(*choices).items()), itemsize)
        return layout_class, None if scope.plain and "contiguous" in layouts else layout

    # Every byte is drawn even if unused: a change to one must not shift the choices that follow.
    choices = scope.choose(draw, "transforms", (BYTE_VALUES,) * (1 + len(allowed)), classify)
    return DrawnTransforms(transforms_of(*choices), scope.latest.get("transforms"), transforms_of)


@lru_cache(maxsize=256)
def _classified(shape: Shape, transforms: tuple[tuple[str, int], ...], itemsize: int) -> tuple[object, Layout]:
    """The properties of a layout that are likely to select a kernel's variant, and the layout."""
    layout = arrange(shape, dict(transforms))
    is_aligned, is_plain = layout.offset * itemsize % 16 == 0, layout.strides == row_major(shape)
    return (is_aligned, is_plain, layout.is_far, *map(integer_class, layout.strides)), layout


def may_overlap(transforms: Transforms) -> bool:
    return any(name in transforms for name in SELF_OVERLAPPING)


def arrange(shape: Shape, transforms: Transforms) -> Layout:
    """Builds the layout that `transforms` give a tensor of `shape`."""
    if not transforms:
        return Layout.contiguous(shape)
    long_axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
    order = _memory_order(shape, transforms.get("permuted"))
    steps = _steps(long_axes, transforms.get("stepped"))
    repeated = _some(long_axes, transforms.get("broadcast"))
    far = _far_axis(shape, order, repeated, transforms["far"]) if "far" in transforms else None
    if far is not None:
        order.sort(key=lambda axis: axis != far)
    strides = [0] * len(shape)
    stride = 1
    for depth, axis in enumerate(reversed(order)):
        if axis not in repeated:
            strides[axis] = stride * steps.get(axis, 1)
            stride = strides[axis] * max(shape[axis], 1)
        if "padded" in transforms:
            stride = _padded(stride, depth, len(shape), transforms["padded"])
    if (code := transforms.get("overlapping")) is not None:
        _overlap(shape, strides, code)
    if far is not None:
        strides[far] = _far_stride(shape[far], transforms["far"])
    if (code := transforms.get("unit-strides")) is not None:
        unit_axes = [axis for axis in reversed(range(len(shape))) if shape[axis] == 1]
        for axis in _some(unit_axes, code // len(_UNIT_STRIDES)):
            wanted = _UNIT_STRIDES[code % len(_UNIT_STRIDES)]
            strides[axis] = wanted + (wanted == strides[axis])
    offset = _OFFSETS[transforms["offset"] % len(_OFFSETS)] if "offset" in transforms else 0
    return Layout(shape, tuple(strides), offset)


def _some(axes: list[int], code: int | None) -> list[int]:
    """A non-empty subset: one axis mostly, two or all now and then."""
    if code is None or not axes:
        return []
    turn, first = divmod(code, len(axes))
    count = (1, 1, 2, 1, len(axes))[turn % 5]
    return (axes[first:] + axes[:first])[:count]


def _steps(long_axes: list[int], code: int | None) -> dict[int, int]:
    if code is None:
        return {}
    return dict.fromkeys(_some(long_axes, code // 3)[:3], (2, 2, 3)[code % 3])


def _memory_order(shape: Shape, code: int | None) -> list[int]:
    """The axes from outermost to innermost."""
    axes = list(range(len(shape)))
    if code is None or len(axes) < 2:
        return axes
    variant, style = divmod(code, 5)
    if style == 0:
        return axes[::-1]  # column-major
    if style == 1:
        return [*axes[:-2], axes[-1], axes[-2]]  # transposed matrices
    if style == 2 and len(axes) > 2:
        return [axes[0], *axes[2:], axes[1]]  # channels-last
    others = _other_orders(len(axes))
    return list(others[(variant * 2 + style) * 37 % len(others)])


@cache
def _other_orders(rank: int) -> list[tuple[int, ...]]:
    return list(islice(permutations(range(rank)), 1, 720))


def _padded(stride: int, depth: int, rank: int, code: int) -> int:
    """The stride of the next axis out, if the axis at `depth` is a slice of a wider one."""
    if rank < 2:
        return stride
    place, amount = divmod(code, 6)
    if depth != (0 if place % 2 == 0 else (place // 2 + 1) % (rank - 1)):
        return stride
    # A few elements more, up to the next multiple that an allocator would choose, or one of two halves.
    return (stride + 1, stride + 2, stride + 5, (stride // 8 + 1) * 8, (stride // 16 + 1) * 16, stride * 2)[amount]


def _far_axis(shape: Shape, order: list[int], repeated: list[int], code: int) -> int | None:
    """As under `padded`, the innermost of several axes keeps its stride."""
    axes = [axis for axis in order[:-1] or order if shape[axis] in _FAR_ROWS and axis not in repeated]
    if not (axes := [axis for axis in axes if shape[axis] <= _FEW_ROWS or code % 3 == 0]):
        return None
    return axes[code // 4 % len(axes)]


def _far_stride(rows: int, code: int) -> int:
    """The last row lies past 2^31. Or past 2^32, for unsigned offsets and for kernels that pick a few of the rows.

    The stride is a multiple of 16, or odd. With a power of two, a wrapped offset would find another row.
    """
    span = 2**32 if rows > _FEW_ROWS or (rows > 3 and code % 4 >= 2) else 2**31
    return (span // (rows - 1) // 1024 + 2) * 1024 + code % 2


def _overlap(shape: Shape, strides: list[int], code: int) -> None:
    """Makes one axis advance by less than the extent of the next one in, as `unfold` does."""
    moving = sorted((axis for axis, size in enumerate(shape) if size > 1 and strides[axis]), key=strides.__getitem__)
    if len(moving) > 1:
        hop, pair = divmod(code, len(moving) - 1)
        inner, outer = moving[pair : pair + 2]
        strides[outer] = strides[inner] * (1 + hop % (shape[inner] - 1))
