"""Arguments that are valid only in certain combinations."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from hypothesis import strategies as st

from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.scope import part_of


def together(names: Sequence[str], *rows: Sequence[Any]) -> dict[str, st.SearchStrategy[Any]]:
    """A strategy for each name. A case takes all their values from one row, whose items are constants or strategies."""
    is_table = rows and all(isinstance(row, list | tuple) and len(row) == len(names) for row in (names, *rows))
    if not is_table or not all(isinstance(name, str) for name in names):
        raise DeclarationError(
            'kf.together takes names, and then rows with a value for each: kf.together(("a", "b"), (1, 2), (3, 4)).'
        )
    row = st.sampled_from(range(len(rows))).map(rows.__getitem__)
    return {name: part_of(row, itemgetter(number)) for number, name in enumerate(names)}
