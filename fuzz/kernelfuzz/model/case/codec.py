"""Converts arguments to JSON and back, without loss.

JSON's own values stand for themselves. Everything else is an object with one key, its tag.
"""

import base64
import math
import zlib
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
import numpy as np

from kernelfuzz.model.case.case import SameAs, TorchDtype
from kernelfuzz.model.case.dtypes import DTYPES, Array, family_of
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.case.layout import Layout, nonzero_numel
from kernelfuzz.model.case.tensor import Tensor, as_placed, values_of
from kernelfuzz.model.errors import choose_from

#: A tensor of up to this many elements, about a screenful, is saved as numbers. A larger one is compressed.
READABLE_ELEMENTS = 256
#: A view with more elements is charged for its whole storage, gaps included, against `_MAX_VALUE_BYTES`, since checking
#: its overlaps takes that much memory.
_FEW_ELEMENTS = 1 << 20
#: Limits on what a corpus file can make its reader allocate. `MAX_STORAGE` counts the elements of one storage, and
#: only a far view or a recipe comes near it.
#: The limits in bytes are for all of a file's tensors together.
MAX_STORAGE = 1 << 36
_MAX_VALUE_BYTES, _MAX_DENSE_BYTES = 1 << 28, 1 << 32
_MAX_TENSORS, _MAX_RANK, _MAX_OVERLAYS = 4096, 32, 16

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Step = Annotated[int, msgspec.Meta(le=2**62)]
_Number = bool | int | float | str


