"""Runs torch's OpInfo samples and error inputs, and collects the calls of overloads that they lead to.

Importing OpInfo changes torch's global settings, so only the process of `templates.py` imports this module.
"""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode

from kernelfuzz.aten.overload import Overload, all_overloads, family_of, overload_named
from kernelfuzz.model.case.case import Arguments, leaves, map_leaves

#: Plainest first. An OpInfo's samples are taken in the first that it supports of float32, int64 and bool.
DTYPES = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")
_MAX_ELEMENTS, _MAX_RANK = 1 << 13, 8
#: The most samples that are run of one OpInfo. Fewer do for one that is only searched for calls of other functions.
_SAMPLES, _SEARCHED_SAMPLES = 96, 12


@dataclass(frozen=True)
class Sample:
    overload: Overload
    arguments: Arguments
    #: The dtype that its OpInfo was asked for, and those that the OpInfo supports on the CPU and on CUDA.
    dtype: str
    dtypes: tuple[str, ...]
    is_error: bool = False


class Spy(TorchDispatchMode):
    """Notes the calls in the given families. In inference mode it sees composite overloads too, and looks inside."""

    def __init__(self, families: Collection[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[tuple[Overload, Arguments]] = []
        self._families = families

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace != "aten" or not (overload := all_overloads().get(overload_named(func.name()).name)):
            return func(*args, **(kwargs or {}))
        if overload.family in self._families:
            with contextlib.suppress(Exception):
                self.calls.append((overload, map_leaves(_kept, overload.named(args, kwargs))))
        if overload.is_composite:
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


def _kept(label: str, leaf: object) -> object:
    """A copy that outlives the call. Raises TypeError for what no case can hold."""
    if isinstance(leaf, torch.Tensor):
        is_small = leaf.numel() <= _MAX_ELEMENTS and leaf.ndim <= _MAX_RANK
        if leaf.layout == torch.strided and leaf.is_cpu and is_small and _is_drawn(leaf.dtype):
            return leaf.detach().clone(memory_format=torch.contiguous_format)
    elif isinstance(leaf, int | float | str | None) or _is_drawn(leaf):
        return leaf
    raise TypeError


def _is_drawn(dtype: object) -> bool:
    return isinstance(dtype, torch.dtype) and str(dtype).removeprefix("torch.") in DTYPES


def samples_by_name(families: Collection[str]) -> dict[str, list[Sample]]:
    """By family, from the OpInfos that are named like it."""
    found = defaultdict(list)
    stems = {family: re.sub(r"^_+|^native_|_forward$|_with_indices$|_+$", "", family) for family in families}
    for info in op_db:
        callables = {info.name: info.op} | {alias.name: alias.op for alias in info.aliases}
        for name, function in callables.items():
            names = {family_of(name.removeprefix("nn.functional.").replace(".", "_")).strip("_")}
            names |= {info.aten_name.strip("_")} if name == info.name else set()
            if related := {family for family, stem in stems.items() if {stem, family.strip("_")} & names}:
                for sample in (*_valid(info, function, related, _SAMPLES), *_errors(info, function, related)):
                    found[sample.overload.family].append(sample)
    return found


def samples_by_search(families: Collection[str]) -> dict[str, list[Sample]]:
    """By family, from all OpInfos whose first few samples call it. That takes many seconds."""
    found = defaultdict[str, list[Sample]](list)
    for info in op_db if families else ():
        wanted = {family for family in families if len(found.get(family, ())) < _SAMPLES}
        if called := {sample.overload.family for sample in _valid(info, info.op, wanted, _SEARCHED_SAMPLES)}:
            for sample in _valid(info, info.op, called, _SAMPLES):
                found[sample.overload.family].append(sample)
    return found


def _valid(info: Any, function: Any, families: Collection[str], most: int) -> Iterator[Sample]:
    supported = info.supported_dtypes("cpu") & info.supported_dtypes("cuda")
    dtypes = tuple(name for name in DTYPES if getattr(torch, name) in supported)
    for dtype in [name for name in ("float32", "int64", "bool") if name in dtypes][:1]:
        samples = _until_error(lambda dtype=dtype: info.sample_inputs("cpu", getattr(torch, dtype)))
        for sample in spread([*itertools.islice(samples, most if most < _SAMPLES else None)], most):
            calls, has_raised = _calls_in(function, sample, families)
            yield from (Sample(*call, dtype, dtypes) for call in calls if not has_raised)


def _errors(info: Any, function: Any, families: Collection[str]) -> Iterator[Sample]:
    for error in _until_error(lambda: info.error_inputs("cpu")) if info.error_inputs_func else ():
        calls, has_raised = _calls_in(function, error.sample_input, families)
        yield from (Sample(*call, "float32", (), is_error=True) for call in calls[:1] if has_raised)


def _until_error(generate: Any) -> Iterator[Any]:
    """Some generators need a library or a device that is not here."""
    with contextlib.suppress(Exception):
        yield from generate()


def _calls_in(function: Any, sample: Any, families: Collection[str]) -> tuple[list[tuple[Overload, Arguments]], bool]:
    """The calls, and whether the sample raised."""
    spy = Spy(families)
    try:
        with torch.inference_mode(), spy:
            function(sample.input, *sample.args, **sample.kwargs)
    except Exception:
        return _ordinary(spy.calls), True
    return _ordinary(spy.calls), False


def _ordinary(calls: Iterable[tuple[Overload, Arguments]]) -> list[tuple[Overload, Arguments]]:
    """Autograd takes no tensor that was made in inference mode."""
    return [(overload, map_leaves(_kept, arguments)) for overload, arguments in calls]


def spread(items: list[Any], most: int) -> list[Any]:
    """Up to `most` of them, evenly spaced."""
    return items if len(items) <= most else [items[number * len(items) // most] for number in range(most)]


def borrowed(sample: Sample, overload: Overload) -> Sample | None:
    """The sample as a call of a relative, such as the in-place or the Scalar form. It lacks any `out=`."""
    if sample.overload == overload and sample.is_error:
        return sample
    wanted = [each for each in overload.parameters if not each.is_out]
    given = {name: value for name, value in sample.arguments.items() if name not in sample.overload.outs}
    spare = [value for name, value in given.items() if name not in {each.name for each in wanted}]
    arguments: Arguments = {}
    for parameter in wanted:
        if parameter.name in given:
            value = given[parameter.name]
        elif not parameter.has_default and spare:
            value = spare.pop(0)
        elif parameter.has_default:
            value = parameter.default
        else:
            return None
        arguments[parameter.name] = value if sample.overload == overload else _converted(value, parameter.type, sample)
    has_lost_tensor = any(isinstance(leaf, torch.Tensor) for _, leaf in leaves(spare))
    return None if has_lost_tensor else Sample(overload, arguments, sample.dtype, sample.dtypes, sample.is_error)


def _converted(value: Any, kind: str, sample: Sample) -> Any:
    if isinstance(value, torch.Tensor) and "Tensor" not in kind:
        return value.flatten()[0].item() if value.numel() else 1
    if isinstance(value, int | float) and kind in ("Tensor", "Optional[Tensor]"):
        return torch.tensor(value).to(getattr(torch, sample.dtype))
    return [value] if type(value) is int and "List[" in kind else value
