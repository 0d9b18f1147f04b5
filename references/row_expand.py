"""A tile's valid region, combined with one scalar per row."""

import numpy as np

from kernelfuzz import Invalid
from kernelfuzz.references.arguments import Array, integer

_OPS = {"mul": np.multiply, "sub": np.subtract, "div": np.divide}


def row_expand(
    src0: Array,
    src1: Array,
    op: str,
    valid_rows: object = None,
    valid_cols: object = None,
    high_precision: bool = False,
) -> Array:
    """`high_precision` changes only how near the kernel comes to this."""
    if src0.ndim != 2 or src1.ndim != 2 or len(src0) != len(src1) or src1.shape[1] != 1:
        raise Invalid(f"shapes {src0.shape} and {src1.shape}")
    if src0.dtype != src1.dtype:
        raise Invalid("mixed dtypes")
    if op not in _OPS or (op == "div" and src0.dtype.kind in "biu"):
        raise Invalid(f"no op {op!r} for {src0.dtype}")
    rows, cols = (
        size if valid is None else integer("a valid extent", valid, least=0)
        for valid, size in zip((valid_rows, valid_cols), src0.shape, strict=True)
    )
    if rows > src0.shape[0] or cols > src0.shape[1]:
        raise Invalid("the valid region is outside the tile")
    with np.errstate(all="ignore"):
        return np.asarray(_OPS[op](src0[:rows, :cols], src1[:rows]))
