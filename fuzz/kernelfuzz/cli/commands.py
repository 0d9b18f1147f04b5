"""The commands' implementations. Each returns its exit status."""

import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event as Flag
from typing import Any

from rich.console import Console

from kernelfuzz.campaign.builtin_ops import BUILTINS
from kernelfuzz.campaign.merge_shards import read_reports, relocated
from kernelfuzz.campaign.nightly import nightly_settings, run_nightly
from kernelfuzz.campaign.plans import Plan, plan_describe, plan_fuzz, plan_replay, plan_repro, run_mutation
from kernelfuzz.campaign.pyproject import configured
from kernelfuzz.campaign.report_files import checked_reports, reports_in, write_reports
from kernelfuzz.campaign.settings import Settings, parse
from kernelfuzz.cli import doctor as diagnosis
from kernelfuzz.model.errors import UsageError
from kernelfuzz.model.events import ReproData
from kernelfuzz.model.result.verdict import Status
from kernelfuzz.report.escaping import text
from kernelfuzz.report.finding import finding_lines, replay_command
from kernelfuzz.report.formats.mutants import Mutation, print_event
from kernelfuzz.report.formats.terminal import Terminal
from kernelfuzz.report.repro.script import script
from kernelfuzz.report.summary import CLEAN, INTERRUPTED, Summary
from kernelfuzz.store import corpus as store
from kernelfuzz.store.merge_corpora import merge_corpora


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Parses the options that were given. Click passes an empty tuple for a repeatable option that was not."""
    return parse({name: value for name, value in options.items() if value != ()}, "--", "-")


def _settings(options: dict[str, Any]) -> Settings:
    return configured().overridden(_given(options))


def fuzz(**options: Any) -> int:
    return _run(plan_fuzz(_settings(options)))


def replay(*, paths: Sequence[Path], **options: Any) -> int:
    return _run(plan_replay(_settings(options), paths, ops_select=bool(options["ops"])))


def nightly(*, out: Path, **options: Any) -> int:
    with Terminal(summary := Summary(is_nightly=True)) as terminal:
        run_nightly(lambda: nightly_settings(configured(), _given(options)), out, summary, _interrupt_flag(), terminal)
    return summary.exit_status()


def merge(*, paths: Sequence[Path], report: Sequence[Path], out: Path | None, **options: Any) -> int:
    console, corpus = Console(soft_wrap=True), _settings(options).corpus_folder
    paths = [path / "report.json" if (path / "report.json").is_file() else path for path in paths]
    report = [*report, *(reports_in(out) if out else ())]
    folders, files = ([path for path in paths if path.is_dir() == is_folder] for is_folder in (True, False))
    if report and not files:
        raise UsageError("a report is made from those of the shards. Name their .json files or --out folders too.")
    outputs, summary = checked_reports(report), read_reports(files) if files else None
    copied, errors = merge_corpora(folders, corpus)
    if folders:
        console.print(text(f"copied {copied} file(s) to {corpus}"))
    if summary is None:
        if errors:
            raise UsageError("\n".join(error.message for error in errors))
        return CLEAN
    summary.errors += errors
    summary = relocated(summary, folders, corpus)
    write_reports(outputs, summary)
    Terminal(summary).print_finished()
    return summary.exit_status()


def mutate(*, seconds: float, mutants: int | None, report: Sequence[Path], **options: Any) -> int:
    mutation, each = Mutation(), parse({"seconds": seconds}, "--")["seconds"]
    run_mutation(
        _settings(options),
        each,
        mutants,
        report,
        lambda event: print_event(event, mutation),
        mutation,
        _interrupt_flag(),
    )
    return mutation.exit_status()


def doctor(**options: Any) -> int:
    settings = _settings(options)
    return diagnosis.doctor(settings.device or "auto", settings.target)


def record(*, program: Sequence[str], out: Path, force: bool, **options: Any) -> int:
    from kernelfuzz.cli.record import record  # It imports torch, which no other command's own process needs.

    settings = _settings(options)
    return record(program, out, settings.device or "auto", settings.target, force=force)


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
        others = ", ".join(name for name in op.overrides if name != op.id.name)
        words = f"its gradients check {others}" if others else op.summary
        console.print(text((op.id.name, "bold"), f": {words}" if words else ""))
    for name, reason in summary.unreached.items():
        console.print(text((f"{name} has no op: ", "yellow"), reason))
    if covered := sum(len(op.op.overrides) for op in summary.ops.values()):
        console.print(text(f"{covered:,} of {covered + len(summary.unreached):,} overrides have an op"))
    if summary.errors:
        raise UsageError("\n".join(error.message for error in summary.errors))
    return INTERRUPTED if summary.interrupted else CLEAN


def show(*, file: Path) -> int:
    finding = store.read(file)
    environment = finding.environment
    versions = ", ".join(f"{name} {version}" for name, version in environment.versions.items())
    console = Console(soft_wrap=True)
    console.print(*finding_lines(finding, replay_command(file, finding, None, []), with_maps=True), sep="\n")
    console.print(text((f"  found on {environment.device} ({environment.device_name}); {versions}", "dim")))
    return CLEAN


def repro(*, file: Path, **options: Any) -> int:
    """Prints only the script to standard output, so that it can be redirected. Messages go to standard error."""
    finding, repro_events = store.read(file), list[ReproData]()
    plan = plan_repro(_settings(options), file, finding)
    summary = Summary(plan.replay_options)
    plan.run(
        summary, _interrupt_flag(), lambda event: repro_events.append(event) if isinstance(event, ReproData) else None
    )
    errors = Console(soft_wrap=True, stderr=True)
    for error in summary.errors:
        errors.print(text(("error: ", "bold red"), error.message))
    if not repro_events:
        return summary.exit_status()
    (repro_data,), op = repro_events, summary.ops[finding.op].op
    if (verdict := repro_data.verdict).failure is None:
        today = "it no longer fails" if verdict.status is Status.PASSED else f"it was not checked: {verdict.reason}"
        errors.print(text(("note: ", "yellow"), f"{file}: {today}"))
    elif verdict.failure.kind is not finding.failure.kind:
        finding = replace(finding, failure=verdict.failure, triggers=())
    command = summary.replay_command(file, replace(finding, fault=op.source.fault)) or ""
    sys.stdout.write(script(finding, repro_data.entry, repro_data.answers, command, has_reference=op.has_reference))
    return CLEAN


def known(*, files: Sequence[Path], reason: str | None, clear: bool) -> int:
    if clear == (reason is not None) or (reason is not None and not reason.strip()):
        raise UsageError('say why the finding is known, with --reason "TEXT", or remove the mark, with --clear.')
    for file in files:  # All of them are read before any is changed.
        store.read(file)
    for file in files:
        store.mark(file, (reason or "").strip())
        Console(soft_wrap=True).print(text(f"{file}: {'no longer known' if clear else 'known'}"))
    return CLEAN


def _interrupt_flag() -> Flag:
    """A flag set by Ctrl-C, SIGTERM or SIGHUP. The coordinator polls it ten times a second, so writes stay whole."""
    flag = Flag()
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *(() if is_under_nohup else [signal.SIGHUP])):
        signal.signal(number, lambda *_: flag.set())
    return flag


def _run(plan: Plan) -> int:
    summary = Summary(plan.replay_options)
    with Terminal(summary) as terminal:
        plan.run(summary, _interrupt_flag(), terminal)
    return summary.exit_status()
