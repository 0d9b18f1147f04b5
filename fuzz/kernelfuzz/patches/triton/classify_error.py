"""Turns an exception that an op raised into a Failure: its kind, and the line to blame."""

import functools
import inspect
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import JITFunction

from kernelfuzz.model.errors import Trap
from kernelfuzz.model.result.build import Rejected
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.patches.triton.launch_limits import TOO_MANY_BLOCKS, GridTooLarge
from kernelfuzz.util.stack_frames import Place, is_tooling, is_users, own_raise, raised_at, user_site

#: By its source text, each function that the compiler has read.
_functions: dict[str, Callable[..., Any]] = {}


def remember_sources() -> None:
    """Records each function that Triton parses, since a CompilationError has its text and a line but no file."""
    parse = JITFunction.parse

    @functools.wraps(parse)
    def remembering(function: Any) -> Any:
        _functions[function.src] = function.fn
        return parse(function)

    JITFunction.parse = remembering


def users_functions() -> set[Place]:
    """The first line of each of the user's functions that the compiler has read."""
    codes = (function.__code__ for function in _functions.values())
    return {(code.co_filename, code.co_firstlineno) for code in codes if is_users(code.co_filename)}


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error and its causes, outermost first. Triton wraps it once for each `@triton.jit` function on the way."""
    yield error
    if isinstance(error, CompilationError) and error.__cause__ is not None:
        yield from _chain(error.__cause__)


def failure_from(error: BaseException) -> Failure:
    if isinstance(error, Trap):
        return Failure(Kind.CRASH, str(error), error.details, error.site, group=f"{error} {error.site}")
    chain = list(_chain(error))
    root = chain[-1]
    stack = [place for link in chain[::-1] for place in _compiled_line(link)] + raised_at(root) + raised_at(error)
    name, message = type(root).__name__, str(root)
    if isinstance(error, OutOfResources | GridTooLarge) or TOO_MANY_BLOCKS in message:
        kind = Kind.LAUNCH_LIMIT
    elif is_compiler_error(error):
        kind = Kind.COMPILE_ERROR
    else:
        kind = Kind.EXCEPTION
    if isinstance(root, CompilationError):  # Its text opens with a source excerpt.
        message = root.error_message or ""
    if isinstance(root, Rejected):
        name, stack = root.rejection.error, [*root.rejection.stack, *stack]
    site = user_site(stack)
    headline, *more = message.strip().splitlines() or [""]
    title = f"{name}: {headline}" if headline else name
    return Failure(kind, title, tuple(more[:8]), site, group=f"{name} {site}")


def is_compiler_error(error: BaseException) -> bool:
    """Whether Triton's compiler raised it."""
    in_compiler = any("/triton/" in file and is_tooling(file) for file, _ in raised_at(error)[:1])
    return in_compiler or isinstance(error, CompilationError | PTXASError | Rejected)


def is_own_assertion(error: BaseException) -> bool:
    """Whether it is from the op's `assert`, `raise`, `torch._check`, `tl.static_assert` or `view`."""
    functions = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, CompilationError):
        return any(isinstance(link, CompileTimeAssertionFailure) for link in _chain(error))
    is_checked = functions[-1:] in (["_check_with"], ["_assert"]) or "view size is not compatible" in str(error)
    return isinstance(error, Exception) and (is_checked or own_raise(error) is not None)


def _compiled_line(error: BaseException) -> list[Place]:
    """The file and line of a CompilationError, whose own line number counts from the function's `def`."""
    if not isinstance(error, CompilationError) or (function := _functions.get(error.src)) is None:
        return []
    lines, first = inspect.getsourcelines(function)
    decorators = next(n for n, line in enumerate(lines) if line.lstrip().startswith("def "))
    return [(function.__code__.co_filename, first + decorators + getattr(error.node, "lineno", 1) - 1)]
