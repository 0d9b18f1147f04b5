"""Draws one tensor of a case again, which takes a fraction of the time of drawing the whole case."""

from dataclasses import replace
from random import Random

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import argument_of, map_leaves
from kernelfuzz.model.case.tensor import values_of
from kernelfuzz.strategies.drawn import DrawnCase, DrawnTensor, Freedom, Origin, editable
from kernelfuzz.strategies.layouts import may_overlap
from kernelfuzz.strategies.tensors import laid_out
from kernelfuzz.strategies.values import values_from


def free_tensors(case: DrawnCase) -> list[tuple[str, DrawnTensor]]:
    """The tensors that are as their choices made them, and on whose layout no strategy has depended."""
    return [
        (label, tensor)
        for label, tensor in editable(case).items()
        if (origin := tensor.freedom.origin) and origin.transforms.group and tensor.freedom.layouts
        if origin.layout is tensor.layout and origin.data is tensor.data and origin.transforms.group.can_vary
    ]


def with_one_redrawn(op: Op, case: DrawnCase, label: str, tensor: DrawnTensor, random: Random) -> DrawnCase | None:
    """The case with another layout of the same class for one of its `free_tensors`, and other values if they are free.

    Its record has the choices from which the op's strategies draw it. None if no other layout was found.
    """
    origin, domain = tensor.freedom.origin, tensor.freedom.domain
    assert origin and origin.transforms.group
    group = origin.transforms.group.varied(random, origin.transforms.group.classified()[0])
    if group is origin.transforms.group:
        return None
    transforms = origin.transforms.transforms_of(*group.values)
    choices, made_by = group.choices(), origin.values
    if made_by and domain and not (may_overlap(transforms) and argument_of(label) in op.mutates):
        made_by = made_by.varied(random, None)
        pattern, structure, first, second = made_by.values
        values = values_from(domain, tensor.shape, pattern, structure, (first, second))
        choices |= made_by.choices()
    elif may_overlap(transforms) or may_overlap(origin.transforms.transforms):
        return None
    else:
        values = values_of(tensor)
    layout, data = laid_out(values, transforms)
    origin = Origin(layout, data, origin.transforms._replace(transforms=transforms, group=group), made_by)
    other = replace(tensor, layout=layout, data=data, freedom=Freedom(domain, tensor.freedom.layouts, origin))
    inputs, tuning = (
        map_leaves(lambda at, leaf: other if at == label else leaf, given) for given in (case.inputs, case.tuning)
    )
    record = replace(case.record, choices={**case.record.choices, **choices})
    return replace(case, inputs=inputs, tuning=tuning, record=record)
