"""Watches each Triton launch on either backend, and times each compile."""

import functools
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import triton
from triton.compiler import CompiledKernel
from triton.runtime.jit import JITFunction

from kernelfuzz.model.case.case import leaves
from kernelfuzz.model.phase import Phase
from kernelfuzz.patches.triton.autotune import Pins
from kernelfuzz.patches.triton.launch_limits import ALWAYS_FITS, check_grid
from kernelfuzz.util.stopwatch import STOPWATCH

_COARSE_DOT = re.compile(r"tt\.dot .*inputPrecision = (tf32|tf32x3|bf16x3)\b[^:]*: tensor<[\dx]*xf32")
_SCALED_DOT = re.compile(r"tt\.dot_scaled .* lhs = (\w+) rhs = (\w+)")
_ATOMIC_SUM = re.compile(r"tt\.(atomic_rmw fadd|atomic_cas|descriptor_reduce)")
_NUMERIC_OPTIONS = ("num_warps", "num_stages", "num_ctas")
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass
class Launches:
    """What the current call has launched, counting attempts that failed. There is one per executor."""

    count: int = 0
    #: The Python function behind the latest kernel.
    latest: Callable[..., Any] | None = None
    #: The number formats that kernels computed in and that no tensor's dtype shows, such as tf32.
    formats: frozenset[str] = frozenset()
    #: Whether a kernel has atomics that may add floats, if only under a lock.
    adds_atomically: bool = False
    #: The Python floats that kernels were given and that float32 cannot hold, in order.
    rounded_scalars: dict[float, None] = field(default_factory=dict)
    #: Each kernel's name, with the hash of a variant.
    variants: set[tuple[str, str]] = field(default_factory=set)
    #: One of `rounded_scalars`, which kernels get rounded the other way.
    flipped: float | None = None
    #: As in Cost, for the variants that the call has compiled.
    constants: dict[tuple[str, str], float] = field(default_factory=dict)
    #: How many variants this process has compiled. Triton keeps them all.
    kept: int = 0

    def reset(self, flipped: float | None = None) -> None:
        self.count, self.latest, self.formats, self.constants = 0, None, frozenset(), {}
        self.rounded_scalars, self.variants, self.flipped, self.adds_atomically = {}, set(), flipped, False

    def passed(self, parameter: Any, value: Any) -> Any:
        """The value to give the kernel for an argument. Records a float that float32 rounds, and may flip it."""
        if not isinstance(value, float) or parameter is None or parameter.is_constexpr:
            return value
        if parameter.annotation == "fp64" or not abs(value) < _FLOAT32_MAX or float(near := np.float32(value)) == value:
            return value
        self.rounded_scalars[value] = None
        if value != self.flipped:
            return value
        return float(np.nextafter(near, np.float32(np.inf if value > float(near) else -np.inf)))


def watch_launches(pins: Pins) -> Launches:
    """Patches both ways to launch: `JITFunction.run`, and indexing a compiled kernel that a library has kept.

    In Triton 3.6 to 3.9, both ask the compiled kernel for `launch_metadata` just before they launch.
    """
    launches = Launches()
    run, index, describe = JITFunction.run, CompiledKernel.__getitem__, CompiledKernel.launch_metadata

    @functools.wraps(run)
    def counted_run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("warmup"):
            launches.count, launches.latest = launches.count + 1, kernel.fn
            if any(isinstance(value, float) for value in itertools.chain(args, kwargs.values())):
                named = {parameter.name: parameter for parameter in kernel.params}
                args = tuple(map(launches.passed, itertools.chain(kernel.params, itertools.repeat(None)), args))
                kwargs = {name: launches.passed(named.get(name), value) for name, value in kwargs.items()}
        return run(kernel, *args, **kwargs)

    @functools.wraps(compile := JITFunction._do_compile)
    def timed(kernel: Any, key: Any, signature: Any, device: Any, constexprs: Any, options: Any, *rest: Any) -> Any:
        launches.constants |= _constants(kernel, constexprs, options)
        with STOPWATCH.timing(Phase.COMPILING):
            variant = compile(kernel, key, signature, device, constexprs, options, *rest)
        launches.kept += 1
        return variant

    @functools.wraps(index)
    def counted_index(compiled: Any, grid: Any) -> Any:
        launches.count, launches.latest = launches.count + 1, getattr(getattr(compiled.src, "fn", None), "fn", None)
        pins.relaunched(compiled)
        return index(compiled, grid)

    @functools.wraps(describe)
    def checked(compiled: Any, grid: Any, *rest: Any) -> Any:
        if max(grid) > ALWAYS_FITS:
            is_nvidia = triton.runtime.driver.active.get_current_target().backend == "cuda"
            check_grid([int(size) for size in grid[:3]], is_nvidia=is_nvidia)
        formats, adds_atomically = _arithmetic(compiled.asm.get("ttir", ""))
        launches.formats, launches.adds_atomically = (
            launches.formats | formats,
            launches.adds_atomically or adds_atomically,
        )
        launches.variants.add((compiled.name, compiled.hash))
        return describe(compiled, grid, *rest)

    JITFunction.run, CompiledKernel.__getitem__, CompiledKernel.launch_metadata = counted_run, counted_index, checked
    JITFunction._do_compile = timed
    return launches


def _constants(kernel: Any, constexprs: dict[tuple[int, ...], Any], options: Any) -> dict[tuple[str, str], float]:
    """The numbers among the `tl.constexpr` arguments and the options. Triton also lists each integer that is 1."""
    named = {name: getattr(options, name) for name in _NUMERIC_OPTIONS}
    for (number, *inner), value in constexprs.items():
        if (parameter := kernel.params[number]).is_constexpr:
            named |= leaves(getattr(value, "value", value), parameter.name + "".join(f"[{index}]" for index in inner))
    return {(kernel.fn.__name__, name): value for name, value in named.items() if type(value) in (int, float)}


@functools.lru_cache(maxsize=1024)
def _arithmetic(ir: str) -> tuple[frozenset[str], bool]:
    # Without hardware for it, a scaled dot scales its operands in 16 bits, though they may come as bytes.
    scaled_in = ("float16" if "fp16" in operands else "bfloat16" for operands in _SCALED_DOT.findall(ir))
    return frozenset([*_COARSE_DOT.findall(ir), *scaled_in]), _ATOMIC_SUM.search(ir) is not None
