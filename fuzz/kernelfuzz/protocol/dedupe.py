"""Decides whether two failures are one bug. Nothing short of a fix can prove that, so this goes by their triggers."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto

from kernelfuzz.model.result.finding import Finding
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import WRONG_NUMBERS, Failure, Signature
from kernelfuzz.model.trigger.features import SIZE, Aspect, Features, implied_by
from kernelfuzz.model.trigger.trigger import Need, Trigger

#: A wrong address shows as any of these, depending on what lies there. The earlier says more about the cause.
_WRONG_ADDRESS_KINDS = (
    *(Kind.OUT_OF_BOUNDS_WRITE, Kind.OUT_OF_BOUNDS_READ, Kind.RACE, Kind.UNWRITTEN_OUTPUT),
    *(*WRONG_NUMBERS, Kind.CRASH),
)
_FAMILIES = (_WRONG_ADDRESS_KINDS, (Kind.COMPILE_ERROR, Kind.EXCEPTION))


class Likeness(Enum):
    """How alike two failures look."""

    SIGNATURE = auto()
    #: Their kinds are the same, or related.
    KIND = auto()
    NONE = auto()


@dataclass(frozen=True)
class FailurePattern:
    """The failures that a finding accounts for."""

    signatures: frozenset[Signature]
    triggers: tuple[Trigger, ...]
    #: Whether it matches every failure with those signatures, whatever the input.
    matches_all: bool

    def covers(self, signature: Signature, features: Features) -> bool:
        return signature in self.signatures and (self.matches_all or any(t.is_met(features) for t in self.triggers))


def are_related(first: Kind, second: Kind) -> bool:
    """Whether one bug can show as either kind."""
    return first is second or any(first in family and second in family for family in _FAMILIES)


def fails_as_marked(finding: Finding, today: Failure) -> bool:
    """Whether the `known` mark still applies, which is only to a kind of failure that the finding has shown before."""
    return any(failure.kind is today.kind for failure in (finding.failure, *finding.symptoms))


def says_more(kind: Kind, than: Kind) -> bool:
    """Whether `kind` points to the cause better than `than` does. An out-of-bounds read and write are equally good."""
    return (
        kind in _WRONG_ADDRESS_KINDS[:3]
        and than in _WRONG_ADDRESS_KINDS[_WRONG_ADDRESS_KINDS.index(kind) + 1 :]
        and than not in _WRONG_ADDRESS_KINDS[:2]
    )


def has_source_line(signature: Signature) -> bool:
    """Whether the signature locates the bug. That of an unwritten output only says where the output was allocated."""
    kind, group = signature
    return bool(group) and kind is not Kind.UNWRITTEN_OUTPUT


def causes(trigger: Trigger) -> set[Aspect]:
    """What the trigger blames. Each named size counts apart, and one without a name stands for any."""
    return {subject for need in trigger.needs if need.is_cause for subject in _subjects(need)}


def _subjects(need: Need) -> set[Aspect]:
    if SIZE not in need.aspects or "." in (words := str(need).removesuffix(" is not a power of two")):
        return need.aspects
    return {Aspect("size", name) for name in re.findall(r"\b[A-Z_a-z]\w*", words)}


def _share_a_cause(first: Trigger, second: Trigger) -> bool:
    ours, theirs = causes(first), causes(second)
    are_sizes = all(any(each.category == "size" for each in side) for side in (ours, theirs))
    return bool(ours & theirs) or (are_sizes and SIZE in ours | theirs)


def _repeats(trigger: Trigger, other: Trigger) -> bool:
    """Whether the trigger has each of the other's causes: word for word, or for strides, those of the same tensor."""
    return all(
        str(need) in map(str, trigger.needs) or (need.aspect.category == "strides" and need.aspect in causes(trigger))
        for need in other.needs
        if need.is_cause
    )


def is_near(trigger: Trigger, features: Features, blamed: Set[Aspect] = frozenset()) -> bool:
    """Whether a case meets the trigger, but for circumstances.

    A kernel goes wrong in many ways once it misreads a tensor's strides or an argument's type, and at any place of a
    list. So there it is enough that the tensor or the argument is `blamed` too.
    """

    def is_loose(need: Need) -> bool:
        return need.aspect.category in ("strides", "type") or any(form.feature.endswith("]") for form in need.forms[:1])

    return all(
        need.is_circumstance or need.is_met(features) or (need.aspect in blamed and is_loose(need))
        for need in trigger.needs
    )


def are_same_bug(old: Trigger, old_case: Features, new: Trigger, new_case: Features, likeness: Likeness) -> bool:
    """Whether two triggers, each with its own case, describe one bug.

    A trigger is inferred so that it takes in the related failures around it, unless passes lie between. So two
    symptoms of one bug have nearly the same trigger, and each one's case meets the other's. A failure with the same
    signature was only looked into because it breaks the old trigger, so there one direction is enough.
    """
    is_guess = likeness is Likeness.SIGNATURE and old.is_tentative
    if is_guess and new.is_met(old_case):
        return True
    if causes(old) and causes(new):
        if likeness is Likeness.NONE:  # That both blame one tensor's strides is too little to join such kinds.
            return _share_a_cause(old, new) and is_near(old, new_case) and is_near(new, old_case)
        near = is_near(old, new_case, causes(new)), is_near(new, old_case, causes(old))
        if likeness is Likeness.SIGNATURE:  # A relation that no condition puts comes out as one piece after another.
            return _share_a_cause(old, new) and (any(near) or (len(causes(old)) > 1 and causes(old) == causes(new)))
        # One symptom may take more than the other, as a wrong value takes values that differ.
        is_within = (near[0] and _repeats(new, old)) or (near[1] and _repeats(old, new))
        return _share_a_cause(old, new) and (all(near) or is_within)
    if likeness is Likeness.SIGNATURE:
        return old.is_met(new_case) or (new.is_met(old_case) and old.is_partial >= new.is_partial)
    if any(causes(one) and not (other.is_tentative or other.is_partial) for one, other in ((old, new), (new, old))):
        return False  # The other has failed without that cause.
    return likeness is Likeness.KIND and old.is_met(new_case) and new.is_met(old_case)


def wrap_alike(first: Failure, second: Failure) -> bool:
    """Whether offsets overflow in one file. A 32-bit index wraps wherever it is used, each time on other inputs."""
    files = {failure.site.rpartition(":")[0] if failure.site else None for failure in (first, second)}
    return first.kind is second.kind is Kind.OFFSET_OVERFLOW and len(files) == 1 and None not in files


def is_narrower(trigger: Trigger, other: Trigger) -> bool:
    """Whether its conditions imply all the other's."""
    implied = {words for need in trigger.needs for words in implied_by(str(need), need.aspect.name)}
    return {*map(str, other.needs)} <= implied


def without_narrower(triggers: Sequence[Trigger]) -> tuple[Trigger, ...]:
    """Drops each trigger that is narrower than another, which takes its place."""
    kept: list[Trigger] = []
    for trigger in triggers:
        if not any(is_narrower(trigger, other) for other in kept):
            kept = [*dict.fromkeys(trigger if is_narrower(other, trigger) else other for other in kept)]
            kept += [] if trigger in kept else [trigger]
    return tuple(kept)
