"""Tells by trial which calls a mode or a patch overrides: those that reach torch's dispatcher differently under it."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from kernelfuzz.backends.cpu.backend import simulate_any_gpu
from kernelfuzz.declaration.case_strategy import small_cases
from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import Case, TorchDtype, realised
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.patches.triton.intercept import intercept_launches
from kernelfuzz.sanitizer.redzones import to_torch

#: An override may take only some dtypes or shapes, and leave the rest to torch.
_CASES = 8


class _Trace(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[object] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.steps.append(func)
        return func(*args, **(kwargs or {}))


def overridden(candidates: Sequence[Op]) -> list[int]:
    """The numbers of the ops that run an override. It fakes a GPU for good, so call it in a child process."""
    simulate_any_gpu()
    intercept_launches(_refuse)
    return [
        number for number, op in enumerate(candidates) if any(_differs(op, each) for each in small_cases(op, _CASES))
    ]


def _refuse(*launch: object) -> None:
    raise _Launched


class _Launched(BaseException):
    pass


def _differs(op: Op, case: Case) -> bool:
    function: Any = op.function
    plain = _steps(partial(function.func, contextlib.nullcontext, *function.args[1:]), case)
    return plain is not None and plain != _steps(function, case)


def _steps(function: Any, case: Case) -> list[object] | None:
    """None if the call raises or launches a kernel."""
    arguments = realised(_real, case.inputs)
    try:
        with _Trace() as trace:
            function(**arguments)
    except (Exception, _Launched):
        return None
    steps: list[object] = trace.steps
    return steps


def _real(label: str, leaf: object) -> object:
    if isinstance(leaf, TorchDtype):
        return getattr(torch, leaf.name)
    return to_torch(leaf.numpy()) if isinstance(leaf, Tensor) else leaf