class _SavedTensor(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    dtype: str
    shape: Annotated[list[_Count], msgspec.Meta(max_length=_MAX_RANK)]
    strides: Annotated[list[_Step], msgspec.Meta(max_length=_MAX_RANK)]
    offset: _Step
    values: list[_Number] | None = None
    zlib: str | None = None
    buffer: str | None = None
    grad: bool = False
    storage: _Count = 0
    pages_before: _Count = 0
    shift: _Count = 0


class _SavedFill(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    low: int | float
    high: int | float
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    whole: bool = False
    density: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    overlays: Annotated[tuple[tuple[_Count, _Count, _Number], ...], msgspec.Meta(max_length=_MAX_OVERLAYS)] = ()


class SavedBuffer(msgspec.Struct, forbid_unknown_fields=True):
    dtype: str
    size: _Count
    fill: _SavedFill


#: By name.
Buffers = dict[str, SavedBuffer]


class _SavedScalar(msgspec.Struct, forbid_unknown_fields=True):
    dtype: str
    value: _Number


@dataclass
class DecodeBudget:
    """What a file's remaining tensors may still allocate. Each is charged before anything is decompressed."""

    tensors: int = _MAX_TENSORS
    values: int = _MAX_VALUE_BYTES
    storage: int = _MAX_DENSE_BYTES

    def take(self, layout: Layout, itemsize: int) -> None:
        """`itemsize` is 0 for a recipe, which the reader does not build."""
        if max(layout.storage_size, nonzero_numel(layout.shape)) > MAX_STORAGE:
            raise ValueError(f"the view or its storage has more than the limit of {MAX_STORAGE:,} elements")
        self.tensors -= 1
        self.values -= itemsize * max(layout.size, layout.storage_size * (layout.size > _FEW_ELEMENTS))
        self.storage -= 0 if layout.is_far else itemsize * layout.storage_size
        for left, what in (
            (self.tensors, f"{_MAX_TENSORS:,} tensors"),
            (self.values, f"{_MAX_VALUE_BYTES >> 20} MiB of values"),
            (self.storage, f"{_MAX_DENSE_BYTES >> 30} GiB of storage"),
        ):
            if left < 0:
                raise ValueError(f"the case has more than the limit of {what}")


def encode(value: object, buffers: Buffers) -> Any:
    """Adds the buffers that it refers to. Raises TypeError for what a corpus file cannot hold."""
    if value is None or type(value) in (bool, int, str):
        return value
    match value:
        case Tensor():
            return {"tensor": msgspec.to_builtins(_encode_tensor(value, buffers))}
        case np.generic() if value.dtype.name in DTYPES:
            return {"numpy": {"dtype": value.dtype.name, "value": _numbers(np.asarray(value))[0]}}
        case float() if type(value) is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        case TorchDtype():
            return {"torch_dtype": value.name}
        case SameAs():
            return {"same_as": value.label}
        case list():
            return [encode(item, buffers) for item in value]
        case tuple():
            return {"tuple": [encode(item, buffers) for item in value]}
        case slice():
            return {"slice": [encode(part, buffers) for part in (value.start, value.stop, value.step)]}
        case dict() if all(type(key) is str for key in value):
            return {"dict": {key: encode(item, buffers) for key, item in value.items()}}
    raise TypeError(f"a corpus file cannot hold a {type(value).__name__}")


def decode(data: Any, room: DecodeBudget, buffers: Buffers) -> Any:
    """Takes the buffers that it uses out of `buffers`. Raises ValueError or a ValidationError with the cause."""
    if isinstance(data, list):
        return [decode(item, room, buffers) for item in data]
    if not isinstance(data, dict):
        return data
    match list(data.items()):
        case [("tensor", body)]:
            saved = msgspec.convert(body, _SavedTensor)
            return _with_place(_decode_tensor(saved, room, buffers), saved)
        case [("same_as", str(label))]:
            return SameAs(label)
        case [("numpy", body)]:
            scalar = msgspec.convert(body, _SavedScalar)
            return _array([scalar.value], _known(scalar.dtype))[0]
        case [("float", "nan" | "inf" | "-inf" as text)]:
            return float(text)
        case [("torch_dtype", str(name))]:
            return TorchDtype(_known(name))
        case [("tuple", list(items))]:
            return tuple(decode(items, room, buffers))
        case [("slice", [_, _, _] as parts)]:
            return slice(*decode(parts, room, buffers))
        case [("dict", dict(items))]:
            return {key: decode(item, room, buffers) for key, item in items.items()}
    raise ValueError(
        f"an object with the keys {list(data)} is not a well-formed "
        "tensor, same_as, numpy, float, torch_dtype, tuple, slice or dict"
    )


def _known(dtype: str) -> str:
    if dtype not in DTYPES:
        raise ValueError(f"unknown dtype {dtype!r}. {choose_from(dtype, DTYPES)}")
    return dtype


def _numbers(array: Array) -> list[_Number]:
    if family_of(array.dtype.name) != "float":
        return list(array.ravel().tolist())
    # `str` gives the shortest digits that read back as the same value: 0.1, not 0.10000000149011612.
    floats = [float(str(value)) for value in array.ravel()]
    return [value if math.isfinite(value) else repr(value) for value in floats]


def _array(numbers: list[_Number], dtype: str) -> Array:
    family = family_of(dtype)
    for number in numbers:
        if family == "float":
            fits = type(number) in (int, float) or number in ("nan", "inf", "-inf")
        elif family == "integer":
            fits = type(number) is int and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
        else:
            fits = number in (True, False)
        if not fits:
            raise ValueError(f"{number!r} is not a value of dtype {dtype}")
    if family != "float":
        return np.array(numbers, dtype)
    wide = np.array([float(number) for number in numbers])
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = wide.astype(DTYPES[dtype])
    if (lost := np.isfinite(wide) & ~np.isfinite(narrow)).any():
        raise ValueError(f"{wide[lost][0]} is too large for dtype {dtype}")
    return narrow


def _encode_tensor(tensor: Tensor, buffers: Buffers) -> _SavedTensor:
    place: dict[str, Any] = tensor.place
    saved = _SavedTensor(tensor.dtype, [*tensor.shape], [*tensor.strides], tensor.offset, grad=tensor.grad, **place)
    if isinstance(fill := tensor.data, Fill):
        name = f"buffer{len(buffers)}"
        overlays = tuple(
            (start, stop, value if math.isfinite(value) else repr(value)) for start, stop, value in fill.overlays
        )
        buffers[name] = SavedBuffer(
            tensor.dtype,
            tensor.layout.storage_size,
            _SavedFill(fill.low, fill.high, fill.seed, fill.whole, fill.density, overlays),
        )
        return msgspec.structs.replace(saved, buffer=name)
    if tensor.layout.size <= READABLE_ELEMENTS:
        numbers = _numbers(tensor.numpy())
        # Digits drop a NaN's sign and payload. Such a tensor is saved as bytes, however small.
        if _array(numbers, tensor.dtype).tobytes() == tensor.data:
            return msgspec.structs.replace(saved, values=numbers)
    return msgspec.structs.replace(saved, zlib=base64.b64encode(zlib.compress(fill)).decode())


def _decode_tensor(saved: _SavedTensor, room: DecodeBudget, buffers: Buffers) -> Tensor:
    dtype = DTYPES[_known(saved.dtype)]
    if len(saved.shape) != len(saved.strides):
        raise ValueError(f"shape {saved.shape} and strides {saved.strides} differ in length")
    layout = Layout(tuple(saved.shape), tuple(saved.strides), saved.offset)
    if min((*layout.strides, layout.offset)) < 0:
        raise ValueError(
            f"the view lies outside its storage: strides {saved.strides} and offset {saved.offset} must be >= 0"
        )
    if [saved.values, saved.zlib, saved.buffer].count(None) != 2:
        raise ValueError("a tensor needs either 'values' or 'zlib' or 'buffer'")
    room.take(layout, 0 if saved.buffer is not None else dtype.itemsize)
    if saved.buffer is not None:
        return Tensor(saved.dtype, layout, _decode_fill(saved.buffer, buffers, saved.dtype, layout), saved.grad)
    if saved.zlib is None:
        data = _array(saved.values or [], saved.dtype).tobytes()
    else:
        data = _inflate(saved.zlib, layout.size * dtype.itemsize)
    if (values := np.frombuffer(data, dtype)).size != layout.size:
        raise ValueError(f"shape {saved.shape} needs {layout.size} values, but there are {values.size}")
    if not layout.holds(values):
        raise ValueError(f"under strides {saved.strides}, elements that share an address have different values")
    return Tensor(saved.dtype, layout, data, saved.grad)


def _with_place(tensor: Tensor, saved: _SavedTensor) -> Tensor:
    if not (given := {name: number for name in tensor.place if (number := getattr(saved, name))}):
        return tensor
    tensor, layout = replace(tensor, **given), tensor.layout
    if len(given) > 1 or isinstance(tensor.data, Fill) or layout.is_far:
        raise ValueError(
            f"{min(given)!r} is for a small tensor that has no other of {', '.join(tensor.place)}. Remove it"
        )
    if tensor.pages_before and (tensor.grad or not (layout.shape and layout.size and layout.strides[0])):
        raise ValueError("'pages_before' needs a first axis with a stride, some elements and no 'grad'. Remove it")
    if tensor.pages_before and not ((placed := as_placed(tensor).layout).is_far and placed.storage_size <= MAX_STORAGE):
        raise ValueError(f"with 'pages_before', the pool must have from 2^28 to {MAX_STORAGE:,} elements")
    if tensor.shift and not (
        family_of(tensor.dtype) == "integer"
        and int(values_of(tensor).max(initial=0)) + tensor.shift <= np.iinfo(tensor.dtype).max
    ):
        raise ValueError(f"'shift' takes the values out of what {tensor.dtype} holds. Lower it or remove it")
    return tensor


def _decode_fill(name: str, buffers: Buffers, dtype: str, layout: Layout) -> Fill:
    if (buffer := buffers.pop(name, None)) is None:
        raise ValueError(f'"buffers" has no {name!r}, or another tensor uses it. Give each tensor a buffer of its own')
    if buffer.dtype != dtype:
        raise ValueError(f"its dtype is {dtype}, and that of {name!r} is {buffer.dtype}. Make them the same")
    if buffer.size < layout.storage_size:
        raise ValueError(
            f"the view needs {layout.storage_size} elements, and {name!r} has {buffer.size}. Raise its size"
        )
    fill = buffer.fill
    numbers = _array([fill.low, fill.high, *(value for *_, value in fill.overlays)], dtype)
    low, high, *values = map(float if family_of(dtype) == "float" else int, numbers)
    if low > high:
        raise ValueError(f"in {name!r}, low is above high. Swap them")
    if fill.whole and (low % 1 or high % 1):
        raise ValueError(f"in {name!r}, the values are to be whole, so low and high must be whole numbers too")
    if any(start > stop for start, stop, _ in fill.overlays):
        raise ValueError(f"in {name!r}, an overlay ends before it starts. Write it as [start, stop, value]")
    overlays = tuple((start, stop, value) for (start, stop, _), value in zip(fill.overlays, values, strict=True))
    return Fill(low, high, fill.seed, fill.whole, fill.density, overlays)


def _inflate(text: str, size: int) -> bytes:
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(base64.b64decode(text, validate=True), size + 1)
    except (zlib.error, ValueError) as error:
        raise ValueError(f"the 'zlib' data is damaged ({error})") from None
    if len(data) != size or not stream.eof:
        raise ValueError(f"the 'zlib' data does not hold the {size} bytes that the shape needs")
    return data
