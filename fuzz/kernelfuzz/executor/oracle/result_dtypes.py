"""Works out which dtypes each of an op's results may have."""

from dataclasses import replace

from kernelfuzz.checks.dtypes import AllowedDtypes, any_like, no_coarser_than, only
from kernelfuzz.checks.evidence import Output
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.oracle.comparator import Comparator
from kernelfuzz.model.case.dtypes import DTYPES, family_of
from kernelfuzz.model.errors import DeclarationError

_ADVICE = "if that is meant, cast the reference's result with .to(), or name the dtype in result_dtypes="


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
    if own := comparator.expected.dtypes.get(comparator.source_of(output)):
        return only(own, "which the reference gives for these inputs", _ADVICE)
    given = [op.precision, *(tensor.dtype for tensor in replace(comparator.case, upstream={}).tensors().values())]
    floats = [dtype for dtype in given if dtype and dtype in DTYPES and family_of(dtype) == "float"]
    return no_coarser_than([*floats, expected]) if floats and family_of(expected) == "float" else any_like(expected)


def _declared(op: Op, labels: list[str], label: str) -> str | None:
    if not isinstance(op.result_dtypes, tuple):
        return op.result_dtypes
    if len(op.result_dtypes) != len(labels):
        raise DeclarationError(
            f"result_dtypes= lists {len(op.result_dtypes)} result(s), and the op returns {len(labels)}{op.where}. "
            "List a dtype or None for each."
        )
    return op.result_dtypes[labels.index(label)]
