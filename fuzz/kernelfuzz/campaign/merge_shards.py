"""Joins the reports of a run's shards into one summary."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

from kernelfuzz.model.errors import CannotCheck, UsageError
from kernelfuzz.model.events import ErrorReported
from kernelfuzz.model.phase import add_seconds
from kernelfuzz.model.result.finding import OpId
from kernelfuzz.model.shard import Shard
from kernelfuzz.report.shard_record import restored
from kernelfuzz.report.summary import Progress, Summary
from kernelfuzz.store import corpus as store
from kernelfuzz.store.merge_corpora import copy_of

#: Shards may queue for one CI machine, so pauses between them are normal. A report from before a longer pause than this
#: is taken for an earlier night's, left by a shard that did not run.
_MAX_PAUSE_HOURS = 12


def read_reports(paths: Sequence[Path]) -> Summary:
    """Merges the reports. A shard that is missing or stale, or never got to its ops, keeps the run from being clean."""
    parts = {path: _read(path) for path in dict.fromkeys(paths)}
    whole = Summary(is_nightly=any(part.is_nightly for part in parts.values()))
    starts = {path: part.started for path, part in parts.items() if part.started}
    shards = [started.shard for started in starts.values() if started.shard]
    setups = {(started.shard and started.shard.count, started.environment.device) for started in starts.values()}
    ops = Counter(op for part in parts.values() for op in part.ops)
    if len(setups) > 1 or len(set(shards)) < len(shards):
        listed = ", ".join(f"{path} is {each.shard} on {each.environment.device}" for path, each in starts.items())
        raise UsageError(f"these are not the shards of one run: {listed}. Name each shard's report once.")
    if twice := [op.name for op, count in ops.items() if count > 1]:
        raise UsageError(f"two shards ran the op {twice[0]!r}. Give every shard the same --op list.")
    for part in parts.values():
        whole.ops |= part.ops
        whole.files |= part.files
        whole.unreached |= part.unreached
        whole.unsaved |= part.unsaved
        whole.errors += [error for error in part.errors if error not in whole.errors]
        whole.notes |= part.notes
        add_seconds(whole.loading, part.loading)
        whole.elapsed, whole.interrupted = max(whole.elapsed, part.elapsed), whole.interrupted or part.interrupted
    if starts:
        first = next(iter(starts))
        whole.replay_options, whole.progress = parts[first].replay_options, _summed([*parts.values()])
        names = sorted({name for each in starts.values() for name in each.environment.device_name.split(", ")})
        whole.started = replace(
            starts[first],
            environment=replace(starts[first].environment, device_name=", ".join(names)),
            ops=tuple(op.op for op in whole.ops.values()),
            workers=sum(started.workers for started in starts.values()),
            shard=None,
        )
        whole.notes |= {f"shard {started.shard} had the seed {started.seed}" for started in starts.values()}
        count = shards[0].count
        if missing := [str(shard) for index in range(count) if (shard := Shard(index + 1, count)) not in shards]:
            message = f"there are no results of shard {', '.join(missing)}, so some ops were not checked"
            whole.errors.append(ErrorReported(message, CannotCheck.exit_status))
        elif idle := sorted({op.name for part in parts.values() for op in part.left_to_others - whole.ops.keys()}):
            message = f"no shard ran {', '.join(idle)}. Give every shard the same ops, from the same commit."
            whole.errors.append(ErrorReported(message, CannotCheck.exit_status))
        if stale := _stale(parts):
            message = f"{', '.join(stale)} ended over {_MAX_PAUSE_HOURS} hours before the other shards. Run it again."
            whole.errors.append(ErrorReported(message, CannotCheck.exit_status))
    return whole


def _stale(parts: dict[Path, Summary]) -> list[str]:
    """The reports from before the last long pause."""
    spans = sorted((part.started.at, part.elapsed, path) for path, part in parts.items() if part.started)
    stale, latest_end = [], -math.inf
    for number, (start, seconds, _) in enumerate(spans):
        if start > latest_end + 3600 * _MAX_PAUSE_HOURS:
            stale = [str(path) for *_, path in spans[:number]]
        latest_end = max(latest_end, start + seconds)
    return stale


def _read(path: Path) -> Summary:
    try:
        report = json.loads(path.read_bytes())
        match report:
            case {"record": record}:
                return restored(record)
            case {"ops": [], "errors": [_, *_] as errors, "exit_status": 2 | 3 | 130 as status}:
                return Summary(errors=[ErrorReported(f"{path}: {error}", int(status)) for error in errors])
        raise ValueError("it is not the .json report of a run with --shard")
    except OSError as error:
        raise UsageError(f"cannot merge {path}: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"cannot merge {path}: it is not valid JSON ({error}). Name .json reports.") from None
    except ValueError as error:
        raise UsageError(f"cannot merge {path}: {error}") from None


def _summed(parts: Sequence[Summary]) -> list[Progress]:
    """Adds up the shards' progress as if all had started at once, at the sample times of the one that ran longest."""

    def at(seconds: float) -> Progress:
        reached = ([sample for sample in part.progress if sample.seconds <= seconds][-1:] for part in parts)
        return Progress(seconds, *map(sum, zip(*(astuple(s)[1:] for last in reached for s in last), strict=True)))

    return [at(sample.seconds) for sample in max(parts, key=lambda part: part.elapsed).progress]


def relocated(summary: Summary, folders: Sequence[Path], corpus: Path) -> Summary:
    """Points the summary's paths at the copies in `corpus`, where there are any. A committed file keeps its path."""

    def moved(op: OpId, path: Path) -> Path:
        if path.exists() and not any(path.resolve().is_relative_to(folder.resolve()) for folder in folders):
            return path
        there = copy_of(store.folder_of(corpus, op) / path.name, findings.get(path))
        return there if there and path not in summary.unsaved else path

    findings = {settled.path: settled.finding for settled in summary.settled}
    files = [replace(file, path=moved(file.op, file.path)) for file in summary.files.values()]
    ops = {
        op: replace(totals, findings=[replace(each, path=moved(op, each.path)) for each in totals.findings])
        for op, totals in summary.ops.items()
    }
    return replace(summary, ops=ops, files={file.path: file for file in files})
