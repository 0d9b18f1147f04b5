"""Asks an op's reference about a case. Lives in an executor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from kernelfuzz.declaration.cases import fixed_arguments
from kernelfuzz.declaration.loading import mistake
from kernelfuzz.declaration.op import Op, check_keywords
from kernelfuzz.inputs.memory import to_numpy, to_torch
from kernelfuzz.model.case import Case, TorchDtype, argument_of, map_leaves
from kernelfuzz.model.dtypes import DTYPES, Array, sort_of
from kernelfuzz.model.errors import Invalid, Unspecified
from kernelfuzz.model.tensor import Tensor
from kernelfuzz.worker.results import results_of


@dataclass(frozen=True)
class Expected:
    returned: dict[str, Array]
    #: The arguments under `mutates` that the reference changed.
    mutated: dict[str, Array]

    @property
    def arrays(self) -> list[Array]:
        return [*self.returned.values(), *self.mutated.values()]


def expect(op: Op, case: Case, nudge: Callable[[Array], Array] | None = None) -> Expected:
    """Raises Invalid or Unspecified as the reference does, and DeclarationError for anything else.

    `nudge` changes each widened float input first.
    """
    reference = op.reference or op.torch_reference
    assert reference is not None
    writable: dict[str, tuple[Any, bytes]] = {}

    def convert(label: str, leaf: object) -> object:
        if isinstance(leaf, TorchDtype):
            return DTYPES[leaf.name] if op.reference else getattr(torch, leaf.name)
        if not isinstance(leaf, Tensor):
            return leaf
        array = leaf.numpy()
        if not op.exact and sort_of(leaf.dtype) == "float":
            array = array.astype(np.float64)
            array = array if nudge is None else nudge(array)
        given = array if op.reference else to_torch(array)
        if argument_of(label) in op.mutates:
            writable[label] = given, array.tobytes()
        return given

    arguments = map_leaves(convert, case.inputs) | fixed_arguments(op)["inputs"]
    try:
        returned = reference(**arguments)
    except (Invalid, Unspecified, MemoryError):
        raise
    except BaseException as error:
        if isinstance(error, TypeError):
            check_keywords("reference", reference, arguments)
        failure = mistake("the reference failed", error)
        raise type(failure)(
            f"{failure}\nIts input: {case.inputs}\n"
            "If the kernel must reject this input, raise kf.Invalid. If it has no answer, raise kf.Unspecified."
        ) from None
    final = {label: given if op.reference else to_numpy(given) for label, (given, _) in writable.items()}
    mutated = {label: array for label, array in final.items() if array.tobytes() != writable[label][1]}
    return Expected(results_of(returned, "reference"), mutated)
