"""Turns an overload's samples into templates, by trying on torch what else it accepts."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

import torch

from kernelfuzz.aten.drawing import as_number_of, scalar_names
from kernelfuzz.aten.free_sizes import FreeSize, Place, apart, free_sizes
from kernelfuzz.aten.overload import Overload, all_overloads
from kernelfuzz.aten.samples import Sample, Spy, borrowed, spread
from kernelfuzz.aten.semantics import asks_for_sparse, is_backward, is_dim, is_internal, needs_distinct_indices
from kernelfuzz.aten.template import NARROW, WIDE, Data, Fixed, Index, Size, Template, Templates
from kernelfuzz.model.case.case import Arguments, argument_of, leaves, map_leaves
from kernelfuzz.model.case.dtypes import dtype_name
from kernelfuzz.sanitizer.redzones import to_numpy

_MAX_TEMPLATES, _MAX_ERRORS = 24, 12
#: Most samples lie within ±9. Values that reach this far on one side are taken to have no bound there.
_UNBOUNDED = 3
_SCALARS = (0, 1, -1, 3, 0.375, -2.5)
Bounds = dict[str, tuple[float, float]]


def fit(overload: Overload, of_family: Sequence[Sample]) -> Templates:
    samples = [each for each in (borrowed(sample, overload) for sample in of_family) if each]
    samples = [each for each in samples if not asks_for_sparse(each.arguments)]
    distinct = {_outline(sample): sample for sample in samples[::-1] if not sample.is_error}
    outcomes = {key: _outcome(sample) for key, sample in distinct.items()}
    accepted = [key for key in sorted(distinct) if not isinstance(outcomes[key][0], Exception)]
    usable = [key for key in accepted if _can_compare(overload, outcomes[key][0])]
    if not usable:
        return Templates(lack="it returns nothing, or complex or sparse tensors") if accepted else Templates()
    steady = [key for key in usable if not outcomes[key][1]]
    chosen = [distinct[key] for key in spread(steady or usable, _MAX_TEMPLATES)]
    bounds, fixed = _bounds([distinct[key] for key in usable]), _sorted_arguments([distinct[key] for key in usable])
    backward = set[str]()
    valid = [_template(sample, bounds, fixed, backward) for sample in chosen]
    results = [leaf for key in usable for _, leaf in leaves(outcomes[key][0]) if isinstance(leaf, torch.Tensor)]
    errors = {_outline(sample): sample for sample in samples if sample.is_error and _is_always_rejected(sample)}
    return Templates(
        tuple(valid),
        tuple(Template(map_leaves(_as_fixed, each.arguments)) for each in spread([*errors.values()], _MAX_ERRORS)),
        is_random=not steady,
        is_exact=not any(result.is_floating_point() for result in results),
        backward=frozenset(backward),
    )


def _tensors(arguments: Arguments) -> dict[str, torch.Tensor]:
    return {label: leaf for label, leaf in leaves(arguments) if isinstance(leaf, torch.Tensor)}


def _outline(sample: Sample) -> tuple[bool, int, str]:
    """Equal for samples that differ only in values and in sizes above 1. The simplest sort first."""
    tensors = _tensors(sample.arguments).values()
    forms = map_leaves(
        lambda _, leaf: [min(size, 2) for size in leaf.shape] if isinstance(leaf, torch.Tensor) else leaf,
        sample.arguments,
    )
    return any(each.numel() < 2 for each in [*tensors][:1]), sum(each.ndim for each in tensors), repr(forms)


def _outcome(sample: Sample) -> tuple[Any, bool]:
    """Torch's result or error, and whether it drew random numbers."""
    state = torch.get_rng_state()
    return sample.overload.attempt(sample.arguments), not torch.equal(state, torch.get_rng_state())


def _can_compare(overload: Overload, result: object) -> bool:
    parts = [leaf for _, leaf in leaves(result) if leaf is not None]
    return bool(parts or overload.written) and all(
        leaf.layout == torch.strided and not (leaf.is_complex() or leaf.is_quantized)
        if isinstance(leaf, torch.Tensor)
        else isinstance(leaf, int | float)
        for leaf in parts
    )


