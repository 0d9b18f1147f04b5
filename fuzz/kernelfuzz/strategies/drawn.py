"""A tensor that remembers which of its parts may still be changed, and a case that remembers how it was drawn."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.case.layout import Layout, Shape
from kernelfuzz.model.case.tensor import Tensor, values_of
from kernelfuzz.strategies.hypothesis.provider import Choices, Group
from kernelfuzz.strategies.layouts import DrawnTransforms
from kernelfuzz.strategies.values import NORMAL_BYTE, Domain, values_from

_READABLE_ELEMENTS = 512


class Origin(NamedTuple):
    """A tensor as it was drawn, and the choices that made it."""

    layout: Layout
    data: bytes
    transforms: DrawnTransforms
    #: The arguments of `values_from`, if that gave the values.
    values: Group | None = None


@dataclass
class Freedom:
    """What the shrinker or a sibling may change without leaving the inputs that the op's strategies describe."""

    #: The values may be replaced by any of this domain. None if they must stay as they are.
    domain: Domain | None = None
    #: The layout may be replaced by any of these. Empty if it must stay as it is.
    layouts: tuple[str, ...] = ()
    origin: Origin | None = None


@dataclass(frozen=True, repr=False)
class DrawnTensor(Tensor):
    """A tensor that records what the shrinker may still change about it. It never leaves the worker that drew it.

    A composite strategy that reads a tensor's values or strides may derive another argument from
    them, or filter on them. Reading therefore pins them: a shrunk case is always a possible draw.
    """

    freedom: Freedom = field(default_factory=Freedom, compare=False)

    @property
    def strides(self) -> Shape:
        self.freedom.layouts = ()
        return self.layout.strides

    @property
    def offset(self) -> int:
        self.freedom.layouts = ()
        return self.layout.offset

    def numpy(self) -> Array:
        self.freedom.domain = None
        return super().numpy()


def editable(case: Case) -> dict[str, DrawnTensor]:
    """The tensors that may be edited. A draw that is used in two places is left out: the two are meant to be equal."""
    drawn = {label: tensor for label, tensor in case.tensors().items() if isinstance(tensor, DrawnTensor)}
    return {
        label: tensor
        for label, tensor in drawn.items()
        if sum(other.freedom is tensor.freedom for other in drawn.values()) == 1
    }


#: The size of each name, and the axes of each `*name`.
NamedSizes = Mapping[str, int | Shape]


@dataclass(frozen=True)
class DrawRecord:
    """What it takes to draw a case again."""

    #: Every choice that the strategies made, by its address.
    choices: Choices = field(default_factory=dict)
    #: The `longest` that was passed to `cases`.
    longest: tuple[int, ...] = ()
    sizes: NamedSizes = field(default_factory=dict)
    #: Whether it was drawn as a large case, whose `sizes` were given and do not follow from the choices.
    is_aimed: bool = False


@dataclass(frozen=True)
class DrawnCase(Case):
    """A case with the record of its draw. It never leaves the worker that drew it: see `plain_case`."""

    record: DrawRecord = field(default=DrawRecord(), compare=False, repr=False)

    @property
    def is_ordinary(self) -> bool:
        """Whether it is small, and was drawn at sizes of the strategies' own choosing."""
        return not (self.is_large or self.record.is_aimed)


def needs_its_size(case: Case) -> bool:
    """For a failing case whose sizes have been bisected: whether it is still costly to run and too long to read."""
    is_aimed = isinstance(case, DrawnCase) and case.record.is_aimed
    return case.is_large or (is_aimed and case.input_elements > _READABLE_ELEMENTS)


def plain_case(case: Case) -> Case:
    """Strips the draw record and the tensors' freedoms, so that the case can go to another process or the corpus."""
    plain = Case(*(getattr(case, each.name) for each in fields(Case))).map(_plain_leaf)
    return (
        replace(plain, second=replace(case.second, data=_other_values(case, case.second.data)))
        if case.second
        else plain
    )


def _plain_leaf(label: str, leaf: object) -> object:
    if not isinstance(leaf, DrawnTensor):
        return leaf
    return Tensor(leaf.dtype, leaf.layout, leaf.data, leaf.grad, **leaf.place)


def _other_values(case: Case, drawn: dict[str, bytes]) -> dict[str, bytes]:
    """For the second call. They are made last, so that they fit however the case's own tensors have been edited.

    The `drawn` ones are valid only together, so all are dropped if one does not fit.
    """
    tensors = case.tensors()

    def fits(label: str) -> bool:
        own = tensors.get(label)
        is_as_long = own is not None and isinstance(own.data, bytes) and len(own.data) == len(drawn[label])
        return own is not None and is_as_long and own.layout.holds(values_of(replace(own, data=drawn[label])))

    data = dict(drawn) if all(map(fits, drawn)) else {}
    for number, (label, tensor) in enumerate(editable(replace(case, upstream={})).items()):
        if label not in data and (domain := tensor.freedom.domain) and isinstance(tensor.data, bytes):
            data[label] = tensor.layout.as_stored(
                values_from(domain, tensor.shape, NORMAL_BYTE, 0, (256, number))
            ).tobytes()
    return data
