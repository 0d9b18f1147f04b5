"""`kf.aten_ops`. Each override becomes an ordinary op, whose reference is torch on the CPU."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from kernelfuzz.aten.drawing import arguments_of, as_sampled
from kernelfuzz.aten.overload import Overload, all_overloads, family_of
from kernelfuzz.aten.overrides import Changes, changes_by
from kernelfuzz.aten.probing import overridden
from kernelfuzz.aten.semantics import is_backward, is_internal, possible_forwards, why_no_reference
from kernelfuzz.aten.template import NARROW, WIDE, Templates
from kernelfuzz.aten.templates import templates_of
from kernelfuzz.declaration.op import Op, op, several
from kernelfuzz.declaration.standalone_aten import run_aten
from kernelfuzz.model.case.case import Arguments, leaves, map_leaves
from kernelfuzz.model.case.dtypes import dtype_name
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import DeclarationError, Invalid, Unspecified, choose_from, describe
from kernelfuzz.strategies.tensors import parse_dtypes
from kernelfuzz.util.child_call import call_in_child

#: Plainest first. One that is listed again is drawn that much more often.
_DTYPES = (*["float32"] * 5, *["float16"] * 2, "bfloat16", "float64", "int64", "int32", "int8", "uint8", "bool")


def aten_ops(
    overrides: Any, *, only: str | Iterable[str] | None = None, dtypes: object = _DTYPES, skip: str | Iterable[str] = ()
) -> list[Op]:
    """Declares an op for each of torch's overloads that a context manager puts a kernel behind.

    Args:
        overrides: A function or class that makes the context manager, or one that can be entered again and again.
        only: Overloads such as "sum.dim_IntList", or functions such as "sum", with their in-place and `out=` forms.
        dtypes: Each op gets those that torch supports for it on the CPU and on CUDA.
        skip: Kinds of finding to leave out.
    """
    if not (callable(overrides) or hasattr(overrides, "__enter__")):
        raise DeclarationError(f"kf.aten_ops({overrides!r}) needs a context manager, or a function that makes one.")
    names = None if only is None else [each.removeprefix("aten.") for each in several("only", only)]
    declare = partial(_declared, overrides, dtypes=parse_dtypes(dtypes), skip=several("skip", skip))
    changes = changes_by(overrides)
    registered = sorted(name for name in changes.registered if _is_asked(name, names))
    ops, unreached = _of_registered(registered, declare)
    ops = _of_probed(changes, names, declare) | ops
    for name in (name for name in names or () if not any(_is_asked(each, [name]) for each in _covered(ops))):
        reasons = [f"{each}: {reason}" for each, reason in unreached.items() if _is_asked(each, [name])]
        fix = choose_from(name, sorted({each.partition(".")[0] for each in changes.registered}))
        cause = f"cannot be checked. {reasons[0]}" if reasons else "is not overridden"
        raise DeclarationError(f"only={name!r} {cause}. {fix if changes.registered and not reasons else ''}".strip())
    if not ops:
        found = "; ".join(f"{name}: {reason}" for name, reason in unreached.items())
        raise DeclarationError(
            f"kf.aten_ops found no override to check. {found}"
            if found
            else "kf.aten_ops: that context manager overrides none of torch's functions. It must register kernels with "
            "torch.library, enter a dispatch or function mode, or patch them."
        )
    return [replace(ops[name], unreached=unreached) for name in sorted(ops)]


def _covered(ops: dict[str, Op]) -> list[str]:
    return [name for each in ops.values() for name in each.overrides]


def _is_asked(name: str, only: list[str] | None) -> bool:
    base = name.partition(".")[0]
    return only is None or bool({name, f"{name}.default", base, family_of(base)} & {*only})


def _of_registered(names: list[str], declare: Any) -> tuple[dict[str, Op], dict[str, str]]:
    """The ops by name, and why the other overrides have none. A backward kernel is left to autograd to call."""
    unreached = {name: "torch has no such overload" for name in names if name not in all_overloads()}
    overloads = [all_overloads()[name] for name in names if name not in unreached]
    unreached |= {each.name: reason for each in overloads if (reason := why_no_reference(each))}
    direct = [each for each in overloads if each.name not in unreached and not is_backward(each)]
    forwards = {each.name: possible_forwards(each) for each in overloads if is_backward(each)}
    known = templates_of({*direct, *(each for some in forwards.values() for each in some)}) if overloads else {}
    covers = {each.name: [each.name] for each in direct}
    for name, some in forwards.items():
        if callers := [each.name for each in some if name in known[each.name].backward]:
            covers.setdefault(min(callers, key=lambda each: each not in covers), []).append(name)
        else:
            unreached[name] = "no sample's backward pass reaches it"
    ops = {}
    for name, covered in covers.items():
        overload = all_overloads()[name]
        if declared := declare(overload, known[name], overload.path, covered):
            ops[name] = declared
        else:
            unreached |= dict.fromkeys(
                covered, "it has none of these dtypes" if known[name].valid else known[name].lack
            )
    return ops, dict(sorted(unreached.items()))


def _of_probed(changes: Changes, only: list[str] | None, declare: Any) -> dict[str, Op]:
    asked = (each for name, each in all_overloads().items() if _is_asked(name, only) and not is_backward(each))
    paths = {each: some for each in asked if (some := [*changes.paths_to(each)]) and not why_no_reference(each)}
    if not paths:
        return {}
    known = templates_of(paths)
    candidates = [declare(each, known[each.name], path, [each.name]) for each, some in paths.items() for path in some]
    candidates = [each for each in candidates if each]
    return {
        candidates[number].name: candidates[number] for number in call_in_child(lambda: overridden(candidates))[::-1]
    }


def _declared(
    overrides: Any,
    overload: Overload,
    known: Templates,
    path: str,
    covered: list[str],
    *,
    dtypes: tuple[str, ...],
    skip: list[str],
) -> Op | None:
    supported = {name for template in known.valid for name in template.dtypes}
    if not (dtypes := tuple(name for name in dtypes if name in supported)):
        return None
    used = {name for template in known.valid if {*template.dtypes} & {*dtypes} for name in template.names}
    is_first_only = is_internal(overload) and len(overload.function._schema.returns) > 1
    errors = frozenset(_outline(as_sampled(each)) for each in known.errors)
    reference = partial(_by_torch, overload, errors, is_first_only)
    oracle: dict[str, Any] = {"torch_reference": reference, "exact": known.is_exact}
    if known.is_random:
        known, oracle = replace(known, errors=()), {"check": partial(_is_like_torchs, reference)}
    has_own_backward = covered != [overload.name] or overload.is_composite
    declared = op(
        inputs=arguments_of(overload, known, has_own_backward=has_own_backward),
        sizes={name: ends for name, ends in (WIDE | NARROW).items() if name in used},
        dtypes=dtypes,
        mutates=[*overload.written, *_statistics(overload)],
        skip=skip,
        name=overload.name,
        **oracle,
    )(partial(run_aten, overrides, path, overload.positional, overload.takes_device, is_first_only))
    return replace(declared, overrides=tuple(covered))


def _statistics(overload: Overload) -> list[str]:
    """Torch updates these in place, though its schemas do not say so."""
    return [each.name for each in overload.parameters if each.name in ("running_mean", "running_var")]


def _by_torch(overload: Overload, errors: frozenset[str], is_first_only: bool, /, **arguments: Any) -> Any:
    """Any other call that torch rejects says nothing, since its CUDA kernel may take it."""
    wide = _in_float64(overload, arguments)
    try:
        result = overload.call(arguments)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        if _outline(arguments) in errors:
            raise Invalid(f"torch raises {describe(error)}") from None
        raise Unspecified("torch rejects this variation of its sample") from None
    if isinstance(result, torch.Tensor) and isinstance(wide, torch.Tensor) and _overflows(wide, result.dtype):
        raise Unspecified("an integer overflows")
    return result[0] if is_first_only else result


def _in_float64(overload: Overload, arguments: Arguments) -> object:
    """For integer inputs, the result without wrapping. A kernel that widens or saturates is not wrong."""
    tensors = [leaf for _, leaf in leaves(arguments) if isinstance(leaf, torch.Tensor)]
    if not tensors or tensors[0].is_floating_point() or tensors[0].dtype is torch.bool:
        return None

    def widened(label: str, leaf: object) -> object:
        return leaf.double() if isinstance(leaf, torch.Tensor) and leaf.dtype == tensors[0].dtype else leaf

    return overload.attempt(
        map_leaves(widened, {at: each for at, each in arguments.items() if at not in overload.outs})
    )


def _overflows(wide: torch.Tensor, dtype: torch.dtype) -> bool:
    if dtype.is_floating_point or dtype is torch.bool or not wide.is_floating_point():
        return False
    return bool(((wide < torch.iinfo(dtype).min) | (wide > torch.iinfo(dtype).max)).any())


def _outline(arguments: Arguments) -> str:
    """The same for a case's arguments and for the reference's, whose floats are wider."""

    def form(label: str, leaf: object) -> object:
        if not isinstance(leaf, Tensor | torch.Tensor):
            return leaf
        return tuple(leaf.shape), "float" if "float" in dtype_name(leaf.dtype) else dtype_name(leaf.dtype)

    return repr(map_leaves(form, dict(sorted(arguments.items()))))


def _is_like_torchs(reference: Any, result: Any, /, **arguments: Any) -> None:
    """For random results."""
    pairs = zip(leaves(result), leaves(reference(**arguments)), strict=True)
    for ours, theirs in ((ours, theirs) for (_, ours), (_, theirs) in pairs):
        assert ours.shape == theirs.shape, f"its shape is {tuple(ours.shape)}, and torch's is {tuple(theirs.shape)}"
        assert ours.dtype == theirs.dtype, f"its dtype is {ours.dtype}, and torch's is {theirs.dtype}"
