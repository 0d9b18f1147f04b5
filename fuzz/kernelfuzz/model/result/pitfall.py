"""What a binary does otherwise than its source reads. The CPU backend can do either, and so tell if one is a cause."""

from enum import StrEnum


class Pitfall(StrEnum):
    CAT = "tl.cat(can_reorder=True) does not keep the order"
    REMAINDER = "a float % is x - trunc(x / y) * y, which is not fmod"
    HISTOGRAM = "tl.histogram counts a value outside its bins by its low bits"
    REDUCTION = "tl.reduce does not combine its elements in order"
    RAGGED_ROW = "a descriptor stores the last 16 bytes of a row whole"
