"""Ranks a run's findings by the harm that they do, and groups those of several ops that share a cause."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from kernelfuzz.model.events import FindingSettled
from kernelfuzz.model.result.finding import Finding
from kernelfuzz.model.result.kind import Harm, Kind
from kernelfuzz.model.result.verdict import WRONG_NUMBERS
from kernelfuzz.model.trigger.features import SIZE
from kernelfuzz.model.trigger.trigger import Need


@dataclass(frozen=True)
class Cause:
    #: What its findings have in common.
    words: str
    findings: tuple[FindingSettled, ...]

    @property
    def harm(self) -> Harm:
        return min(each.finding.failure.kind.harm for each in self.findings)

    @property
    def ops(self) -> list[str]:
        return [*dict.fromkeys(each.finding.op.name for each in self.findings)]


def causes_of(findings: Iterable[FindingSettled]) -> list[Cause]:
    """The most harmful first, and among those the ones that most ops have.

    Findings share a cause if they fail alike on one line. Of the others, those do that have one diagnosis, or whose
    triggers say the same of their inputs. That is one mistake made in many places, and each needs its own fix.
    """
    left, causes = sorted(findings, key=lambda each: not each.finding.triggers), list[Cause]()
    for key_of in (_line, _diagnosis, _condition):
        groups = defaultdict[Hashable, list[FindingSettled]](list)
        for settled in left:
            groups[key_of(settled.finding)].append(settled)
        shared = {key: group for key, group in groups.items() if key and len({each.finding.op for each in group}) > 1}
        causes += (
            Cause(_words(group[0].finding, key_of is not _condition, group), tuple(group)) for group in shared.values()
        )
        left = [settled for settled in left if key_of(settled.finding) not in shared]
    causes += (Cause(_words(settled.finding, True, [settled]), (settled,)) for settled in left)
    return sorted(causes, key=lambda cause: (cause.harm, -len(cause.ops), not cause.findings[0].finding.triggers))


def _line(finding: Finding) -> Hashable:
    """The site of a crash is only that of the last launch."""
    failure = finding.failure
    return (failure.kind, failure.site) if failure.site and failure.kind is not Kind.CRASH else None


def _diagnosis(finding: Finding) -> Hashable:
    """A title that says more than that the values differ, such as that no result requires grad."""
    failure = finding.failure
    is_telling = failure.kind in WRONG_NUMBERS and "differs from" not in failure.title
    return failure.title.partition(", with ")[0].partition(" ")[2] if is_telling else None


def _condition(finding: Finding) -> Hashable:
    if not finding.triggers or finding.triggers[0].is_partial:
        return None
    needs = frozenset(_general(finding))
    return (finding.failure.kind.harm is Harm.LOUD or _kinship(finding.failure.kind), needs) if needs else None


def _kinship(kind: Kind) -> Kind:
    """A misread stride gives any of these, depending on what lies at the wrong address."""
    return Kind.WRONG_VALUE if kind in (Kind.OUT_OF_BOUNDS_READ, Kind.OUT_OF_BOUNDS_WRITE) else kind


def _general(finding: Finding) -> Iterator[str]:
    """The conditions to blame, in words that fit any op."""
    needs: tuple[Need, ...] = finding.triggers[0].needs
    if any(need.aspect.category == "strides" for need in needs):
        yield "a tensor is not contiguous" if finding.failure.kind is not Kind.OFFSET_OVERFLOW else "a tensor is far"
        return
    labels = "|".join(map(re.escape, finding.case.tensors())) or "$^"
    for need in (need for need in needs if need.is_cause or need.aspect.category == "dtype"):
        words = re.sub(rf"(?<![\w.])({labels})(?![\w\[])", "x", str(need))
        is_empty = SIZE in need.aspects and re.fullmatch(r"x\.(numel\(\)|size\(-?\d\)) == 0", words)
        yield "a tensor is empty" if is_empty else words


def _words(first: Finding, names_line: bool, group: list[FindingSettled]) -> str:
    failure = first.failure
    if not names_line:
        kinds = ", ".join(sorted({each.finding.failure.kind for each in group}))
        return f"{kinds} when {' and '.join(dict.fromkeys(_general(first)))}"
    place = f" at {failure.site}" if failure.site else ""
    return f"{failure.kind}{place}: {failure.title}"
