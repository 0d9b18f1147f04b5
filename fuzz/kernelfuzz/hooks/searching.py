"""Two repairs to Hypothesis's engine, for a searcher. Where a version has no such part, there is nothing to repair."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hypothesis.internal.conjecture import providers
from hypothesis.internal.conjecture.choice import choices_key
from hypothesis.internal.conjecture.engine import ConjectureRunner

_OURS = f"{Path(__file__).parents[1]}/"


@functools.cache
def repair_hypothesis() -> None:
    for owner, name, wrap in (
        (ConjectureRunner, "_known_result", _remembering),
        (providers, "is_local_module_file", _not_ours),
    ):
        if hasattr(owner, name):
            setattr(owner, name, wrap(getattr(owner, name)))


def _remembering(known_result: Callable[..., Any]) -> Callable[..., Any]:
    """The shrinker proposes each candidate some twenty times, and 6.178 walks its tree of choices anew for each."""

    @functools.wraps(known_result)
    def remembered(runner: ConjectureRunner, choices: Sequence[Any], **options: Any) -> Any:
        results = vars(runner).setdefault("kernelfuzz_results", {})
        key = choices_key(choices), *options.items()
        if results.get(key) is None:
            results[key] = known_result(runner, choices, **options)
        return results[key]

    return remembered


def _not_ours(is_local: Callable[[str], bool]) -> Callable[[str], bool]:
    """Hypothesis favours the constants in modules that are not installed. A seed must draw alike from a checkout."""
    return functools.wraps(is_local)(lambda path: not path.startswith(_OURS) and is_local(path))
