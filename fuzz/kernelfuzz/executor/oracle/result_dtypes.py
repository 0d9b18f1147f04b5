"""Works out which dtypes each of an op's results may have."""

from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np

from kernelfuzz.checks.dtypes import AllowedDtypes, any_like, no_coarser_than, only
from kernelfuzz.checks.evidence import Output
from kernelfuzz.declaration.case_strategy import small_cases
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.executor.oracle.reference import Reference
from kernelfuzz.model.case.dtypes import DTYPES, family_of
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import DeclarationError

_ADVICE = "if that is meant, cast the reference's result with .to(), or name the dtype in result_dtypes="
#: The cases that are drawn to see which tensors always have one dtype.
_DRAWS = 40


def allowed_dtypes(comparator: Comparator, call: Call, output: Output) -> AllowedDtypes:
    op, expected = comparator.op, output.expected.dtype.name
    if output.label not in call.returned:  # A gradient or a mutated argument has its input's dtype.
        return any_like(expected)
    if declared := _declared(op, [*call.returned], output.label):
        if family_of(declared) != family_of(expected):
            raise DeclarationError(
                f"result_dtypes= has {declared} for {output.label}, and the reference gives {expected}{op.where}. "
                "Cast the reference's result to that kind of number."
            )
        return only(declared, "as result_dtypes= says")
    if op.exact:
        return only(expected, "like the reference's")
    if output.label in call.scalars:
        return any_like(expected)
    if (low := comparator.case.autocast) and family_of(expected) == "float":
        return replace(only(low, "or float32, under autocast"), names=(low, "float32"))
    if own := comparator.expected.dtypes.get(comparator.source_of(output)):
        allowed = only(own, "which the reference gives for these inputs", _ADVICE)
        if (got := output.got.dtype.name) != own and _is_only_promoted(comparator, output, got):
            return replace(allowed, names=(own, got))
        return allowed
    given = [op.precision, *(tensor.dtype for tensor in replace(comparator.case, upstream={}).tensors().values())]
    floats = [dtype for dtype in given if dtype and dtype in DTYPES and family_of(dtype) == "float"]
    return no_coarser_than([*floats, expected]) if floats and family_of(expected) == "float" else any_like(expected)


def _is_only_promoted(comparator: Comparator, output: Output, dtype: str) -> bool:
    """Whether the reference's result would have `dtype`, but for tensors that always have another, such as a state.

    A kernel keeps those in float32 for their precision, and still returns the dtype of its activations.
    """
    op, case = comparator.op, replace(comparator.case, upstream={})
    floats = {label: tensor for label, tensor in case.tensors().items() if family_of(tensor.dtype) == "float"}
    others = [label for label, tensor in floats.items() if tensor.dtype != dtype]
    if not 0 < len(others) < len(floats) or any(len(_dtypes_drawn(op)[label]) != 1 for label in others):
        return False
    for label in others:
        case = case.with_tensor(label, Tensor.of(floats[label].numpy().astype(np.float64).astype(DTYPES[dtype])))
    return Reference.of(op, case).own_dtypes().get(comparator.source_of(output)) == dtype


@cache
def _dtypes_drawn(op: Op) -> dict[str, set[str]]:
    drawn = defaultdict(set)
    for case in small_cases(op, _DRAWS):
        for label, tensor in case.tensors().items():
            drawn[label].add(tensor.dtype)
    return drawn


def _declared(op: Op, labels: list[str], label: str) -> str | None:
    if not isinstance(op.result_dtypes, tuple):
        return op.result_dtypes
    if len(op.result_dtypes) != len(labels):
        raise DeclarationError(
            f"result_dtypes= lists {len(op.result_dtypes)} result(s), and the op returns {len(labels)}{op.where}. "
            "List a dtype or None for each."
        )
    return op.result_dtypes[labels.index(label)]
