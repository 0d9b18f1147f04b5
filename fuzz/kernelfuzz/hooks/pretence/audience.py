"""Who is shown the pretence."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch

from kernelfuzz.hooks.frames import is_users
from kernelfuzz.hooks.replacing import Function

_suspended: list[bool] = []


@contextlib.contextmanager
def truthful() -> Iterator[None]:
    """Nobody is, meanwhile."""
    _suspended.append(True)
    try:
        yield
    finally:
        _suspended.pop()


def for_the_op(pretended: Function, real: Function) -> Function:
    @functools.wraps(real)
    def answer(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or _suspended or not is_users(sys._getframe(1).f_code.co_filename):
            return real(*args, **kwargs)
        return pretended(*args, **kwargs)

    return answer
