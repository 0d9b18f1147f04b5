"""Runs an op's reference on a case, as it is and with perturbations."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from kernelfuzz.backends.cpu.fake_cuda.caller import suspend_fake
from kernelfuzz.checks.tolerance.perturb_inputs import PerturbInput
from kernelfuzz.checks.tolerance.perturb_steps import StepPerturber, rounds
from kernelfuzz.checks.tolerance.selections import Selector
from kernelfuzz.checks.tolerance.trace_numpy import call_traced
from kernelfuzz.declaration.case_strategy import fixed_arguments
from kernelfuzz.declaration.errors import check_keywords, declaration_error
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.flatten_results import labelled, results_of
from kernelfuzz.executor.harness.gradients import backward, differentiable, gradients_of, tracked
from kernelfuzz.executor.oracle.expected import Expected
from kernelfuzz.model.case.case import Arguments, Case, TorchDtype, argument_of, leaves, realised
from kernelfuzz.model.case.dtypes import DTYPES, Array, dtype_name, family_of
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import DeclarationError, Invalid, Unspecified
from kernelfuzz.model.phase import Phase
from kernelfuzz.patches.torch.selections import Selections
from kernelfuzz.patches.torch.trace_reference import watch_steps
from kernelfuzz.process.out_of_resources import NO_MEMORY, shortage_behind
from kernelfuzz.sanitizer.redzones import to_numpy, to_torch
from kernelfuzz.util.stopwatch import STOPWATCH


@dataclass(frozen=True)
class Reference:
    op: Op
    case: Case
    #: Whether floats are widened to float64.
    is_wide: bool
    #: The upstream gradients, by the labels of the reference's own results.
    upstream: Mapping[str, Tensor] = field(default_factory=dict)
    #: Whether it gets the case's strides, and not contiguous copies.
    keeps_layouts: bool = False

    @classmethod
    def of(cls, op: Op, case: Case) -> Self:
        """The reference as an op's results are compared with it: in float64, unless the op is exact."""
        return cls(op, case, is_wide=not op.exact)

    def expect(self) -> Expected:
        """Raises Invalid or Unspecified as the reference does, and DeclarationError for anything else."""
        arguments, tracks = self._arguments()
        writable = writable_in(self.op, self.case, arguments)
        before = {label: _state(value) for label, value in writable.items()}
        graphs = {label: writable[label].grad_fn for label in tracks if label in writable}
        returned, gradients = self._run(arguments, tracks)
        mutated, echoed = {}, {}
        for label, value in writable.items():
            is_known = argument_of(label) in self.case.always_compared
            if is_known or _state(value) != before[label] or (self.op.reference and self._needs_to_write(label)):
                mutated[label] = _array(value)
            if any(leaf is value for _, leaf in leaves(returned)):
                echoed[label] = _array(value)
        results, through = results_of(self.op, returned, "reference"), differentiable(labelled(self.op, returned))
        for label in (label for label, graph in graphs.items() if writable[label].grad_fn is not graph):
            if all(mutated[label].tobytes() != result.tobytes() for result in results.values()):
                through[label] = writable[label]
        return Expected("the reference", self.probe, results, mutated, echoed, frozenset(through), gradients)

    def with_gradients(self, expected: Expected, upstream: Mapping[str, Tensor]) -> Expected:
        """Adds the gradients, always in float64: they are sums even if the op only moves values, so never exact."""
        wide = replace(self, is_wide=True, upstream=upstream).expect()
        return replace(expected, gradients=wide.gradients, probe=wide.probe)

    def own_dtypes(self) -> dict[str, str]:
        """Those of a torch reference's results for the inputs as they are. Empty if it cannot run on such dtypes."""
        narrow = replace(self, is_wide=False)
        try:
            returned, _ = narrow._run(*narrow._arguments())
            results = labelled(self.op, returned).items()
            return {label: dtype_name(leaf.dtype) for label, leaf in results if isinstance(leaf, torch.Tensor)}
        except (Invalid, Unspecified, DeclarationError):
            return {}

    def views(self) -> set[tuple[str, str]]:
        """The pairs of a result and an input that share memory. Empty if it cannot run."""
        arguments, tracks = self._arguments()
        try:
            results = labelled(self.op, self._run(arguments, tracks)[0])
        except (Invalid, Unspecified, DeclarationError):
            return set()
        return {(at, label) for at in results for label, given in leaves(arguments) if _shares(results[at], given)}

    def works_in_float32(self) -> bool:
        """Whether a torch reference does arithmetic in float32 though it gets float64, as after `x.float()`."""
        dtypes = set[str]()
        with contextlib.suppress(Invalid, Unspecified, DeclarationError):
            arguments, tracks = self._arguments()
            with watch_steps(lambda step, operands, result: dtypes.add(result.dtype.name), rounds):
                self._run(arguments, tracks)
        return "float32" in dtypes

    def ignored(self, labels: Collection[str]) -> dict[str, Array]:
        """Masks of the elements of these inputs on which no result seems to depend, as their gradient is zero."""
        tracking = self.case.map(
            lambda at, leaf: replace(leaf, grad=at in labels) if isinstance(leaf, Tensor) else leaf
        )
        wide, rng = replace(self, case=tracking, is_wide=True), np.random.default_rng(0)
        arguments, tracks = wide._arguments()
        try:
            results = [*differentiable(labelled(self.op, wide._run(arguments, tracks)[0])).values()]
            with suspend_fake():
                backward(results, [to_torch(np.asarray(1 + rng.random(r.shape))).to(r.dtype) for r in results])
        except (Invalid, Unspecified, DeclarationError, RuntimeError):  # It was not declared to be differentiable.
            return {}
        return {label: to_numpy(leaf.grad) == 0 for label, leaf in tracks.items() if leaf.grad is not None}

    @STOPWATCH.timing(Phase.REFERENCE)
    def probe(
        self, perturb_input: PerturbInput | None, perturb_step: StepPerturber | None, select: Selector | None = None
    ) -> dict[str, Array] | None:
        arguments, tracks = self._arguments(perturb_input)
        try:
            returned, gradients = self._run(arguments, tracks, perturb_input, perturb_step, select)
            written = {label: _array(value) for label, value in writable_in(self.op, self.case, arguments).items()}
            return results_of(self.op, returned, "reference") | written | gradients
        except (Invalid, Unspecified, DeclarationError):
            return None

    def _run(
        self,
        arguments: Arguments,
        tracks: dict[str, torch.Tensor],
        perturb_input: PerturbInput | None = None,
        perturb_step: StepPerturber | None = None,
        select: Selector | None = None,
    ) -> tuple[object, dict[str, Array]]:
        reference = self.op.reference or self.op.torch_reference
        assert reference is not None
        try:
            with suspend_fake(), STOPWATCH.timing(Phase.REFERENCE):
                if (perturb_step or select) and self.op.reference:
                    return call_traced(reference, arguments, perturb_step, select), {}
                with watch_steps(perturb_step, rounds) if perturb_step else contextlib.nullcontext():
                    with Selections(select) if select else contextlib.nullcontext():
                        returned = reference(**arguments)
                    if not self.upstream:
                        return returned, {}
                    return returned, self._gradients(returned, arguments, tracks, perturb_input)
        except (Invalid, Unspecified, MemoryError):
            raise
        except BaseException as error:
            if shortage_behind(error) == NO_MEMORY:
                raise MemoryError from None
            if isinstance(error, TypeError):
                check_keywords(self.op, "reference", reference, arguments)
            raise self._declaration_error(error) from None

    def _gradients(
        self,
        returned: object,
        arguments: Arguments,
        tracks: dict[str, torch.Tensor],
        perturb_input: PerturbInput | None,
    ) -> dict[str, Array]:
        results = differentiable(writable_in(self.op, self.case, arguments) | labelled(self.op, returned))
        upstream = [
            to_torch(self._values(self.upstream[at], perturb_input)).to(results[at].dtype) for at in self.upstream
        ]
        backward([results[label] for label in self.upstream], upstream)
        return gradients_of(tracks)

    def _values(self, tensor: Tensor, perturb_input: PerturbInput | None) -> Array:
        if not (self.is_wide and family_of(tensor.dtype) == "float"):
            return tensor.numpy()
        array = tensor.numpy().astype(np.float64)
        return array if perturb_input is None else np.asarray(perturb_input(array))

    def _arguments(
        self, perturb_input: PerturbInput | None = None, read_only: str | None = None
    ) -> tuple[Arguments, dict[str, torch.Tensor]]:
        """Returns the reference's arguments and, by label, the leaves that receive a gradient."""
        op, tracks = self.op, {}

        def convert(label: str, leaf: object) -> object:
            if isinstance(leaf, TorchDtype):
                return DTYPES[leaf.name] if op.reference else getattr(torch, leaf.name)
            if not isinstance(leaf, Tensor):
                return leaf
            array = self._values(leaf, perturb_input)
            array = _laid_out(array, leaf.layout) if self.keeps_layouts else array
            array.flags.writeable = label != read_only
            if op.reference or not leaf.wants_gradient:
                return array if op.reference else to_torch(array)
            given, tracks[label] = tracked(to_torch(array), is_written=argument_of(label) in op.mutates)
            return given

        return realised(convert, self.case.inputs) | fixed_arguments(op)["inputs"], tracks

    def _needs_to_write(self, label: str) -> bool:
        """Whether a NumPy reference writes to this argument. NumPy counts no writes, so try a read-only array."""
        assert self.op.reference is not None
        try:
            self.op.reference(**self._arguments(read_only=label)[0])
        except Exception as error:
            return isinstance(error, ValueError) and "read-only" in str(error)
        return False

    def _declaration_error(self, error: BaseException) -> DeclarationError:
        doing = "the reference's backward pass failed" if self.upstream else "the reference failed"
        lines = [str(declaration_error(doing, error, self.op.site)), f"Its input: {self.case.inputs}"]
        if self.op.reference and "numpy.ndarray" in str(error):
            lines.append("reference= gets NumPy arrays. For torch tensors, use torch_reference=.")
        else:
            if self.is_wide and any(family_of(tensor.dtype) == "float" for tensor in self.case.tensors().values()):
                lines.append("It gets those floats as float64, so what it makes itself must take their dtype.")
            lines.append(
                "If the kernel must reject this input, raise kf.Invalid. If it has no answer, raise kf.Unspecified."
            )
        return DeclarationError("\n".join(lines))


