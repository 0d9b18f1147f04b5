"""A tensor as plain data."""

from dataclasses import dataclass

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

    def numpy(self) -> Array:
        """A new contiguous array of the values."""
        return values_of(self).copy()

    def __repr__(self) -> str:
        layout = self.layout
        return f"Tensor({self.dtype}, shape={layout.shape}, strides={layout.strides}, offset={layout.offset})"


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
