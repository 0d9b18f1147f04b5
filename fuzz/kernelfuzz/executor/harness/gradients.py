"""Runs the backward pass of an op or its reference."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from kernelfuzz.model.case.dtypes import DTYPES, Array, dtype_name
from kernelfuzz.sanitizer.redzones import Fetch, to_numpy

#: Ends the label of a gradient from a second backward pass, which is compared like the first.
SECOND = " (second pass)"


class _Writable(torch.autograd.Function):
    """Presents a leaf's memory as the result of an earlier step, since autograd forbids writing to a leaf."""

    @staticmethod
    def forward(context: Any, leaf: torch.Tensor, memory: list[torch.Tensor]) -> torch.Tensor:
        return memory[0].detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None


def tracked(tensor: torch.Tensor, *, is_written: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the tensor to pass to the function, and the leaf that receives its gradient."""
    if not is_written:
        return tensor.requires_grad_(), tensor
    leaf = tensor.detach().requires_grad_()
    return _Writable.apply(leaf, [tensor]), leaf  # type: ignore[no-untyped-call]


def differentiable(results: Mapping[str, object]) -> dict[str, torch.Tensor]:
    return {label: leaf for label, leaf in results.items() if isinstance(leaf, torch.Tensor) and leaf.requires_grad}


def backward(results: list[torch.Tensor], upstream: list[torch.Tensor], *, retain_graph: bool = False) -> None:
    """Adds to `.grad`, as training does. Autograd runs on this thread, where our patches look for the op's frames."""
    with torch.autograd.set_multithreading_enabled(False):
        torch.autograd.backward(results, upstream, retain_graph=retain_graph)


@contextlib.contextmanager
def zeroing_grad(results: list[torch.Tensor]) -> Iterator[None]:
    """Drops the gradients that backward makes, so that those of a module's weights do not pile up over the cases."""
    nodes = [result.grad_fn for result in results if result.grad_fn]
    seen = set(nodes)
    for node in nodes:
        following = {each for each, _ in node.next_functions if each} - seen
        seen |= following
        nodes += following
    bare = [node.variable for node in nodes if hasattr(node, "variable") and node.variable.grad is None]
    try:
        yield
    finally:
        for leaf in bare:
            leaf.grad = None


def gradients_of(leaves: Mapping[str, torch.Tensor], fetch: Fetch = to_numpy, suffix: str = "") -> dict[str, Array]:
    """Each leaf's `.grad`, by labels such as `x.grad`. A missing one counts as zeros."""
    return {
        f"{label}.grad{suffix}": np.zeros(leaf.shape, DTYPES[dtype_name(leaf.dtype)])
        if leaf.grad is None
        else fetch(leaf.grad.to_dense() if leaf.grad.is_sparse else leaf.grad)
        for label, leaf in leaves.items()
    }


def with_second_passes(gradients: dict[str, Array]) -> dict[str, Array]:
    """A second pass has the upstream gradients negated, so what it takes off `.grad` should be what the first added."""

    def taken_off(rest: Array, first: Array) -> Array:
        wide = first.astype(np.float64)
        return np.where(np.isfinite(wide), wide - rest.astype(np.float64), wide).astype(first.dtype)

    seconds = (label for label in gradients if label.endswith(SECOND))
    return gradients | {at: taken_off(gradients[at], gradients[at.removesuffix(SECOND)]) for at in seconds}
