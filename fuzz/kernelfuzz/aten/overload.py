"""An overload of torch's, such as `sum.dim_IntList`: its parameters, its relatives, and calling it on the CPU."""

import re
import warnings
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch

from kernelfuzz.model.case.case import Arguments, map_leaves

#: A case holds no such argument. Each is left at its default, or is the device's.
_LEFT_OUT = re.compile(r"Layout|Device|MemoryFormat|Generator")


@dataclass(frozen=True)
class Parameter:
    #: The schema's name, but `input` for `self`.
    name: str
    #: Such as "Tensor", "Optional[number]" or "List[SymInt]".
    type: str
    is_positional: bool
    is_written: bool
    is_out: bool
    has_default: bool
    default: Any


@dataclass(frozen=True)
class Overload:
    #: Without ".default".
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return overload_named, (self.name,)

    @property
    def base(self) -> str:
        return self.name.partition(".")[0]

    @property
    def family(self) -> str:
        return family_of(self.base)

    @property
    def path(self) -> str:
        """Where it is under `torch`."""
        return f"ops.aten.{self.name}{'' if '.' in self.name else '.default'}"

    @cached_property
    def function(self) -> Any:
        return getattr(getattr(torch.ops.aten, self.base), self.name.partition(".")[2] or "default")

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self._all if not _is_left_out(parameter))

    @cached_property
    def _all(self) -> tuple[Parameter, ...]:
        arguments = self.function._schema.arguments
        own = "self" if any(each.name == "input" for each in arguments) else "input"
        return tuple(
            Parameter(
                own if each.name == "self" else each.name,
                str(each.real_type),
                not each.kwarg_only,
                bool(each.alias_info and each.alias_info.is_write),
                each.is_out,
                each.has_default_value(),
                None if "ScalarType" in str(each.real_type) else each.default_value,
            )
            for each in arguments
        )

    @cached_property
    def positional(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.parameters if each.is_positional)

    @cached_property
    def outs(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.parameters if each.is_out)

    @cached_property
    def written(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.parameters if each.is_written)

    @property
    def takes_device(self) -> bool:
        return any(each.name == "device" for each in self._all)

    @cached_property
    def is_composite(self) -> bool:
        """Whether torch makes it of other overloads, and has autograd follow those."""
        return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{self.name}", "CompositeImplicitAutograd")

    @cached_property
    def without_out(self) -> "Overload | None":
        """The overload that takes the same arguments, and allocates its results. Without `out=`, that is itself."""
        own = [(each.name, each.type) for each in self.parameters if not each.is_out]
        relatives = [each for each in overloads_of(self.base) if not each.outs] if self.outs else [self]
        alike = (each for each in relatives if [(p.name, p.type) for p in each.parameters[: len(own)]] == own)
        return next((each for each in alike if all(p.has_default for p in each.parameters[len(own) :])), None)

    def named(self, args: Any, kwargs: Any) -> Arguments:
        """A call's arguments by name, the defaults included."""
        given = dict(zip((each.name for each in self._all), args, strict=False)) | dict(kwargs or {})
        return {each.name: given.get(each.name, each.default) for each in self.parameters}

    def call(self, arguments: Arguments) -> Any:
        named = {name: value for name, value in arguments.items() if name not in self.positional}
        with warnings.catch_warnings(action="ignore"):
            return self.function(*(arguments[name] for name in self.positional if name in arguments), **named)

    def attempt(self, arguments: Arguments) -> Any:
        """Calls it on copies of what it writes to, with `out=` made to fit. Returns its result, or else its error."""
        copies = {name: map_leaves(_copied, arguments[name]) for name in self.written if name in arguments}
        try:
            if self.outs and self.outs[0] not in arguments and self.without_out:
                results = self.without_out.call(arguments | copies)
                copies |= dict(zip(self.outs, results if len(self.outs) > 1 else [results], strict=True))
            return self.call(arguments | copies)
        except Exception as error:
            return error

    def accepts(self, arguments: Arguments) -> bool:
        return not isinstance(self.attempt(arguments), Exception)


def _is_left_out(parameter: Parameter) -> bool:
    return parameter.name == "pin_memory" or _LEFT_OUT.search(parameter.type) is not None


def _copied(label: str, leaf: object) -> object:
    return leaf.clone() if isinstance(leaf, torch.Tensor) else leaf


def family_of(base: str) -> str:
    """What a function has in common with its in-place form: `add` for `add_`, and `__or__` for `__ior__`."""
    return re.sub(r"^__i(?=and|or|xor|[lr]shift)", "__", base) if base.endswith("__") else base.removesuffix("_")


@cache
def overload_named(name: str) -> Overload:
    return Overload(name.removeprefix("aten::").removesuffix(".default"))


@cache
def all_overloads() -> dict[str, Overload]:
    """A library may register a kernel under a name that has no schema. Those are left out."""
    names = sorted(name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    overloads = map(overload_named, names)
    return {each.name: each for each in overloads if _has_schema(each)}


def _has_schema(overload: Overload) -> bool:
    try:
        torch._C._dispatch_find_schema_or_throw(f"aten::{overload.base}", overload.name.partition(".")[2])
    except RuntimeError:
        return False
    return True


@cache
def overloads_of(base: str) -> list[Overload]:
    return [each for name, each in all_overloads().items() if name.startswith(base) and each.base == base]
