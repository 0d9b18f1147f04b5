"""Rounds of Hypothesis. Lives in a searcher.

Short seeded rounds keep memory flat and let a run go on after a finding: a round raises for one new
signature only, so that is all that Hypothesis shrinks.
"""

import contextlib
import itertools
import random
import time
from collections.abc import Callable

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from hypothesis.errors import Flaky, Unsatisfiable

from kernelfuzz.declaration.cases import cases
from kernelfuzz.declaration.mistakes import mistake
from kernelfuzz.declaration.op import Op
from kernelfuzz.engine.jobs import Search
from kernelfuzz.engine.neighbours import Neighbours
from kernelfuzz.engine.shrinking import Shrinker
from kernelfuzz.inputs.drawn import DrawnCase
from kernelfuzz.model.case import Case
from kernelfuzz.model.errors import CannotCheck, KernelfuzzError
from kernelfuzz.model.verdict import Kind

#: Examples per Hypothesis test, in turn. From its tenth example on, Hypothesis follows each with six
#: near copies, so tests of nine draw three times the shapes. A longer one now and then keeps what
#: the copies are good for: two arguments that are alike.
_BATCHES = (*[9] * 8, 30)
#: A second look ends after this many cases, or once they have run for long, as on a GPU that compiles each.
_LOOK_CASES = 150
#: Or after this many draws, since a filter may reject nearly every small case.
_LOOK_DRAWS = 600
#: The more there is to gain, the longer: this much for each bit of the element count past the first, up to five.
_LOOK_SECONDS = 3.0

#: Spelt out in full, since a profile loaded by the user's module or by `CI=true` would fill any gap.
SETTINGS = hypothesis.settings(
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

#: Runs a case that is new to the round, and returns a Shrinker if it is one to shrink. It may raise Over.
Examine = Callable[[Case], Shrinker | None]


class _StillFails(Exception):
    pass


class Over(BaseException):
    """Ends a round at once, where an Exception would be shrunk."""

    def __init__(self, error: KernelfuzzError | None = None) -> None:
        self.error = error


def run_round(op: Op, skip: frozenset[Kind], job: Search, examine: Examine) -> None:
    def within_limits(case: Case) -> Shrinker | None:
        shrinker = examine(case)
        if not shrinker and (len(state.examined) >= job.cases or time.monotonic() >= job.until):
            raise Over
        return shrinker

    state = _Round(op, cases(op, skip), within_limits)
    state.run(job.seed)
    if not state.examined:
        raise CannotCheck(
            "its strategies rejected every case. Build valid inputs in place of filtering, or widen the sizes."
        )


def look_for_smaller(op: Op, skip: frozenset[Kind], seed: int, shrinker: Shrinker) -> None:
    """Searches anew among smaller cases, and shrinks what it finds, for as long as it finds any.

    Hypothesis only ever lowers choices, by bisection. It stays at 9 for "any odd size", and never
    trades a long axis for a twist of the layout.
    """
    # The finding at hand stands, whatever a strategy makes of small sizes.
    with contextlib.suppress(KernelfuzzError):
        for attempt in itertools.count(1):
            while _lower_a_size(op, skip, shrinker):
                pass
            if not _look(op, skip, seed + attempt, shrinker):
                return


def _lower_a_size(op: Op, skip: frozenset[Kind], shrinker: Shrinker) -> bool:
    """Tries each named size at its usual values, the smallest first, with all else as it is."""
    if not isinstance(shrinker.best, DrawnCase):
        return False
    neighbours = Neighbours(op, skip, shrinker.best)
    drawn = (neighbours.resized({name: size}) for name in neighbours.sizes for size in neighbours.smaller_sizes(name))
    return any(map(shrinker.fails_and_is_smaller, filter(None, drawn)))


def _look(op: Op, skip: frozenset[Kind], seed: int, shrinker: Shrinker) -> bool:
    shapes = [tensor.shape for tensor in shrinker.best.tensors().values()]
    axis = max([1, *itertools.chain(*shapes)])
    if axis == 1 and all(len(shape) < 2 for shape in shapes):
        return False
    seconds = _LOOK_SECONDS * min(max(shrinker.best.input_elements.bit_length() - 1, 1), 5)

    def examine(case: Case) -> Shrinker | None:
        nonlocal seconds
        start = time.monotonic()
        if shrinker.fails_and_is_smaller(case):
            return shrinker
        seconds -= time.monotonic() - start
        if len(state.examined) >= _LOOK_CASES or seconds <= 0:
            raise Over
        return None

    @st.composite
    def counted(draw: st.DrawFn) -> Case:
        if next(draws) >= _LOOK_DRAWS and not state.shrinker:
            raise Over
        return draw(cases(op, skip, longest))

    longest = sorted(min(limit, axis) for limit in (2, 2, 4, 8, axis // 2 + 1, *[max(axis - 1, 1)] * 2, axis))
    state, draws = _Round(op, counted(), examine), itertools.count()
    state.run(seed)
    return state.shrinker is not None


class _Round:
    def __init__(self, op: Op, strategy: st.SearchStrategy[Case], examine: Examine) -> None:
        self.examined: set[bytes] = set()
        self.shrinker: Shrinker | None = None
        self._op, self._strategy, self._examine = op, strategy, examine

    def run(self, seed: int) -> None:
        """Until a failure is shrunk, `examine` calls it off, or a whole batch holds nothing new."""
        seeds = random.Random(seed)
        try:
            for examples in itertools.cycle(_BATCHES):
                before = len(self.examined)
                self._batch(seeds.getrandbits(64), examples)
                if self.shrinker or len(self.examined) == before:
                    return
        except Over as over:
            if over.error:
                raise over.error from None

    def _fails(self, case: Case) -> bool:
        if self.shrinker:
            return self.shrinker.still_fails(case)
        if (digest := case.digest()) not in self.examined:
            self.examined.add(digest)
            self.shrinker = self._examine(case)
        return self.shrinker is not None

    def _batch(self, seed: int, examples: int) -> None:
        @hypothesis.seed(seed)
        @hypothesis.settings(SETTINGS, max_examples=examples)
        @hypothesis.given(self._strategy)
        def test(case: Case) -> None:
            try:
                fails = self._fails(case)
            except KernelfuzzError as error:
                raise Over(error) from None
            if fails:
                raise _StillFails

        try:
            test()
        except (_StillFails, Unsatisfiable):
            pass
        except Exception as error:
            # With verdicts memoised, only a strategy with randomness of its own is flaky. Its finding stands.
            if not (self.shrinker and isinstance(error, Flaky)):
                raise mistake("drawing a case failed", error, self._op.site) from None
