"""Finds the values in which a bug leaves no trace. A dropped term is not missed if it is zero."""

import heapq
from collections.abc import Sequence

from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.trigger.features import SIZE, Aspect
from kernelfuzz.model.trigger.trigger import Condition, Need, meets
from kernelfuzz.strategies.drawn import editable
from kernelfuzz.strategies.upstream import with_free_upstream
from kernelfuzz.worker.generate import edit_tensor
from kernelfuzz.worker.triage.conditions import BLANK
from kernelfuzz.worker.triage.observations import FAILURES, Observation, Observations, Outcome

#: Blank values are tried in this many failing cases, and in this many tensors of each.
_CASES, _TENSORS = 3, 6
#: How many passes a condition must explain: one that hides many bugs, and any other.
_BLANK_PASSES, _OTHER_PASSES = 2, 5
_MAX_HIDERS = 6


def try_blank_values(op: Op, runs: Observations, needs: Sequence[Need]) -> None:
    """Makes each tensor blank in the roomiest failing cases, and then less so for as long as they pass.

    Values that hide one symptom may not hide another, so a case with another is among them.
    """

    def roomiest(outcome: Outcome, count: int) -> list[Case]:
        cases = (each.case for each in runs.seen if each.outcome is outcome and meets(needs, each.features))
        distinct = {case.structure(): case for case in cases}
        return heapq.nlargest(count, distinct.values(), key=_room)

    failing = roomiest(Outcome.FAILS, _CASES) + roomiest(Outcome.FAILS_OTHERWISE, 1)
    cases = [with_free_upstream(case, op.upstream_layouts) for case in failing]
    for label in [*editable(cases[0])][:_TENSORS]:
        having = [(case, tensors[label]) for case in cases if label in (tensors := editable(case))]
        for step, blanks in enumerate(zip(*(edit_tensor.blank_values(tensor) for _, tensor in having), strict=False)):
            for (case, _), blank in zip(having, blanks, strict=True):
                ran, outcome = runs.run(case.with_tensor(label, blank))
                runs.record(ran, Outcome.HIDDEN if outcome is Outcome.PASSES else outcome)
                if outcome in FAILURES:
                    break
            if outcome in FAILURES and step < 2:
                break


def _room(case: Case) -> tuple[int, int]:
    """Three elements along an axis leave room for any pattern. Beyond that, a smaller case is quicker."""
    return sum(min(n, 3) for tensor in case.tensors().values() for n in tensor.shape), -case.input_elements


def hiders(seen: Sequence[Observation], needs: Sequence[Need]) -> tuple[Need, ...]:
    """Conditions that no failing case meets, and that explain why cases which meet the needs have passed."""
    inside = [each for each in seen if meets(needs, each.features)]
    left = {each for each in inside if each.outcome is Outcome.HIDDEN}
    failing = [each.features for each in inside if each.outcome in FAILURES]
    options = dict.fromkeys(need for each in inside if each in left for need in _facts_about(each))
    explains = {
        need: {each for each in left if need.is_met(each.features)}
        for need in options
        if not any(map(need.is_met, failing))
    }
    chosen: list[Need] = []
    for is_blank, least in ((True, _BLANK_PASSES), (False, _OTHER_PASSES)):
        these = [need for need in explains if _is_blank(need) == is_blank]
        while these and len(explains[best := max(these, key=lambda need: len(explains[need] & left))] & left) >= least:
            chosen.append(best)
            left -= explains[best]
    return tuple(sorted(chosen[:_MAX_HIDERS], key=str))


def _is_blank(need: Need) -> bool:
    form = need.forms[0]
    return need.aspect.category != "values" or bool(form.operands[0] and BLANK.search(form.feature))


def _facts_about(hidden: Observation) -> list[Need]:
    facts = []
    for label, tensor in hidden.case.tensors().items():
        if 0 in tensor.shape:
            facts.append(Need(SIZE, (Condition(f"{label}.numel()", "in", (0,)),)))
        for feature, value in hidden.features[values := Aspect("values", label)].items():
            facts += [Need(values, (Condition(feature, "is", (value,)),))] if isinstance(value, bool) else []
        if "broadcast" in tensor.layout.transforms():
            facts.append(Need(Aspect("strides", label), (Condition(f"{label} is broadcast", "is", (True,)),)))
    return facts
