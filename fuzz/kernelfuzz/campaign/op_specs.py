"""Resolves `--op` and `--fault` to the sources that workers load."""

import os
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kernelfuzz.campaign.builtin_ops import BUILTINS
from kernelfuzz.campaign.pyproject import nearby
from kernelfuzz.model.errors import UsageError, choose_from
from kernelfuzz.model.result.finding import Source


def builtin_sources(fault: str | None) -> dict[str, Source]:
    faults = {name for builtin in BUILTINS.values() for name in builtin.faults}
    if fault is not None and fault not in faults:
        raise UsageError(f"--fault {fault}: no such fault. {choose_from(fault, sorted(faults))}")
    return {
        name: Source(builtin.spec, True, fault, builtin.faults[fault].kernel)
        if fault in builtin.faults and fault is not None
        else Source(builtin.spec, True)
        for name, builtin in BUILTINS.items()
    }


def resolve(
    specs: Iterable[str], fault: str | None, search_path: tuple[str, ...] = (), configured: Iterable[str] = ()
) -> tuple[Source, ...]:
    """A bare name that is no built-in's is that of an op in one of the `configured` specs."""
    builtins, homes = builtin_sources(fault), [spec for spec in configured if not _is_bare(spec)]
    sources, names = list[Source](), list[str]()
    for spec in specs:
        if spec == "all":
            sources += builtins.values()
        elif homes and _is_bare(spec) and spec not in builtins:
            names.append(spec)
        else:
            sources.append(builtins.get(spec) or _users(Source(spec, search_path=search_path)))
    searched = (_users(Source(spec, search_path=search_path, only=tuple(names))) for spec in homes if names)
    return (*sources, *searched)


def _is_bare(spec: str) -> bool:
    """An overload, such as `add.Tensor`, is told from a module by the absence of that module."""
    if set(spec) & set(":/") or spec.endswith(".py"):
        return False
    package, dot, _ = spec.partition(".")
    return not dot or not (Path(package).is_dir() or (package.isidentifier() and find_spec(package)))


def check_fault_applies(fault: str | None, sources: Iterable[Source]) -> None:
    """Raises if no op has the fault. The run would otherwise test the correct kernels, and come out clean."""
    if fault is not None and not any(source.fault for source in sources):
        owners = ", ".join(name for name, builtin in BUILTINS.items() if fault in builtin.faults)
        raise UsageError(f"--fault {fault}: none of this run's ops has that fault. It belongs to: {owners}.")


def spec_of(op: Any) -> str:
    """The `--op` value that names `op`. Workers cannot be sent an op: they import the file that declares it."""
    if isinstance(op, str | os.PathLike):
        return str(os.fspath(op))
    declaration = sys.modules.get("kernelfuzz.declaration.op")
    if declaration is None or type(op) is not declaration.Op:
        raise UsageError(f"{op!r} is not an op. Decorate it with @kf.op(...), or name its file.")
    names = getattr(sys.modules.get(op.module), "__dict__", {})
    attribute = next((name for name, value in names.items() if value is op), None)
    if attribute is None and any(op in declaration.ops_in(value) for value in names.values()):
        attribute = op.name
    if attribute is None or not Path(names.get("__file__") or "").is_file():
        raise UsageError(
            f"workers cannot import the op {op.name!r}{op.where}. "
            "Declare it at the top level of a .py file: not in a function, a notebook or a prompt."
        )
    file, module = Path(names["__file__"]), getattr(names.get("__spec__"), "name", "")
    in_package = "." in module and any(
        Path(entry, *module.split(".")).absolute() == file.with_suffix("") for entry in sys.path
    )
    return f"{module if in_package else nearby(file)}:{attribute}"


def _users(source: Source) -> Source:
    """Returns the source of a user's op, after checking that it names an existing file or looks like a module."""
    spec, (location, name) = source.spec, source.parts
    if location.endswith(".py"):
        if not Path(location).is_file():
            raise UsageError(f"op {spec}: there is no file {location}. Check --op, or ops in pyproject.toml.")
    elif not all(part.isidentifier() for part in location.split(".")) or (name is None and "." not in location):
        raise UsageError(
            f"op {spec}: no such built-in op. {choose_from(spec, [*BUILTINS, 'all'])} "
            "Your own ops are named as file.py, file.py:name or package.module:name, "
            "or by name alone if their file is among the ops in pyproject.toml."
        )
    return source
