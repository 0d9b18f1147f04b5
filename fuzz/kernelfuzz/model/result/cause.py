"""What running a case again says about the cause of its failure."""

from dataclasses import replace
from enum import StrEnum

from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure

#: A case with more input elements takes too long to run again.
MAX_WIDENED = 1 << 20


class Cause(StrEnum):
    """What the CPU says about a wrong value. A finding has the words among its details."""

    LOGIC = "this is not rounding: the difference stays when the op's floats are widened to float64"
    ROUNDING = (
        "this is rounding or overflow: it vanishes in float64, but the reference's own formula loses far less. "
        "Look for large terms that cancel, or for a sum in a narrow format"
    )
    BINARY = (
        "this is not rounding: the CPU backend, which rounds alike, gets it right. "
        "Look for a race between threads, or a fault of the compiler with this config"
    )
    COARSE = (
        "this is rounding in a 16-bit accumulator, or to a format that is coarser than the tensors': it vanishes only "
        "once that is widened too. If it is meant, say so with precision="
    )


def as_state(symptom: Failure, title: str) -> Failure:
    """Refiles a failure that takes other calls of the op. A widened run was one more of those, so it says nothing."""
    details = (f"as it is: {symptom.title}", *(line for line in symptom.details if line not in [*Cause]))
    return replace(symptom, kind=Kind.STATE, title=title, details=details, group=title, reproduces=None)
