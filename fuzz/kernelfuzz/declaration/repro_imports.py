"""Works out how a repro script can import an op's function without kernelfuzz. Runs in a worker."""

import ast
import builtins
import inspect
import keyword
import sys
import textwrap
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelfuzz.declaration import standalone_aten, standalone_script
from kernelfuzz.declaration.case_strategy import fixed_arguments
from kernelfuzz.declaration.loading import load_op, module_of
from kernelfuzz.declaration.op import Op, ops_in
from kernelfuzz.declaration.standalone import run_module, run_steps
from kernelfuzz.model.repro import ReproImports
from kernelfuzz.model.result.finding import OpRef

#: Packages that a user's file imports only to declare ops. A repro script replaces them with stubs.
_DECLARING = ("kernelfuzz", "hypothesis")
#: By the function that runs such an op, what stands in for its declaration in a script.
_RUNNER_STUBS: dict[Any, tuple[str, ...]] = {
    run_module: (
        "stub.module = lambda config={}, **declared: lambda factory: mock.Mock(",
        "    wraps=functools.partial(run_module, functools.partial(factory, **config), [*declared['inputs']]),",
        "    declared=declared,",
        ")",
    ),
    run_steps: (
        "stub.rule = lambda name=None, precondition=None, **_: lambda step: (",
        "    name or getattr(step, '__name__', type(step).__name__), (step, precondition)",
        ")",
        "stub.initialize = stub.rule",
        "stub.state_machine = lambda *rules, state=(), invariant=None, **declared: mock.Mock(",
        "    wraps=functools.partial(run_steps, dict(rules), invariant, [*state]), declared=declared",
        ")",
    ),
}
#: Torch's dispatcher would pass over an override for CUDA, and the script would test torch's own kernel.
_WITHOUT_A_GPU = """\
if device == "cpu":  # Kernels that are registered for CUDA then get the CPU's tensors.

    def impl(library, name, kernel, dispatch_key="", register=torch.library.Library.impl, **options):
        key = (dispatch_key or library.dispatch_key).replace("CUDA", "CPU")
        register(library, name, kernel, key, **options | {"allow_override": True})

    torch.library.Library.impl = impl"""


def repro_imports_of(ref: OpRef) -> ReproImports:
    """Imports the function from its library, or else copies a one-call wrapper, or else imports the op's file.

    A longer function is never copied: the copy might hold the bug, and would keep failing after the fix.
    """
    op, home = load_op(ref), module_of(ref.source)
    if op.overrides:
        return _of_overload(op, home)
    constants = tuple((role, name) for role, given in fixed_arguments(op).items() for name in given)
    if not (constants or op.check) and (entry := _imported(op) or _copied(op)):
        return entry
    name, place = next(
        (name, "" if each is value else f"[{number}]")
        for name, value in vars(home).items()
        for number, each in enumerate(ops_in(value))
        if each.name == op.name
    )
    file = str(_nearby(Path(inspect.getfile(home))))
    imports = [f"from {home.__name__} import {name}"]
    if place or not (_is_name(name) and _is_importable(home)):
        imports, name = ["import runpy", f"op = runpy.run_path({file!a})[{name!a}]{place}"], "op"
    stubs, path = _stubs(), _search_path([home, *_users_modules()])
    runner: Any = getattr(op.function, "func", None)
    source, lines = (inspect.getsource(runner), _RUNNER_STUBS[runner]) if runner in _RUNNER_STUBS else ("", ())
    if "definitions" in compile(inspect.getsource(home), file, "exec").co_names:
        source = f"{source}\n\n{inspect.getsource(standalone_script.definitions)}".strip()
        lines = (*lines, "stub.definitions = definitions")
    return ReproImports(
        tuple(imports), name, "", path, stubs, constants, source, lines, bool(op.check), op.checks_gradients
    )


def _stubs() -> tuple[str, ...]:
    return tuple(sorted({"kernelfuzz", *(name for each in _users_modules() for name in _declaring_imports(each))}))


def _of_overload(op: Op, home: ModuleType) -> ReproImports:
    """Imports the context manager from its library, or else takes it from the op's file."""
    overrides, *bound = op.function.args  # type: ignore[attr-defined]
    source = inspect.getsource(standalone_aten).partition("import _pytree as pytree\n\n\n")[2]
    source = f"{source}\n\n{_WITHOUT_A_GPU}"
    definition = f"overridden = functools.partial(run_aten, overrides, {', '.join(map(ascii, bound))})"
    entry = ReproImports((), "overridden", definition, _search_path(_users_modules()), runner=source)
    if line := _import_of("overrides", overrides):
        return replace(entry, imports=(line,))
    site = op.site or ":0"
    lines = (
        "declared = {}",
        "stub.aten_ops = lambda overrides, **_: declared.update({sys._getframe(1).f_lineno: overrides}) or []",
    )
    file = str(_nearby(Path(inspect.getfile(home))))
    imports = ("import runpy", f"runpy.run_path({file!a})", f"overrides = declared[{int(site.rpartition(':')[2])}]")
    return replace(
        entry, imports=imports, search_path=_search_path([home, *_users_modules()]), stubs=_stubs(), runner_stubs=lines
    )


