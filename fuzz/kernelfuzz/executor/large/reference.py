"""Runs a large case's reference: on the op's device if it can run there, and within limits on memory and time."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from kernelfuzz.backends.cpu.fake_cuda.caller import suspend_fake
from kernelfuzz.checks.tolerance.perturb_inputs import PerturbInput, noise
from kernelfuzz.checks.tolerance.perturb_steps import ArrayLibrary, StepPerturber, rounds
from kernelfuzz.checks.tolerance.selections import Selector
from kernelfuzz.checks.tolerance.trace_numpy import call_traced
from kernelfuzz.declaration.case_strategy import fixed_arguments
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.flatten_results import labelled, results_of
from kernelfuzz.executor.harness.gradients import backward, differentiable, gradients_of, tracked
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.harness.held import Held, Rows
from kernelfuzz.executor.oracle.reference import writable_in
from kernelfuzz.model.case.case import Arguments, Case, TorchDtype, argument_of, map_leaves, realised
from kernelfuzz.model.case.dtypes import DTYPES, Array, dtype_name, family_of
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.case.tensor import Tensor, distinct_values
from kernelfuzz.model.errors import Invalid, Unspecified, describe
from kernelfuzz.model.phase import Phase
from kernelfuzz.patches.torch.selections import Selections
from kernelfuzz.patches.torch.trace_reference import Arithmetic, watch_steps
from kernelfuzz.process.out_of_resources import NO_MEMORY, shortage_behind
from kernelfuzz.sanitizer.filled_buffers import gathered, spread
from kernelfuzz.sanitizer.redzones import as_integers, to_numpy, to_torch
from kernelfuzz.util.limits import BUDGET, OutOfSeconds, limited_memory, limited_time
from kernelfuzz.util.stopwatch import STOPWATCH

_HOST = torch.device("cpu")
#: One core gets through this many input elements, or this volume of a matrix product, in a second or two.
_HOST_ELEMENTS, _HOST_VOLUME = 1 << 25, 1 << 33
#: A reference takes at least this many bytes for each input element: the input and a result, both in float64.
_BYTES_PER_ELEMENT = 16
#: What a reference gets to look over inputs that it cannot afford. Its own checks come first, and are quick.
_GLANCE_SECONDS, _GLANCE_BYTES = 0.2, 1 << 26
#: Ties are followed on the host, which sorts this many values in a fraction of a second.
_SELECTED_ELEMENTS = 1 << 21
#: A step's noise repeats after this many elements. It is a prime, so that no two rows get the same.
_NOISE_PERIOD = 65521


class Unaffordable(Exception):
    """The reference cannot give this case's results. The message says why."""


@dataclass(frozen=True)
class Results:
    """As in Expected. Tensors stay where they are, as Held arrays."""

    returned: dict[str, Array]
    mutated: dict[str, Array]
    echoed: dict[str, Array]
    gradients: dict[str, Array]
    differentiable: frozenset[str]

    @property
    def arrays(self) -> dict[str, Array]:
        return self.returned | self.echoed | self.mutated | self.gradients


