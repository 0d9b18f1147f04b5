"""Runs the op's forward pass on one case, and its backward pass if an input asks for a gradient."""

import contextlib
import random
from collections.abc import Callable

import numpy as np
import torch

from kernelfuzz.declaration.case_strategy import fixed_arguments
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import CaseStats
from kernelfuzz.executor.harness.flatten_results import labelled, paired, results_of, structure_of
from kernelfuzz.executor.harness.gradients import SECOND, backward, differentiable, gradients_of, tracked, zeroing_grad
from kernelfuzz.model.case.case import Case, TorchDtype, argument_of, map_leaves, upstream_label
from kernelfuzz.model.case.dtypes import Array, dtype_name
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.sanitizer.redzones import Fetch, PlacedInput
from kernelfuzz.strategies.upstream import upstream_for


class ForwardBackward:
    """One forward and backward run. It keeps the results as arrays, so that no tensor that the op made stays alive."""

    def __init__(
        self,
        op: Op,
        case: Case,
        stats: CaseStats,
        place: Callable[[str, Tensor], PlacedInput],
        fetch: Fetch,
        tell: Callable[..., None],
    ) -> None:
        #: The upstream gradients are added when the backward pass begins.
        self.inputs: dict[str, PlacedInput] = {}
        self.upstream: dict[str, Tensor] = {}
        self.returned: dict[str, Array] = {}
        self.mutated: dict[str, Array] = {}
        self.gradients: dict[str, Array] = {}
        self.structure: object = None
        self.scalars = self.differentiable = frozenset[str]()
        self._op, self._case, self._stats, self._place, self._fetch, self._tell = op, case, stats, place, fetch, tell
        self._leaves: dict[str, torch.Tensor] = {}
        self._tracked: dict[str, torch.Tensor] = {}
        fixed = fixed_arguments(op)
        self.arguments = map_leaves(self._real, case.arguments) | fixed["inputs"] | fixed["tuning"]

    def run(self) -> None:
        """Results are read before backward, which is free to reuse their memory."""
        op = self._op
        if not op.has_reference:
            _seed_generators()
        returned = op.function(**self.arguments)
        self.returned = results_of(op, returned, "op", self._fetch)
        self.mutated = {
            label: self._fetch(b.tensor) for label, b in self.inputs.items() if argument_of(label) in op.mutates
        }
        results, self.structure = labelled(op, returned), structure_of(op, returned) if op.check else None
        self.scalars = frozenset(label for label, leaf in results.items() if not isinstance(leaf, torch.Tensor))
        tracking = differentiable(results) if self._leaves else {}
        self.differentiable = frozenset(tracking)
        if (theirs := self._stats.differentiated) is not None:  # A result that the reference detaches is exempt.
            sources = paired(results, theirs)
            tracking = {label: result for label, result in tracking.items() if theirs.get(sources.get(label, ""))}
        if written := {label: self._tracked[label] for label in self._stats.written_with_grad}:
            self.differentiable, tracking = self.differentiable | {*written}, tracking | written
        if tracking:
            self._choose_upstream(tracking)
            used = [tracking[label] for label in self.upstream]
            with zeroing_grad(used):
                self._backward(used)

    def _choose_upstream(self, results: dict[str, torch.Tensor]) -> None:
        forms = {label: (tuple(result.shape), dtype_name(result.dtype)) for label, result in results.items()}
        self.upstream = self._stats.upstream = upstream_for(self._case, forms)
        self._stats.unused = tuple(label for label in results if label not in self.upstream)
        if self.upstream is not self._case.upstream:
            self._tell(upstream=self.upstream)

    def _backward(self, results: list[torch.Tensor]) -> None:
        fed = [self._placed(upstream_label(label), tensor) for label, tensor in self.upstream.items()]
        # With the same values, a backward that returns what it kept from the first pass would look right.
        negated = [each.double().neg().to(each.dtype) for each in fed if self._case.retains_graph]
        backward(results, fed, retain_graph=self._case.retains_graph)
        self.gradients = gradients_of(self._leaves, self._fetch)
        if not self._case.retains_graph:
            return
        for leaf in self._leaves.values():
            # Autograd may keep a view of the upstream gradient as `.grad`, and would then add to both.
            leaf.grad = None if leaf.grad is None else leaf.grad.clone()
        with contextlib.suppress(Exception):  # An op may refuse a second backward pass.
            backward(results, negated)
            self.gradients |= gradients_of(self._leaves, self._fetch, SECOND)

    def _placed(self, label: str, tensor: Tensor) -> torch.Tensor:
        self.inputs[label] = self._place(label, tensor)
        return self.inputs[label].tensor

    def _real(self, label: str, leaf: object) -> object:
        if not isinstance(leaf, Tensor):
            return getattr(torch, leaf.name) if isinstance(leaf, TorchDtype) else leaf
        tensor = self._placed(label, leaf)
        if leaf.wants_gradient:
            tensor, self._leaves[label] = tracked(tensor, is_written=argument_of(label) in self._op.mutates)
            self._tracked[label] = tensor
        return tensor


def _seed_generators() -> None:
    """Seeds every generator, so that an op that draws random numbers, like dropout, can be compared with itself."""
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(0)
