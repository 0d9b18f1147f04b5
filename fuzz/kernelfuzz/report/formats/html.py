"""The HTML report: one page with no script, which loads nothing."""

import ast
import linecache
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Any

from kernelfuzz.model.result.coverage import CoveragePoint, PointKind
from kernelfuzz.model.result.maps import PARTLY, RIGHT, WRONG
from kernelfuzz.model.result.verdict import Status
from kernelfuzz.report import finding, library, maps, since_last_night, status
from kernelfuzz.report.coverage import NEVER, CoverageSummary
from kernelfuzz.report.escaping import printable
from kernelfuzz.report.formats import charts
from kernelfuzz.report.summary import Summary

#: How many lines of a long function are shown before and after the highlighted one.
_BEFORE, _AFTER = 16, 6


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    #: A CSS class, and the remark beside the line.
    style: str = ""
    remark: str = ""


def html_report(summary: Summary) -> str:
    import jinja2  # Imported here, so that only a run with an HTML report pays for it.

    def shown(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("kernelfuzz.report.formats", "page"),
        autoescape=True,
        finalize=shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["number"] = "{:,}".format
    _functions.cache_clear()
    return pages.get_template("report.html").render(
        summary=summary,
        findings=(findings := since_last_night.sorted_findings(summary)),
        numbers={settled.path: number for number, settled in enumerate(findings, 1)},
        standings=since_last_night,
        charts=charts,
        statuses=list(Status),
        cell_styles={RIGHT: "right", PARTLY: "partly", WRONG: "marked"},
        words=finding,
        causes=library.failing_causes(summary) if any(library.cause_lines(summary)) else [],
        maps=maps,
        status=status,
        excerpt=_excerpt,
        listings=_listings,
    )


@cache
def _functions(file: str) -> list[range] | None:
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError):
        return None
    return [range(n.lineno, (n.end_lineno or 0) + 1) for n in nodes if isinstance(n, ast.FunctionDef)]


def _function_around(file: str, line: int) -> range:
    """The lines of the innermost function around `line`. Empty unless the file is Python, so nothing else is quoted."""
    if (spans := _functions(file)) is None:
        return range(0)
    return min((span for span in spans if line in span), key=len, default=range(line, line + 1))


def _source(file: str, number: int) -> str:
    return linecache.getline(file, number).rstrip().expandtabs(4)


def _excerpt(site: str | None) -> list[_Line]:
    """The source around `site`, which must come from this run: a corpus file might name any file on the machine."""
    file, _, number = (site or "").rpartition(":")
    if not number.isdecimal() or not linecache.getline(file, line := int(number)):
        return []
    numbers = (n for n in _function_around(file, line) if line - _BEFORE <= n <= line + _AFTER)
    return [_Line(n, _source(file, n), "lit" if n == line else "") for n in numbers]


def _listings(coverage: CoverageSummary) -> dict[str, list[_Line]]:
    """The annotated source of the functions that were compiled, by file."""
    missed, listings = defaultdict(list), defaultdict[str, dict[int, _Line]](dict)
    for point in coverage.missed:
        missed[point[:2]].append(point.kind)
    for file, line, _ in sorted(coverage.covered.points):
        for number in () if line in listings[file] else _function_around(file, line):
            kinds, has_run = missed[file, number], CoveragePoint(file, number, PointKind.RUNS) in coverage.covered.hit
            style = "idle" if PointKind.RUNS in kinds else "partial" if kinds else "ran" if has_run else ""
            listings[file][number] = _Line(
                number, _source(file, number), style, ", ".join(map(NEVER.__getitem__, kinds))
            )
    return {file: [*lines.values()] for file, lines in listings.items() if any(line.text for line in lines.values())}