def _imported(op: Op) -> ReproImports | None:
    name = getattr(op.function, "__name__", "")
    line = _import_of(name, op.function)
    return ReproImports((line,), name, search_path=_search_path(_users_modules())) if line else None


def _copied(op: Op) -> ReproImports | None:
    """Copies the op's function if it only passes its arguments on to something that can be imported."""
    function = op.function
    if not inspect.isfunction(function) or function.__closure__ or not _is_name(function.__name__):
        return None
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, SyntaxError):
        return None
    if not isinstance(node, ast.FunctionDef) or len(node.decorator_list) > 1 or hasattr(function, "__wrapped__"):
        return None
    node.body, node.decorator_list, node.returns = node.body[bool(ast.get_docstring(node)) :], [], None
    match node.body:
        case [ast.Return(ast.Call(callee, given, named)) | ast.Expr(ast.Call(callee, given, named))]:
            parts = (part for value in (callee, *given, *(word.value for word in named)) for part in ast.walk(value))
            if not all(
                isinstance(part, ast.Name | ast.Attribute | ast.Constant | ast.Starred | ast.Load) for part in parts
            ):
                return None
        case _:
            return None
    parameters = [part for part in ast.walk(node.args) if isinstance(part, ast.arg)]
    for parameter in parameters:
        parameter.annotation = None
    used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - {each.arg for each in parameters}
    scope = function.__globals__
    lines = [_import_of(name, scope.get(name)) for name in sorted(used) if name in scope or name not in vars(builtins)]
    if not lines or not all(lines):
        return None
    return ReproImports(tuple(map(str, lines)), node.name, ast.unparse(node), _search_path(_users_modules()))


def _import_of(name: str, value: object) -> str | None:
    """The import statement that binds `name` to `value`. None unless it comes from a module that declares no op."""
    is_module = isinstance(value, ModuleType)
    module = value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", None) or "")
    if module is None or not _is_name(name) or not _is_importable(module) or _declaring_imports(module):
        return None
    if is_module:
        # `import library.ops` binds the name of a package that may not import `ops` by itself.
        inner = [each for each in sys.modules if each.startswith(f"{name}.")] if name == module.__name__ else []
        return (
            None
            if inner and name not in ("torch", "numpy")
            else f"import {module.__name__}" + _alias(module.__name__, name)
        )
    own = next((own for own in (name, *vars(module)) if vars(module).get(own) is value and _is_name(own)), None)
    return own and f"from {module.__name__} import {own}{_alias(own, name)}"


def _alias(own: str, name: str) -> str:
    return "" if own == name else f" as {name}"


def _is_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _is_importable(module: ModuleType) -> bool:
    return all(map(_is_name, module.__name__.split("."))) and not module.__name__.startswith(("_kernelfuzz_", "__"))


def _declaring_imports(module: ModuleType) -> list[str]:
    """The modules that a script must stub in order to import `module`."""
    if not _is_loose(module) or module.__name__.startswith("kernelfuzz."):
        return ["kernelfuzz"] if any(map(ops_in, vars(module).values())) else []
    try:
        nodes = list(ast.walk(ast.parse(inspect.getsource(module))))
    except (OSError, TypeError, SyntaxError):
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    paths = [name.split(".") for name in names if name.partition(".")[0] in _DECLARING]
    return [".".join(path[:length]) for path in paths for length in range(1, len(path) + 1)]


def _is_loose(module: ModuleType) -> bool:
    """Whether the module is not installed, so that a script must add its folder to `sys.path`."""
    file = vars(module).get("__file__")
    prefixes = (sys.base_prefix + "/lib/python", sys.prefix + "/lib/python")
    return (
        isinstance(file, str)
        and Path(file).is_absolute()
        and not file.startswith(prefixes)
        and "-packages/" not in file
    )


def _users_modules() -> list[ModuleType]:
    modules = (module for module in list(sys.modules.values()) if type(module) is ModuleType and _is_loose(module))
    return [module for module in modules if module.__name__.partition(".")[0] not in (*_DECLARING, "__main__")]


def _search_path(modules: list[ModuleType]) -> tuple[str, ...]:
    folders = []
    for module in filter(_is_loose, modules):
        file = Path(inspect.getfile(module))
        depth = module.__name__.count(".") + (file.stem == "__init__")
        folders += [folder for folder in file.parents[depth : depth + 1] if str(folder) in sys.path]
    return tuple(dict.fromkeys(str(_nearby(folder)) for folder in folders))


def _nearby(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
