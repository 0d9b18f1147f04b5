"""Attention masks, as models make them from causality, a window and padding."""

from collections.abc import Collection

import numpy as np
from hypothesis import strategies as st

from kernelfuzz.model.case.dtypes import DTYPES, family_of
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.byte_choices import BYTES
from kernelfuzz.strategies.layouts import parse_layouts
from kernelfuzz.strategies.scope import SCOPE, aimed_traps
from kernelfuzz.strategies.shapes import ShapeSpec, draw_shape, parse_shape
from kernelfuzz.strategies.tensors import Layouts, ShapeLike, views

_CHANCES = {
    Trap.CAUSAL: 0.45,
    Trap.WINDOW: 0.3,
    Trap.LEFT_PADDING: 0.3,
    Trap.RIGHT_PADDING: 0.3,
    Trap.MASKED_ROW: 0.2,
}


def attention_mask(
    shape: ShapeLike,
    *,
    additive: bool = False,
    causal: bool = True,
    window: bool = True,
    left_padding: bool = True,
    right_padding: bool = True,
    masked_rows: bool = True,
    layouts: Layouts = ("contiguous", "offset", "padded", "broadcast"),
) -> st.SearchStrategy[Tensor]:
    """True where a query may attend to a key. The last two axes are those, and padding varies along the first.

    If `additive`, it has the case's dtype, with 0 for True and -inf for False. The last query is at the last key.
    """
    switches = causal, window, left_padding, right_padding, masked_rows
    allowed = [trap for trap, is_on in zip(_CHANCES, switches, strict=True) if is_on]
    return _masks(parse_shape(shape), additive, allowed, parse_layouts(layouts))


@st.composite
def _masks(
    draw: st.DrawFn, spec: ShapeSpec, additive: bool, allowed: Collection[Trap], layouts: tuple[str, ...]
) -> Tensor:
    scope = draw(SCOPE)
    shape = draw_shape(draw, scope, spec)
    if len(shape) < 2:
        raise DeclarationError(
            f'a mask of shape {shape} lacks an axis for queries or keys. Give one such as "B 1 Q K".'
        )
    if additive and family_of(scope.dtype) != "float":
        raise DeclarationError(f"additive=True needs a float dtype, and the op has {scope.dtype}. Drop one of the two.")
    aims = aimed_traps(draw, _CHANCES, allowed)
    rng, (queries, keys) = np.random.default_rng(draw(BYTES)), shape[-2:]
    key, own = np.arange(keys), np.arange(queries)[:, None] + keys - queries
    per_sequence = (*shape[:-2][:1], *[1] * (len(shape) - len(shape[:-2][:1])))
    left, right = rng.integers(max(keys, 1), size=(2, *per_sequence))
    left *= Trap.LEFT_PADDING in aims
    hidden = {
        Trap.CAUSAL: key > own,
        Trap.WINDOW: abs(key - own) > rng.integers(max(keys - 1, 1)),
        Trap.LEFT_PADDING: key < left,
        Trap.RIGHT_PADDING: key >= np.maximum(keys - right, left + 1),
    }
    mask = np.ones(shape, bool)
    for trap, where in hidden.items():
        scope.note(trap, trap in aims and where.any())
        mask &= ~where | (trap not in aims)
    if Trap.MASKED_ROW in aims:
        mask &= np.arange(queries)[:, None] != rng.integers(max(queries, 1))
    else:  # A row that they hide between them keeps the key that is nearest to its query.
        mask |= ~mask.any(-1, keepdims=True) & (key == own.clip(0))
    scope.note(Trap.MASKED_ROW, keys and not mask.any(-1).all())
    return draw(views(np.where(mask, 0, -np.inf).astype(DTYPES[scope.dtype]) if additive else mask, layouts=layouts))
