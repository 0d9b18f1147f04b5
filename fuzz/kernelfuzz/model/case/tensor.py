"""A tensor as plain data."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from kernelfuzz.model.case.dtypes import DTYPES, Array, dtype_name, family_of
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.case.layout import Layout, Shape

#: `numpy` refuses a recipe of more elements, which it would take seconds and gigabytes to spell out.
_MAX_SPELT_OUT = 1 << 24


@dataclass(frozen=True, repr=False)
class Tensor:
    """What a tensor strategy yields. It becomes a torch tensor wherever it stands in an argument.

    Literal `data` holds the view's own elements in row-major order and nothing of the gaps between them. Elements that
    share an address have the same value. A Fill describes the whole buffer that the tensor is a view of.
    """

    dtype: str
    layout: Layout
    data: bytes | Fill
    grad: bool = False
    _: KW_ONLY
    #: A case's tensors that have the same number above 0 are views of one buffer. Their elements do not overlap.
    storage: int = 0
    #: For a pool of pages: the op's tensor has this many more before these, along axis 0. The reference's has none.
    pages_before: int = 0
    #: For indices into such a pool: the op's are this much higher, unless they are negative.
    shift: int = 0

    @staticmethod
    def of(values: Array, layout: Layout | None = None, *, grad: bool = False) -> "Tensor":
        layout = layout or Layout.contiguous(values.shape)
        return Tensor(dtype_name(values.dtype), layout, values.tobytes(), grad)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> Shape:
        """In elements."""
        return self.layout.strides

    @property
    def offset(self) -> int:
        """The storage offset, in elements."""
        return self.layout.offset

    @property
    def wants_gradient(self) -> bool:
        """Whether backward is checked for it. An op's dtypes may include integers, which have no gradient."""
        return self.grad and family_of(self.dtype) == "float"

    @property
    def place(self) -> dict[str, int]:
        """The fields that say where it lies among others."""
        return {"storage": self.storage, "pages_before": self.pages_before, "shift": self.shift}

    def numpy(self) -> Array:
        """A new contiguous array of the values."""
        return values_of(self).copy()

    def __repr__(self) -> str:
        """A case's digest is made from it, so it has all that places the tensor in memory."""
        layout, more = self.layout, "".join(f", {name}={value}" for name, value in self.place.items() if value)
        return f"Tensor({self.dtype}, shape={layout.shape}, strides={layout.strides}, offset={layout.offset}{more})"


def as_placed(tensor: Tensor) -> Tensor:
    """The tensor as it is in the op's memory: a pool's pages behind the others, and indices that point there."""
    if tensor.pages_before:
        offset = tensor.layout.offset + tensor.pages_before * tensor.layout.strides[0]
        return replace(tensor, layout=replace(tensor.layout, offset=offset))
    if tensor.shift:
        values = values_of(tensor)
        return replace(tensor, data=np.where(values < 0, values, values + tensor.shift).tobytes())
    return tensor


def whole_pool(placed: Tensor) -> Layout:
    """The layout in which the op gets a tensor from `as_placed`, with the pages before its own."""
    layout, before = placed.layout, placed.pages_before
    if not before:
        return layout
    shape = (layout.shape[0] + before, *layout.shape[1:])
    return Layout(shape, layout.strides, layout.offset - before * layout.strides[0])


def with_low_pages(tensor: Tensor) -> Tensor:
    return replace(tensor, pages_before=0, shift=0)


def values_of(tensor: Tensor) -> Array:
    """The values, for reading only. Unlike `numpy()`, it does not keep a drawn tensor's values from being shrunk."""
    if isinstance(tensor.data, bytes):
        return np.frombuffer(tensor.data, DTYPES[tensor.dtype]).reshape(tensor.shape)
    if tensor.layout.size > _MAX_SPELT_OUT:
        raise MemoryError(
            f"numpy() reads at most {_MAX_SPELT_OUT:,} elements, and this tensor has shape {tensor.shape}"
        )
    return tensor.data.at(tensor.layout.positions(), tensor.dtype)


def distinct_values(tensor: Tensor) -> Array:
    """A flat array that has each of the values, however large the tensor is. That of a Fill has its overlays last."""
    if isinstance(fill := tensor.data, bytes):
        return values_of(tensor).ravel()
    overlaid = np.array([value for *_, value in fill.overlays], DTYPES[tensor.dtype])
    return np.append(fill.period(tensor.dtype, tensor.layout.storage_size), overlaid)
