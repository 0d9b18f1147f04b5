"""`kf.module`: an `nn.Module` beside a reference module, with which it shares its parameters and buffers by name.

It becomes an ordinary op, whose arguments are the config, the inputs, those tensors and the mode.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from hypothesis import strategies as st

from kernelfuzz.declaration.case_strategy import draw_arguments, is_opaque
from kernelfuzz.declaration.op import Function, Op, op, several
from kernelfuzz.declaration.standalone import run_module
from kernelfuzz.model.case.case import AUTOCAST, Arguments, TorchDtype, map_leaves
from kernelfuzz.model.case.dtypes import DTYPES, Array, dtype_name, family_of
from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.model.errors import DeclarationError, Unspecified, choose_from
from kernelfuzz.sanitizer.redzones import to_numpy
from kernelfuzz.strategies.scope import SCOPE, part_of, tries
from kernelfuzz.strategies.tensors import parse_dtypes, tensors, views

_OWN_ARGUMENTS = ("config", "parameters", "buffers", "training", AUTOCAST, "earlier")
_HALVES = ("float16", "bfloat16")
_EVALUATION_SHARE, _AUTOCAST_SHARE, _TWICE_SHARE = 0.35, 0.25, 0.2
#: A weight lies within this many times the bound that torch gives a new one, so that layers keep their inputs' scale.
_GAIN = 2.0
#: The most configs whose modules' tensors are remembered.
_MAX_CONFIGS = 256


class _Parameter(NamedTuple):
    shape: Shape
    dtype: str
    requires_grad: bool


class _Tensors(NamedTuple):
    parameters: dict[str, _Parameter]
    #: The first values of those that both modules have.
    buffers: dict[str, Array]
    #: Those that no checkpoint holds and that are not random. Each module keeps its own, so that a wrong one shows.
    tables: frozenset[str]


def module(
    *,
    inputs: Mapping[str, Any],
    config: Mapping[str, Any] | None = None,
    reference: Callable[..., torch.nn.Module] | None = None,
    parameters: Mapping[str, Any] | None = None,
    training: bool | None = None,
    autocast: bool = True,
    called_twice: bool = True,
    **options: Any,
) -> Callable[[Function], Op]:
    """Declares a function that makes a module, or a module's class, as an op.

    Args:
        inputs: As for `kf.op`, for `forward`. They go by keyword where it has the name, and else in this order.
        config: Name to a strategy or a constant. Both modules are made with these keywords.
        reference: Makes the reference module. It gets float64. Without one, the module is compared with itself.
        parameters: By name, a strategy for a parameter or a buffer that needs other values than the default ones.
        training: True or False for that mode alone.
        autocast: Whether some cases run under autocast, to a 16-bit dtype among `dtypes`.
        called_twice: Whether in some cases the module is called on other inputs first, unless it writes to its inputs.
        options: Those of `kf.op`, such as `sizes` and `dtypes`.
    """
    if not (
        isinstance(inputs, Mapping) and isinstance(config or {}, Mapping) and isinstance(parameters or {}, Mapping)
    ):
        raise DeclarationError("kf.module takes inputs=, config= and parameters= as dicts from name to strategy.")
    for name in (name for name in _OWN_ARGUMENTS if name in inputs):
        raise DeclarationError(f"inputs: kf.module has an argument {name!r} of its own. Name the input otherwise.")
    for name in (name for name in ("torch_reference", "check") if name in options):
        raise DeclarationError(f"kf.module has no argument {name!r}. Give reference= a function that makes a module.")
    if isinstance(reference, torch.nn.Module):
        raise DeclarationError("reference= is a module. Give its class, or a function that makes one from the config.")
    halves = [name for name in parse_dtypes(options.get("dtypes", "float32")) if name in _HALVES and autocast]
    written = [*several("mutates", options.pop("mutates", ())), "buffers"]
    earlier = inputs if called_twice and inputs.keys().isdisjoint(written) else None
    constants = {name: value for name, value in (config or {}).items() if is_opaque(value)}

    def declare(factory: Function) -> Op:
        if isinstance(factory, torch.nn.Module):
            raise DeclarationError(
                "kf.module was applied to a module. Apply it to its class, or a function that makes one."
            )
        ours, theirs = partial(factory, **constants), reference and partial(reference, **constants)
        whole = _arguments(_Modules(ours, theirs), config or {}, parameters or {}, training, halves)
        parts = {name: part_of(whole, itemgetter(name)) for name in _OWN_ARGUMENTS[:-1]} | {
            "earlier": _earlier(earlier)
        }
        return op(
            inputs={"config": parts["config"], **inputs, **parts},
            torch_reference=partial(_run_reference, theirs, [*inputs]) if theirs else None,
            mutates=written,
            **{"name": getattr(factory, "__name__", None), **options},
        )(partial(run_module, ours, [*inputs]))

    return declare


@st.composite
def _earlier(draw: st.DrawFn, inputs: Mapping[str, Any] | None) -> Arguments | None:
    scope = draw(SCOPE)
    is_twice = tries(draw, inputs is not None and not scope.is_aimed, _TWICE_SHARE)
    scope.note(Trap.CALLED_TWICE, is_twice)
    return draw_arguments(draw, "inputs", inputs) if is_twice and inputs is not None else None


def _run_reference(factory: Function, order: list[str], /, **arguments: Any) -> Any:
    states = []

    def made(**config: Any) -> Any:
        built = factory(**config)
        states.append(torch.get_rng_state())
        return built

    arguments[AUTOCAST] = None
    result = run_module(made, order, **arguments)
    if not torch.equal(states[0], torch.get_rng_state()):
        raise Unspecified("it draws random numbers, as dropout does in training")
    return result


@dataclass
class _Modules:
    factory: Function
    reference: Function | None
    _known: dict[str, _Tensors] = field(default_factory=dict)

    def tensors(self, config: Arguments) -> _Tensors:
        """The reference's, or else the op's own. Raises unless the two have the same `state_dict`."""
        if (key := repr(config)) not in self._known:
            given = map_leaves(
                lambda _, leaf: getattr(torch, leaf.name) if isinstance(leaf, TorchDtype) else leaf, config
            )
            make = partial(self.reference or self.factory, **given)
            theirs = _outline(make)
            ours = _outline(partial(self.factory, **given)) if self.reference else theirs
            _check_alike(ours, theirs, config)
            shapes = {name: each.shape for name, each in ours.named_buffers()}
            names = [name for name, each in theirs.named_buffers() if shapes.get(name) == each.shape]
            first, again = (_buffers(make, names, seed) for seed in range(2))
            unsaved = first.keys() - theirs.state_dict().keys()
            tables = frozenset(name for name in unsaved if first[name].tobytes() == again[name].tobytes())
            self._known = self._known if len(self._known) < _MAX_CONFIGS else {}
            self._known[key] = _Tensors(_parameters(theirs), first, tables)
        return self._known[key]


def _buffers(make: Function, names: list[str], seed: int) -> dict[str, Array]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        made = make() if names else None
    return {name: to_numpy(made.get_buffer(name)) for name in names if made is not None}


def _outline(make: Function) -> torch.nn.Module:
    """The module without values, which is quick at any size, unless making it needs them."""
    try:
        with torch.device("meta"):
            made = make()
    except (RuntimeError, NotImplementedError):
        made = make()
    if not isinstance(made, torch.nn.Module):
        raise DeclarationError(f"kf.module's function returned a {type(made).__name__}. It must make an nn.Module.")
    return made


def _parameters(made: torch.nn.Module) -> dict[str, _Parameter]:
    named = made.named_parameters()
    return {name: _Parameter(tuple(each.shape), dtype_name(each.dtype), each.requires_grad) for name, each in named}


def _check_alike(ours: torch.nn.Module, theirs: torch.nn.Module, config: Arguments) -> None:
    """A buffer that is only the op's, or that the reference does not save, is each module's own affair."""
    saved = theirs.state_dict().keys() & dict(theirs.named_buffers())
    sides = [
        dict(each.named_parameters()) | {at: one for at, one in each.named_buffers() if at in saved}
        for each in (ours, theirs)
    ]
    for name in sorted(sides[0].keys() | sides[1].keys()):
        own, other = (f"shape {tuple(side[name].shape)}" if name in side else "no such tensor" for side in sides)
        if own != other:
            raise DeclarationError(
                f"for {name!r}, the module has {own} and the reference has {other}, with the config {config}. "
                f"They are shared by name, so give the reference these: {', '.join(sides[0])}."
            )


@st.composite
def _arguments(
    draw: st.DrawFn,
    modules: _Modules,
    strategies: Mapping[str, Any],
    overrides: Mapping[str, Any],
    training: bool | None,
    halves: list[str],
) -> Arguments:
    scope, config = draw(SCOPE), draw_arguments(draw, "config", strategies)
    is_training = not tries(draw, training is None, _EVALUATION_SHARE) if training is None else training
    low = None
    if tries(draw, bool(halves) and scope.dtype in (*halves, "float32"), _AUTOCAST_SHARE):
        low = scope.dtype if scope.dtype in halves else draw(st.sampled_from(halves))
    scope.note(Trap.EVALUATION, training is None and not is_training)
    scope.note(Trap.AUTOCAST, low)
    own = modules.tensors(config)
    for name in (name for name in overrides if name not in own.parameters and name not in own.buffers):
        raise DeclarationError(
            f"parameters: the module has no {name!r}. {choose_from(name, [*own.parameters, *own.buffers])}"
        )
    activations, scope.dtype = scope.dtype, "float32" if low else scope.dtype
    parameters = {name: overrides.get(name, _weights(each)) for name, each in own.parameters.items()}
    shared = {name: first for name, first in own.buffers.items() if name in overrides or name not in own.tables}
    buffers = {name: overrides.get(name, _buffer(first, scope.dtype)) for name, first in shared.items()}
    drawn = draw_arguments(draw, "parameters", {"parameters": parameters, "buffers": buffers})
    scope.dtype = activations
    return {"config": config, **drawn, "training": is_training, AUTOCAST: low and getattr(torch, low)}


def _weights(parameter: _Parameter) -> st.SearchStrategy[Tensor]:
    if family_of(parameter.dtype) != "float":
        return tensors(parameter.shape, dtypes=parameter.dtype, layouts="contiguous")
    bound = _GAIN / math.sqrt(max(math.prod(parameter.shape[1:]), 1))
    return tensors(
        parameter.shape, layouts="contiguous", min_value=-bound, max_value=bound, grad=parameter.requires_grad
    )


def _is_statistic(first: Array) -> bool:
    return first.size > 0 and any((first == start).all() for start in (0, 1))


def _buffer(first: Array, dtype: str) -> st.SearchStrategy[Tensor]:
    """A module that ignored its statistics would pass with their first values."""
    if family_of(first.dtype.name) != "float":
        return views(first, layouts="contiguous")
    if not _is_statistic(first):
        return views(first.astype(DTYPES[dtype]), layouts="contiguous")
    start = float(first.flat[0])
    return tensors(first.shape, layouts="contiguous", min_value=start, max_value=start + 1)
