"""Has each draft tried in a process of its own, since a trial runs the user's code on inputs that it may not take."""

import contextlib
import io
import multiprocessing
import signal
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from kernelfuzz.model.errors import Unmodelled, describe
from kernelfuzz.record.declare.draft import Draft
from kernelfuzz.record.declare.learn_effects import effects, learn_layouts
from kernelfuzz.record.declare.learn_sizes import size_learner
from kernelfuzz.record.declare.own_checks import turn_on_checks
from kernelfuzz.record.declare.references import reference_for
from kernelfuzz.record.declare.trial import Trials, prepare_process
from kernelfuzz.util.cgroups import usable_cores
from kernelfuzz.util.child_call import ChildDied, call_in_child
from kernelfuzz.util.limits import limited_memory

#: What each of the two parts of a draft's trials may take.
_SECONDS, _BYTES = 120, 8 << 30


def finished(drafts: Sequence[Draft], out: Path, target: str, *, ran_on_gpu: bool) -> list[Draft | str]:
    """For each draft, itself with all that trials show, or else why it cannot be declared."""
    count = max(min(usable_cores(), len(drafts)), 1)
    with ProcessPoolExecutor(count, multiprocessing.get_context("fork")) as pool:
        return [*pool.map(partial(_finished, out=out, target=target, ran_on_gpu=ran_on_gpu), drafts)]


def _finished(draft: Draft, *, out: Path, target: str, ran_on_gpu: bool) -> Draft | str:
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            trials = Trials(draft, out, prepare_process(target))
        except (Exception, SystemExit, Unmodelled) as error:
            return _untried(draft, f"importing it failed with {describe(error)}", is_trusted=ran_on_gpu)
        try:
            return call_in_child(partial(_learnt, trials, ran_on_gpu))
        except ChildDied:
            return _untried(draft, "its trials crashed or took too long", is_trusted=True)


def _untried(draft: Draft, why: str, *, is_trusted: bool) -> Draft | str:
    draft.freeze(why)
    return draft if is_trusted else why


def _learnt(trials: Trials, ran_on_gpu: bool) -> Draft | str:
    signal.alarm(_SECONDS)
    draft = trials.draft
    with limited_memory(_BYTES):
        if isinstance(learner := size_learner(trials), BaseException):
            is_trusted = isinstance(learner, Unmodelled | MemoryError) or (
                ran_on_gpu and not isinstance(learner, TypeError)
            )
            return _untried(draft, f"a trial on the CPU failed with {describe(learner)}", is_trusted=is_trusted)
        learner.call = turn_on_checks(trials, learner.base, learner.call)
        learner.learn()
        learn_layouts(trials, learner.base, learner.call)
        signal.alarm(0)

        def interpreted() -> tuple[set[str], bool, str | None]:
            signal.alarm(_SECONDS)
            return *effects(trials, learner.base), reference_for(trials, learner.base)

        with contextlib.suppress(ChildDied):
            written, draft.returns_more, draft.reference = call_in_child(interpreted)
            draft.mutates |= written
    return draft
