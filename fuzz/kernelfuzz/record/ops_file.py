"""The file that `fuzz record` writes. Its first line has a digest of the rest, which tells whether it was edited."""

import hashlib
import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

from kernelfuzz.model.errors import UsageError
from kernelfuzz.util.atomic_write import check_writable

_FIRST_LINE = "# Written by `fuzz record` ({}), which will not overwrite it once you have edited it."
_ADVICE = """\
# An op without a reference is compared with itself on contiguous copies, so a formula that is always wrong passes.
# To find those too, fill in its commented line. Where there is one, it agreed with the op on small trial inputs."""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def is_edited(path: Path) -> bool:
    """Also true of a file that was written by hand."""
    text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    first, _, rest = text.partition("\n")
    return bool(text.strip()) and first != _FIRST_LINE.format(_digest(rest))


def check_out(path: Path, *, force: bool) -> None:
    if path.suffix != ".py":
        raise UsageError(f"--out {path} is not a Python file. End its name with .py.")
    if is_edited(path) and not force:
        raise UsageError(
            f"--out {path} has been edited, or is not from `fuzz record`. Name another file, or add --force."
        )
    check_writable(path.absolute().parent, "--out")


def file_text(command: str, imports: str, declarations: list[str], left_out: Mapping[str, str]) -> str:
    reasons = [f"{name}: {reason}" for name, reason in left_out.items()]
    lacking = "\n".join(["# Not declared:", *(comment(each, "- ") for each in reasons)]) if reasons else ""
    head = f"{comment(f'It ran: {command}')}\n{_ADVICE}\n\n{imports}"
    rest = "\n\n\n".join(filter(None, [head, *declarations, lacking])) + "\n"
    return f"{_FIRST_LINE.format(_digest(rest))}\n{rest}"


def comment(words: str, bullet: str = "") -> str:
    """Python would read "coding: x" in a file's second line as its encoding."""
    words = re.sub(r"coding(?=[:=])", "coding ", "".join(c if c.isprintable() else " " for c in words))
    return textwrap.fill(words, 120, initial_indent=f"# {bullet}", subsequent_indent="# " + " " * len(bullet))
