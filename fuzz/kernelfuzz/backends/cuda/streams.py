"""Notices when an op switches to another CUDA stream."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from triton.compiler import CompiledKernel


def watch_streams(listener: Callable[[], None]) -> None:
    """`listener` is called once, before the first change. `with torch.cuda.stream(...)` calls `set_stream`.

    Entering a plain `torch.Stream` cannot be patched, and shows at the first launch in it.
    """
    tell = functools.cache(listener)

    def watched(change: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(change)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_compiling():
                tell()
            return change(*args, **kwargs)

        return wrapper

    @functools.wraps(describe := CompiledKernel.launch_metadata)
    def launching(compiled: Any, grid: Any, stream: int, *rest: Any) -> Any:
        if stream and not torch.cuda.is_current_stream_capturing():
            tell()
        return describe(compiled, grid, stream, *rest)

    for owner, name in (
        (torch.cuda, "set_stream"),
        (torch.accelerator, "set_stream"),
        (torch.cuda.Stream, "__enter__"),
    ):
        setattr(owner, name, watched(getattr(owner, name)))
    CompiledKernel.launch_metadata = launching
