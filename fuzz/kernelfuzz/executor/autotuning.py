"""Runs some cases as a later call of the op, and finds out when an autotuner is the cause of a failure."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import CaseStats, Judgement
from kernelfuzz.model.case.case import Autotuning, Case, Config
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure, Status, Verdict, failed, unless_skipped
from kernelfuzz.patches.triton.autotune import Remedy, TunerLog
from kernelfuzz.protocol.executor_messages import CaseOptions

#: The share of cases that also run as a later call, among those for which an earlier one could have cached a config
#: that pruning now drops. Each costs two calls, and often a compile.
_LATER_SHARE = 0.5
#: The most keys of an op, and cases of a key, that are kept as earlier calls. More would meet more pairs of cases with
#: one key, and hold more inputs in memory.
_MAX_KEYS, _MAX_PER_KEY = 256, 2

Judge = Callable[[Case], Judgement]


@cache
def _earlier_calls(op: Op) -> dict[tuple[str, str], list[tuple[list[Config], Case]]]:
    """By kernel and key: cases that have passed in this executor, each with the configs that pruning left for it."""
    return {}


def with_autotuners(
    judge: Judge, stats: CaseStats, op: Op, case: Case, options: CaseOptions, can_continue: Callable[[], bool]
) -> Judgement:
    if Kind.AUTOTUNING in options.skip:
        case = replace(case, autotuning=Autotuning(), picks_autotuning=False)
    if case.is_large:  # The small cases make trial launches and earlier calls, and cost far less.
        case = replace(case, picks_autotuning=False)
    verdict = yield from judge(case)
    if (first := stats.first_launches) and verdict.status is Status.PASSED:
        # If the same case launches less the second time, the op has warmed its tuner up.
        verdict = yield from judge(case)
        stats.tuners.warmed.update(key for key, count in first.items() if stats.tuners.launches[key] < count)
    if verdict.status is Status.PASSED and case.picks_autotuning and stats.tuners.survivors:
        ran, log = _as_it_ran(case, stats), stats.tuners
        # A sibling comes with its configs, and is not to compile another.
        later = None if case.configs else _as_later_call(op, ran, log, random.Random(f"later {options.seed}"))
        _remember(op, ran, log)
        if later:
            if (again := (yield from judge(later))).failure:
                case, verdict = later, again
            else:
                stats.tuners, stats.earlier = log, None
    if verdict.failure and (stats.tuners.trials or stats.tuners.unkeyed) and can_continue():
        return (yield from _explained(judge, stats, _as_it_ran(case, stats), verdict.failure, options))
    return verdict


def _as_it_ran(case: Case, stats: CaseStats) -> Case:
    return replace(
        case, configs=stats.tuners.configs, autotuning=stats.autotuning, picks_autotuning=False, upstream=stats.upstream
    )


def _remember(op: Op, case: Case, log: TunerLog) -> None:
    known = _earlier_calls(op)
    for key, survivors in log.survivors.items():
        calls = [(survivors, replace(case, autotuning=Autotuning())), *known.pop(key, ())]
        calls.sort(key=lambda call: call[1].input_elements, reverse=True)
        smallest = {frozenset(map(repr, call[0])): call for call in calls}
        known[key] = [*reversed(smallest.values())][:_MAX_PER_KEY]
    for key in [*known][:-_MAX_KEYS]:
        del known[key]


def _as_later_call(op: Op, case: Case, log: TunerLog, chance: random.Random) -> Case | None:
    """The case after an earlier one with the same key, for which a config won that pruning drops for this one."""
    stale = [
        ({kernel: config}, earlier)
        for (kernel, key), survivors in log.survivors.items()
        for configs, earlier in _earlier_calls(op).get((kernel, key), ())
        for config in configs
        if config not in survivors
    ]
    if not stale or chance.random() >= _LATER_SHARE:
        return None
    winner, earlier = chance.choice(stale)
    return replace(case, autotuning=Autotuning(earlier=replace(earlier, configs=earlier.configs | winner)))


def _explained(judge: Judge, stats: CaseStats, case: Case, failure: Failure, options: CaseOptions) -> Judgement:
    """The verdict on a case that failed after trial launches, or with a config that pruning would have dropped."""
    log = stats.tuners

    def under(remedy: Remedy) -> Judgement:
        stats.remedy = remedy
        verdict = yield from judge(case)
        stats.remedy = Remedy()
        return verdict

    def verdict_on(cause: Failure) -> Verdict:
        stats.tuners, stats.earlier = log, case.autotuning.earlier
        return unless_skipped(cause, options.skip)

    if log.trials:
        for plain in _without_trials(case):
            if (verdict := (yield from judge(plain))).failure:
                if not stats.tuners.unkeyed:
                    return verdict
                return (yield from _explained(judge, stats, plain, verdict.failure, options))
        if log.warmed & log.launches.keys():  # Another case of the batch has shown that since.
            return (yield from judge(next(_without_trials(case))))
        yield from under(Remedy(restores=True))
        changed = stats.tuners.changed
        for argument, was_zero in changed.items():
            if argument == [*changed][-1] or (yield from under(Remedy(restores=True, spared=argument))).failure:
                fix = "reset_to_zero" if was_zero else "restore_value"
                title = f"the autotuner's trial launches of {argument.kernel} change {argument.name}, which needs {fix}"
                advice = (
                    f"a first call launches each config on the same arguments. List it in {fix}=[{argument.name!r}], "
                    "or if the autotuner has a pre_hook, which replaces that, undo the change there"
                )
                return verdict_on(_refiled(failure, title, advice, argument.site, f"trials {argument}"))
        title = f"it fails only after the autotuner's trial launches of {', '.join(log.trials)}"
        advice = "a first call launches each config on the same arguments; see reset_to_zero, restore_value and hooks"
        return verdict_on(_refiled(failure, title, advice, None, "trials"))
    if (yield from under(Remedy(prunes_again=True))).status is not Status.PASSED:
        stats.tuners = log
        return failed(failure)
    argument = log.unkeyed[0]
    title = f"the autotune key of {argument.kernel} omits {argument.name}, which its pruning reads"
    advice = "a config that was cached for an earlier launch is not pruned again; add the numbers that it reads to key="
    return verdict_on(_refiled(failure, title, advice, argument.site, f"key {argument.kernel}"))


def _without_trials(case: Case) -> Iterator[Case]:
    """The case with its own configs, and with each that it tried, since one of them may be wrong by itself."""
    plain = replace(case, autotuning=replace(case.autotuning, trials={}))
    yield plain
    for kernel, trials in case.autotuning.trials.items():
        yield from (replace(plain, configs=case.configs | {kernel: c}) for c in trials if c != case.configs[kernel])


def _refiled(symptom: Failure, title: str, advice: str, site: str | None, group: str) -> Failure:
    details = (advice, f"as it is: {symptom.title}", *symptom.details)
    return Failure(Kind.AUTOTUNING, title, details, site, group, excess=symptom.excess, wrong=symptom.wrong)
