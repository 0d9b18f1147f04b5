"""How large each of an op's sizes got, and why one did not reach the end of its declared range."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kernelfuzz.model.case.layout import Shape
from kernelfuzz.model.events import CaseJudged, LargeStepTaken
from kernelfuzz.model.result.verdict import Depth, Status

_NOT_TRIED = "the run ended before a case had it; give it more time or cases"
_NOT_DRAWN = "its strategies gave no case with it, or one with too many values of their own making"


@dataclass
class SizesReached:
    """All by name. A `*name` counts under its bare name, by its longest axis."""

    ends: dict[str, int] = field(default_factory=dict)
    #: The largest value in a case that passed or failed, and in one whose values were compared too.
    checked: dict[str, int] = field(default_factory=dict)
    compared: dict[str, int] = field(default_factory=dict)
    #: Why the latest case that had the declared end was not checked.
    reasons: dict[str, str] = field(default_factory=dict)
    #: The cases that passed without their values being compared.
    uncompared: int = 0

    def add(self, event: CaseJudged) -> None:
        verdict = event.verdict
        is_uncompared = verdict.status is Status.PASSED and verdict.depth is not Depth.COMPARED
        self.uncompared += is_uncompared and event.instead_of is None
        for name, length in _lengths(event.sizes or {}):
            if verdict.compared or verdict.failure or is_uncompared:
                self.checked[name] = max(self.checked.get(name, 0), length)
                self.compared[name] = max(self.compared.get(name, 0), 0 if is_uncompared else length)
            elif length == self.ends.get(name):
                self.reasons[name] = _why(event)

    def note(self, event: LargeStepTaken) -> None:
        for name, length in _lengths(event.undrawn):
            if length == self.ends.get(name):
                self.reasons.setdefault(name, _NOT_DRAWN)

    @property
    def unreached(self) -> dict[str, str]:
        """The reason for each name that fell short. One that no case has used is left out."""
        short = (
            name for name, end in self.ends.items() if self.checked.get(name, -1 if name in self.reasons else end) < end
        )
        return {name: self.reasons.get(name, _NOT_TRIED) for name in sorted(short)}

    @property
    def shortfalls(self) -> list[str]:
        return [f"{name} never reached {self.ends[name]:,}: {reason}" for name, reason in self.unreached.items()]

    def __str__(self) -> str:
        def words(name: str) -> str:
            most, compared = self.checked[name], self.compared[name]
            return f"{name} = {most:,}" + (f" (values compared up to {compared:,})" if compared < most else "")

        return ", ".join(map(words, sorted(self.checked)))


def _lengths(sizes: Mapping[str, int | Shape]) -> Iterator[tuple[str, int]]:
    for name, size in sizes.items():
        yield name.removeprefix("*"), size if isinstance(size, int) else max(size, default=0)


def _why(event: CaseJudged) -> str:
    verdict = event.verdict
    if verdict.status is Status.PASSED:
        return "the cases that had it had no value to compare"
    return f"the op refused it with {verdict.reason}" if verdict.status is Status.REFUSED else verdict.reason
