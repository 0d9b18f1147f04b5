"""Decides what is judged in a case with special values that nobody asked for, and fills in stale elements.

Kernels and references differ in how NaN and infinities spread, and rightly so. What must hold is that a value which the
reference masks or never reads does no harm. So results are judged only if they are finite, and are the same with
ordinary numbers in place of the special ones. The zeros that a reference gives for a row of -inf count as such.
"""

import math
import re
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np

from kernelfuzz.declaration.code_constants import names_in
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.oracle.expected import Expected
from kernelfuzz.executor.oracle.reference import Reference
from kernelfuzz.model.case.case import Case, Stale
from kernelfuzz.model.case.dtypes import DTYPES, Array, family_of, float_info
from kernelfuzz.model.case.tensor import Tensor

#: Stands in for an infinity, or nine tenths of the dtype's range if that is less. It is far beyond the ordinary values,
#: and a cast to any integer type gives something else for it than for an infinity.
_LARGE = 1234567.0
#: What stands in for NaN in turn, as a multiple of that.
_FOR_NAN = (1, -1, 0)
#: Most references ignore nothing, and each look costs a backward pass. After this many in vain, one case in this many
#: gets a look. Shrinking has the seed 0, and so always does.
_MAX_MISSES = 12
_HANDLES_NAN = re.compile(r"is(nan|inf|finite)|nan[a-z_]+|fmax|fmin")


@cache
def _misses(op: Op) -> Counter[tuple[str, ...]]:
    """By the inputs that were looked at, how often in a row none had stale elements."""
    return Counter()


def stale_values(reference: Reference, seed: int) -> dict[str, bytes]:
    """Carries out `Case.stale`: the new values of each input that has elements which the reference ignores."""
    stale, misses = reference.case.stale, _misses(reference.op)
    if stale is None or (misses[stale.labels] >= _MAX_MISSES and seed % _MAX_MISSES):
        return {}
    filled = _filled(reference, stale)
    misses[stale.labels] = 0 if filled else misses[stale.labels] + 1
    return filled


def _filled(reference: Reference, stale: Stale) -> dict[str, bytes]:
    case = reference.case
    tensors, filled = case.tensors(), dict[str, bytes]()
    for label, ignored in reference.ignored(stale.labels).items():
        tensor, values = tensors[label], tensors[label].numpy()
        if ignored.any():
            positions = tensor.layout.positions()
            ignored = ~np.isin(positions, positions[~ignored])  # Elements may share an address.
            values[ignored] = stale.value
            filled |= {label: values.tobytes()} if ignored.any() else {}
    return filled if filled and has_one_answer(replace(reference, case=case.with_data(filled))) else {}


def has_one_answer(reference: Reference) -> bool:
    """Whether the reference's results are finite, and do not depend on how it treats NaN and infinities."""
    if not _is_steady(reference) or _hangs_on_a_sign(reference):
        return False
    # A reference that replaces NaN may pass by chance, as when the NaN that it drops was to be multiplied by zero.
    return not _handles_nan(reference.op) or _is_steady(replace(reference, case=reference.case.map(_without_zeros)))


def with_unjudged(expected: Expected, *, has_answer: bool) -> Expected:
    """Gradients are judged only if the results are, and if all of them are finite too."""
    if not has_answer:
        return replace(expected, unjudged=frozenset([*expected.arrays, *expected.echoed]), has_no_answer=True)
    return (
        expected
        if all(map(is_finite, expected.gradients.values()))
        else replace(expected, unjudged=frozenset(expected.gradients))
    )


def is_finite(array: Array) -> bool:
    return family_of(array.dtype.name) != "float" or bool(np.isfinite(array.astype(np.float64)).all())


def float_values(case: Case) -> dict[str, Array]:
    """By label, the values of each float tensor as float64."""
    return {
        at: each.numpy().astype(np.float64) for at, each in case.tensors().items() if family_of(each.dtype) == "float"
    }


