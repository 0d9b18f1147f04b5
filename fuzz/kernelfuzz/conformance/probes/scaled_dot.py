"""`tl.dot_scaled`. The inputs are bytes: the left operand, the right one, and the scales of both.

Triton 3.6 builds no binary for sm_90 from fp8 scales, scales with a batch, e2m1 packed along M or N, or bf16 with fp16.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton
import triton.language as tl

from kernelfuzz.conformance.probe import Probes
from kernelfuzz.conformance.values import MODERATE, SMALL, Values, whole
from kernelfuzz.model.case.dtypes import DTYPES, Array

probes = Probes()
_DTYPES = {"e2m1": "uint8", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "bf16": "bfloat16", "fp16": "float16"}
_CODES = np.arange(256, dtype=np.uint8)
#: The scale that means 1.
_ONE = 127


@triton.jit
def _tile(ptr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.load(ptr + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :])


@triton.jit
def _operand(ptr, FORMAT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    if FORMAT == "bf16" or FORMAT == "fp16":
        ptr = ptr.to(tl.pointer_type(tl.uint16))
    return _tile(ptr, ROWS, COLUMNS)


@triton.jit
def scaled_dot(
    x_ptr, y_ptr, z_ptr, out_ptr, LHS: tl.constexpr, RHS: tl.constexpr, M: tl.constexpr, N: tl.constexpr,
    K: tl.constexpr, VARIANT: tl.constexpr,
):  # fmt: skip
    x = _operand(x_ptr, LHS, M, K // 2 if LHS == "e2m1" else K)
    y = _operand(y_ptr, RHS, K // 2 if RHS == "e2m1" else K, N)
    x_scale, y_scale = _tile(z_ptr, M, K // 32), _tile(z_ptr + M * K // 32, N, K // 32)
    if VARIANT == "left" or VARIANT == "fast":
        out = tl.dot_scaled(x, x_scale, LHS, y, None, RHS, fast_math=VARIANT == "fast")
    elif VARIANT == "right":
        out = tl.dot_scaled(x, None, LHS, y, y_scale, RHS)
    elif VARIANT == "batched":
        out = tl.dot_scaled(x.reshape(2, M // 2, K), None, LHS, tl.join(y, y ^ 128).permute(2, 0, 1), None, RHS)
        out = out.reshape(M, N)
    else:
        out = tl.dot_scaled(x, x_scale, LHS, y, y_scale, RHS)
    if VARIANT == "accumulating":
        out = tl.dot_scaled(x, None, LHS, y, None, RHS, out)
    # All columns of a result with a row for each code are alike, and `out` has no room for them.
    KEPT: tl.constexpr = 1 if M == 256 else N
    column = tl.arange(0, N)[None, :]
    tl.store(out_ptr + tl.arange(0, M)[:, None] * KEPT + column, out, mask=column < KEPT)


def _add(name: str, inputs: Callable[[int], Array], constants: tuple[object, ...], **rest: Any) -> None:
    def values(dtype: str, operand: int, count: int) -> Array:
        return inputs(operand).view(np.uint8)

    def launch(*tensors: object) -> None:
        scaled_dot[(1,)](*tensors, *constants)

    probes.add(f"scaled_dot_{name}_{constants[0]}_{constants[1]}", launch, ["uint8"], values, ["float32"], **rest)


def _product(name: str, lhs: str, rhs: str, values: Values = SMALL, m: int = 32, **rest: Any) -> None:
    """Scales are within a factor of 4 from 1, so that the sums of small whole numbers and of e2m1 are exact."""

    def inputs(operand: int) -> Array:
        if operand == 2:
            return whole(_ONE - 2, _ONE + 3)("uint8", operand, 256)
        form = (lhs, rhs)[operand]
        return (whole(0, 256) if form == "e2m1" else values)(_DTYPES[form], operand, m * 64)

    _add(name, inputs, (lhs, rhs, m, 16, 64, name), **rest)


def _rows(name: str, lhs: str, rhs: str, elements: Array, scales: Array, variant: str = "left", **rest: Any) -> None:
    """Each of 256 rows repeats one element and is averaged, so result i is `elements[i]` times `scales[i]`."""
    inputs = np.repeat(elements, 16 if lhs == "e2m1" else 32), np.full(32 * 16, 1 / 32, DTYPES[_DTYPES[rhs]])
    _add(
        name, lambda operand: (*inputs, np.resize(scales, 256 + 16))[operand], (lhs, rhs, 256, 16, 32, variant), **rest
    )


for _lhs, _rhs in (("e2m1", "e2m1"), ("e4m3", "e5m2"), ("e5m2", "e2m1"), ("bf16", "e4m3"), ("e2m1", "fp16")):
    _product("both", _lhs, _rhs)
_product("left", "e2m1", "bf16")
_product("right", "bf16", "e2m1")
_product("batched", "e4m3", "e4m3")
# From 64 rows on, sm_90 multiplies with another instruction.
_product("accumulating", "e4m3", "e2m1", m=64)
_product("rounded", "e4m3", "bf16", MODERATE, m=64, ulps=8, scale=1024)

for _rhs in ("bf16", "fp16"):
    for _lhs in ("e2m1", "e4m3", "e5m2"):
        _rows("every_code", _lhs, _rhs, _CODES, np.full(256, _ONE, np.uint8))
    # 1.75 has bits to lose where the scaled value is subnormal.
    _elements = np.full(256, 1.75, DTYPES["float8_e4m3fn"])
    _rows("every_scale", "e4m3", _rhs, _elements, np.maximum(_CODES, 1))
    _rows("every_scale_fast", "e4m3", _rhs, _elements, np.maximum(_CODES, 1), "fast")
_rows("least_scale", "e2m1", "bf16", _CODES, np.zeros(256, np.uint8), before_triton=(3, 9))
