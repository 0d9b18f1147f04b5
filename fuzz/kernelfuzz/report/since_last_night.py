"""Classifies each finding and corpus file against the previous nightly run: new, still failing, known or fixed."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from kernelfuzz.model.events import FindingSettled
from kernelfuzz.model.result.verdict import Status
from kernelfuzz.report.causes import causes_of
from kernelfuzz.report.summary import Summary


class Standing(StrEnum):
    """How a finding or a file stands, the most pressing first. The values are those of the JSON report."""

    NEW = "new"
    STILL_FAILING = "still_failing"
    KNOWN = "known"
    FIXED = "fixed"

    @property
    def words(self) -> str:
        return self.replace("_", " ")


@dataclass(frozen=True)
class Row:
    what: str
    path: Path
    #: Its place in `sorted_findings`, from 1. None for a fixed file.
    number: int | None = None

    def __str__(self) -> str:
        return f"{self.what}: {self.path}"


def standing_of(settled: FindingSettled, summary: Summary) -> Standing:
    """A bug that has come back counts as new, unless it is flaky: a flaky file's pass does not show a fix."""
    if settled.finding.known:
        return Standing.KNOWN
    file = summary.files.get(settled.path)
    return Standing.NEW if file is None or (file.has_passed and not settled.finding.flaky) else Standing.STILL_FAILING


def sorted_findings(summary: Summary) -> list[FindingSettled]:
    """By standing, and then as their causes rank."""
    ranked = [settled for cause in causes_of(summary.settled) for settled in cause.findings]
    return sorted(ranked, key=lambda settled: list(Standing).index(standing_of(settled, summary)))


def standings(summary: Summary) -> dict[Standing, list[Row]]:
    rows: dict[Standing, list[Row]] = {standing: [] for standing in Standing}
    for number, settled in enumerate(sorted_findings(summary), 1):
        finding, standing = settled.finding, standing_of(settled, summary)
        again = ", which had been fixed" if standing is Standing.NEW and settled.path in summary.files else ""
        rows[standing].append(Row(f"{finding.failure.kind} in {finding.op.name}{again}", settled.path, number))
    for file in summary.other_files():
        if file.verdict.status is Status.PASSED and not file.has_passed:
            caveat = f" ({file.verdict.reason})" if file.verdict.reason else ""
            rows[Standing.FIXED].append(Row(f"{file.op.name}{caveat}", file.path))
    return rows