@dataclass
class LargeReference:
    harness: Harness
    op: Op
    case: Case
    #: If given, it runs on these alone, and leaves out the gradients and writes of inputs that have no such rows.
    rows: Rows | None = None
    #: By the labels of the reference's own results.
    upstream: Mapping[str, Tensor] = field(default_factory=dict)
    #: Of the latest run without a perturbation: its seconds, and the most terms in a sum, if that is known.
    seconds: float = 0.0
    longest_sum: int | None = None
    #: Whether it computed in float32, though it got float64.
    works_in_float32: bool = False
    #: Whether it has selected among values whose ties could not be broken as the op broke them.
    has_open_ties: bool = False
    _devices: list[torch.device] = field(default_factory=list)

    def __post_init__(self) -> None:
        """A GPU comes first, except for an exact op: it must equal what the host computes in the inputs' own dtypes."""
        device, elements = self.harness.backend.device, self.case.input_elements
        most = min(_HOST_ELEMENTS, BUDGET.large_case // _BYTES_PER_ELEMENT)
        if self.rows:  # On a GPU, an index into a row that was left out would end the process.
            inputs = replace(self.case, upstream={}).tensors()
            shared = sum(tensor.layout.size for label, tensor in inputs.items() if label not in self.rows.labels)
            self._devices = [_HOST] if shared <= most else []
            return
        if elements <= most and self.case.volume <= _HOST_VOLUME:
            self._devices = [_HOST]
        if device != _HOST and self.op.torch_reference and elements * _BYTES_PER_ELEMENT <= self.harness.large_bytes:
            self._devices.insert(len(self._devices) * self.op.exact, device)

    def results(self, seconds: float) -> Results:
        """Raises Invalid or Unspecified as the reference does, and Unaffordable for anything else."""
        reason = "the reference would take too much memory or time"
        while self._devices:
            start, launches, sums = time.monotonic(), self.harness.launch_count, Arithmetic(rounds)
            try:
                with limited_time(seconds), sums:
                    results = self._run(self._devices[0], None, None)
                    self.harness.backend.settle()
                # Triton kernels behind torch's functions on the GPU may be the very ones that are being tested.
                if self._devices[0] == _HOST or self.harness.launch_count == launches:
                    self.seconds = time.monotonic() - start
                    self.longest_sum = sums.terms if self.op.torch_reference else None
                    self.works_in_float32 = torch.float32 in sums.dtypes
                    return results
            except (Invalid, Unspecified):
                raise
            except OutOfSeconds:
                raise Unaffordable("the reference took too long; raise --timeout") from None
            except Exception as error:
                is_memory = shortage_behind(error) == NO_MEMORY
                reason = "the reference ran out of memory" if is_memory else f"the reference raised {describe(error)}"
            del self._devices[0]
        raise Unaffordable(reason)

    def glance(self) -> None:
        """Raises Invalid or Unspecified if the reference does so at once, given stand-ins for the large tensors."""
        try:
            with limited_time(_GLANCE_SECONDS), limited_memory(_GLANCE_BYTES):
                self._run(_HOST, None, None, stands_in=True)
        except (Invalid, Unspecified):
            raise
        except Exception:
            return

    def probe(
        self, perturb_input: PerturbInput | None, perturb_step: StepPerturber | None, select: Selector | None = None
    ) -> Results | None:
        try:
            return self._run(self._devices[0], perturb_input, perturb_step, select)
        except Exception as error:
            if shortage_behind(error):
                raise
            return None

    def widens(self, tensor: Tensor) -> bool:
        """Whether it gets the tensor as float64."""
        return family_of(tensor.dtype) == "float" and bool(self.upstream or not self.op.exact)

    def arguments(self, build: Callable[[str, Tensor], object]) -> Arguments:
        def convert(label: str, leaf: object) -> object:
            if isinstance(leaf, TorchDtype):
                return DTYPES[leaf.name] if self.op.reference else getattr(torch, leaf.name)
            return build(label, leaf) if isinstance(leaf, Tensor) else leaf

        return realised(convert, self.case.inputs) | fixed_arguments(self.op)["inputs"]

    def call(self, arguments: Arguments, perturb_step: StepPerturber | None, select: Selector | None = None) -> object:
        if self.op.reference and (perturb_step or select):
            return call_traced(self.op.reference, arguments, perturb_step, select)
        reference = self.op.reference or self.op.torch_reference
        assert reference is not None
        with Selections(select, self._follows) if select else contextlib.nullcontext():
            return reference(**arguments)

    def _follows(self, elements: int) -> bool:
        self.has_open_ties |= elements > _SELECTED_ELEMENTS
        return elements <= _SELECTED_ELEMENTS

    @STOPWATCH.timing(Phase.REFERENCE)
    def _run(
        self,
        device: torch.device,
        perturb_input: PerturbInput | None,
        perturb_step: StepPerturber | None,
        select: Selector | None = None,
        *,
        stands_in: bool = False,
    ) -> Results:
        op, rows, tracks = self.op, self.rows, dict[str, torch.Tensor]()
        hold = partial(Held.of, rows=rows)

        def is_compared(label: str) -> bool:
            return rows is None or label in rows.labels

        def build(label: str, leaf: Tensor) -> object:
            given = self._built(leaf, device, perturb_input, rows if is_compared(label) else None, stands_in=stands_in)
            if op.reference:
                return as_integers(given).numpy().view(DTYPES[dtype_name(given.dtype)])
            if leaf.wants_gradient:
                given, tracks[label] = tracked(given, is_written=argument_of(label) in op.mutates)
            return given

        with suspend_fake(), _placed_on(device):
            arguments = self.arguments(build)
            writable = {at: leaf for at, leaf in writable_in(op, self.case, arguments).items() if is_compared(at)}
            before = {
                at: leaf.copy() if op.reference else (leaf._version, leaf.grad_fn) for at, leaf in writable.items()
            }
            with _perturbing(None if op.reference else perturb_step):
                returned = self.call(arguments, perturb_step, select)
                through = differentiable(writable | labelled(op, returned))
                if self.upstream:
                    fed = (
                        self._built(each, device, perturb_input, rows).to(through[at].dtype)
                        for at, each in self.upstream.items()
                    )
                    backward([through[label] for label in self.upstream], [*fed])
        written = [
            at
            for at, leaf in writable.items()
            if argument_of(at) in self.case.always_compared or _differs(leaf, before[at])
        ]
        results = labelled(op, returned)
        tracks = {at: leaf for at, leaf in tracks.items() if self.upstream and is_compared(at)}
        for leaf in tracks.values() if rows else ():
            leaf.grad = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        for label, leaf in writable.items():
            if label in through and (
                leaf.grad_fn is before[label][1] or any(_equal(leaf, each) for each in results.values())
            ):
                del through[label]
        return Results(
            results_of(op, map_leaves(lambda _, leaf: _as_tensor(leaf), returned), "reference", hold),
            {at: hold(_as_tensor(writable[at])) for at in written},
            {at: hold(_as_tensor(leaf)) for at, leaf in writable.items() if any(leaf is x for x in results.values())},
            gradients_of(tracks, hold),
            frozenset(through),
        )

    def _built(
        self,
        tensor: Tensor,
        device: torch.device,
        perturb_input: PerturbInput | None,
        rows: Rows | None,
        *,
        stands_in: bool = False,
    ) -> torch.Tensor:
        """A contiguous tensor. One period of a recipe is perturbed, so the perturbation repeats as the values do."""
        values = distinct_values(tensor).copy()
        if self.widens(tensor):
            values = values.astype(np.float64)
            values = np.asarray(perturb_input(values)) if perturb_input else values
        if not isinstance(tensor.data, Fill):
            whole = to_torch(values).reshape(tensor.shape).to(device)
            return rows.of(whole) if rows else whole
        if rows:
            return gathered(tensor, tensor.data, values, rows.axis, rows.indices)
        if stands_in:
            return to_torch(values)[0].expand(tensor.shape)
        return spread(tensor, tensor.data, values, device)


@contextlib.contextmanager
def _placed_on(device: torch.device) -> Iterator[None]:
    """What the reference makes goes where its inputs are. The host's memory is limited like the device's."""
    with limited_memory(BUDGET.large_case) if device == _HOST else device:
        yield


def _perturbing(perturb_step: StepPerturber | None) -> contextlib.AbstractContextManager[None]:
    if perturb_step is None:
        return contextlib.nullcontext()
    library = ArrayLibrary(torch, _noise_like, to_numpy)
    return watch_steps(partial(perturb_step, library=library), rounds, as_arrays=False)


def _noise_like(rng: np.random.Generator, like: torch.Tensor) -> torch.Tensor:
    period = torch.from_numpy(noise(rng.random(min(like.numel(), _NOISE_PERIOD)))).to(like.device)
    return period.repeat(-(-like.numel() // len(period)))[: like.numel()].view(like.shape)


def _as_tensor(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return to_torch(np.require(leaf.view(np.ndarray), requirements=["C", "W"]))
    return leaf.detach() if isinstance(leaf, torch.Tensor) else leaf


def _differs(leaf: Any, before: Any) -> bool:
    if isinstance(leaf, torch.Tensor):
        return bool(leaf._version != before[0])
    return not np.array_equal(*(each.view(f"u{each.itemsize}") for each in (leaf, before)))


def _equal(tensor: torch.Tensor, other: object) -> bool:
    return (
        isinstance(other, torch.Tensor) and other.dtype == tensor.dtype and torch.equal(tensor, other.to(tensor.device))
    )
