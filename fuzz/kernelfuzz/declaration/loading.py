"""Imports the user's ops. Runs in workers and executors, never in the coordinator."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType

from kernelfuzz.declaration.errors import declaration_error
from kernelfuzz.declaration.op import Op, ops_in
from kernelfuzz.model.errors import DeclarationError, choose_from
from kernelfuzz.model.result.finding import OpId, OpRef, Source


def describe_ops(source: Source) -> list[OpRef]:
    return [
        OpRef(
            OpId(op.name, source.builtin),
            source,
            _first_line(op),
            op.site,
            op.has_reference or bool(op.check),
            op.overrides,
        )
        for op in _load(source).values()
    ]


def unreached_in(source: Source) -> dict[str, str]:
    """The overrides that have no op, each with the reason. None count for a source that names one op."""
    ops = _load(source)
    is_named = source.only or source.parts[1] in ops
    return {} if is_named else {name: reason for op in ops.values() for name, reason in op.unreached.items()}


def _first_line(op: Op) -> str:
    return "" if isinstance(op.function, partial) else (inspect.getdoc(op.function) or "").partition("\n")[0]


def load_op(ref: OpRef) -> Op:
    return _load(ref.source)[ref.id.name]


def ops_beside(ref: OpRef) -> list[Op]:
    """All ops that the file or module of `ref` declares."""
    return [op for value in vars(module_of(ref.source)).values() for op in ops_in(value)]


def module_of(source: Source) -> ModuleType:
    location = source.parts[0]
    for folder in reversed(source.search_path):
        _search_first(Path(os.path.abspath(folder)))  # noqa: PTH100 (It keeps links, and folds "..".)
    try:
        return _import_file(Path(location)) if location.endswith(".py") else _import_module(location)
    except BaseException as error:
        raise declaration_error(f"importing {location} failed", error) from None


@cache
def _load(source: Source) -> dict[str, Op]:
    location, attribute = source.parts
    ops = _select(module_of(source), location, attribute)
    if source.faulty_kernel:
        home, _, function = source.faulty_kernel.partition(":")
        ops = [replace(op, function=getattr(importlib.import_module(home), function)) for op in ops]
    by_name: dict[str, Op] = {}
    for op in ops:
        if by_name.setdefault(op.name, op) is not op:
            raise DeclarationError(f"{location} has two ops named {op.name!r}. Give one another name=.")
    return by_name


def _select(module: ModuleType, location: str, attribute: str | None) -> list[Op]:
    declared = {name: ops for name, value in vars(module).items() if (ops := ops_in(value))}
    if not (every := [op for ops in declared.values() for op in ops]):
        raise DeclarationError(
            f"{location} declares no op. Decorate a top-level function with @kf.op(...), "
            "or give the result of kf.aten_ops(...) a name."
        )
    if attribute is None:
        return every
    known = {op.name: [op] for op in every} | declared
    if attribute not in known:
        raise DeclarationError(f"{location} has no op {attribute!r} at its top level. {choose_from(attribute, known)}")
    return known[attribute]


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _import_module(name: str) -> ModuleType:
    if not name.startswith("kernelfuzz."):
        _search_first(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Imports a file as pytest would: it sees its neighbours, the working directory, and its package if it has one."""
    path = path.absolute()
    root = path.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    _search_first(Path.cwd())
    _search_first(root)
    parts = path.relative_to(root).with_suffix("").parts
    if all(part.isidentifier() for part in parts):
        name = ".".join(parts).removesuffix(".__init__")
        if _leads_to(name.partition(".")[0], root):
            return importlib.import_module(name)
    # The file's name is not a valid module name, or is taken: `select.py`, or a second folder's `ops.py`.
    name = f"_kernelfuzz_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def _leads_to(top_level: str, root: Path) -> bool:
    """Whether importing the name `top_level` would find the module or package in `root`."""
    try:
        spec = importlib.util.find_spec(top_level)
    except ValueError:
        return False
    origin = Path(spec.origin) if spec and spec.origin else None
    return origin in (root / f"{top_level}.py", root / top_level / "__init__.py")
