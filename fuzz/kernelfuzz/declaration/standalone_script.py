"""`kf.definitions`. A repro script has a copy, so it needs the standard library alone."""

import ast
import dis
import os
import pathlib
import sys
import types
from typing import Any


def definitions(script: str | os.PathLike[str], *names: str) -> Any:
    """A module with these functions or classes of a script. Only the statements that they need are run."""
    file = pathlib.Path(script).resolve()
    body = ast.parse(file.read_bytes(), path := str(file)).body

    def named(node: ast.stmt, *opnames: str) -> set[str]:
        codes, found = [compile(ast.Module([node], []), path, "exec")], set[str]()
        for code in codes:
            found |= {each.argval for each in dis.get_instructions(code) if each.opname in opnames}
            codes += [each for each in code.co_consts if isinstance(each, types.CodeType) and "LOAD_GLOBAL" in opnames]
        return found

    def is_guard(node: Any) -> bool:
        return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)

    nodes: list[Any] = [inner for node in body for inner in (vars(node)["body"] if is_guard(node) else [node])]
    bound = [named(node, "STORE_NAME") for node in nodes]
    imported = {name for node, own in zip(nodes, bound, strict=True) for name in own if "Import" in type(node).__name__}
    texts = [ast.unparse(node) if isinstance(node, ast.Expr | ast.Assign) else "" for node in nodes]
    settings = ("sys.path", "os.environ", "triton.set_")
    needed, kept = {*names, "__future__"}, set[int]()

    def is_needed(number: int) -> bool:
        """A statement such as `parser.add_argument(...)` or `table[key] = ...` belongs to its name."""
        changes = [name + mark for name in needed - imported - {*names} for mark in ".["]
        is_general = isinstance(nodes[number], ast.ImportFrom) and (
            nodes[number].module == "__future__" or nodes[number].names[0].name == "*"
        )
        return is_general or bool(bound[number] & needed) or texts[number].startswith((*settings, *changes))

    while more := [number for number in range(len(nodes)) if number not in kept and is_needed(number)]:
        kept.update(more)
        needed.update(*(named(nodes[number], "LOAD_NAME", "LOAD_GLOBAL") for number in more))
    module = types.ModuleType(f"__{file.stem}__")
    module.__file__, sys.modules[module.__name__] = path, module
    sys.path.insert(0, str(file.parent))
    arguments, sys.argv = sys.argv, [path]
    try:
        code = compile(ast.Module([nodes[number] for number in sorted(kept)], []), path, "exec", dont_inherit=True)
        exec(code, vars(module))
    finally:
        sys.argv = arguments
    return module
