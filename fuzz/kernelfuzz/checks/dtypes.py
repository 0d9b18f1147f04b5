"""Checks a result's dtype. That dtype sets the allowed error, so the check of its values cannot see a coarse one."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from kernelfuzz.checks.evidence import Output
from kernelfuzz.model.case.dtypes import DTYPES, family_of, float_info
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure


@dataclass(frozen=True)
class AllowedDtypes:
    names: tuple[str, ...]
    #: Those in words, and how to declare another.
    words: str
    advice: str = ""


def only(dtype: str, source: str, advice: str = "") -> AllowedDtypes:
    return AllowedDtypes((dtype,), f"{dtype}, {source}", advice)


@cache
def any_like(dtype: str) -> AllowedDtypes:
    """Any dtype of its family: float, integer or bool."""
    family = family_of(dtype)
    return AllowedDtypes(tuple(name for name in DTYPES if family_of(name) == family), f"any {family} dtype")


def no_coarser_than(floats: Collection[str]) -> AllowedDtypes:
    """The float dtypes that are as fine as the coarsest of `floats`."""
    coarsest = max(floats, key=_epsilon)
    names = tuple(name for name in any_like(coarsest).names if _epsilon(name) <= _epsilon(coarsest))
    advice = "if it is meant to be coarser than its inputs, say so with result_dtypes= or precision="
    return AllowedDtypes(names, f"{coarsest} or a finer float", advice)


def _epsilon(dtype: str) -> float:
    return float(float_info(dtype).eps)


def is_comparable(output: Output) -> bool:
    return family_of(output.got.dtype.name) == family_of(output.expected.dtype.name)


def check_dtype(output: Output, allowed: AllowedDtypes) -> Failure | None:
    if (got := output.got.dtype.name) in allowed.names:
        return None
    details = (f"got {got}, expected {allowed.words}", allowed.advice)
    return Failure(Kind.WRONG_DTYPE, f"{output.label} has the wrong dtype", tuple(filter(None, details)))
