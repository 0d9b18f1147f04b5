"""The kinds of work among which a run's time is divided."""

from enum import StrEnum


class Phase(StrEnum):
    """The values are those of the JSON report."""

    #: Starting processes and CUDA contexts too.
    IMPORTING = "importing"
    #: Loading a binary from the cache too.
    COMPILING = "compiling"
    DRAWING = "drawing"
    #: Calling the op, checking what it left, and all that has no other phase.
    RUNNING = "running"
    #: Its probes too.
    REFERENCE = "reference"
    #: All that a new failure costs, whatever the kind of work.
    SHRINKING = "shrinking"


Seconds = dict[Phase, float]


def add_seconds(total: Seconds, more: Seconds) -> None:
    for phase, seconds in more.items():
        total[phase] = total.get(phase, 0) + seconds
