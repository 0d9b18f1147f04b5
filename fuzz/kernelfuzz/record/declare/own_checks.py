"""Turns on the assertions that a function keeps behind a switch, so that what they rule out is not held against it."""

import re
from dataclasses import replace

from kernelfuzz.record.calls import Call
from kernelfuzz.record.declare.learn_effects import MAX_ROWS, option_rows
from kernelfuzz.record.declare.trial import Sizes, Trials

_SWITCH = re.compile(r"strict|(check|validate|verify)(_(arg|input|shape|size|stride)s)?")


def turn_on_checks(trials: Trials, at: Sizes, call: Call) -> Call:
    """Only if each recorded combination of options then makes the same launches. Returns `call` as it then is."""
    draft, calls = trials.draft, trials.draft.calls
    off = {name for name in call.arguments if all(each.arguments[name] is False for each in calls)}
    if not (switches := dict.fromkeys(filter(_SWITCH.fullmatch, off), True)):
        return call

    def switched(each: Call) -> Call:
        return replace(each, arguments=each.arguments | switches, defaulted=each.defaulted.difference(switches))

    def launches() -> list[object]:
        outcomes = (trials.run(at, each) for each in option_rows(draft)[:MAX_ROWS])
        return [(each.numbers, [launch.kernel for launch in each.launches], type(each.error)) for each in outcomes]

    before, draft.calls = launches(), [*map(switched, calls)]
    if launches() == before:
        return switched(call)
    draft.calls = calls
    return call