def writable_in(op: Op, case: Case, arguments: Arguments) -> dict[str, Any]:
    """By label, what the reference was given for the case's tensors under `mutates`."""
    given = dict(leaves(arguments))
    return {at: given[at] for at in case.tensors() if argument_of(at) in op.mutates and at in given}


def _laid_out(array: Array, layout: Layout) -> Array:
    near = layout.with_near_rows()
    storage = np.zeros(near.storage_size + 1, array.dtype)
    storage[near.positions()] = array
    strides = [stride * array.itemsize for stride in near.strides]
    return np.ndarray(near.shape, array.dtype, storage.view(np.uint8).data, near.offset * array.itemsize, strides)


def _shares(result: object, given: object) -> bool:
    if isinstance(result, torch.Tensor) and isinstance(given, torch.Tensor):
        return result.untyped_storage() is given.untyped_storage()
    return isinstance(result, np.ndarray) and isinstance(given, np.ndarray) and np.may_share_memory(result, given)


def _array(value: Any) -> Array:
    return to_numpy(value) if isinstance(value, torch.Tensor) else np.asarray(value)


def _state(value: Any) -> object:
    """A snapshot that changes with any write.

    Writing the same values, or none under a mask, counts too: the op must then leave the same values.
    """
    return _array(value).tobytes(), value._version if isinstance(value, torch.Tensor) else None
