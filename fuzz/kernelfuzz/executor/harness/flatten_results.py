"""Flattens what an op or a reference returns into arrays with labels."""

from collections.abc import Collection

import numpy as np
import torch

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import leaves, map_leaves
from kernelfuzz.model.case.dtypes import Array, dtype_name
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.sanitizer.redzones import Fetch, to_numpy


def labelled(op: Op, returned: object) -> dict[str, object]:
    """The leaves of `returned`, by labels such as `result[1]`. A None is not a result, and is left out."""
    return {label: leaf for label, leaf in leaves(returned, _root(op)) if leaf is not None}


def structure_of(op: Op, returned: object) -> object:
    """`returned` with its label in place of each result."""
    return map_leaves(lambda label, leaf: None if leaf is None else label, returned, _root(op))


def _root(op: Op) -> str:
    """Results and mutated arguments share one set of labels."""
    return "returned result" if "result" in op.mutates else "result"


def results_of(op: Op, returned: object, role: str, fetch: Fetch = to_numpy) -> dict[str, Array]:
    results = {}
    for label, leaf in labelled(op, returned).items():
        if isinstance(leaf, torch.Tensor):
            results[label] = fetch(leaf)
        elif isinstance(leaf, np.ndarray | np.generic | int | float):
            results[label] = np.array(leaf)
            dtype_name(results[label].dtype)
        else:
            raise DeclarationError(
                f"the {role} returned a {type(leaf).__name__}{op.where}. Return a tensor, or a tuple or list of them."
            )
    return results


def paired(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """Maps the op's result labels to the reference's: by name if both have the same labels, else by order."""
    return dict(zip(ours, ours if set(ours) == set(theirs) else theirs, strict=False))
