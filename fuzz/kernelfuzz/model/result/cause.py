"""What running a case again on the CPU says about a wrong value. A finding has the words among its details."""

from enum import StrEnum

#: A case with more input elements takes too long to run again.
MAX_WIDENED = 1 << 20


class Cause(StrEnum):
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
