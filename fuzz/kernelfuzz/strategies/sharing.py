"""Arguments that share memory: one tensor given twice, and views of one fused buffer."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from operator import itemgetter

import numpy as np
from hypothesis import strategies as st

from kernelfuzz.model.case.case import Case, SameAs, argument_of
from kernelfuzz.model.case.layout import Layout, row_major
from kernelfuzz.model.case.tensor import Tensor, values_of
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.byte_choices import BYTES, pick
from kernelfuzz.strategies.drawn import DrawnTensor, Freedom
from kernelfuzz.strategies.scope import SCOPE, part_of, tries
from kernelfuzz.strategies.values import Domain

#: The share of cases in which an argument under `may_alias` is the other one.
_ALIASED_SHARE = 0.3


def fused(**tensors: st.SearchStrategy[Tensor]) -> dict[str, st.SearchStrategy[Tensor]]:
    """Strategies by the same names, whose tensors are views of one buffer, as a fused QKV projection leaves them.

    They lie side by side within each index of some leading axes that they share. Their own layouts are not used.
    """
    if len(tensors) < 2 or not all(isinstance(each, st.SearchStrategy) for each in tensors.values()):
        raise DeclarationError(
            'kf.fused needs two or more tensor strategies, as in kf.fused(q=kf.tensors("T D"), k=...).'
        )
    whole = _fused(tensors)
    return {name: part_of(whole, itemgetter(name)) for name in tensors}


@st.composite
def _fused(draw: st.DrawFn, strategies: Mapping[str, st.SearchStrategy[Tensor]]) -> dict[str, Tensor]:
    scope, drawn = draw(SCOPE), {name: draw(strategy) for name, strategy in strategies.items()}
    tensors = [*drawn.values()]
    if not all(isinstance(each, Tensor) and each.dtype == tensors[0].dtype for each in tensors):
        raise DeclarationError(f"kf.fused drew {drawn}, and one buffer holds tensors of one dtype. Give them the same.")
    shared = 0
    while all(len(each.shape) > shared + 1 and each.shape[shared] == tensors[0].shape[shared] for each in tensors):
        shared += 1
    # Splitting each token's row is the usual way. Whole tensors one after another hide most bugs.
    outer = pick(draw(BYTES), [*range(1, shared + 1)] * 3 + [0])
    width = sum(math.prod(each.shape[outer:]) for each in tensors)
    strides, offset = row_major((*tensors[0].shape[:outer], width))[:-1], 0
    scope.storages += 1
    # A recipe describes a buffer of its own, so large tensors get only the layouts.
    storage = scope.storages * all(isinstance(each.data, bytes) for each in tensors)
    for name, each in drawn.items():
        layout = Layout(each.shape, strides + row_major(each.shape[outer:]), offset)
        freedom = Freedom(each.freedom.domain if isinstance(each, DrawnTensor) else None)
        drawn[name] = DrawnTensor(each.dtype, layout, each.data, each.grad, freedom, storage=storage)
        offset += math.prod(each.shape[outer:])
    return drawn


def with_aliases(draw: st.DrawFn, case: Case, may_alias: Mapping[str, str], mutates: Collection[str]) -> Case:
    """Carries out `may_alias`, and leaves each tensor that was given twice in one place only."""
    for name, other in may_alias.items():
        if tries(draw, name in case.inputs, _ALIASED_SHARE) and (
            both := _for_both(case.inputs[name], case.inputs.get(other))
        ):
            case = replace(case, inputs=case.inputs | {name: both, other: both})
    tensors = case.tensors()
    first: dict[int, str] = {}
    for label in sorted(tensors, key=lambda label: argument_of(label) not in mutates):
        first.setdefault(id(tensors[label]), label)
    if len(first) == len(tensors):
        return case
    return case.map(lambda at, leaf: SameAs(first[id(leaf)]) if at in tensors and first[id(leaf)] != at else leaf)


def _for_both(own: object, other: object) -> Tensor | None:
    """The other tensor, if it is one that the first argument could have been given."""
    if not isinstance(other, Tensor) or not isinstance(own, Tensor):
        return other if isinstance(other, Tensor) and own is None else None
    if (own.shape, own.dtype) != (other.shape, other.dtype):
        return None
    if not (isinstance(own, DrawnTensor) and isinstance(other, DrawnTensor)):
        return other
    layouts = tuple(name for name in other.freedom.layouts if name in own.freedom.layouts)
    is_allowed = other.storage or other.layout.transforms() <= {*own.freedom.layouts}
    layout = other.layout if is_allowed else Layout.contiguous(other.shape)
    both = replace(other, layout=layout, freedom=Freedom(other.freedom.domain, layouts))
    ours, theirs = own.freedom.domain, other.freedom.domain
    if ours == theirs or not (ours and theirs and isinstance(other.data, bytes)):
        return both if ours == theirs else None
    common = Domain(ours.dtype, max(ours.low, theirs.low), min(ours.high, theirs.high))
    if common.low > common.high:
        return None
    values = common.clip(np.nan_to_num(values_of(other).astype(np.float64)))
    return replace(both, data=values.tobytes(), freedom=Freedom(common, layouts))
