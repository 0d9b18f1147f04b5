"""The results that a call is checked against, from the reference or from the op on contiguous copies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kernelfuzz.checks.evidence import Sample
from kernelfuzz.checks.tolerance.bound import RerunReference
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.dtypes import Array


@dataclass(frozen=True)
class Expected:
    #: Where the results come from, in the words that a finding uses.
    oracle: str
    probe: RerunReference
    returned: dict[str, Array]
    #: The arguments under `mutates` that the oracle wrote to.
    mutated: dict[str, Array]
    #: By argument, the results that are themselves arguments under `mutates`, as `x.add_(y)` returns `x`.
    echoed: dict[str, Array] = field(default_factory=dict)
    #: The results that a gradient can pass through, and the written arguments that are not among the results.
    differentiable: frozenset[str] = frozenset()
    gradients: dict[str, Array] = field(default_factory=dict)
    #: The dtypes that a torch reference gives its tensors when it gets the inputs in their own dtypes.
    dtypes: dict[str, str] = field(default_factory=dict)
    #: The arrays whose values special values have left without a single right answer.
    unjudged: frozenset[str] = frozenset()
    #: Whether that goes for all of them. The op may then refuse the case.
    has_no_answer: bool = False
    #: The number formats that the oracle computed in and that no dtype shows.
    formats: frozenset[str] = frozenset()
    #: In a large case: which elements the arrays hold, and the most terms that the oracle added up, if that is known.
    samples: Mapping[str, Sample] = field(default_factory=dict)
    longest_sum: int | None = None

    @property
    def arrays(self) -> dict[str, Array]:
        return self.returned | self.mutated | self.gradients

    def with_arrays(self, arrays: Mapping[str, Array]) -> "Expected":
        """With another right answer's values."""

        def updated(part: dict[str, Array]) -> dict[str, Array]:
            others = (label for label in part if label in arrays and arrays[label].shape == part[label].shape)
            return part | {label: arrays[label].astype(part[label].dtype) for label in others}

        return replace(
            self, returned=updated(self.returned), mutated=updated(self.mutated), gradients=updated(self.gradients)
        )

    def in_place(self) -> "Expected":
        """For an op that returns nothing. If every result is an argument, the op must leave it there."""
        if len(self.echoed) != len(self.returned):
            return self
        return replace(
            self,
            returned={},
            mutated=self.mutated | self.echoed,
            echoed={},
            differentiable=self.differentiable - {*self.returned},
        )


def with_low_pages_unjudged(expected: Expected, case: Case) -> Expected:
    """With pages past 2^31, the oracle had other page numbers than the op, and any wide integers may be those."""
    pools = [label for label, tensor in case.tensors().items() if tensor.pages_before]
    numbers = (at for at, array in expected.arrays.items() if array.dtype.kind in "iu" and array.itemsize >= 4)
    return replace(expected, unjudged=expected.unjudged | {*numbers} - {*pools}) if pools else expected
