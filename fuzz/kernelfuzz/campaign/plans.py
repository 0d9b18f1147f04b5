"""Checks a request before anything slow starts, and carries it out."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event as Flag

from kernelfuzz.campaign.builtin_ops import BUILTINS
from kernelfuzz.campaign.op_specs import builtin_sources, check_fault_applies, resolve
from kernelfuzz.campaign.ray_paths import on_cluster
from kernelfuzz.campaign.report_files import checked_reports, write_report, write_reports
from kernelfuzz.campaign.settings import Settings
from kernelfuzz.coordinator import runs
from kernelfuzz.model.errors import CannotCheck, UsageError, describe
from kernelfuzz.model.events import Emit, ErrorReported, Event, Noted
from kernelfuzz.model.options import Options
from kernelfuzz.model.result.finding import Finding
from kernelfuzz.model.shard import Shard
from kernelfuzz.report.formats.mutants import Mutation, mutation_report
from kernelfuzz.report.summary import Summary
from kernelfuzz.store import corpus as store
from kernelfuzz.util.atomic_write import check_writable

_DEFAULT_SECONDS = 60.0
_LEAST_MEMORY = 1 << 30


@dataclass(frozen=True)
class Plan:
    """A checked request that is ready to run, with the reports to write when it ends."""

    options: Options
    reports: Sequence[Path]
    start: Callable[[Emit, Flag], None]

    @property
    def replay_options(self) -> list[str]:
        """The options that a finding's replay command needs in order to reach the same verdict."""
        options = self.options
        words = [word for kind in sorted(options.skip) for word in ("--skip", kind.value)]
        words += ["--timeout", f"{options.timeout:g}"] if options.timeout else []
        words += ["--max-memory", f"{options.max_memory >> 20}MB"] if options.max_memory else []
        words += ["--device", options.device] if options.device != "auto" else []
        return words + (["--target", options.target] if options.target else [])

    def run(self, summary: Summary, interrupt: Flag, listener: Emit = lambda event: None) -> None:
        """Runs the plan, and writes the reports however it ends. `listener` gets each event after `summary` has."""

        def emit(event: Event) -> None:
            summary(event)
            listener(event)

        try:
            self.start(emit, interrupt)
        except Exception as error:
            summary(ErrorReported(f"kernelfuzz itself failed: {describe(error)}", CannotCheck.exit_status))
            raise
        finally:
            write_reports(self.reports, summary)


def plan_fuzz(settings: Settings) -> Plan:
    _check_has_ops(settings, "fuzz")
    seconds = settings.minutes * 60 if settings.minutes else settings.seconds
    options = replace(
        _options(settings),
        seconds=seconds or (None if settings.cases else _DEFAULT_SECONDS),
        cases=settings.cases,
        seed=_seed(settings),
        max_findings=settings.max_findings,
        committed=settings.committed,
        shard=Shard.parse(settings.shard) if settings.shard else None,
    )
    check_fault_applies(settings.fault, options.sources)
    check_writable(options.corpus, "--corpus")
    if options.committed:
        _check_committed(options.committed, options.corpus)
    return Plan(
        options, checked_reports(settings.report or ()), lambda emit, interrupt: runs.fuzz(options, emit, interrupt)
    )


def plan_replay(settings: Settings, paths: Sequence[Path], *, ops_select: bool) -> Plan:
    """With `ops_select`, a folder's files of other ops are skipped. Otherwise every file's op must be loaded."""
    options = _options(settings)
    if ops_select:
        check_fault_applies(settings.fault, options.sources)
    builtins = None if ops_select else builtin_sources(settings.fault)
    folder = options.corpus
    shipped = not (paths or settings.ops or settings.corpus or folder.exists())
    if not (paths or shipped or folder.is_dir()):
        raise UsageError(
            f"there is no corpus folder {folder}; a run makes it at its first finding. "
            "Name another with --corpus, or name the files to replay."
        )
    if missing := [path for path in paths if not path.exists()]:
        raise UsageError(f"there is no file or folder {missing[0]} to replay.")

    def start(emit: Emit, interrupt: Flag) -> None:
        if shipped:
            emit(Noted(f"there is no ./{folder}, so this replays the corpus shipped with kernelfuzz"))
        runs.replay(options, paths or [store.SHIPPED if shipped else folder], builtins, emit, interrupt)

    return Plan(options, checked_reports(settings.report or ()), start)