def holds_nan(case: Case) -> bool:
    return any(np.isnan(values).any() for values in float_values(case).values())


@cache
def _handles_nan(op: Op) -> bool:
    return any(map(_HANDLES_NAN.fullmatch, names_in(op.reference or op.torch_reference)))


def _is_steady(reference: Reference) -> bool:
    tensors, arrays = reference.case.tensors(), reference.probe(None, None)
    # An argument that is written in place may keep the special values that it had, which the stand-ins will show.
    if arrays is None or not all(is_finite(array) for label, array in arrays.items() if label not in tensors):
        return False
    if all(is_finite(tensor.numpy()) for tensor in tensors.values()):
        return all(map(is_finite, arrays.values()))
    has_nan = holds_nan(reference.case)
    masks_only = not has_nan and not any(np.isposinf(values).any() for values in float_values(reference.case).values())
    if has_nan and not any(family_of(array.dtype.name) == "float" for array in arrays.values()):
        return False  # An index or a comparison is finite whatever it makes of a NaN.

    def is_same(for_nan: int) -> bool:
        ordinary = {at: _with_stand_ins(each.numpy(), each.dtype, for_nan).tobytes() for at, each in tensors.items()}
        others = replace(reference, case=reference.case.with_data(ordinary)).probe(None, None) or {}
        ours = {at: _with_stand_ins(a, tensors[at].dtype, for_nan) if at in tensors else a for at, a in arrays.items()}
        return others.keys() == ours.keys() and all(_is_close(ours[at], others[at], masks_only) for at in ours)

    # A reference that says what a NaN means, such as `nansum`, treats it like one of the stand-ins.
    return (any if _handles_nan(reference.op) else all)(map(is_same, _FOR_NAN if has_nan else _FOR_NAN[:1]))


def _with_stand_ins(values: Array, dtype: str, for_nan: int) -> Array:
    if family_of(dtype) != "float":
        return values
    large = float(DTYPES[dtype].type(min(_LARGE, 0.9 * float(float_info(dtype).max))))
    wide = np.nan_to_num(values.astype(np.float64), nan=for_nan * large, posinf=large, neginf=-large)
    return np.asarray(wide).astype(values.dtype)


def _is_close(special: Array, ordinary: Array, masks_only: bool) -> bool:
    if special.shape != ordinary.shape:
        return False
    is_masked_out = (special == 0) & (masks_only and family_of(special.dtype.name) == "float")
    return bool((np.isclose(special.astype(float), ordinary.astype(float), rtol=1e-6, atol=0) | is_masked_out).all())


def _hangs_on_a_sign(reference: Reference) -> bool:
    """Whether an infinity is harmless only for the sign of what multiplies it, as -inf in a key is for a query > 0."""
    tensors, floats = reference.case.tensors(), float_values(reference.case)
    if all(map(is_finite, floats.values())):
        return False

    def is_finite_when_negated(*, keeps_specials: bool) -> bool:
        negated = {at: np.where(np.isfinite(x), -x, x if keeps_specials else 1) for at, x in floats.items()}
        data = {at: values.astype(DTYPES[tensors[at].dtype]).tobytes() for at, values in negated.items()}
        arrays = replace(reference, case=reference.case.with_data(data)).probe(None, None)
        return arrays is not None and all(is_finite(array) for label, array in arrays.items() if label not in tensors)

    return not is_finite_when_negated(keeps_specials=True) and is_finite_when_negated(keeps_specials=False)


def _without_zeros(label: str, leaf: object) -> object:
    if not isinstance(leaf, Tensor) or family_of(leaf.dtype) != "float":
        return leaf
    values = leaf.numpy().astype(np.float64)
    moved = values + np.random.default_rng(math.prod(leaf.shape)).uniform(0.25, 0.5, leaf.shape)
    return replace(leaf, data=np.asarray(moved).astype(DTYPES[leaf.dtype]).tobytes())
