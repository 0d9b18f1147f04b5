"""The JSON report. Its keys are a contract: add to them, and never rename one."""

import json

from kernelfuzz.model.events import FileReplayed, FindingSettled
from kernelfuzz.model.phase import Phase, Seconds
from kernelfuzz.model.result.verdict import Check, Status
from kernelfuzz.report.causes import Cause
from kernelfuzz.report.coverage import CoverageSummary
from kernelfuzz.report.library import failing_causes, override_rows
from kernelfuzz.report.op_summary import OpSummary
from kernelfuzz.report.shard_record import recorded
from kernelfuzz.report.since_last_night import standing_of, standings
from kernelfuzz.report.sizes import SizesReached
from kernelfuzz.report.summary import Summary
from kernelfuzz.store.format import dumps

FORMAT = 1


def json_report(summary: Summary) -> str:
    started = summary.started
    environment = started.environment if started else None
    report: dict[str, object] = {
        "format": FORMAT,
        "exit_status": summary.exit_status(),
        "seconds": round(summary.elapsed, 2),
        "phases": _phases(summary.phases),
        "seed": started.seed if started else None,
        "workers": started.workers if started else 0,
        "device_name": environment.device_name if environment else None,
        "versions": environment.versions if environment else {},
        "errors": [error.message for error in summary.errors] + summary.gaps(),
        "notes": sorted(summary.notes),
        "warnings": summary.warnings(),
        "shard": str(started.shard) if started and started.shard else None,
        "standings": {standing: [str(row.path) for row in rows] for standing, rows in standings(summary).items()},
        "ops": [_op(op, environment.device, summary) for op in summary.ops.values()] if environment else [],
        "causes": [_cause(cause) for cause in failing_causes(summary)],
        "overrides": [
            {"overload": name, "op": op, "checked": is_checked, "reason": why or None}
            for name, op, is_checked, why in override_rows(summary)
        ],
        "files": [_file(file) for _, file in sorted(summary.files.items())],
    }
    if started and started.shard:
        report["record"] = recorded(summary)
    return json.dumps(report, indent=2) + "\n"


def _phases(seconds: Seconds) -> dict[str, float]:
    return {phase.value: round(max(seconds.get(phase, 0), 0), 2) for phase in Phase}


def _cause(cause: Cause) -> dict[str, object]:
    paths = [str(settled.path) for settled in cause.findings]
    return {"cause": cause.words, "harm": cause.harm.name.lower(), "ops": cause.ops, "findings": paths}


def _file(file: FileReplayed) -> dict[str, object]:
    return {
        "path": str(file.path),
        "op": file.op.name,
        "verdict": file.verdict.status,
        "reason": file.verdict.reason,
        "known": file.known or None,
    }


def _op(op: OpSummary, device: str, summary: Summary) -> dict[str, object]:
    return {
        "op": op.op.id.name,
        "builtin": op.op.id.builtin,
        "fault": op.op.source.fault,
        "device": device,
        "seconds": round(op.seconds, 2),
        "phases": _phases(op.phases),
        "cases": op.cases,
        "distinct_cases": op.distinct,
        "avoided": op.avoided,
        **{status.value: op.verdicts[status] for status in Status},
        "specialisations": {"launched": op.specialisations, "compiled": op.compiled} if device == "cpu" else None,
        "has_reference": op.op.has_reference,
        "compared_cases": op.evidence.compared,
        "uncompared_cases": op.sizes.uncompared,
        "sizes": _sizes(op.sizes),
        "gap": op.gap(is_replay=summary.is_replay),
        "gradient_cases": op.gradients[True],
        "worst_passing_ratio": op.worst,
        "zeros_would_pass": list(op.zeros_would_pass),
        "checks": {check.value: op.checks[check] for check in Check},
        "reasons": [
            {"verdict": status, "reason": reason, "cases": count}
            for (status, reason), count in op.reasons.most_common()
        ],
        "coverage": _coverage(op.coverage),
        "findings": [_finding(settled, summary) for settled in op.findings],
    }


def _sizes(sizes: SizesReached) -> dict[str, object]:
    unreached = sizes.unreached
    return {
        name: {
            "end": sizes.ends.get(name),
            "checked": sizes.checked.get(name),
            "compared": sizes.compared.get(name),
            "unreached": unreached.get(name),
        }
        for name in sorted(sizes.checked.keys() | unreached.keys())
    }


def _coverage(coverage: CoverageSummary) -> dict[str, object]:
    return {
        "kernels": [vars(kernel) for kernel in coverage.kernels],
        **{name: {"reached": reached, "total": total} for name, (reached, total) in coverage.tallies.items()},
        "missed": [{"site": f"{point.file}:{point.line}", "never": point.kind} for point in coverage.missed],
        "interpreted_cases": coverage.samples,
        **coverage.spread,
    }


def _finding(settled: FindingSettled, summary: Summary) -> dict[str, object]:
    finding, failure = settled.finding, settled.finding.failure
    return {
        "kind": failure.kind,
        "title": failure.title,
        "trigger": finding.trigger,
        "tentative": finding.is_tentative,
        "partial": bool(finding.triggers) and finding.triggers[0].is_partial,
        "hidden_if": [*map(str, finding.triggers[0].hidden_by)] if finding.triggers else [],
        "passes": finding.triggers[0].passes if finding.triggers else [],
        "symptoms": [{"kind": each.kind, "title": each.title, "site": each.site} for each in finding.symptoms],
        "known": finding.known or None,
        "site": failure.site,
        "path": str(settled.path),
        "standing": standing_of(settled, summary),
        "unsaved": json.loads(dumps(finding)) if settled.path in summary.unsaved else None,
        "first_seen_s": round(settled.first_seen, 2),
        "shrunk_s": settled.shrunk and round(settled.shrunk, 2),
        "settled_s": round(settled.settled, 2),
        "input_elements": finding.case.input_elements,
        "details": failure.details,
        "excess": failure.excess,
        "shrunk": finding.shrunk,
        "flaky": finding.flaky,
        "reproduces": failure.reproduces and dict(zip(("failed", "runs"), failure.reproduces, strict=True)),
    }
