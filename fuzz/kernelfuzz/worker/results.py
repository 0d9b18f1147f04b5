"""What an op or a reference returns, as a flat run of named arrays."""

import numpy as np
import torch

from kernelfuzz.declaration.op import Op
from kernelfuzz.inputs.memory import to_numpy
from kernelfuzz.model.case import leaves
from kernelfuzz.model.dtypes import Array, dtype_name
from kernelfuzz.model.errors import DeclarationError


def results_of(op: Op, returned: object, role: str) -> dict[str, Array]:
    """By labels such as `result[1]`. None stands for no result."""
    results = {}
    # Results and mutated arguments share one set of labels.
    for label, leaf in leaves(returned, "returned result" if "result" in op.mutates else "result"):
        if isinstance(leaf, torch.Tensor):
            results[label] = to_numpy(leaf)
        elif isinstance(leaf, np.ndarray | np.generic | int | float):
            results[label] = np.array(leaf)
            dtype_name(results[label].dtype)
        elif leaf is not None:
            raise DeclarationError(
                f"the {role} returned a {type(leaf).__name__}. Return a tensor, or a tuple or list of them."
            )
    return results
