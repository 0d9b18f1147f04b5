"""Defines a probe: one kernel in one dtype, with its inputs and how far its result may be from the recording."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from kernelfuzz.conformance.values import Values, edges
from kernelfuzz.model.case.dtypes import DTYPES, Array, bits, family_of, float_info
from kernelfuzz.sanitizer.redzones import to_numpy, to_torch

FLOATS = ("float32", "float16", "bfloat16", "float64")
INTEGERS = ("int32", "int8", "uint8", "int16", "uint32", "int64", "uint64")
#: Room for the eight results of 256 elements that `Probes.formulas` allows.
_OUT_ELEMENTS = 2048


@dataclass(frozen=True)
class Probe:
    name: str
    #: Called as `launch(x, y, z, out)`.
    launch: Callable[..., object]
    dtype: str
    out: str
    values: Values = edges
    elements: int = 256
    #: The allowed error, in the dtype's epsilon times the recorded value. 0 is bit for bit, except for a NaN's payload.
    ulps: float = 0
    #: The least magnitude that the allowed error is scaled by. Sums cancel, and approximate maths has an absolute error
    #: near 0.
    scale: float = 0
    #: The release of Triton from which binaries no longer do what was recorded.
    before_triton: tuple[int, int] | None = None

    def run(self, device: torch.device) -> Array:
        with np.errstate(all="ignore"):
            arrays = [self.values(self.dtype, operand, self.elements) for operand in range(3)]
        tensors = [to_torch(array).to(device) for array in (*arrays, np.zeros(_OUT_ELEMENTS, DTYPES[self.out]))]
        self.launch(*tensors)
        return to_numpy(tensors[-1])

    def out_of_tolerance(self, got: Array, recorded: Array) -> Array:
        """Which elements are too far from the recording."""
        close = bits(got) == bits(recorded)
        if family_of(self.out) == "float":
            with np.errstate(all="ignore"):
                ours, theirs, info = got.astype(np.float64), recorded.astype(np.float64), float_info(self.out)
                close |= np.isnan(ours) & np.isnan(theirs)
                size = np.maximum(np.abs(theirs), max(self.scale, float(info.smallest_normal)))
                close |= np.isfinite(theirs) & (np.abs(ours - theirs) < self.ulps * float(info.eps) * size)
        return np.flatnonzero(~close)


@dataclass
class Probes:
    """Collects probes. Its decorators add one for each dtype, and for each `out` dtype if any is given."""

    found: list[Probe] = field(default_factory=list)

    def kernel(
        self,
        dtypes: Iterable[str],
        values: Values = edges,
        *,
        out: Iterable[str] = (),
        grid: tuple[int, ...] = (1,),
        arguments: Mapping[str, object] | None = None,
        **rest: Any,
    ) -> Callable[[Any], Any]:
        """Decorates a kernel whose first parameters are x_ptr, y_ptr, z_ptr and out_ptr."""

        def add(kernel: Any) -> Any:
            self.add(kernel.__name__, lambda *t: kernel[grid](*t, **arguments or {}), dtypes, values, out, **rest)
            return kernel

        return add

    def formulas(
        self, dtypes: Iterable[str], values: Values = edges, *, out: Iterable[str] = (), **rest: Any
    ) -> Callable[[Any], Any]:
        """Decorates a function that maps three blocks of 256 elements to a tuple of up to eight such blocks."""

        def add(function: Any) -> Any:
            self.add(function.__name__, lambda *t: _apply[(1,)](*t, function), dtypes, values, out, **rest)
            return function

        return add

    def add(
        self,
        name: str,
        launch: Callable[..., object],
        dtypes: Iterable[str],
        values: Values,
        out: Iterable[str] = (),
        **rest: Any,
    ) -> None:
        for dtype in dtypes:
            for target in out or (dtype,):
                label = f"{name}-{dtype}" + (f"-{target}" if out else "")
                self.found.append(Probe(label, launch, dtype, target, values, **rest))


@triton.jit
def _apply(x_ptr, y_ptr, z_ptr, out_ptr, FORMULAS: tl.constexpr):
    index = tl.arange(0, 256)
    results = FORMULAS(tl.load(x_ptr + index), tl.load(y_ptr + index), tl.load(z_ptr + index))
    for row in tl.static_range(len(results)):
        tl.store(out_ptr + row * 256 + index, results[row])
