"""The lines that sum up a run of many ops: its findings by cause, and which overrides it covered."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from kernelfuzz.model.result.verdict import Status
from kernelfuzz.report.causes import Cause, causes_of
from kernelfuzz.report.escaping import text
from kernelfuzz.report.summary import Summary

_OPS_NAMED = 12


def failing_causes(summary: Summary) -> list[Cause]:
    return causes_of(settled for op in summary.ops.values() for settled in op.failing)


def cause_lines(summary: Summary) -> Iterator[Text]:
    """Each cause with its first finding. Nothing if the findings are all of one op."""
    if sum(bool(op.failing) for op in summary.ops.values()) < 2:
        return
    number = 0
    for harm, causes in groupby(failing_causes(summary), lambda cause: cause.harm):
        yield text((f"{harm.words}:", "bold"))
        for cause in causes:
            number, first = number + 1, cause.findings[0]
            triggers = first.finding.triggers
            yield text(f"{number:4}. ", (cause.words, "red"))
            yield text(f"      in {listed(cause.ops)}")
            needs = f"needs {triggers[0].condition}" if triggers else "has no trigger yet"
            yield text(f"      {first.finding.op.name} {needs}: ", (str(first.path), "dim"))


def listed(names: list[str], most: int | None = _OPS_NAMED) -> str:
    more = len(names) - len(names[:most])
    return ", ".join(names[:most]) + (f" and {more} more" if more else "")


def override_rows(summary: Summary) -> list[tuple[str, str | None, bool, str]]:
    """For each override: its op, whether a case of that op passed or failed, and else why not."""
    rows: list[tuple[str, str | None, bool, str]] = [
        (name, None, False, why) for name, why in summary.unreached.items()
    ]
    for op in summary.ops.values():
        for name in op.op.overrides:
            is_own = name == op.op.id.name
            judged = op.verdicts[Status.PASSED] + op.verdicts[Status.FAILED]
            has_gradient = op.gradients[True] or any(each.finding.case.upstream for each in op.findings)
            is_checked = bool(judged if is_own else has_gradient)
            why = "no case passed or failed" if is_own else "no gradient was compared"
            rows.append((name, op.op.id.name, is_checked, "" if is_checked else why))
    return sorted(rows)


def override_lines(summary: Summary) -> Iterator[Text]:
    if not (rows := override_rows(summary)) or summary.is_replay:
        return
    left = defaultdict(list)
    for name, _, _, why in (row for row in rows if not row[2]):
        left[why].append(name)
    yield text(f"checked {sum(row[2] for row in rows):,} of {len(rows):,} overrides")
    for why, names in left.items():
        yield text((f"  {len(names)} not checked, since {why}: ", "yellow"), listed(names, None))
