"""The settings and the results of the checks inside kernels, for one call of the op."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelfuzz.model.result.access import AccessSite, OutOfBounds, Race, Verb
from kernelfuzz.model.result.coverage import Coverage
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.pitfall import Pitfall
from kernelfuzz.model.result.verdict import Check
from kernelfuzz.sanitizer.allowed_memory import AllowedMemory
from kernelfuzz.sanitizer.shadow import Shadow
from kernelfuzz.util.stack_frames import Place, access_at, is_users


class Stopped(BaseException):
    """Ends the op at an out-of-bounds access. A BaseException, so that the op's `except Exception` lets it pass."""


@dataclass
class CallReport:
    allowed_memory: AllowedMemory
    #: An out-of-bounds access of one of these kinds is diverted, and the op goes on.
    skip: frozenset[Kind]
    #: On the CPU: a launch's programs run last to first, unless they may wait for each other.
    backwards: bool = False
    #: On the CPU: the pitfall to run as its source reads, and those that kernels came to, each with its line.
    avoided: Pitfall | None = None
    pitfalls: dict[Pitfall, str | None] = field(default_factory=dict)
    #: On the CPU, if the call is widened.
    shadow: Shadow | None = None
    #: On the CPU: a large case's grid is sampled if it would take too long or, with `always_samples`, any time at all.
    is_large: bool = False
    always_samples: bool = False
    #: How many were, not counting one that was stopped.
    sampled_grids: int = 0
    #: The first out-of-bounds access of each kind.
    oob_accesses: dict[Kind, OutOfBounds] = field(default_factory=dict)
    races: list[Race] = field(default_factory=list)
    #: The storages that kernels may have written to, by address.
    written: set[int] = field(default_factory=set)
    checks: set[Check] = field(default_factory=set)
    #: Why a kernel ran without a check.
    caveat: str = ""
    #: On the CPU, the coverage of the call's launches.
    launch_coverage: set[Coverage] = field(default_factory=set)
    #: On a GPU: the call's out-of-bounds accesses are unknown, since a call that was queued before it made one.
    is_void: bool = False

    def unchecked(self, kernel: str, reason: str) -> None:
        self.caveat = self.caveat or f"the accesses of {kernel} were not all checked: {reason}"


FOREIGN_MEMORY = "it is given memory that belongs to no torch tensor"


def access_site(kernel: str, program: Sequence[int], verb: Verb, stack: Sequence[Place]) -> AccessSite:
    """Describes an access at the innermost line of `stack` that is the user's."""
    place = next((place for place in stack if is_users(place[0])), stack[0] if stack else None)
    site, text = access_at(place) if place else (None, "")
    return AccessSite(kernel, tuple(map(int, program)), verb, site, text)