def _is_always_rejected(sample: Sample) -> bool:
    """A GPU checks values inside its kernels or not at all, and the reference gets floats as float64."""
    if sample.overload.outs and sample.overload.outs[0] not in sample.arguments:
        return False

    def variant(fill: int, is_wide: bool) -> Any:
        def convert(label: str, leaf: object) -> object:
            if not isinstance(leaf, torch.Tensor):
                return leaf
            return torch.full_like(leaf, fill, dtype=torch.float64 if is_wide and leaf.is_floating_point() else None)

        return sample.overload.attempt(map_leaves(convert, sample.arguments))

    errors = [sample.overload.attempt(sample.arguments), variant(0, False), variant(1, False), variant(1, True)]
    is_cpus_own = "not implemented" in str(errors[0]) or "Expected a value of type" in str(errors[0])
    is_same = len({str(each)[:24] for each in errors}) == 1
    return all(isinstance(each, Exception) for each in errors) and is_same and not is_cpus_own


def _as_fixed(label: str, leaf: object) -> object:
    return Fixed(to_numpy(leaf)) if isinstance(leaf, torch.Tensor) else leaf


def _bounds(samples: Sequence[Sample]) -> Bounds:
    """By argument, its least and greatest finite value in any sample."""
    values = defaultdict[str, list[float]](list)
    for label, tensor in (pair for sample in samples for pair in _tensors(sample.arguments).items()):
        if (finite := tensor[tensor.isfinite()].double()).numel():
            values[argument_of(label)] += [finite.min().item(), finite.max().item()]
    return {name: _widened(min(seen), max(seen)) for name, seen in values.items()}


def _widened(low: float, high: float) -> tuple[float, float]:
    """A few close values show no more than a sign, and a coarse dtype may have no number between them."""
    if high - low > abs(high) / 4 or low == high == int(low):
        return low, high
    return (low / 2, high) if low > 0 else (-_UNBOUNDED, _UNBOUNDED)


def _sorted_arguments(samples: Sequence[Sample]) -> set[str]:
    """Those that rise along their last axis in every sample, as boundaries and offsets do."""
    verdicts = defaultdict[str, set[bool]](set)
    for label, tensor in (pair for sample in samples for pair in _tensors(sample.arguments).items()):
        if tensor.ndim and tensor.shape[-1] > 3 and tensor.numel() and (steps := tensor.double().diff()).any():
            verdicts[argument_of(label)].add(bool((steps >= 0).all()))
    return {name for name, seen in verdicts.items() if seen == {True} and name not in ("input", "index", "indices")}


def _template(sample: Sample, bounds: Bounds, sorted_names: Collection[str], backward: set[str]) -> Template:
    overload, arguments, tensors = sample.overload, sample.arguments, _tensors(sample.arguments)
    fixed = {label for label in tensors if argument_of(label) in sorted_names}
    free = free_sizes(overload, arguments, fixed)
    spare = {False: iter(WIDE), True: iter(NARROW)}
    named = {name: each for each in free if (name := next(spare[each.is_steep], None))}
    at: dict[Place, str] = {place: each.expression(name) for name, each in named.items() for place in each.places}
    shapes = {label: tuple(at.get((label, n), size) for n, size in enumerate(t.shape)) for label, t in tensors.items()}
    own = [label for label, tensor in tensors.items() if dtype_name(tensor.dtype) == sample.dtype]
    differentiable = {label for label in own if _has_gradient(sample, label, backward)}

    def convert(label: str, leaf: object) -> object:
        if not isinstance(leaf, torch.Tensor):
            return Size(at[label, None]) if (label, None) in at else leaf
        if label in fixed or (
            not leaf.numel() and all(isinstance(size, int) for size in shapes[label]) and label not in own
        ):
            return Fixed(to_numpy(leaf), label in own)
        low, high = bounds.get(argument_of(label), (-_UNBOUNDED, _UNBOUNDED))
        dtype = None if label in own else dtype_name(leaf.dtype)
        if dtype in ("int64", "int32"):
            axes = [pair for each in own for pair in zip(tensors[each].shape, shapes[each], strict=True)]
            if index := _index(sample, leaf, shapes[label], axes):
                return index
        if not leaf.is_floating_point() and (dtype or low >= 0):
            return Data(shapes[label], dtype, low, high)
        limits = None if low <= -_UNBOUNDED else low, None if high >= _UNBOUNDED else high
        return Data(shapes[label], dtype, *limits, label in differentiable, _needs_contiguous(sample, label))

    dtypes = tuple(name for name in sample.dtypes if overload.accepts(_in_dtype(sample, own, name)))
    choices = _choices(sample, [*named.values()])
    return Template(map_leaves(convert, arguments), dtypes if own else (sample.dtype,), choices, tuple(named))


