"""Divides this process's time among phases."""

import contextlib
import time
from collections.abc import Iterator

from kernelfuzz.model.phase import Phase, Seconds


class Stopwatch:
    """Time counts for the innermost phase, except that shrinking keeps all that happens inside it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """For a process that was forked with its parent's count."""
        self.seconds: Seconds = dict.fromkeys(Phase, 0.0)
        self._taken = dict(self.seconds)
        self._phase: Phase | None = None
        self._since = 0.0

    @contextlib.contextmanager
    def timing(self, phase: Phase) -> Iterator[None]:
        outer = self._phase
        self._switch(outer if outer is Phase.SHRINKING else phase)
        try:
            yield
        finally:
            self._switch(outer)

    def reassign(self, seconds: Seconds) -> None:
        """Says what another process did with time that this one has spent waiting for it."""
        if self._phase is Phase.RUNNING:
            for phase, spent in seconds.items():
                self.seconds[phase] += spent
                self.seconds[Phase.RUNNING] -= spent

    def take(self) -> Seconds:
        """The seconds since the last call. It changes no count, so another thread may call it."""
        now, phase = dict(self.seconds), self._phase
        if phase:
            now[phase] += time.perf_counter() - self._since
        before, self._taken = self._taken, now
        return {each: now[each] - before[each] for each in Phase if now[each] != before[each]}

    def _switch(self, phase: Phase | None) -> None:
        now = time.perf_counter()
        if self._phase:
            self.seconds[self._phase] += now - self._since
        self._phase, self._since = phase, now


STOPWATCH = Stopwatch()
