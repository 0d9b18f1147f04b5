"""Formats a run's progress and outcome as lines and tables."""

import re
from collections import Counter, defaultdict

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from kernelfuzz.model.events import FileReplayed, RunStarted
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.verdict import Check, Status
from kernelfuzz.process.out_of_resources import NO_MEMORY
from kernelfuzz.report.coverage import point_words
from kernelfuzz.report.escaping import text
from kernelfuzz.report.library import cause_lines, listed, override_lines
from kernelfuzz.report.op_summary import OpSummary
from kernelfuzz.report.since_last_night import Standing, standings
from kernelfuzz.report.summary import BAD_INPUT, CLEAN, COULD_NOT_CHECK, FINDINGS, INTERRUPTED, Summary

#: These keep the closing lines short: the reasons shown for an op, the ops named in one line, the most ops that still
#: get coverage details, and the coverage gaps listed for one of them.
_REASONS_SHOWN = 3
_OPS_NAMED, _OPS_DETAILED = 8, 3
_GAPS_SHOWN = 6
#: The live view must fit a screen, and is drawn four times a second.
_LIVE_ROWS = 16
_NO_REFERENCE = "no reference, so a value that is wrong in every layout passes"
_CHECKS = {
    Check.BOUNDS: "element-exact bounds",
    Check.RACE_TRACKING: "race tracking",
    Check.RED_ZONES: "red zones and poison",
    Check.GUARD_PAGE: "a guard page after each tensor",
    Check.PLAIN_BUILD: "values of the plain build",
    Check.REPEATS: "repeats",
    Check.FAR: "offsets past 2^31",
    Check.SECOND_CALL: "a second call",
    Check.GRAPH: "replay of a CUDA graph",
}
_PHASES = {phase: phase.value for phase in Phase} | {Phase.REFERENCE: "in the reference"}
_FILE_VERDICTS = {
    Status.PASSED: ("fixed", "green"),
    Status.FAILED: ("still failing", "bold red"),
    Status.REFUSED: ("refused", "yellow"),
    Status.NOT_CHECKED: ("not checked here", "yellow"),
}
_STANDINGS = {
    Standing.NEW: "bold red",
    Standing.STILL_FAILING: "red",
    Standing.KNOWN: "yellow",
    Standing.FIXED: "green",
}
_OUTCOMES = {
    CLEAN: ("clean", "bold green"),
    FINDINGS: ("failed", "bold red"),
    BAD_INPUT: ("error", "bold red"),
    COULD_NOT_CHECK: ("could not check", "bold yellow"),
    INTERRUPTED: ("interrupted", "bold yellow"),
}


def setting(started: RunStarted) -> str:
    """One line with the device, the versions and the options of a run."""
    environment = started.environment
    versions = ", ".join(f"{name} {environment.versions.get(name)}" for name in ("torch", "triton"))
    search = "" if started.seed is None else f"; {started.workers} worker(s), seed {started.seed}"
    faults = sorted({op.source.fault for op in started.ops if op.source.fault})
    fault = f"; fault {faults[0]}" if faults else ""
    shard = f"; shard {started.shard}" if started.shard else ""
    return f"{environment.device} ({environment.device_name}); {versions}{search}{shard}{fault}"


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(max(round(seconds), 0), 60)
    return f"{minutes}:{seconds:02}"


def _words(status: Status) -> str:
    return status.replace("_", " ")


def progress_line(summary: Summary) -> Text:
    budget = summary.started.budget if summary.started else None
    time = f"{_clock(budget - summary.elapsed)} left" if budget else f"{_clock(summary.elapsed)} elapsed"
    rate = summary.cases / max(summary.elapsed, 1e-9)
    findings = summary.findings + len(summary.shrinking)
    compiled, launched = summary.specialisations
    return text(
        (time, "bold"),
        f", {summary.cases:,} cases, {rate:,.0f}/s, ",
        (f"{findings} finding(s)", "red" if findings else ""),
        f", shrinking {len(summary.shrinking)}" if summary.shrinking else "",
        f", compiled {compiled:,} of {launched:,}" if compiled < launched and not budget else "",
    )


def op_line(op: OpSummary) -> Text:
    verdicts = ", ".join(f"{op.verdicts[status]:,} {_words(status)}" for status in Status)
    avoided = f"; skipped {op.avoided:,} more that meet a finding's trigger" if op.avoided else ""
    return text(f"{op.op.id.name}: {op.cases:,} cases ({op.distinct:,} distinct): {verdicts}{avoided}")


