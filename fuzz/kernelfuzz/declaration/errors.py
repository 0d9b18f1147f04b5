"""Builds the messages for mistakes in a declaration: the user's line in place of a traceback, and the fix."""

import inspect
import re
import sys
from collections.abc import Mapping

from kernelfuzz.declaration.op import Function, Op
from kernelfuzz.model.errors import DeclarationError, KernelfuzzError, UsageError, choose_from, describe
from kernelfuzz.util.stack_frames import raised_at, user_site

_WRONG_KEYWORD = re.compile(r"(\w+)\(\) got an unexpected keyword argument '(\w+)'")


def declaration_error(doing: str, error: BaseException, declared_at: str | None = None) -> DeclarationError:
    """Wraps `error` with the user's line. `declared_at` is used if the traceback has none of the user's code."""
    site = user_site(raised_at(error)) or declared_at
    if isinstance(error, SyntaxError) and error.filename:
        site = None  # Its message already names the file and line.
    return DeclarationError(f"{doing}{f' at {site}' if site else ''}: {_cause_and_fix(error)}")


def is_misuse_of_us(error: BaseException) -> bool:
    """Whether the error comes from a wrong use of kernelfuzz's API."""
    return _misuse(error) is not None


def _cause_and_fix(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"{describe(error)}. Install it for this Python, or put its folder on PYTHONPATH."
    return _misuse(error) or describe(error)


def _misuse(error: BaseException) -> str | None:
    """The cause and the fix, if the error comes from a wrong use of kernelfuzz."""
    kernelfuzz = sys.modules["kernelfuzz"]  # The package imports this module, so it cannot be imported here.
    if isinstance(error, KernelfuzzError):
        return str(error)
    if isinstance(error, AttributeError) and error.obj is kernelfuzz:
        return f"there is no kf.{error.name}. {choose_from(error.name or '', dir(kernelfuzz))}"
    wrong = _WRONG_KEYWORD.match(str(error)) if isinstance(error, TypeError) else None
    if wrong and wrong[1] in dir(kernelfuzz):
        parameters = inspect.signature(getattr(kernelfuzz, wrong[1])).parameters.values()
        names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return f"kf.{wrong[1]} has no argument {wrong[2]!r}. {choose_from(wrong[2], names)}"
    return None


def check_keywords(op: Op, role: str, function: Function, arguments: Mapping[str, object], *first: object) -> None:
    """Raises DeclarationError if `function` cannot take `arguments`, to tell that mistake from a call that fails."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return  # Built-in functions may have none.
    try:
        signature.bind(*first, **arguments)
    except TypeError as error:
        raise DeclarationError(
            f"the {role} cannot be called with {'the result and ' * len(first)}the keywords {', '.join(arguments)}"
            f"{op.where}: {error}. "
            "Give its parameters the names of the arguments."
        ) from None


def check_saved(op: Op, arguments: Mapping[str, object]) -> None:
    """Raises UsageError if a corpus file's arguments no longer fit the op. That TypeError would not be a finding."""
    try:
        parameters = inspect.signature(op.function, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError):
        return
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    known = {each.name for each in named}
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        known |= {
            name for part in (op.inputs, op.tuning) for name in (part if isinstance(part, Mapping) else arguments)
        }
    if gone := [name for name in arguments if name not in known]:
        raise UsageError(
            f"it has the argument {gone[0]!r}, which the op {op.name!r}{op.where} does not take. "
            "Rename or remove it in the file, or delete the file."
        )
    if lacking := [each.name for each in named if each.default is each.empty and each.name not in arguments]:
        raise UsageError(
            f"it lacks the argument {lacking[0]!r}, which the op {op.name!r}{op.where} needs. "
            "Add it to the file, give the parameter a default, or delete the file."
        )
