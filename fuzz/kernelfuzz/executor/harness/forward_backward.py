"""Runs the op's forward pass on one case, and its backward pass if an input asks for a gradient."""

import contextlib
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch

from kernelfuzz.declaration.case_strategy import fixed_arguments
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import CaseStats
from kernelfuzz.executor.harness.flatten_results import labelled, paired, results_of, structure_of
from kernelfuzz.executor.harness.gradients import SECOND, backward, differentiable, gradients_of, tracked, zeroing_grad
from kernelfuzz.executor.harness.graph_replay import replayed
from kernelfuzz.model.case.case import Arguments, Case, TorchDtype, argument_of, map_leaves, realised, upstream_label
from kernelfuzz.model.case.dtypes import Array, dtype_name
from kernelfuzz.model.case.layout import MAX_DENSE
from kernelfuzz.model.case.tensor import Tensor, values_of
from kernelfuzz.model.result.region import Region
from kernelfuzz.sanitizer.redzones import Fetch, PlacedInput
from kernelfuzz.strategies.upstream import upstream_for

Place = Callable[[Mapping[str, Tensor]], dict[str, PlacedInput]]


class ForwardBackward:
    """One forward and backward run. It keeps the results as arrays, so that no tensor that the op made stays alive."""

    def __init__(
        self, op: Op, case: Case, stats: CaseStats, place: Place, fetch: Fetch, tell: Callable[..., None]
    ) -> None:
        self._op, self._case, self._stats, self._place, self._fetch, self._tell = op, case, stats, place, fetch, tell
        #: The upstream gradients are added when the backward pass begins.
        self.inputs = place(replace(case, upstream={}).tensors())
        self.second_inputs = (
            place(replace(case.with_data(case.second.data), upstream={}).tensors()) if case.second else {}
        )
        self.upstream: dict[str, Tensor] = {}
        self.returned: dict[str, Array] = {}
        self.mutated: dict[str, Array] = {}
        self.gradients: dict[str, Array] = {}
        self.views: dict[str, str] = {}
        self.structure: object = None
        self.scalars = self.differentiable = frozenset[str]()
        self.arguments, self._leaves, self._tracked = self._arguments_in(self.inputs)

    def run(self) -> None:
        """Results are read before backward, which is free to reuse their memory."""
        self._seed_generators()
        returned = self._op.function(**self.arguments)
        seconds = self._second_forward() if self._case.second else {}
        results = self._read(returned)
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
            seconds = {
                at: seconds[at] for at in self.upstream if at in seconds and seconds[at].shape == tracking[at].shape
            }
            with zeroing_grad([*used, *seconds.values()]):
                self._backward(used, seconds)

    def replay(self) -> None:
        """As `run`, for the forward pass in a CUDA graph."""

        def load(buffers: Mapping[str, torch.Tensor]) -> None:
            for label, buffer in self.inputs.items():
                buffer.raw.copy_(buffers[label])
            self._seed_generators()

        own = {label: buffer.raw.clone() for label, buffer in self.inputs.items()}
        others = {label: buffer.raw for label, buffer in self.second_inputs.items()}
        with replayed(lambda: self._op.function(**self.arguments), lambda: load(others), lambda: load(own)) as returned:
            self._read(returned)

    def _read(self, returned: object) -> dict[str, object]:
        op, is_written = self._op, {label: argument_of(label) in self._op.mutates for label in self.inputs}
        if pools := [buffer for buffer in self.inputs.values() if buffer.drawn.pages_before]:
            returned = map_leaves(lambda _, leaf: _own_pages(leaf, pools), returned)
        self.returned = results_of(op, returned, "op", self._fetch)
        self.mutated = {label: self._fetch(buffer.tensor) for label, buffer in self.inputs.items() if is_written[label]}
        results, self.structure = labelled(op, returned), structure_of(op, returned) if op.check else None
        self.scalars = frozenset(label for label, leaf in results.items() if not isinstance(leaf, torch.Tensor))
        self.views = dict(_views(results, [buffer for label, buffer in self.inputs.items() if not is_written[label]]))
        return results

    def _second_forward(self) -> dict[str, torch.Tensor]:
        """The second call's results that require grad. It may fail: what is judged is its effect on the first."""
        with contextlib.suppress(Exception):
            return differentiable(labelled(self._op, self._op.function(**self._arguments_in(self.second_inputs)[0])))
        return {}

    def _second_backward(self, results: Mapping[str, torch.Tensor]) -> None:
        if results:
            given = {at: self.upstream[at] for at in results}
            fed = self._place({at: replace(each, data=(-values_of(each)).tobytes()) for at, each in given.items()})
            self.second_inputs |= {upstream_label(label): buffer for label, buffer in fed.items()}
            with contextlib.suppress(Exception):
                backward([*results.values()], [buffer.tensor for buffer in fed.values()])

    def _choose_upstream(self, results: dict[str, torch.Tensor]) -> None:
        forms = {label: (tuple(result.shape), dtype_name(result.dtype)) for label, result in results.items()}
        self.upstream = self._stats.upstream = upstream_for(self._case, forms)
        self._stats.unused = tuple(label for label in results if label not in self.upstream)
        if self.upstream is not self._case.upstream:
            self._tell(upstream=self.upstream)

    def _backward(self, results: list[torch.Tensor], seconds: Mapping[str, torch.Tensor]) -> None:
        placed = self._place({upstream_label(label): tensor for label, tensor in self.upstream.items()})
        self.inputs |= placed
        fed = [buffer.tensor for buffer in placed.values()]
        # With the same values, a backward that returns what it kept from the first pass would look right.
        negated = [each.double().neg().to(each.dtype) for each in fed if self._case.retains_graph]
        is_second_first = self._case.second is not None and self._case.second.goes_back_first
        self._second_backward(seconds if is_second_first else {})
        backward(results, fed, retain_graph=self._case.retains_graph)
        self._second_backward({} if is_second_first else seconds)
        self.gradients = gradients_of(self._leaves, self._fetch)
        if not self._case.retains_graph:
            return
        for leaf in self._leaves.values():
            # Autograd may keep a view of the upstream gradient as `.grad`, and would then add to both.
            leaf.grad = None if leaf.grad is None else leaf.grad.clone()
        with contextlib.suppress(Exception):  # An op may refuse a second backward pass.
            backward(results, negated)
            self.gradients |= gradients_of(self._leaves, self._fetch, SECOND)

    def _arguments_in(
        self, placed: Mapping[str, PlacedInput]
    ) -> tuple[Arguments, dict[str, torch.Tensor], dict[str, torch.Tensor]]:
        """The op's arguments. And for those that get a gradient: by label their leaves, and what the op gets."""
        leaves, given = {}, {}

        def real(label: str, leaf: object) -> object:
            if not isinstance(leaf, Tensor):
                return getattr(torch, leaf.name) if isinstance(leaf, TorchDtype) else leaf
            if not leaf.wants_gradient:
                return placed[label].argument()
            given[label], leaves[label] = tracked(
                placed[label].tensor, is_written=argument_of(label) in self._op.mutates
            )
            return given[label]

        fixed = fixed_arguments(self._op)
        return realised(real, self._case.arguments) | fixed["inputs"] | fixed["tuning"], leaves, given

    def _seed_generators(self) -> None:
        """So that an op that draws random numbers, like dropout, can be compared with itself."""
        if self._op.has_reference:
            return
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(0)


def _own_pages(result: object, pools: list[PlacedInput]) -> object:
    """A result that is a whole pool, without the pages before the case's own."""
    if not isinstance(result, torch.Tensor) or result.numel() <= MAX_DENSE:
        return result
    for pool in pools:
        if len(result) == pool.drawn.pages_before + len(pool.tensor):
            return result[pool.drawn.pages_before :]
    raise MemoryError


def _views(results: Mapping[str, object], inputs: list[PlacedInput]) -> Iterator[tuple[str, str]]:
    for label, result in results.items():
        if not (isinstance(result, torch.Tensor) and result.numel()):
            continue
        for buffer in inputs:
            if result.untyped_storage() is buffer.tensor.untyped_storage():
                own = Region.of_view(0, buffer.drawn.layout, buffer.tensor.element_size(), "")
                if not buffer.drawn.storage or own.holds(result.storage_offset() * result.element_size(), 1):
                    yield label, buffer.label
