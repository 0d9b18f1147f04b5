"""Hooks into Triton's launches for the rest of the process, outside of any case."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from triton.compiler import CompiledKernel
from triton.runtime.jit import JITFunction


@dataclass(frozen=True)
class Launch:
    kernel: str
    source: str
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    constexprs: frozenset[str]


def notice_launches(notice: Callable[[Launch], None]) -> None:
    """`notice` is called just before a kernel runs, also if a library launches a compiled one that it has kept."""
    describe = CompiledKernel.launch_metadata

    @functools.wraps(describe)
    def noticed(compiled: Any, grid: Any, stream: Any, *given: Any) -> Any:
        function = getattr(compiled.src, "fn", None)  # A kernel that was compiled from IR has none.
        parameters, source = (function.params, function.src) if function else ((), "")
        arguments = {parameter.name: value for parameter, value in zip(parameters, given, strict=False)}
        constexprs = frozenset(parameter.name for parameter in parameters if parameter.is_constexpr)
        notice(Launch(compiled.name, source, tuple(map(int, grid)), arguments, constexprs))
        return describe(compiled, grid, stream, *given)

    CompiledKernel.launch_metadata = noticed


def intercept_launches(handle: Callable[[Callable[[], Any]], Any]) -> None:
    """`handle` gets a function that compiles and launches a `@triton.jit` kernel, and returns what that does."""
    run = JITFunction.run

    @functools.wraps(run)
    def intercepted(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        launch = functools.partial(run, kernel, *args, **kwargs)
        return launch() if kwargs.get("warmup") else handle(launch)

    JITFunction.run = intercepted
