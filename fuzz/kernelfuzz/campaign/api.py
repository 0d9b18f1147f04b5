"""`kf.fuzz` and `kf.replay`: the command line's two runs, from Python."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event as Flag
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

from kernelfuzz.campaign.op_specs import spec_of
from kernelfuzz.campaign.plans import Plan, plan_fuzz, plan_replay
from kernelfuzz.campaign.pyproject import configured
from kernelfuzz.campaign.results import Result, RunError, result_of
from kernelfuzz.campaign.settings import Settings, parse
from kernelfuzz.model.errors import KernelfuzzError
from kernelfuzz.process.forkserver import is_worker
from kernelfuzz.report.formats.terminal import Terminal
from kernelfuzz.report.summary import CLEAN, FINDINGS, Summary

if TYPE_CHECKING:
    from kernelfuzz.declaration.op import Op

OpLike: TypeAlias = "Op | str | os.PathLike[str]"
PathLike: TypeAlias = str | os.PathLike[str]


class ReplayOptions(TypedDict, total=False):
    device: str | None
    target: str | None
    workers: int | None
    corpus: PathLike | None
    fault: str | None
    skip: str | Sequence[str] | None
    timeout: float | None
    max_memory: str | None
    report: PathLike | Sequence[PathLike] | None
    ray: str | None


class FuzzOptions(ReplayOptions, total=False):
    minutes: float | None
    seconds: float | None
    cases: int | None
    seed: int | None
    max_findings: int | None
    committed: PathLike | None
    shard: str | None


def fuzz(
    ops: "OpLike | Iterable[OpLike]" = (), *more: OpLike, verbose: bool = False, **options: Unpack[FuzzOptions]
) -> Result:
    """Replays the ops' corpus, searches, and returns the findings.

    An op is a top-level `kf.op` of a file, or whatever `--op` takes. The options are the command line's. What is not
    given comes from `[tool.kernelfuzz]`. With `verbose`, the run is printed as it goes.

    Raises:
        RunError: For a mistake in the request or a declaration, or if an op could not be checked.
    """
    return run(lambda: plan_fuzz(_settings("kf.fuzz", [*_listed(ops), *more], options)), verbose=verbose)


def replay(
    *paths: PathLike, ops: "OpLike | Iterable[OpLike]" = (), verbose: bool = False, **options: Unpack[ReplayOptions]
) -> Result:
    """Runs saved files again, or the whole corpus. The findings are those that still fail. Raises as `fuzz` does."""
    named = _listed(ops)

    def plan() -> Plan:
        if non_paths := [path for path in paths if not isinstance(path, str | os.PathLike)]:
            raise RunError(f"kf.replay takes paths, and got a {type(non_paths[0]).__name__}. Name ops with ops=.")
        return plan_replay(_settings("kf.replay", named, options), list(map(Path, paths)), ops_select=bool(named))

    return run(plan, verbose=verbose)


def run(make_plan: Callable[[], Plan], *, verbose: bool = False) -> Result:
    if is_worker():
        raise RunError(
            "a worker imports this file for its ops, and the file starts a run. "
            'Put that call in a function, or under if __name__ == "__main__":'
        )
    try:
        plan = make_plan()
        summary = Summary(plan.replay_options)
        with Terminal(summary) if verbose else contextlib.nullcontext() as terminal:
            plan.run(summary, Flag(), terminal or (lambda event: None))
    except KernelfuzzError as error:
        raise RunError(str(error), error.exit_status) from None
    result = result_of(summary)
    if result.exit_status not in (CLEAN, FINDINGS):
        reasons = [f"{op.op.id.name}: {reason}" for op in summary.ops.values() for _, reason in list(op.reasons)[:3]]
        messages = [error.message for error in summary.errors] or [*summary.gaps(), *reasons]
        raise RunError("\n".join(messages), result.exit_status, result)
    return result


def with_callers_path(settings: Settings) -> Settings:
    """Adds this process's `sys.path` to the search path, so that workers can import whatever it can."""
    return replace(settings, search_path=(*(str(Path(entry).absolute()) for entry in sys.path), *settings.search_path))


def _listed(ops: Any) -> list[Any]:
    return list(ops) if isinstance(ops, Iterable) and not isinstance(ops, str) else [ops]


def _settings(caller: str, ops: Sequence[object], options: Mapping[str, object]) -> Settings:
    given = parse({**options, "ops": [spec_of(op) for op in ops] or None}, f"{caller}: ")
    return with_callers_path(configured().overridden(given))