def file_line(file: FileReplayed) -> Text:
    (word, style), reason = _FILE_VERDICTS[file.verdict.status], file.verdict.reason
    return text((word, "yellow" if file.known else style), f": {file.path}", f" ({reason})" if reason else "")


def file_lines(summary: Summary) -> list[str]:
    """Lines for the files that are not findings. A nightly run omits those that pass: see `standing_lines`."""
    files = summary.other_files()
    return [
        file_line(file).plain for file in files if not (summary.is_nightly and file.verdict.status is Status.PASSED)
    ]


def standing_lines(summary: Summary) -> list[Text]:
    lines = []
    for standing, rows in standings(summary).items() if summary.is_nightly and summary.ops else ():
        lines.append(text((f"{standing.words}: {len(rows)}", _STANDINGS[standing] if rows else "dim")))
        lines += [text(f"  {row}") for row in rows]
    return lines


def ops_table(summary: Summary, most: int | None = None) -> Table:
    """The table of counts. With more ops than `most`, only that many are shown, those with findings first."""
    ops = list(summary.ops.values())
    shown = sorted(ops, key=lambda op: not op.failing)[:most] if most and len(ops) > most else ops
    table = Table(box=None, header_style="dim", pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column("op", style="bold", overflow="fold")
    for heading in ("cases", "distinct", *map(_words, Status), "findings"):
        table.add_column(heading, justify="right", no_wrap=True)
    styles = ("", "", "green", "red", "yellow", "yellow", "bold red")
    for op in shown:
        findings = len(op.failing) + sum(seen.finding.op == op.op.id for seen in summary.shrinking.values())
        counts = (op.cases, op.distinct, *(op.verdicts[status] for status in Status), findings)
        cells = (Text(f"{count:,}", style if count else "dim") for count, style in zip(counts, styles, strict=True))
        table.add_row(text(op.op.id.name), *cells)
    if len(shown) < len(ops):
        table.add_row(Text(f"and {len(ops) - len(shown)} more", "dim"))
    return table


def live_view(summary: Summary) -> RenderableType:
    if summary.started is None:
        return text(("loading torch, Triton and the ops", "dim"))
    line = Table.grid(padding=(0, 1))
    line.add_row(ProgressBar(summary.started.budget, summary.elapsed, width=16), progress_line(summary))
    return Group(ops_table(summary, _LIVE_ROWS), line)


def _accuracy_lines(summary: Summary) -> list[Text]:
    ratios = sorted(((op.worst, op.op.id.name) for op in summary.ops.values() if op.worst is not None), reverse=True)
    named = ", ".join(f"{worst:.2f} in {name}" for worst, name in ratios[:_OPS_NAMED])
    return [text((f"worst error that passed, as a multiple of the allowed one: {named}", "dim"))] if ratios else []


def _check_lines(summary: Summary) -> list[Text]:
    """One line for all ops that got the same checks."""
    alike = defaultdict(list)
    for op in summary.ops.values():
        alike[frozenset(op.checks)].append(op)
    lines = []
    for ops in (ops for checks, ops in alike.items() if checks):
        counts = sum((op.checks for op in ops), Counter[Check]())
        more = f" and {len(ops) - _OPS_NAMED} more" if len(ops) > _OPS_NAMED else ""
        names = f" of {', '.join(op.op.id.name for op in ops[:_OPS_NAMED])}{more}" if len(alike) > 1 else ""
        active = ", ".join(f"{words} ({counts[check]:,})" for check, words in _CHECKS.items() if counts[check])
        lines.append(text((f"memory checks{names} (number of cases): {active}", "dim")))
    return lines


def _coverage_lines(summary: Summary) -> list[Text]:
    """The coverage of the ops that came out clean, with details if there are only a few of them."""
    ops = [op for op in summary.ops.values() if op.coverage.cases and not op.failing]
    lines = []
    for coverage, sizes, name in ((op.coverage, op.sizes, op.op.id.name) for op in ops):
        lines.append(text(f"coverage of {name}: {coverage}"))
        lines += [text(f"  largest sizes: {sizes}")] if sizes.checked else []
        lines += [text("  ", (shortfall, "yellow")) for shortfall in sizes.shortfalls]
        if len(ops) <= _OPS_DETAILED:
            gaps = [*map(point_words, coverage.missed), *coverage.idle_configs]
            lines += [text("  ", (gap, "yellow")) for gap in gaps[:_GAPS_SHOWN]]
            more = len(gaps) - _GAPS_SHOWN
            lines += [text((f"  and {more} more; a --report has them all", "dim"))] if more > 0 else []
            lines += [text((f"  {name}: {words}", "dim")) for name, words in coverage.spread_words.items()]
    return lines


def closing_lines(summary: Summary) -> list[Text]:
    """What was covered, what was left unchecked and why, then the outcome."""
    if not summary.ops and summary.errors:
        return []
    details = _brief_lines(summary) if summary.has_many_ops else [*_coverage_lines(summary), *remark_lines(summary)]
    return [*details, *standing_lines(summary), *cause_lines(summary), outcome_line(summary)]


def _brief_lines(summary: Summary) -> list[Text]:
    """Ops with the same remark share a line."""
    names = defaultdict[str, list[str]](list)
    remarks = [*summary.warnings(), *([] if summary.interrupted else summary.gaps())]
    remarks += (f"{op.op.id.name}: {_NO_REFERENCE}" for op in summary.ops.values() if not op.op.has_reference)
    alike = dict[str, str]()
    for name, colon, remark in (each.partition(": ") for each in remarks):
        first = alike.setdefault(re.sub(r"[\d,]+", "", remark or name), f"{name}{colon}{remark}")
        names[first] += [name] if colon else []
    lines = [
        text((first, "yellow"), f" (likewise {listed(ops[1:])})" if ops[1:] else "") for first, ops in names.items()
    ]
    hint = text(("a --report has each op's coverage and unchecked cases, and each finding in full", "dim"))
    return [*lines, *override_lines(summary), *_time_lines(summary), hint]


def remark_lines(summary: Summary) -> list[Text]:
    lines = []
    for op in summary.ops.values():
        name = op.op.id.name
        for (status, reason), count in [] if summary.is_replay else op.reasons.most_common(_REASONS_SHOWN):
            advice = "; narrow the sizes, or see --max-memory" * reason.endswith(NO_MEMORY)
            but = ", but" if status is Status.PASSED else ":"
            lines.append(text((f"{name}: {count:,} {_words(status)}{but} ", "yellow"), reason, advice))
        if not op.op.has_reference:
            lines.append(text((f"{name}: ", "yellow"), _NO_REFERENCE))
    lines += [text(("warning: ", "yellow"), warning) for warning in summary.warnings()]
    lines += [*override_lines(summary), *_accuracy_lines(summary), *_check_lines(summary), *_time_lines(summary)]
    return lines + ([] if summary.interrupted else [text((gap, "yellow")) for gap in summary.gaps()])


def _time_lines(summary: Summary) -> list[Text]:
    lines, (compiled, launched) = [], summary.specialisations
    if launched:
        rest = "; the rest passed only the compiler's front end" if compiled < launched else ""
        lines.append(text((f"compiled {compiled:,} of {launched:,} kernel variants to a binary{rest}", "dim")))
    if spent := [f"{seconds:,.1f} {_PHASES[phase]}" for phase, seconds in summary.phases.items() if seconds >= 0.05]:
        lines.append(text((f"seconds, added up over all workers: {', '.join(spent)}", "dim")))
    return lines


def outcome(summary: Summary) -> str:
    return _OUTCOMES[summary.exit_status()][0]


def outcome_line(summary: Summary) -> Text:
    device = f" on {summary.started.environment.device}" if summary.started else ""
    totals = f": {summary.findings} finding(s) in {summary.cases:,} cases{device}, {summary.elapsed:.1f} s"
    open_cases = [(summary.count(status), _words(status)) for status in (Status.REFUSED, Status.NOT_CHECKED)]
    with_caveat = (n for op in summary.ops.values() for (status, _), n in op.reasons.items() if status is Status.PASSED)
    uncompared = sum(op.sizes.uncompared for op in summary.ops.values())
    open_cases += [
        (uncompared, "large and not compared"),
        (sum(with_caveat) - uncompared, "passed with a caveat"),
        (summary.known, "known finding(s)"),
    ]
    caveats = "".join(f"; {count:,} {words}" for count, words in open_cases if count > 0)
    return text(_OUTCOMES[summary.exit_status()], totals, (caveats, "yellow"))
