"""What each command does. Each returns its exit status."""

import secrets
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Event as Flag
from typing import Any

from rich.console import Console

from kernelfuzz.cli.doctor import doctor as doctor
from kernelfuzz.cli.specs import builtin_sources, check_fault_applies, resolve
from kernelfuzz.engine import runs
from kernelfuzz.model.errors import UsageError
from kernelfuzz.model.events import Emit, Event, Noted
from kernelfuzz.model.options import Options
from kernelfuzz.model.verdict import Kind
from kernelfuzz.ops.catalog import BUILTINS
from kernelfuzz.report.finding import finding_lines, replay_command, text
from kernelfuzz.report.json_report import json_report
from kernelfuzz.report.summary import CLEAN, INTERRUPTED, Summary
from kernelfuzz.report.terminal import Terminal
from kernelfuzz.store import corpus as store

_DEFAULT_SECONDS = 60.0
_DEFAULT_CORPUS = Path("corpus")
_REPORTS = {".json": json_report}


def fuzz(
    *,
    ops: Sequence[str],
    fault: str | None,
    corpus: Path | None,
    minutes: float | None,
    seconds: float | None,
    cases: int | None,
    seed: int | None,
    skip: Sequence[str],
    report: Sequence[Path],
    **rest: Any,
) -> int:
    if not ops:
        raise UsageError("no op to fuzz. Name one with --op: a file of yours, or a built-in from `fuzz list`.")
    if minutes is not None and seconds is not None:
        raise UsageError("--minutes and --seconds both set the budget. Give one.")
    options = Options(
        sources=resolve(ops, fault),
        corpus=corpus or _DEFAULT_CORPUS,
        seconds=minutes * 60 if minutes else seconds or (None if cases else _DEFAULT_SECONDS),
        cases=cases,
        seed=secrets.randbelow(10**9) if seed is None else seed,
        skip=frozenset(map(Kind, skip)),
        **rest,
    )
    check_fault_applies(fault, options.sources)
    store.check_writable(options.corpus, "--corpus")
    return _run(lambda emit, interrupt: runs.fuzz(options, emit, interrupt), options, report)


def replay(
    *,
    paths: Sequence[Path],
    ops: Sequence[str],
    fault: str | None,
    corpus: Path | None,
    skip: Sequence[str],
    report: Sequence[Path],
    **rest: Any,
) -> int:
    options = Options(sources=resolve(ops, fault), skip=frozenset(map(Kind, skip)), **rest)
    builtins = None if ops else builtin_sources(fault)
    if ops:
        check_fault_applies(fault, options.sources)
    folder = corpus or _DEFAULT_CORPUS
    shipped = not (paths or ops or corpus or folder.exists())
    if not (paths or shipped or folder.is_dir()):
        raise UsageError(
            f"there is no corpus folder {folder}; a run makes it at its first finding. "
            "Name another with --corpus, or name the files to replay."
        )

    def run(emit: Emit, interrupt: Flag) -> None:
        if shipped:
            emit(Noted(f"there is no ./{folder}, so this replays the corpus shipped with kernelfuzz"))
        runs.replay(options, paths or [store.SHIPPED if shipped else folder], builtins, emit, interrupt)

    return _run(run, options, report)


def list_ops(*, ops: Sequence[str]) -> int:
    console = Console(soft_wrap=True)
    if not ops:
        for name, builtin in BUILTINS.items():
            console.print(text((name, "bold"), f": {builtin.summary}"))
            for fault_name, fault in builtin.faults.items():
                console.print(text("  --fault ", (fault_name, "yellow"), f": {fault.origin}"))
        return CLEAN
    summary = Summary()
    runs.describe(Options(resolve(ops, None)), summary, _interrupt_flag())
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


def _run(run: Callable[[Emit, Flag], None], options: Options, reports: Sequence[Path]) -> int:
    for path in reports:
        if path.suffix not in _REPORTS:
            raise UsageError(f"--report {path}: the suffix picks the format. Use {', '.join(_REPORTS)}.")
        store.check_writable(path.parent, "--report")
    # What a finding's replay command needs in order to reach the same verdict.
    again = [word for kind in sorted(options.skip) for word in ("--skip", kind.value)]
    again += ["--timeout", f"{options.timeout:g}"] if options.timeout else []
    again += ["--device", options.device] if options.device != "auto" else []
    again += ["--target", options.target] if options.target else []
    summary = Summary()
    with Terminal(summary, again) as terminal:

        def emit(event: Event) -> None:
            summary(event)
            terminal(event)

        run(emit, _interrupt_flag())
    for path in reports:
        try:
            store.write_atomically(path, _REPORTS[path.suffix](summary))
        except OSError as error:
            raise UsageError(f"--report {path}: {error.strerror}") from None
    return summary.exit_status()
