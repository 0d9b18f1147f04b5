"""Sees each Triton launch, on either backend."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import triton
from triton.compiler import CompiledKernel
from triton.runtime.jit import JITFunction

from kernelfuzz.hooks.autotune import Pins
from kernelfuzz.hooks.limits import ALWAYS_FITS, check_grid

_COARSE_DOT = re.compile(r"tt\.dot .*inputPrecision = (tf32|tf32x3|bf16x3)\b[^:]*: tensor<[\dx]*xf32")
#: Triton passes a Python float as a float32, to a float64 kernel too.
_FLOAT_PARAMETER = re.compile(r"tt\.func public .*: f32\b")


@dataclass
class Launches:
    """One per executor. A launch counts from the moment it is attempted."""

    count: int = 0
    #: The Python function behind the latest kernel.
    latest: Callable[..., Any] | None = None
    #: The formats that kernels worked in, which no tensor's dtype shows.
    formats: frozenset[str] = frozenset()

    def reset(self) -> None:
        self.count, self.latest, self.formats = 0, None, frozenset()


def watch_launches(pins: Pins) -> Launches:
    """`kernel[grid](...)` goes through `run`. A library that keeps compiled kernels indexes those instead.

    Both ways ask the compiled kernel for `launch_metadata` just before they launch, in Triton 3.6 to 3.9.
    """
    launches = Launches()
    is_nvidia = triton.runtime.driver.active.get_current_target().backend == "cuda"
    run, index, describe = JITFunction.run, CompiledKernel.__getitem__, CompiledKernel.launch_metadata

    @functools.wraps(run)
    def counted_run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("warmup"):
            launches.count, launches.latest = launches.count + 1, kernel.fn
        return run(kernel, *args, **kwargs)

    def counted_index(compiled: Any, grid: Any) -> Any:
        launches.count, launches.latest = launches.count + 1, getattr(getattr(compiled.src, "fn", None), "fn", None)
        pins.relaunched(compiled)
        return index(compiled, grid)

    def checked(compiled: Any, grid: Any, *rest: Any) -> Any:
        if max(grid) > ALWAYS_FITS:
            check_grid([int(size) for size in grid[:3]], is_nvidia=is_nvidia)
        launches.formats |= _formats(compiled)
        return describe(compiled, grid, *rest)

    JITFunction.run, CompiledKernel.__getitem__, CompiledKernel.launch_metadata = counted_run, counted_index, checked
    return launches


@functools.lru_cache(maxsize=64)
def _formats(compiled: Any) -> frozenset[str]:
    ir = compiled.asm.get("ttir", "")
    return frozenset([*_COARSE_DOT.findall(ir), *(["float32"] if _FLOAT_PARAMETER.search(ir) else [])])
