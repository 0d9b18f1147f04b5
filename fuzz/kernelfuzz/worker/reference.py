"""Asks an op's reference about a case. Lives in an executor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kernelfuzz.declaration.cases import fixed_arguments
from kernelfuzz.declaration.loading import mistake
from kernelfuzz.declaration.op import Op, check_keywords
from kernelfuzz.hooks.pretence.audience import truthful
from kernelfuzz.inputs.memory import to_numpy, to_torch
from kernelfuzz.model.case import Arguments, Case, TorchDtype, argument_of, leaves, map_leaves
from kernelfuzz.model.dtypes import DTYPES, Array, sort_of
from kernelfuzz.model.errors import DeclarationError, Invalid, Unspecified
from kernelfuzz.model.tensor import Tensor
from kernelfuzz.worker.results import results_of

Nudge = Callable[[Array], Array]


@dataclass(frozen=True)
class Expected:
    returned: dict[str, Array]
    #: The arguments under `mutates` that the reference wrote to.
    mutated: dict[str, Array]
    #: By argument, the results that are themselves arguments under `mutates`, as `x.add_(y)` returns `x`.
    echoed: dict[str, Array]

    @property
    def arrays(self) -> dict[str, Array]:
        return self.returned | self.mutated

    def in_place(self) -> "Expected":
        """For an op that returns nothing. If every result is an argument, the op must leave it there."""
        return Expected({}, self.mutated | self.echoed, {}) if len(self.echoed) == len(self.returned) else self


def expect(op: Op, case: Case, nudge: Nudge | None = None) -> Expected:
    """Raises Invalid or Unspecified as the reference does, and DeclarationError for anything else.

    `nudge` changes each widened float input first.
    """
    reference = op.reference or op.torch_reference
    assert reference is not None
    arguments = _arguments(op, case, nudge)
    given = dict(leaves(arguments))
    writable = {label: given[label] for label in case.tensors() if argument_of(label) in op.mutates and label in given}
    before = {label: _state(value) for label, value in writable.items()}
    try:
        with truthful():
            returned = reference(**arguments)
    except (Invalid, Unspecified, MemoryError):
        raise
    except BaseException as error:
        if isinstance(error, TypeError):
            check_keywords("reference", reference, arguments)
        raise _mistake(op, case, error) from None
    mutated, echoed = {}, {}
    for label, value in writable.items():
        array = value if op.reference else to_numpy(value)
        if _state(value) != before[label] or (op.reference and _needs_to_write(op, case, label)):
            mutated[label] = array
        if any(leaf is value for _, leaf in leaves(returned)):
            echoed[label] = array
    return Expected(results_of(op, returned, "reference"), mutated, echoed)


def _arguments(op: Op, case: Case, nudge: Nudge | None = None, read_only: str | None = None) -> Arguments:
    def convert(label: str, leaf: object) -> object:
        if isinstance(leaf, TorchDtype):
            return DTYPES[leaf.name] if op.reference else getattr(torch, leaf.name)
        if not isinstance(leaf, Tensor):
            return leaf
        array = leaf.numpy()
        if not op.exact and sort_of(leaf.dtype) == "float":
            array = array.astype(np.float64)
            array = array if nudge is None else nudge(array)
        array.flags.writeable = label != read_only
        return array if op.reference else to_torch(array)

    arguments: Arguments = map_leaves(convert, case.inputs)
    return arguments | fixed_arguments(op)["inputs"]


def _state(value: Any) -> object:
    """Changes with a write. A write of the same values, or of none under a mask, counts: the op must leave them too."""
    return (to_numpy(value).tobytes(), value._version) if isinstance(value, torch.Tensor) else value.tobytes()


def _needs_to_write(op: Op, case: Case, label: str) -> bool:
    """NumPy keeps no count of writes, but it refuses each one to a read-only array."""
    assert op.reference is not None
    try:
        op.reference(**_arguments(op, case, read_only=label))
    except Exception as error:
        return isinstance(error, ValueError) and "read-only" in str(error)
    return False


def _mistake(op: Op, case: Case, error: BaseException) -> DeclarationError:
    lines = [str(mistake("the reference failed", error)), f"Its input: {case.inputs}"]
    if not op.exact and any(sort_of(tensor.dtype) == "float" for tensor in case.tensors().values()):
        lines.append("It gets those floats as float64, since the op is not exact.")
    if op.reference and "numpy.ndarray" in str(error):
        lines.append("reference= gets NumPy arrays. For torch tensors, use torch_reference=.")
    else:
        lines.append(
            "If the kernel must reject this input, raise kf.Invalid. If it has no answer, raise kf.Unspecified."
        )
    return DeclarationError("\n".join(lines))
