"""A finding for people: what went wrong, on which inputs, and how to see it again."""

import re
import shlex
from pathlib import Path

import numpy as np
from rich.text import Text

from kernelfuzz.model.case import leaves, upstream_label
from kernelfuzz.model.finding import Finding
from kernelfuzz.model.tensor import Tensor

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def text(*parts: str | tuple[str, str]) -> Text:
    """Strings, or strings with a style. Names and messages stay text: no markup, no escape sequences."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((_CONTROL.sub(lambda c: repr(c[0])[1:-1], string), style) for string, style in styled))


def replay_command(path: Path, finding: Finding, spec: str | None, options: list[str]) -> str:
    """`spec` is None where only the file is known: it never names code."""
    words = ["fuzz", "replay", str(path)]
    words += [] if finding.op.builtin else ["--op", spec or "FILE.py"]
    words += ["--fault", finding.fault] if finding.fault else []
    return shlex.join(words + options)


def finding_lines(finding: Finding, command: str | None) -> list[Text]:
    """`command` is None for a finding that could not be saved."""
    failure = finding.failure
    lines = [text((failure.kind, "bold red"), " in ", (finding.op.name, "bold"), ": ", failure.title)]
    lines += [text("  at ", (failure.site, "cyan"))] if failure.site else []
    lines += [text("  ", detail) for detail in failure.details]
    lines += [text("  wrong in {} of {} runs on a GPU".format(*failure.reproduces))] if failure.reproduces else []
    if finding.flaky:
        lines.append(text(("  flaky: a new process did not fail on this case again", "yellow")))
    elif not finding.shrunk and not finding.note:
        lines.append(text(("  not fully shrunk; the next run of this op goes on with it", "yellow")))
    lines += [text(("  note: ", "dim"), finding.note)] if finding.note else []
    rows = _argument_rows(finding)
    width = max((len(label) for label, _ in rows), default=0)
    lines += [text("    ", (label.ljust(width), "bold"), "  ", value) for label, value in rows]
    return [*lines, text(("  replay: ", "dim"), (command, "green"))] if command else lines


def _argument_rows(finding: Finding) -> list[tuple[str, str]]:
    rows = []
    upstream = {upstream_label(label): tensor for label, tensor in finding.case.upstream.items()}
    for name, value in (finding.case.arguments | upstream).items():
        parts = list(leaves(value, name))
        if not any(isinstance(leaf, Tensor) for _, leaf in parts):
            parts = [(name, value)]
        for label, leaf in parts:
            if isinstance(leaf, Tensor):
                offset = f", offset {leaf.offset}" if leaf.offset else ""
                grad = ", requires grad" if leaf.wants_gradient else ""
                rows.append((label, f"{leaf.dtype}, shape {leaf.shape}, strides {leaf.strides}{offset}{grad}"))
                rows += [("", line) for line in _values(leaf).splitlines() if line]
            else:
                rows.append((label, repr(leaf)))
    for kernel, config in finding.case.configs.items():
        rows.append(("autotune", f"{kernel}: {', '.join(f'{name}={value!r}' for name, value in config.items())}"))
    return rows


def _values(tensor: Tensor) -> str:
    layout = tensor.layout
    array = tensor.numpy()
    if layout.size > 64 and sum(size > 1 for size in layout.shape) > 2:
        array = array.ravel()  # Else the corners of every axis fill a screen.
    shown = np.array2string(array, separator=", ", threshold=64, edgeitems=3, max_line_width=70, formatter={"all": str})
    one_line = " ".join(shown.split())
    return one_line if len(one_line) <= 70 else shown
