"""The Markdown report, for a job summary or an issue. Any text that is not our own wording is set as code."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from kernelfuzz.model.events import FindingSettled
from kernelfuzz.model.result.verdict import Status
from kernelfuzz.report.coverage import point_words
from kernelfuzz.report.escaping import printable
from kernelfuzz.report.finding import finding_lines
from kernelfuzz.report.library import cause_lines
from kernelfuzz.report.op_summary import OpSummary
from kernelfuzz.report.since_last_night import Standing, sorted_findings, standing_of
from kernelfuzz.report.status import file_lines, outcome_line, remark_lines, setting, standing_lines
from kernelfuzz.report.summary import Summary


def markdown_report(summary: Summary) -> str:
    return "\n\n".join(_blocks(summary)) + "\n"


def _blocks(summary: Summary) -> Iterator[str]:
    ops = summary.ops.values()
    yield f"# kernelfuzz {outcome_line(summary).plain}"
    if summary.started:
        yield _code(setting(summary.started))
    if lines := [line.plain for line in standing_lines(summary)]:
        yield from ("## Since the last run", _code_block(lines))
    if summary.errors:
        yield from ("## Errors", _code_block(error.message for error in summary.errors))
    if lines := [line.plain for line in cause_lines(summary)]:
        yield from ("## Findings by cause", _code_block(lines))
    if ops:
        headings = ["op", "cases", "distinct", *(status.replace("_", " ") for status in Status), "findings"]
        rows = [headings, ["---", *["---:"] * (len(headings) - 1)], *map(_row, ops)]
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    titles = {Standing.NEW: "New findings", Standing.STILL_FAILING: "Still failing"} if summary.is_nightly else {}
    titles[Standing.KNOWN] = "Known findings"
    for title, findings in groupby(sorted_findings(summary), lambda each: titles.get(standing_of(each, summary))):
        yield f"## {title or 'Findings'}"
        for settled in findings:
            yield from _finding(summary, settled)
    if lines := file_lines(summary):
        yield from ("## Other corpus files", _code_block(lines))
    if covered := [op for op in ops if op.coverage.cases]:
        yield from ("## Coverage", _code_block(line for op in covered for line in _coverage(op)))
    if lines := [*(line.plain for line in remark_lines(summary)), *sorted(summary.notes)]:
        yield from ("## Remarks", _code_block(lines))


def _row(op: OpSummary) -> list[str]:
    counts = (op.cases, op.distinct, *(op.verdicts[status] for status in Status), len(op.failing))
    # A table is cut into cells before code is looked for, and renderers disagree on a backslash before a bar.
    return [_code(op.op.id.name.replace("|", "¦")), *(f"{count:,}" for count in counts)]


def _finding(summary: Summary, settled: FindingSettled) -> Iterator[str]:
    finding, command = settled.finding, summary.replay_command(settled.path, settled.finding)
    yield f"### {finding.failure.kind} in {_code(finding.op.name)}"
    if finding.triggers:
        yield "Needs " + ", or ".join(_code(trigger.condition) for trigger in finding.triggers) + "."
    yield _code_block(line.plain for line in finding_lines(finding, command, with_maps=True))


def _coverage(op: OpSummary) -> Iterator[str]:
    coverage = op.coverage
    yield f"{op.op.id.name}: {coverage}"
    yield from [f"  largest sizes: {op.sizes}"] if op.sizes.checked else []
    yield from (f"  {shortfall}" for shortfall in op.sizes.shortfalls)
    yield from (f"  {kernel.name}: {kernel.variants:,} variant(s)" for kernel in coverage.kernels)
    yield from (f"  {gap}" for gap in (*map(point_words, coverage.missed), *coverage.idle_configs))
    yield from (f"  {name}: {words}" for name, words in coverage.spread_words.items())


def _ticks(content: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", content))])


def _code(words: str) -> str:
    content = printable(words).replace("\n", "\\n")
    ticks, space = _ticks(content, 1), " " if "`" in content else ""
    return f"{ticks}{space}{content}{space}{ticks}"


def _code_block(lines: Iterable[str]) -> str:
    content = printable("\n".join(lines))
    return f"{_ticks(content, 3)}text\n{content}\n{_ticks(content, 3)}"
