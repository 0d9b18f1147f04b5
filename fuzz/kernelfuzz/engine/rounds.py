"""One round of Hypothesis, through its public API only. Lives in a searcher.

Short seeded rounds keep memory flat and let a run go on after a finding: a round raises for one new
signature only, so that is all that Hypothesis shrinks.
"""

import time
from collections.abc import Callable

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.errors import Flaky, Unsatisfiable

from kernelfuzz.declaration.cases import cases
from kernelfuzz.declaration.loading import mistake
from kernelfuzz.declaration.op import Op
from kernelfuzz.engine.jobs import Search
from kernelfuzz.engine.shrinking import Shrinker
from kernelfuzz.model.case import Case
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError
from kernelfuzz.model.verdict import Kind

_EXAMPLES = 300
#: Hypothesis spends the first tenth of a round on nearly minimal examples. Once per op is enough.
_WARM_UP = _EXAMPLES // 10

#: Spelt out in full, since a profile loaded by the user's module or by `CI=true` would fill any gap.
_SETTINGS = hypothesis.settings(
    max_examples=_EXAMPLES,
    phases=(Phase.generate, Phase.shrink),
    database=None,
    deadline=None,
    derandomize=False,
    report_multiple_bugs=False,
    print_blob=False,
    verbosity=Verbosity.quiet,
    suppress_health_check=list(HealthCheck),
    backend="hypothesis",
)

#: Runs a case, and returns a Shrinker if it is one to shrink. It may raise Over.
Examine = Callable[[Case], Shrinker | None]


class _StillFails(Exception):
    pass


class Over(BaseException):
    """Ends a round at once, where an Exception would be shrunk."""

    def __init__(self, error: KernelfuzzError | None = None) -> None:
        self.error = error


class _Round:
    def __init__(self, job: Search, examine: Examine, warm_up: int) -> None:
        self.examined: set[bytes] = set()
        self.shrinker: Shrinker | None = None
        self._job, self._examine, self._warm_up = job, examine, warm_up

    def fails(self, case: Case) -> bool:
        if self.shrinker:
            return self.shrinker.still_fails(case)
        self._warm_up -= 1
        if self._warm_up >= 0 or (digest := case.digest()) in self.examined:
            return False
        self.examined.add(digest)
        self.shrinker = self._examine(case)
        if not self.shrinker and (len(self.examined) >= self._job.cases or time.monotonic() >= self._job.until):
            raise Over
        return self.shrinker is not None


def run_round(op: Op, skip: frozenset[Kind], job: Search, examine: Examine) -> None:
    for warm_up in (0,) if job.first else (_WARM_UP, 0):
        state = _Round(job, examine, warm_up)
        _drive(op, skip, job.seed, state)
        if state.examined:  # Else the op has so few cases that the warm-up took them all.
            return


def _drive(op: Op, skip: frozenset[Kind], seed: int, state: _Round) -> None:
    @hypothesis.seed(seed)
    @_SETTINGS
    @hypothesis.given(cases(op, skip))
    def test(case: Case) -> None:
        try:
            fails = state.fails(case)
        except KernelfuzzError as error:
            raise Over(error) from None
        if fails:
            raise _StillFails

    try:
        test()
    except Over as over:
        if over.error:
            raise over.error from None
    except _StillFails:
        pass
    except Unsatisfiable:
        raise CannotCheck(
            "its strategies rejected every case. Build valid inputs in place of filtering, or widen the sizes."
        ) from None
    except Exception as error:
        # With verdicts memoised, only a strategy with randomness of its own is flaky. Its finding stands.
        if not (state.shrinker and isinstance(error, Flaky)):
            raise mistake("drawing a case failed", error) from None
