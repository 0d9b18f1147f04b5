"""Tells from a frame what was called, and by which name another process can reach it."""

import contextlib
import inspect
import sys
from enum import Enum
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from kernelfuzz.model.case.case import Arguments
from kernelfuzz.record.calls import Callee, Named, Sort


def named_in(names: dict[str, Any], name: str) -> Named:
    """`names` are a module's globals."""
    module, file = str(names.get("__name__")), Path(names.get("__file__") or "").absolute()
    parts = module.split(".") + ["__init__"] * (file.stem == "__init__")
    is_importable = [*file.with_suffix("").parts[-len(parts) :]] == parts and all(map(str.isidentifier, parts))
    is_script = module in ("__main__", "__mp_main__") or not is_importable
    return Named(
        "__main__" if is_script else module, name, str(file), None if is_script else str(file.parents[len(parts) - 1])
    )


def named(value: Any) -> Named | None:
    """For a class, a function or a member of an enum that is at the top of its module."""
    owner = type(value) if isinstance(value, Enum) else value
    module, name = sys.modules.get(getattr(owner, "__module__", None) or ""), getattr(owner, "__name__", None)
    if module is None or not isinstance(name, str) or vars(module).get(name) is not owner:
        return None
    path = f"{name}.{value.name}" if isinstance(value, Enum) else name
    return named_in(vars(module), path) if vars(module).get("__file__") else Named(module.__name__, path)


def arguments_in(frame: FrameType) -> tuple[Arguments, tuple[str, ...]]:
    """For a frame that has just begun: its arguments, and the names of those that go by position."""
    given = inspect.getargvalues(frame)
    arguments = {name: given.locals[name] for name in given.args}
    positional = given.args[: frame.f_code.co_argcount]
    extra = {f"{given.varargs}{n}": each for n, each in enumerate(given.locals[given.varargs] if given.varargs else ())}
    return arguments | extra | (given.locals[given.keywords] if given.keywords else {}), (*positional, *extra)


def callee_of(frame: FrameType, first: object) -> tuple[Callee, Any]:
    """The callee, and its function if that can be found. `first` is the call's first argument."""
    code, names = frame.f_code, frame.f_globals
    owner, _, name = code.co_qualname.rpartition(".")
    if not owner and callable(names.get(name)):
        return Callee(Sort.FUNCTION, named_in(names, name)), names[name]
    home: Any = type(first) if isinstance(first, torch.nn.Module) else getattr(type(first), "_forward_cls", None)
    home = home or names.get(owner)
    if name == "forward" and isinstance(home, type) and (place := named(home)):
        definer = next((each for each in home.__mro__ if name in vars(each)), object)
        for base, sort in ((torch.nn.Module, Sort.MODULE), (torch.autograd.Function, Sort.AUTOGRAD)):
            if issubclass(home, base) and definer.__qualname__ == owner:
                return Callee(sort, place), getattr(home, name)
    is_nested = "<" in code.co_qualname or not owner
    return Callee(Sort.NESTED if is_nested else Sort.METHOD, named_in(names, code.co_qualname)), None


def defaulted(function: Any, arguments: Arguments) -> frozenset[str]:
    """The arguments that have their default value."""
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(function).parameters
        return frozenset(name for name, each in parameters.items() if _is_same(arguments.get(name, each), each.default))
    return frozenset()


def _is_same(value: object, default: object) -> bool:
    return value is default or (type(value) is type(default) and type(value) in (int, float, str) and value == default)
