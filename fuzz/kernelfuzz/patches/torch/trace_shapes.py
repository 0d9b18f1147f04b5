"""Lists the steps of torch code with their shapes, on tensors that hold no memory."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves

from kernelfuzz.model.case.layout import Shape
from kernelfuzz.patches.torch.trace_reference import StepMode, named_arguments

MakeTensor = Callable[[Shape, torch.dtype], torch.Tensor]


class Step(NamedTuple):
    name: str
    is_view: bool
    is_pointwise: bool
    #: The axes that it works along, if it names any.
    axes: tuple[int, ...]
    #: Its arguments that are single numbers, or the values that it makes a tensor of, as text.
    numbers: str
    operands: list[Shape]
    results: list[Shape]


def _shapes(values: object) -> list[Shape]:
    return [tuple(each.shape) for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


class _Shapes(StepMode):
    def __init__(self, most: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps, self._most = list[Step](), most

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, given = func(*args, **(kwargs or {})), named_arguments(func, args, kwargs)
        if func.namespace == "prim":  # A fake tensor is asked for its device.
            return result
        if len(self.steps) == self._most:
            raise OverflowError
        given = {each.name: each.default_value for each in func._schema.arguments} | given
        axes = (axis for axis in tree_leaves(given.get("dim", given.get("dims"))) if axis is not None)
        numbers = repr([each for each in given.values() if isinstance(each, int | float)])
        if func is torch.ops.aten.lift_fresh.default:  # A tensor is made from a list or an array.
            numbers = repr(result.tolist())
        kind = func.overloadpacket.__name__.removesuffix("_"), func.is_view, torch.Tag.pointwise in func.tags
        self.steps.append(Step(*kind, tuple(axes), numbers, _shapes(given), _shapes(result)))
        return result


def prepare_tracing() -> None:
    """Makes the imports that a first trace would. They take a second or two, and no limit may cut them short."""
    import_module("torch._dynamo")


def trace_shapes(prepare: Callable[[MakeTensor], Callable[[], object]], most: int) -> tuple[list[Step], list[Shape]]:
    """Returns the steps of the function that `prepare` gives, and its results' shapes. Raises after `most` steps.

    Only tensors from `MakeTensor`, and what follows from them, are fake. So whatever the function caches stays usable.
    """
    fakes = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)

    def make(shape: Shape, dtype: torch.dtype) -> torch.Tensor:
        with fakes:
            return torch.empty(shape, dtype=dtype)

    function = prepare(make)
    with _Shapes(most) as trace:
        returned = function()
    return trace.steps, _shapes(returned)
