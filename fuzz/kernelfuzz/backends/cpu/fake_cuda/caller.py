"""Decides, by who is calling, whether to show the fake CUDA device or the truth."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from kernelfuzz.patches.torch import allocations
from kernelfuzz.patches.torch.patch_function import Function
from kernelfuzz.util.stack_frames import acts_as_op, is_ours, outward, runs_backward

_suspended: list[bool] = []


@contextlib.contextmanager
def suspend_fake() -> Iterator[None]:
    """Shows every caller the truth within the block."""
    _suspended.append(True)
    try:
        yield
    finally:
        _suspended.pop()


def is_faking() -> bool:
    return not (torch.compiler.is_compiling() or _suspended)


def for_the_op(faked: Function, real: Function, *, and_its_modules: bool = False) -> Function:
    """Returns a function that calls `faked` when the user's code calls it, and `real` otherwise.

    With `and_its_modules`, so does `torch.nn`'s code when it works for the op, as in making and moving a layer.
    """

    @functools.wraps(real)
    def answer(*args: Any, **kwargs: Any) -> Any:
        return (faked if is_faking() and _op_asks(and_its_modules) else real)(*args, **kwargs)

    return answer


def fake_attributes(module: ModuleType, **values: object) -> None:
    """Makes the op, and no other code, see these values in the module."""

    def attribute(name: str) -> property:
        def assign(owner: ModuleType, value: object) -> None:
            vars(owner)[name] = value

        return property(for_the_op(lambda owner: values[name], lambda owner: vars(owner)[name]), assign)

    module.__class__ = type("module", (type(module),), {name: attribute(name) for name in values})


def _op_asks(and_its_modules: bool) -> bool:
    asker = sys._getframe(2)
    if asker.f_globals is vars(allocations) and asker.f_code.co_name == "wrapper":  # Our wrapper; look past it.
        asker = sys._getframe(3)
    if and_its_modules and asker.f_globals.get("__package__") == "torch.nn.modules":
        return is_op_behind_call()
    return acts_as_op(asker.f_code.co_filename)


def is_op_behind_call() -> bool:
    """Whether torch was called for the op, perhaps through other libraries, and not for kernelfuzz's own work."""
    for frame in outward(sys._getframe(1)):
        file = frame.f_code.co_filename
        if acts_as_op(file) or runs_backward(frame):
            return is_faking()
        if is_ours(file) and frame.f_globals["__package__"] not in (__package__, allocations.__package__):
            return False
    return False