def plan_repro(settings: Settings, path: Path, finding: Finding) -> Plan:
    """A built-in op gets the fault that the file was found with, unless another is named."""
    if finding.op.builtin and finding.op.name in BUILTINS:
        found_with = finding.fault if finding.fault in BUILTINS[finding.op.name].faults else None
        settings = replace(settings, ops=(finding.op.name,), fault=settings.fault or found_with)
    options = replace(_options(replace(settings, ray=None)), workers=1)
    check_fault_applies(settings.fault, options.sources)
    return Plan(options, (), lambda emit, interrupt: runs.repro_data(options, path, finding, emit, interrupt))


def plan_describe(settings: Settings) -> Plan:
    options = _options(replace(settings, ray=None))
    return Plan(options, (), lambda emit, interrupt: runs.describe(options, emit, interrupt))


def run_mutation(
    settings: Settings,
    seconds: float,
    limit: int | None,
    reports: Sequence[Path],
    emit: Emit,
    mutation: Mutation,
    interrupt: Flag,
) -> None:
    """Runs `fuzz mutate`. `emit` gets each event after `mutation` has.

    It takes its own budget and reports, since the configured ones are meant for a search.
    """
    _check_has_ops(settings, "mutate")
    for path in reports:
        if path.suffix != ".json":
            raise UsageError(f"--report {path}: a report of mutants is JSON. Use .json.")
        check_writable(path.parent, "--report")

    def tell(event: Event) -> None:
        mutation(event)
        emit(event)

    runs.mutate(replace(_options(replace(settings, fault=None)), seed=_seed(settings)), seconds, limit, tell, interrupt)
    for path in reports:
        write_report(path, mutation_report(mutation))


def _check_has_ops(settings: Settings, verb: str) -> None:
    if not settings.ops:
        raise UsageError(
            f"no op to {verb}. Name one with --op: a file of yours, or a built-in from `fuzz list`. "
            'Or list yours in pyproject.toml, as ops = ["my_ops.py"] under [tool.kernelfuzz].'
        )


def _seed(settings: Settings) -> int:
    return secrets.randbelow(10**9) if settings.seed is None else settings.seed


def _options(settings: Settings) -> Options:
    options = Options(
        sources=resolve(settings.ops or (), settings.fault, settings.search_path, settings.configured_ops),
        corpus=settings.corpus_folder,
        device=settings.device or "auto",
        workers=settings.workers,
        skip=frozenset(settings.skip or ()),
        timeout=settings.timeout,
        max_memory=_memory(settings.max_memory) if settings.max_memory else None,
        target=settings.target,
    )
    return on_cluster(options, settings.ray, settings.root) if settings.ray else options


def _memory(text: str) -> int:
    amount = text.upper().rstrip("IB")
    size = int(float(amount[:-1]) * 1024 ** (2 + "MGT".index(amount[-1])))
    if size < _LEAST_MEMORY:
        raise UsageError(f"--max-memory {text} does not hold torch, Triton and one worker. Give at least 1GB.")
    return size


def overlap(first: Path, second: Path) -> bool:
    return first.resolve().is_relative_to(second.resolve()) or second.resolve().is_relative_to(first.resolve())


def _check_committed(committed: Path, corpus: Path) -> None:
    if not committed.is_dir():
        raise UsageError(f"--committed {committed}: there is no such folder. Name the corpus in your repository.")
    if overlap(committed, corpus):
        raise UsageError(f"--committed {committed} is never written, and overlaps --corpus {corpus}. Keep them apart.")
