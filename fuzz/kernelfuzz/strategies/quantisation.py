"""Quantised tensors with their scales, and the numbers that they stand for."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from hypothesis import strategies as st

from kernelfuzz.model.case.dtypes import DTYPES, Array, dtype_name
from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.model.errors import DeclarationError, choose_from
from kernelfuzz.strategies.layouts import parse_layouts
from kernelfuzz.strategies.scope import SCOPE, part_of
from kernelfuzz.strategies.shapes import ShapeSpec, draw_shape, draw_size, parse_shape, parse_size
from kernelfuzz.strategies.tensors import Layouts, ShapeLike, parse_integer_dtypes, tensors

Per = str | int | tuple[int, int]


class _Format(NamedTuple):
    #: None for four bits, which are packed.
    dtype: str | None
    #: What stands for zero, unless there are zero points. None if the values have a sign.
    midpoint: int | None = None
    #: Whether its scales are powers of two, each held as a byte with its exponent plus 127.
    is_microscaled: bool = False


_FORMATS = {
    "int8": _Format("int8"),
    "uint8": _Format("uint8", 128),
    "int4": _Format(None),
    "uint4": _Format(None, 8),
    "float8_e4m3fn": _Format("float8_e4m3fn"),
    "float8_e5m2": _Format("float8_e5m2"),
    "mxfp8": _Format("float8_e4m3fn", is_microscaled=True),
    "mxfp4": _Format(None, is_microscaled=True),
}
_WHOLE_AXES = ("tensor", "row", "column")
_MX_GROUP, _MX_BIAS = 32, 127
#: The magnitudes of e2m1, by its three low bits.
_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
#: Values and scales are kept to sizes at which a long dot product of two such tensors fits in float16.
_FP8_BOUND, _SCALES, _EXPONENTS = 448, (0.001, 0.1), (_MX_BIAS - 8, _MX_BIAS + 1)


class _Shapes(NamedTuple):
    values: Shape
    scales: Shape


@dataclass(frozen=True)
class Quantised:
    """Each property is a strategy for one argument. `dequantise` is for the reference."""

    _name: str
    _per: Per
    _axis: int
    _stored: str
    _scale_dtypes: object
    _layouts: tuple[str, ...]
    _whole: st.SearchStrategy[_Shapes]

    @property
    def values(self) -> st.SearchStrategy[Tensor]:
        bounds = (-_FP8_BOUND, _FP8_BOUND) if self._stored.startswith("float8") else (None, None)
        return self._tensors("values", self._stored, *bounds)

    @property
    def scales(self) -> st.SearchStrategy[Tensor]:
        if _FORMATS[self._name].is_microscaled:
            return self._tensors("scales", "uint8", *_EXPONENTS)
        return self._tensors("scales", self._scale_dtypes, *_SCALES)

    @property
    def zero_points(self) -> st.SearchStrategy[Tensor]:
        """One uint8 for each scale."""
        if (midpoint := _FORMATS[self._name].midpoint) is None:
            raise DeclarationError(f'{self._name} has no zero points. Use "uint4" or "uint8".')
        return self._tensors("scales", "uint8", 0, 2 * midpoint - 1)

    def dequantise(self, values: Any, scales: Any, zero_points: Any = None, *, group: int | None = None) -> Any:
        """The numbers, as a torch tensor or a NumPy array like the arguments, and in the scales' dtype.

        With scales that are exponents it is float64. `group` is the group size, where `per` is a size's name.
        """
        if isinstance(values, np.ndarray):
            given = (None if each is None else _from_numpy(each) for each in (values, scales, zero_points))
            return self.dequantise(*given, group=group).double().numpy()
        form, per = _FORMATS[self._name], group or self._per
        if isinstance(per, str) and per not in _WHOLE_AXES:
            raise DeclarationError(f"dequantise needs the size {per}. Make it an input, and pass it as group=.")
        scales = torch.exp2(scales.double() - _MX_BIAS) if form.is_microscaled else scales
        numbers = (values if form.dtype else self._unpacked(values)).to(scales.dtype)
        spread = partial(_spread, block=_block(numbers.shape, per, self._axis), shape=numbers.shape)
        if form.midpoint is not None:
            numbers = numbers - (form.midpoint if zero_points is None else spread(zero_points.to(scales.dtype)))
        return numbers * spread(scales)

    def _unpacked(self, words: torch.Tensor) -> torch.Tensor:
        """The lowest four bits come first."""
        shifts = torch.arange(0, 8 * words.element_size(), 4, device=words.device)
        codes = (words.long().movedim(self._axis, -1)[..., None] >> shifts & 15).flatten(-2).movedim(-1, self._axis)
        if self._name == "mxfp4":
            return torch.tensor([*_E2M1, *(-each for each in _E2M1)], dtype=torch.float64, device=words.device)[codes]
        return (codes ^ 8) - 8 if self._name == "int4" else codes

    def _tensors(self, part: str, dtypes: object, low: float | None, high: float | None) -> st.SearchStrategy[Tensor]:
        make = partial(tensors, dtypes=dtypes, layouts=self._layouts, min_value=low, max_value=high)
        make("")
        return part_of(self._whole, lambda shapes: make(getattr(shapes, part)))


def quantised(
    shape: ShapeLike,
    format: object,
    *,
    per: Per | None = None,
    axis: int = -1,
    packed_in: object = "uint8",
    scale_dtypes: object = None,
    layouts: Layouts = "contiguous",
) -> Quantised:
    """A tensor of `shape` in int8, uint8, int4, uint4, float8_e4m3fn, float8_e5m2, mxfp8 or mxfp4.

    It has a scale `per` "tensor", "row" or "column"; for each group along `axis`, of a size or a named size; or for
    each block of the last two axes, such as `(128, 128)`. The default is "tensor", or 32 for the MX formats. Four-bit
    values are packed along `axis`, into the dtype `packed_in`. Without `scale_dtypes`, scales have the case's dtype.
    """
    name = format if isinstance(format, str) else dtype_name(format)
    if name not in _FORMATS:
        raise DeclarationError(f"format={format!r} is not a quantised format. {choose_from(name, _FORMATS)}")
    per = (_MX_GROUP if _FORMATS[name].is_microscaled else "tensor") if per is None else per
    numbers = per if isinstance(per, tuple) and len(per) == 2 else (per,)
    if not (isinstance(per, str) or all(isinstance(number, int) and number > 0 for number in numbers)):
        raise DeclarationError(f'per={per!r} is no unit of scaling. Give "row", "column", 128, "G" or (128, 128).')
    if isinstance(per, str) and per.islower() and per not in _WHOLE_AXES and len(per) > 1:
        raise DeclarationError(
            f"per={per!r} is no unit of scaling. {choose_from(per, _WHOLE_AXES)} A size's name needs a capital."
        )
    stored = _FORMATS[name].dtype or parse_integer_dtypes(packed_in)[0]
    packing = 1 if _FORMATS[name].dtype else 2 * DTYPES[stored].itemsize
    whole = _shapes(parse_shape(shape), per, axis, packing)
    return Quantised(name, per, axis, stored, scale_dtypes, parse_layouts(layouts), whole)


@st.composite
def _shapes(draw: st.DrawFn, spec: ShapeSpec, per: Per, axis: int, packing: int) -> _Shapes:
    scope = draw(SCOPE)
    shape = draw_shape(draw, scope, spec)
    needed = 2 if per == "column" or isinstance(per, tuple) else 1
    if len(shape) < needed or axis not in range(-len(shape), len(shape)):
        raise DeclarationError(f"a quantised tensor of shape {shape} has too few axes for axis={axis} and per={per!r}.")
    if shape[axis] % packing:
        raise DeclarationError(
            f'{packing} values are packed along axis {axis}, which came out as {shape[axis]}. Make it "{packing}*K".'
        )
    if isinstance(per, str) and per not in _WHOLE_AXES:
        per = draw_size(draw, scope, parse_size("per", per), low=1)
        scope.note(Trap.ODD_GROUP, per.bit_count() > 1)
    block = _block(shape, per, axis)
    if not isinstance(per, str):
        scope.note(Trap.PARTIAL_GROUP, any(length % size for length, size in zip(shape, block, strict=True)))
    packed = tuple(length // packing if at == axis % len(shape) else length for at, length in enumerate(shape))
    scales = tuple(-(-length // size) for length, size in zip(shape, block, strict=True))
    return _Shapes(packed, (1,) if per == "tensor" else scales)


def _from_numpy(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(array, array.dtype if array.dtype.kind in "iu" else np.float64))


def _block(shape: Shape, per: Per, axis: int) -> Shape:
    """The elements along each axis that share a scale."""
    whole, block = [max(length, 1) for length in shape], [1] * len(shape)
    if isinstance(per, tuple):
        block[-2:] = per
    elif isinstance(per, int):
        block[axis] = per
    elif per != "tensor":
        along = -1 if per == "row" else -2
        block[along] = whole[along]
    return tuple(whole if per == "tensor" else block)


def _spread(scales: torch.Tensor, block: Shape, shape: Shape) -> torch.Tensor:
    """A scale for each element, or something that broadcasts to that."""
    for axis, size in enumerate(block) if scales.numel() > 1 else ():
        if size > 1 and scales.shape[axis] > 1:
            scales = scales.index_select(axis, torch.arange(shape[axis], device=scales.device) // size)
    return scales
