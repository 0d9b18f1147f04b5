"""Helpers for the choice that our strategies are built on: a drawn byte, from 0 to 255, where lower is simpler.

Hypothesis draws wider ranges with a heavy bias toward small numbers, and reorders `one_of` branches
in ways that do not keep a value. A byte is uniform, so odds are exact, and it shrinks by bisection.
"""

from collections.abc import Sequence
from typing import TypeVar

from hypothesis import strategies as st

T = TypeVar("T")

BYTE_VALUES = 256
BYTES = st.integers(0, BYTE_VALUES - 1)
#: The classes that `integer_class` returns besides 0 and 1, each named by a value that belongs to it.
MULTIPLE, OTHER = 16, 2


def integer_class(value: int) -> int:
    """Triton compiles a kernel anew for each class of an integer argument: 1, a multiple of 16, or any other."""
    return value if value in (0, 1) else MULTIPLE if value % 16 == 0 else OTHER


def pick(byte: int, options: Sequence[T]) -> T:
    """Picks each option equally often, and the first for a byte of 0. Repeat an option to favour it."""
    return options[byte * len(options) // BYTE_VALUES]


def least_byte(chance: float) -> int:
    """The threshold that a drawn byte reaches or exceeds with the given chance."""
    return round(BYTE_VALUES * (1 - chance))


def sometimes(byte: int, chance: float) -> int | None:
    """With the given chance, returns a small number that counts up from 0. Returns None for the lower bytes."""
    threshold = least_byte(chance)
    return byte - threshold if byte >= threshold else None
