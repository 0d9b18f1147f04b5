"""Hands each launch of a `@triton.jit` kernel to a function of ours, which decides whether it runs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from triton.compiler import CompiledKernel
from triton.runtime.jit import JITFunction


@dataclass(frozen=True)
class Launch:
    kernel: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    _run: Callable[..., Any]

    def run(self) -> Any:
        return self._run(self.kernel, *self.args, **self.kwargs)

    def compile(self) -> Any:
        return self._run(self.kernel, *self.args, **self.kwargs | {"warmup": True})

    @property
    def arguments(self) -> dict[str, Any]:
        given = dict(zip(self.kernel.arg_names, self.args, strict=False)) | self.kwargs
        return {name: given[name] for name in self.kernel.arg_names if name in given}

    @property
    def constexprs(self) -> set[str]:
        return {parameter.name for parameter in self.kernel.params if parameter.is_constexpr}

    @property
    def grid(self) -> tuple[int, ...]:
        grid = self.kwargs["grid"]
        defaults = {parameter.name: parameter.default for parameter in self.kernel.params}
        return tuple(map(int, grid(defaults | self.arguments) if callable(grid) else grid))


def notice_launches(notice: Callable[[str], None]) -> None:
    """`notice` gets a kernel's name just before it runs, also if a library launches a compiled one that it has kept."""
    describe = CompiledKernel.launch_metadata

    @functools.wraps(describe)
    def noticed(compiled: Any, *rest: Any) -> Any:
        notice(compiled.name)
        return describe(compiled, *rest)

    CompiledKernel.launch_metadata = noticed


def intercept_launches(handle: Callable[[Launch], Any]) -> None:
    """For the rest of the process. `handle` returns what the launch is to return."""
    run = JITFunction.run

    @functools.wraps(run)
    def intercepted(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        return run(kernel, *args, **kwargs) if kwargs.get("warmup") else handle(Launch(kernel, args, kwargs, run))

    JITFunction.run = intercepted