def _needs_contiguous(sample: Sample, label: str) -> bool:
    def stepped(at: str, leaf: Any) -> object:
        return torch.stack([leaf, leaf + 1], -1)[..., 0] if at == label else leaf

    if not is_internal(sample.overload) or _outcome(sample)[1]:
        return False
    ours, theirs = (sample.overload.attempt(each) for each in (map_leaves(stepped, sample.arguments), sample.arguments))
    pairs = zip(_tensors({"": ours}).values(), _tensors({"": theirs}).values(), strict=False)
    return isinstance(ours, Exception) or not all(torch.allclose(*pair, atol=1e-3, equal_nan=True) for pair in pairs)


def _index(
    sample: Sample, tensor: torch.Tensor, shape: tuple[int | str, ...], axes: list[tuple[int, int | str]]
) -> Index | None:
    """`axes` has each axis of the other tensors, as it is in the sample and as it is drawn."""
    values = set(tensor.flatten().tolist())
    extra = values & {value for name, value in sample.arguments.items() if name == "ignore_index"}
    top = max(values - extra, default=0)
    if not (below := tuple(dict.fromkeys(drawn for size, drawn in axes if size > top))):
        return None
    extra |= {-1} if min(values - extra, default=0) < 0 else set()
    is_distinct = needs_distinct_indices(sample.overload, sample.arguments)
    return Index(shape, dtype_name(tensor.dtype), below, tuple(sorted(extra)), is_distinct)


def _in_dtype(sample: Sample, labels: Collection[str], name: str) -> Arguments:
    """Integers are all 1, so that none divides by zero."""
    dtype = getattr(torch, name)

    def convert(label: str, leaf: Any) -> object:
        if label in labels:
            return leaf.to(dtype) if dtype.is_floating_point else torch.ones_like(leaf, dtype=dtype)
        return as_number_of(name, leaf) if argument_of(label) in scalars else leaf

    scalars = scalar_names(sample.overload)
    converted: Arguments = map_leaves(convert, sample.arguments)
    return converted


def _has_gradient(sample: Sample, label: str, backward: set[str]) -> bool:
    """Adds the overloads that its backward pass calls to `backward`."""
    if sample.overload.written or sample.dtype != "float32":
        return False
    leaf = _tensors(sample.arguments)[label].clone().requires_grad_()
    result = sample.overload.attempt(map_leaves(lambda at, each: leaf if at == label else each, sample.arguments))
    results = [each for _, each in leaves(result) if isinstance(each, torch.Tensor) and each.requires_grad]
    spy = Spy(_backward_families())
    try:
        upstream = [torch.ones_like(each) for each in results]
        with torch.inference_mode(), spy:
            torch.autograd.grad(results, leaf, upstream)
    except Exception:
        return False
    backward.update(overload.name for overload, _ in spy.calls)
    return bool(results)


@cache
def _backward_families() -> frozenset[str]:
    return frozenset(each.family for each in all_overloads().values() if is_backward(each))


def _choices(sample: Sample, free: list[FreeSize]) -> dict[str, list[Any]]:
    overload, arguments = sample.overload, apart(sample.arguments, free)
    tensors, choices = [*_tensors(arguments).values()], {}
    if is_internal(overload) and len(tensors) > 1:
        return {}
    for parameter in (each for each in overload.parameters if each.name in arguments):
        name, own = parameter.name, arguments[parameter.name]
        candidates = _alternatives(overload, name, parameter.type, own, tensors[0].ndim if tensors else 0)
        if others := [each for each in candidates if each != own and overload.accepts(arguments | {name: each})]:
            choices[name] = [own, *others]
    return choices


def _alternatives(overload: Overload, name: str, kind: str, own: object, rank: int) -> Iterator[Any]:
    if is_dim(name) and type(own) is int:
        yield from (*range(rank), *range(-1, -rank - 1, -1))
    elif is_dim(name) and isinstance(own, list) and 0 < len(own) <= rank:
        yield from map(list, spread([*itertools.permutations(range(-1, rank - 1), len(own))], 12))
    elif type(own) is bool and "bool" in kind and not is_internal(overload) and name != "accumulate":
        yield from [] if asks_for_sparse({name: True}) else [not own]
    elif type(own) in (int, float) and "number" in kind and rank and math.isfinite(own):  # type: ignore[arg-type]
        yield from _SCALARS
