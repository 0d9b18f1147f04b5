"""What each command does. Each returns its exit status."""

import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event as Flag
from typing import Any

from rich.console import Console

from kernelfuzz.campaign.config import configured
from kernelfuzz.campaign.plans import Plan, plan_describe, plan_fuzz, plan_replay
from kernelfuzz.campaign.settings import Settings, parse
from kernelfuzz.cli import doctor as examination
from kernelfuzz.model.errors import UsageError
from kernelfuzz.ops.catalog import BUILTINS
from kernelfuzz.report.finding import finding_lines, replay_command, text
from kernelfuzz.report.summary import CLEAN, INTERRUPTED, Summary
from kernelfuzz.report.terminal import Terminal
from kernelfuzz.store import corpus as store


def _settings(options: dict[str, Any]) -> Settings:
    """A repeatable option that is not given comes as an empty tuple."""
    return configured().overridden(parse({name: value for name, value in options.items() if value != ()}, "--", "-"))


def fuzz(**options: Any) -> int:
    return _run(plan_fuzz(_settings(options)))


def replay(*, paths: Sequence[Path], **options: Any) -> int:
    return _run(plan_replay(_settings(options), paths, ops_select=bool(options["ops"])))


def doctor(**options: Any) -> int:
    settings = _settings(options)
    return examination.doctor(settings.device or "auto", settings.target)


def list_ops(**options: Any) -> int:
    console, settings = Console(soft_wrap=True), replace(_settings(options), fault=None)
    if not options["ops"]:
        for name, builtin in BUILTINS.items():
            console.print(text((name, "bold"), f": {builtin.summary}"))
            for fault_name, fault in builtin.faults.items():
                console.print(text("  --fault ", (fault_name, "yellow"), f": {fault.origin}"))
        if not settings.ops:
            return CLEAN
        console.print(text(("\nfrom pyproject.toml:", "dim")))
    summary = Summary()
    plan_describe(settings).run(summary, _interrupt_flag())
    for op in (op.op for op in summary.ops.values()):
        console.print(text((op.id.name, "bold"), f": {op.summary}" if op.summary else ""))
    if summary.errors:
        raise UsageError("\n".join(error.message for error in summary.errors))
    return INTERRUPTED if summary.interrupted else CLEAN


def show(*, file: Path) -> int:
    finding = store.read(file)
    environment = finding.environment
    versions = ", ".join(f"{name} {version}" for name, version in environment.versions.items())
    console = Console(soft_wrap=True)
    console.print(*finding_lines(finding, replay_command(file, finding, None, [])), sep="\n")
    console.print(text((f"  found on {environment.device} ({environment.device_name}); {versions}", "dim")))
    return CLEAN


def _interrupt_flag() -> Flag:
    """Set by Ctrl-C or SIGTERM. The engine looks at it ten times a second, so no write is ever cut short."""
    flag = Flag()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: flag.set())
    return flag


def _run(plan: Plan) -> int:
    summary = Summary()
    with Terminal(summary, plan.replay_options) as terminal:
        plan.run(summary, _interrupt_flag(), terminal)
    return summary.exit_status()
