"""Formats a finding for people: what went wrong, on which inputs, and how to see it again."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from rich.text import Text

from kernelfuzz.model.case.case import Case, config_text, leaves, upstream_label
from kernelfuzz.model.case.tensor import Tensor, as_placed, whole_pool
from kernelfuzz.model.result.finding import Finding
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.trigger.trigger import Tally
from kernelfuzz.report.escaping import text
from kernelfuzz.report.maps import map_lines

_STYLES = {"needs": "bold yellow", "or": "bold yellow"} | dict.fromkeys(
    ("no short rule", "tentative", "flaky", "not fully shrunk"), "yellow"
)
_PASSES_SHOWN = 3


def replay_command(path: Path, finding: Finding, spec: str | None, options: Sequence[str]) -> str:
    """The command that replays a file. `spec` is None if only the file is known, since a file never names code."""
    words = ["fuzz", "replay", str(path)]
    words += [] if finding.op.builtin else ["--op", spec or "FILE.py"]
    words += ["--fault", finding.fault] if finding.fault else []
    return shlex.join([*words, *options])


def finding_lines(finding: Finding, command: str | None, *, with_maps: bool = False) -> list[Text]:
    """`command` is None for a finding that could not be saved."""
    failure = finding.failure
    lines = [text((failure.kind, "bold red"), " in ", (finding.op.name, "bold"), ": ", failure.title)]
    lines += [text("  at ", (failure.site, "cyan"))] if failure.site else []
    lines += [text("  ", detail) for detail in failure.details]
    lines += map_lines(failure) if with_maps else []
    rows = argument_rows(finding)
    width = max((len(label) for label, _ in rows), default=0)
    lines += [text("    ", (label.ljust(width), "bold"), "  ", value) for label, value in rows]
    lines += [text((f"  {label}: ", _STYLES.get(label, "dim")), words) for label, words in explanation(finding)]
    return [*lines, text(("  replay: ", "dim"), (command, "green"))] if command else lines


def explanation(finding: Finding) -> Iterator[tuple[str, str]]:
    """What triage and the user have recorded about the finding, as (label, text) pairs."""
    for number, trigger in enumerate(finding.triggers):
        yield ("or", trigger.condition) if number else ("needs", str(trigger))
        yield from (("passes with", passes) for passes in trigger.passes[: 0 if number else _PASSES_SHOWN])
        if trigger.hidden_by and not number:
            yield "hidden if", ", or ".join(map(str, trigger.hidden_by))
        if trigger.tally and not number:
            yield "checked", _checked(trigger.tally)
    if finding.triggers and finding.triggers[0].is_partial:
        yield "no short rule", "many inputs that meet the trigger pass, so go by the smallest case above"
    if finding.is_tentative:
        yield "tentative", "the experiments were cut short, so the trigger may name a coincidence"
    for symptom in finding.symptoms:
        yield "also shows as", f"{symptom.kind}: {symptom.title}" + (f" at {symptom.site}" if symptom.site else "")
    if rate := finding.failure.reproduces:
        yield "flaky" if finding.flaky else "rate", "it failed in {} of {} runs".format(*rate)
    elif finding.flaky:
        yield "flaky", "a new process did not fail on this case again"
    if not (finding.shrunk or finding.flaky or finding.note or finding.known or finding.triggers):
        yield "not fully shrunk", "the next search with it in --corpus goes on shrinking it"
    yield from ((label, words) for label, words in (("known", finding.known), ("note", finding.note)) if words)


def _checked(tally: Tally) -> str:
    others = f", and {tally.passed} of {tally.breaking} that do not passed" if tally.breaking else ""
    return f"{tally.failed} of {tally.meeting} new cases that meet the trigger failed{others}"


def argument_rows(finding: Finding) -> list[tuple[str, str]]:
    case, rows = finding.case, []
    for number, earlier in enumerate(case.before or (), 1):
        rows.append((f"call {number}", "with" if earlier else "with the same arguments as the last"))
        rows += _arguments(earlier) if earlier else []
    if case.before is not None:
        rows.append((f"call {len(case.before) + 1}", "fails, with"))
    rows += _arguments(case)
    if case.second and finding.failure.kind in (Kind.STATE, Kind.CUDA_GRAPH):
        others = case.with_data(case.second.data).tensors()
        role = "second call" if finding.failure.kind is Kind.STATE else "captured"
        rows.append((role, "with the same arguments" + ", but for these values" * bool(case.second.data)))
        for label in case.second.data:
            rows += [(label * (not n), line) for n, line in enumerate(_values(others[label]).splitlines())]
        if case.upstream and finding.failure.kind is Kind.STATE:
            rows.append(("backward", f"the second call's comes {'first' if case.second.goes_back_first else 'last'}"))
    return rows + _circumstances(case)


def _arguments(case: Case) -> list[tuple[str, str]]:
    rows, fused = [], dict[int, str]()
    upstream = {upstream_label(label): tensor for label, tensor in case.upstream.items()}
    for name, value in (case.arguments | upstream).items():
        parts = list(leaves(value, name))
        if not any(isinstance(leaf, Tensor) for _, leaf in parts):
            parts = [(name, value)]
        for label, leaf in parts:
            if isinstance(leaf, Tensor):
                placed, first = as_placed(leaf), fused.setdefault(leaf.storage, label)
                words = [leaf.dtype, f"shape {whole_pool(placed).shape}", f"strides {leaf.strides}"]
                words += [f"offset {leaf.offset}"] if leaf.offset else []
                words += [f"in the buffer of {first}"] if leaf.storage and first != label else []
                words += [f"from page {leaf.pages_before} on"] if leaf.pages_before else []
                rows.append((label, ", ".join(words + ["requires grad"] * leaf.wants_gradient)))
                rows += [("", line) for line in _values(placed).splitlines() if line]
            else:
                rows.append((label, repr(leaf)))
    return rows


def _circumstances(case: Case) -> list[tuple[str, str]]:
    rows = []
    for kernel, config in case.configs.items():
        rows.append(("autotune", f"{kernel}: {config_text(config)}"))
        for trial in case.autotuning.trials.get(kernel, ()):
            rows.append(("", f"after a trial launch with {'the same' if trial == config else config_text(trial)}"))
    if case.retains_graph:
        rows.append(("backward", "twice, with retain_graph=True"))
    if earlier := case.autotuning.earlier:
        rows.append(("called before", ", ".join(f"{name}={value!r}" for name, value in earlier.arguments.items())))
    return rows


def _values(tensor: Tensor) -> str:
    if not isinstance(tensor.data, bytes):
        return str(tensor.data)
    layout = tensor.layout
    array = tensor.numpy()
    if layout.size > 4 and tensor.data == tensor.data[: array.itemsize] * layout.size:
        return f"all {array.flat[0]!s}"
    if layout.size > 64 and sum(size > 1 for size in layout.shape) > 2:
        array = array.ravel()  # Otherwise the corners of every axis fill a screen.
    shown = np.array2string(array, separator=", ", threshold=64, edgeitems=3, max_line_width=70, formatter={"all": str})
    one_line = " ".join(shown.split())
    return one_line if len(one_line) <= 70 else shown
