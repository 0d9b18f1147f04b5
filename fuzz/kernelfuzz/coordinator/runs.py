"""The entry points of a run. Each reports everything through `emit`, ends with RunEnded, and raises nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from threading import Event as Flag

from kernelfuzz.coordinator.clock import TICK, Clock
from kernelfuzz.coordinator.hosts.local import Host, LocalHost
from kernelfuzz.coordinator.hosts.ray_host import ClusterHost
from kernelfuzz.coordinator.loop import Coordinator
from kernelfuzz.coordinator.replays import Replays, read_ahead
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError, UsageError
from kernelfuzz.model.events import Emit, ErrorReported, Noted, PhasesTimed, RunEnded, RunStarted
from kernelfuzz.model.options import Options
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.finding import Finding, OpId, OpRef, Source
from kernelfuzz.protocol.worker_messages import ReproRequest
from kernelfuzz.store import corpus


def fuzz(options: Options, emit: Emit, interrupt: Flag) -> None:
    """Replays each op's corpus, then searches."""

    def plan(coordinator: Coordinator) -> None:
        if ops := coordinator.describe(options.sources):
            environment = coordinator.machine.environment
            workers, seed, seconds = coordinator.workers, options.seed, options.seconds
            emit(RunStarted(environment, tuple(ops), workers, seed, seconds, options.shard, cases=options.cases))
            coordinator.search(ops)
        elif options.shard and coordinator.has_loaded_all:
            raise UsageError(f"--shard {options.shard}: none of the ops falls to it. Use fewer shards.")

    _run(options, plan, emit, interrupt)


def replay(
    options: Options, paths: Sequence[Path], builtins: Mapping[str, Source] | None, emit: Emit, interrupt: Flag
) -> None:
    """Replays files, and the files in folders.

    With `builtins`, every file must find its op there or among the options' sources. With None, the
    sources also select: a folder's files of other ops are skipped.
    """

    def plan(coordinator: Coordinator) -> None:
        files = dict.fromkeys(file for path in paths for file in (corpus.files_in(path) if path.is_dir() else [path]))
        saved = {path: finding.op for path, finding in read_ahead(files, interrupt, emit)}
        wanted = set(saved.values())
        offered = [source for name, source in (builtins or {}).items() if OpId(name, builtin=True) in wanted]
        ops = coordinator.describe([*options.sources, *offered])
        if interrupt.is_set():
            return
        used = tuple(op for op in ops if op.id in wanted)
        if faulty := [source.fault for source in (*options.sources, *(builtins or {}).values()) if source.fault]:
            _check_fault_is_used(faulty[0], used)
        emit(RunStarted(coordinator.machine.environment, used, coordinator.workers, None, None))
        named, loaded = set(paths), {op.id for op in used}
        without_op = [path for path, op in saved.items() if op not in loaded]
        unwanted = [path for path in without_op if builtins is None and path not in named]
        for path in (path for path in without_op if builtins is not None or path in named):
            emit(ErrorReported(f"{path}: {_no_such_op(saved[path])}", UsageError.exit_status))
        if unwanted:
            emit(Noted(f"skipped {len(unwanted)} file(s) of other ops"))
        if len(unwanted) == len(files):
            raise CannotCheck(f"no corpus file to replay in {', '.join(map(str, paths))}")
        coordinator.replay(Replays((path for path, op in saved.items() if op in loaded), used, emit).next_job)

    _run(options, plan, emit, interrupt)


def repro_data(options: Options, path: Path, finding: Finding, emit: Emit, interrupt: Flag) -> None:
    """Replays the finding, and emits what a script that reproduces it needs as ReproData."""

    def plan(coordinator: Coordinator) -> None:
        ops = tuple(op for op in coordinator.describe(options.sources) if op.id == finding.op)
        if not (ops or interrupt.is_set()):
            raise UsageError(f"{path}: {_no_such_op(finding.op)}")
        emit(RunStarted(coordinator.machine.environment, ops, coordinator.workers, None, None))
        jobs = (ReproRequest(op, path, finding) for op in ops)
        coordinator.replay(lambda: next(jobs, None))

    _run(options, plan, emit, interrupt)


def mutate(options: Options, seconds: float, limit: int | None, emit: Emit, interrupt: Flag) -> None:
    """Searches for up to `seconds` against each mutant, of which an op gets up to `limit`. It saves nothing."""

    def plan(coordinator: Coordinator) -> None:
        if ops := coordinator.describe(options.sources, will_run=False):
            emit(RunStarted(coordinator.machine.environment, tuple(ops), coordinator.workers, options.seed, None))
            coordinator.mutate(ops, seconds, limit)

    _run(options, plan, emit, interrupt)


def describe(options: Options, emit: Emit, interrupt: Flag) -> None:
    """Loads the ops, and names them in RunStarted."""

    def plan(coordinator: Coordinator) -> None:
        ops = tuple(coordinator.describe(options.sources, will_run=False))
        emit(RunStarted(coordinator.machine.environment, ops, coordinator.workers, None, None))

    _run(options, plan, emit, interrupt)


def _run(options: Options, plan: Callable[[Coordinator], None], emit: Emit, interrupt: Flag) -> None:
    clock = Clock(options.seconds, interrupt, emit)
    try:
        with closing(_host(options)) as host:
            machine = None
            while machine is None and clock.left() > 0 and not interrupt.is_set():
                machine = host.machine(TICK)
                clock.tick()
            if machine is not None:
                emit(PhasesTimed(None, {Phase.IMPORTING: clock.elapsed()}))
                for warning in machine.warnings:
                    emit(Noted(warning))
                with closing(Coordinator(options, machine, host, clock, emit)) as coordinator:
                    plan(coordinator)
            elif options.cluster and not interrupt.is_set():
                cause = "the cluster was not ready when the budget ended"
                raise CannotCheck(f"--ray {options.cluster.address}: {cause}. Check the address with `ray status`.")
    except KernelfuzzError as error:
        emit(ErrorReported(str(error), error.exit_status))
    emit(RunEnded(clock.elapsed(), interrupt.is_set()))


def _host(options: Options) -> Host:
    if options.cluster:
        return ClusterHost(options.cluster, options.device, options.target, options.max_memory)
    return LocalHost(options.device, options.target, options.max_memory)


def _check_fault_is_used(fault: str, ops: Sequence[OpRef]) -> None:
    if ops and not any(op.source.fault for op in ops):
        raise UsageError(f"--fault {fault}: none of the files is of an op that has that fault. See `fuzz list`.")


def _no_such_op(op: OpId) -> str:
    if op.builtin:
        return f"its op is the built-in {op.name!r}, which is not among this run's ops. See `fuzz list`."
    return f"its op {op.name!r} is not loaded. Name the file that declares it: --op FILE.py"
