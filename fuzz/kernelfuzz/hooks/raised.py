"""Reads an exception that an op raised: the kernel's fault, and of which kind, or the interpreter's."""

import inspect
from collections.abc import Callable
from typing import Any

from triton.compiler.errors import CompilationError
from triton.language.semantic import IncompatibleTypeErrorImpl
from triton.runtime.errors import InterpreterError, OutOfResources, PTXASError

from kernelfuzz.hooks.frames import Place, is_tooling, raised_at, user_site
from kernelfuzz.hooks.interpreter import Unmodelled
from kernelfuzz.model.errors import describe
from kernelfuzz.model.verdict import Failure, Kind


def _root(error: BaseException) -> BaseException:
    """Triton wraps an error once for each `@triton.jit` function that it passes through."""
    while isinstance(error, InterpreterError | CompilationError) and error.__cause__ is not None:
        error = error.__cause__
    return error


def _compiler_would_reject(error: BaseException) -> bool:
    """Whether an error in an interpreted kernel comes from a rule that the compiler shares."""
    frames = inspect.getinnerframes(error.__traceback__, 0) if error.__traceback__ else []
    if frames and frames[-1].function == "_new_static_assert":
        return True
    in_semantic = bool(frames) and frames[-1].filename.endswith("/triton/language/semantic.py")
    return isinstance(error, IncompatibleTypeErrorImpl | NameError) or (in_semantic and isinstance(error, ValueError))


def interpreter_gap(error: BaseException) -> str | None:
    """Why the error says nothing about the kernel, if the interpreter alone may be its cause."""
    root = _root(error)
    if isinstance(root, Unmodelled):
        return str(root)
    if isinstance(error, InterpreterError) and not _compiler_would_reject(root):
        return f"Triton's interpreter could not run {user_site(raised_at(root))}: {describe(root)}"
    return None


def failure_from(error: BaseException, latest_kernel: Callable[..., Any] | None) -> Failure:
    root = _root(error)
    stack = raised_at(root) + raised_at(error)
    message = str(root)
    if isinstance(error, OutOfResources):
        kind = Kind.LAUNCH_LIMIT
    elif isinstance(error, InterpreterError | CompilationError | PTXASError) or _in_compiler(stack):
        kind = Kind.COMPILE_ERROR
    else:
        kind = Kind.EXCEPTION
    if isinstance(error, CompilationError) and latest_kernel is not None:
        stack = [_compiled_line(error, latest_kernel)]
    if isinstance(root, CompilationError):  # Its text opens with a source excerpt.
        message = root.error_message or ""
    site, name = user_site(stack), type(root).__name__
    headline, *more = message.strip().splitlines() or [""]
    title = f"{name}: {headline}" if headline else name
    return Failure(kind, title, tuple(more[:8]), site, group=f"{name} {site}")


def _in_compiler(stack: list[Place]) -> bool:
    return bool(stack) and "/triton/" in stack[0][0] and is_tooling(stack[0][0])


def _compiled_line(error: CompilationError, kernel: Callable[..., Any]) -> Place:
    """The compiler counts lines from the kernel's `def`."""
    lines, first = inspect.getsourcelines(kernel)
    decorators = next(n for n, line in enumerate(lines) if line.lstrip().startswith("def "))
    return kernel.__code__.co_filename, first + decorators + getattr(error.node, "lineno", 1) - 1
