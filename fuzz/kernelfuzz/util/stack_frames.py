"""Tells whose code a stack frame runs (the user's, a compiler's or a library's), and reads the source there."""

import ast
import dis
import linecache
import os
import re
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from traceback import walk_tb
from types import FrameType
from typing import TypeVar

#: A file and a line in it.
Place = tuple[str, int]
_Sought = ast.Assert | ast.If | ast.While | ast.Call
_Node = TypeVar("_Node", bound=_Sought)
_ACCESS = re.compile(r"\b(load|store|atomic_\w+|gather|scatter)$")

_PACKAGE = Path(__file__).parents[1]
_OURS_AS_USER = tuple(f"{_PACKAGE / folder}{os.sep}" for folder in ("kernels", "references", "ops"))
_STDLIB = sysconfig.get_path("stdlib")
_LIBRARIES = {
    spec.name: f"{Path(spec.origin).parent}{os.sep}"
    for spec in map(find_spec, ("torch", "triton", "numpy", "hypothesis", "ml_dtypes"))
    if spec and spec.origin
}


def _own_files(*paths: str) -> frozenset[str]:
    """The absolute paths of our own files. Raises for a file that has moved.

    Its frames would otherwise go unrecognised, and slow cases would be reported as hangs.
    """
    for path in paths:
        (_PACKAGE / path).stat()
    return frozenset(str(_PACKAGE / path) for path in paths)


#: Code that may rightly take minutes on first use: compilers, autotuners and imports.
_TOOLING = re.compile(
    r"/triton/(compiler/|runtime/build\.py|testing\.py|backends/\w+/compiler\.py)"
    r"|/torch/(_dynamo/convert_frame|_inductor/(compile_fx|codecache|async_compile)|utils/cpp_extension)\.py"
    r"|/cupy/cuda/compiler\.py|^<frozen importlib"
)
_OUR_TOOLING = _own_files(
    "backends/cpu/compile_ir.py",
    "backends/cpu/compile_binary.py",
    "backends/cuda/bounds_check/builds.py",
    "util/file_lock.py",
)
_INTERPRETER = _own_files("backends/cpu/interpreter/program.py")
_STANDALONE = _own_files("declaration/standalone.py", "declaration/standalone_aten.py")
_GRADIENTS = _own_files("executor/harness/gradients.py")


def is_ours(file: str) -> bool:
    return file.startswith(f"{_PACKAGE}{os.sep}")


@cache
def is_users(file: str) -> bool:
    """Whether the file is the user's code. The built-in ops, and any kernel library under test, count as that."""
    if is_ours(file):
        return file.startswith(_OURS_AS_USER)
    is_standard = file.startswith(_STDLIB) and "-packages/" not in file
    return not (is_standard or file.startswith(("<", *_LIBRARIES.values())))


def acts_as_op(file: str) -> bool:
    """Whether it is the user's code, or ours that calls the user's module, steps or overrides."""
    return is_users(file) or file in _STANDALONE


@cache
def is_launcher(file: str, function: str) -> bool:
    """Whether it is Triton's code or ours, which take a tensor's address only to launch a kernel or to check it."""
    if function == "dynamic_func":  # What Triton generates to bind a kernel's arguments.
        return True
    return file.startswith((f"{_PACKAGE}{os.sep}", _LIBRARIES["triton"])) and not is_users(file)


def is_tooling(file: str) -> bool:
    return file in _OUR_TOOLING or _TOOLING.search(file) is not None


def is_interpreter(file: str) -> bool:
    return file in _INTERPRETER


def runs_backward(frame: FrameType) -> bool:
    """Whether it is our call of autograd, below which torch works for the op without a frame of the op's."""
    return frame.f_code.co_filename in _GRADIENTS and frame.f_code.co_name == "backward"


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def place_of(frame: FrameType) -> Place:
    return frame.f_code.co_filename, frame.f_lineno or 0


def raised_at(error: BaseException) -> list[Place]:
    """The places of an error's traceback, innermost first."""
    return [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)][::-1]


def is_raised_by_user(error: BaseException) -> bool:
    """Whether the user's code raised it, or a library that it called, with none of our code in between."""
    files = (file for file, _ in raised_at(error) if is_users(file) or is_ours(file))
    return is_users(next(files, "<none>"))


def own_raise(error: BaseException) -> Place | None:
    """The user's `raise` or `assert` that raised the error, if no library did."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    if traceback is None or not is_users((code := traceback.tb_frame.f_code).co_filename):
        return None
    is_raise = dis.opname[code.co_code[traceback.tb_lasti]] == "RAISE_VARARGS"
    return (code.co_filename, traceback.tb_lineno) if is_raise else None


def condition_at(place: Place) -> str:
    """The test of the innermost `assert` or `if` around a line."""
    guards: list[ast.Assert | ast.If] = _around(place, (ast.Assert, ast.If))
    return ast.unparse(guards[-1].test) if guards else ""


def user_site(stack: Iterable[Place]) -> str | None:
    """`file.py:12` for the first place that is the user's."""
    return next((shown(place) for place in stack if is_users(place[0])), None)


def shown(place: Place) -> str:
    return f"{_path(place[0])}:{place[1]}"


def text_at(site: str | None) -> str:
    file, _, line = (site or ":0").rpartition(":")
    return linecache.getline(file, int(line)).strip()


@cache
def _path(file: str) -> Path:
    path = Path(file).resolve()
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def in_while_loop(place: Place) -> bool:
    return bool(_around(place, (ast.While,)))


def _around(place: Place, kinds: tuple[type[_Node], ...]) -> list[_Node]:
    """The nodes of these kinds that hold a line, outermost first."""
    file, line = place
    return [node for node in _nodes(file) if isinstance(node, kinds) and node.lineno <= line <= (node.end_lineno or 0)]


def access_at(place: Place) -> tuple[str, str]:
    """The site and text of a line, or of the whole load or store around it, since Triton may name any of its lines."""
    file, line = place
    calls = [node for node in _around(place, (ast.Call,)) if _ACCESS.search(ast.unparse(node.func))]
    first, last = (calls[-1].lineno, calls[-1].end_lineno or line) if calls else (line, line)
    text = " ".join(linecache.getline(file, number).strip() for number in range(first, last + 1))
    return shown((file, first)), text.replace("( ", "(").replace(", )", ")")


@cache
def _nodes(file: str) -> list[_Sought]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if isinstance(node, _Sought)]


def last_dump(log: str) -> list[Place]:
    """The current thread's stack, innermost first, from the last dump that `faulthandler` wrote to `log`."""
    dumps = re.findall(r"^(?:Current thread|Stack) .*\n((?:  .*\n)+)", log, re.MULTILINE)
    return [(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', dumps[-1] if dumps else "")]
