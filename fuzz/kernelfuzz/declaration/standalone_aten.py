"""Calls a function of torch's under a library's overrides. A repro script has a copy, so it needs torch alone."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree


def entered(overrides: Any) -> Any:
    return overrides if hasattr(overrides, "__enter__") and not isinstance(overrides, type) else overrides()


class Overridden(torch.autograd.Function):
    """Has the overrides hold in the backward pass too, and not between the two."""

    @staticmethod
    def forward(ctx: Any, overrides: Any, call: Callable[..., Any], *given: torch.Tensor) -> Any:
        ctx.overrides, ctx.given = overrides, [each.detach().requires_grad_() for each in given]
        with torch.enable_grad():
            result = call(*ctx.given)
        ctx.results = [result] if torch.is_tensor(result) else [*result]
        results = tuple(each.detach() for each in ctx.results)
        ctx.mark_non_differentiable(
            *(new for new, own in zip(results, ctx.results, strict=True) if not own.requires_grad)
        )
        ctx.set_materialize_grads(False)
        return results[0] if torch.is_tensor(result) else results

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        results, fed = zip(
            *(pair for pair in zip(ctx.results, upstream, strict=True) if pair[1] is not None), strict=True
        )
        with entered(ctx.overrides):
            return None, None, *torch.autograd.grad(results, ctx.given, fed, retain_graph=True, allow_unused=True)


def run_aten(
    overrides: Any, path: str, positional: Sequence[str], takes_device: bool, is_first_only: bool, /, **arguments: Any
) -> Any:
    """`path` is that of the function under `torch`. A call without tensors is told the device."""
    flat, tree = pytree.tree_flatten(arguments)
    tracked = [number for number, each in enumerate(flat) if torch.is_tensor(each) and each.requires_grad]
    is_factory = takes_device and not any(map(torch.is_tensor, flat))
    device = {"device": torch.device("cuda" if torch.cuda.is_available() else "cpu")} if is_factory else {}

    def call(*given: torch.Tensor) -> Any:
        named = pytree.tree_unflatten(
            [*(dict(enumerate(flat)) | dict(zip(tracked, given, strict=True))).values()], tree
        )
        first = [named.pop(name) for name in positional]
        with entered(overrides):
            result = operator.attrgetter(path)(torch)(*first, **named, **device)
        return result[0] if is_first_only else result

    differentiable: Any = Overridden.apply
    return differentiable(overrides, call, *(flat[number] for number in tracked)) if tracked else call()
