"""Between padded dense tensors and jagged ones, by listing every row's path from the root."""

from collections.abc import Sequence

import numpy as np

from kernelfuzz import Invalid
from kernelfuzz.references.arguments import Array, fill_value, integer

_DTYPES = ("float16", "bfloat16", "float32", "int32", "int64")


def _paths(offsets: Sequence[Array]) -> list[tuple[int, ...]]:
    """For each jagged row, its (batch, j1, ..., jK)."""
    if len(offsets) == 0:
        raise Invalid("no offsets")
    paths: list[tuple[int, ...]] = [(batch,) for batch in range(offsets[0].size - 1)]
    for vector in offsets:
        if vector.dtype.name not in ("int32", "int64") or vector.shape != (len(paths) + 1,):
            raise Invalid("offsets of the wrong dtype or length")
        lengths = np.diff(vector.astype(np.int64))
        if vector[0] != 0 or (lengths < 0).any():
            raise Invalid("offsets that do not rise from 0")
        paths = [(*path, child) for path, length in zip(paths, lengths, strict=True) for child in range(length)]
    return paths


def _fits(path: tuple[int, ...], dense: Array) -> bool:
    return all(index < size for index, size in zip(path, dense.shape, strict=False))


def dense_to_jagged(
    dense: Array, offsets: Sequence[Array], op: str | None = None, jagged: Array | None = None
) -> Array:
    paths = _paths(offsets)
    if dense.dtype.name not in _DTYPES or dense.ndim != len(offsets) + 2 or len(dense) != len(offsets[0]) - 1:
        raise Invalid("dense has the wrong dtype, rank or batch size")
    rows = np.zeros((len(paths), dense.shape[-1]), dense.dtype)
    for row, path in enumerate(paths):
        if _fits(path, dense):
            rows[row] = dense[path]
    if op is None and jagged is None:
        return rows
    if op not in ("add", "mul"):
        raise Invalid(f"unknown op {op!r}")
    if jagged is None or jagged.shape != rows.shape or jagged.dtype != rows.dtype:
        raise Invalid("jagged is missing or does not match")
    with np.errstate(all="ignore"):
        return np.asarray(jagged + rows if op == "add" else jagged * rows)


def jagged_to_dense(
    values: Array, offsets: Sequence[Array], max_lengths: Sequence[object], padding: float = 0.0
) -> Array:
    paths = _paths(offsets)
    if values.dtype.name not in _DTYPES or values.ndim != 2 or len(values) != len(paths):
        raise Invalid("values has the wrong dtype, rank or number of rows")
    if len(max_lengths) != len(offsets):
        raise Invalid("not one max length for each level")
    lengths = [integer("a max length", length, least=0) for length in max_lengths]
    dense = np.full((len(offsets[0]) - 1, *lengths, values.shape[1]), fill_value(padding, values.dtype))
    for row, path in enumerate(paths):
        if _fits(path, dense):
            dense[path] = values[row]
    return dense
