"""Counts Triton launches, compiled or interpreted, so that "raised before any launch" can be told."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction


@dataclass
class Launches:
    """One per executor. A launch counts from the moment it is attempted."""

    count: int = 0
    #: The Python function behind the latest kernel.
    latest: Callable[..., Any] | None = None

    def reset(self) -> None:
        self.count, self.latest = 0, None


def count_launches() -> Launches:
    """Wraps `run`, which every `kernel[grid](...)` goes through in Triton 3.6 to 3.9."""
    launches = Launches()

    def counted(run: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(run)
        def wrapper(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not kwargs.get("warmup"):
                launches.count += 1
                launches.latest = kernel.fn
            return run(kernel, *args, **kwargs)

        return wrapper

    for kind in (JITFunction, InterpretedFunction):
        kind.run = counted(kind.run)
    return launches
