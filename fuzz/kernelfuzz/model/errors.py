"""The exceptions for trouble with the run itself. Trouble with a kernel is a Failure, which is never raised."""

from collections.abc import Iterable
from difflib import get_close_matches


class KernelfuzzError(Exception):
    """Its message names the cause and the fix, and is shown without a traceback."""

    exit_status = 2


class UsageError(KernelfuzzError):
    """A wrong option, or a file that cannot be read."""


class DeclarationError(KernelfuzzError):
    """A mistake in an op's declaration, its strategies or its reference."""


class CannotCheck(KernelfuzzError):
    """The request is sound, but this machine could not carry it out."""

    exit_status = 3


class Lost(CannotCheck):
    """A process was ended from outside. Its op is not to blame, and the work is worth another try."""


class Unavailable(Lost):
    """A worker's device or machine is gone, at least for now. Another worker may do the work."""


class Unmodelled(BaseException):
    """Raised where the CPU backend would have to guess. A BaseException, to get past an op's `except Exception`."""

    def __init__(self, reason: str, site: str | None = None) -> None:
        super().__init__(f"{reason} ({site})" if site else reason)


class Trap(BaseException):
    """Raised by the CPU backend where a GPU would stop the kernel and lose its context."""

    def __init__(self, title: str, site: str | None, *details: str) -> None:
        super().__init__(title)
        self.site, self.details = site, details


class Invalid(Exception):
    """Raised by a reference for an input that the kernel must reject before any launch."""


class Unspecified(Exception):
    """Raised by a reference where no answer is defined. The case is not checked."""


class OwnAssertion(Exception):
    """Is never raised. Under `refuses`, it stands for whatever the op's own code raises to turn an input down."""


def choose_from(wrong: str, known: Iterable[str]) -> str:
    """The fix for a name that is not one of `known`."""
    names = list(known)
    close = get_close_matches(wrong, names, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    return f"{hint}Choose from: {', '.join(names)}."


def describe(error: BaseException) -> str:
    """An exception in one line."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
