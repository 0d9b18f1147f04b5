"""A run's findings: which signatures are known, who is shrinking which, and what is on disk."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from kernelfuzz.engine.jobs import Shrunk
from kernelfuzz.model.errors import CannotCheck
from kernelfuzz.model.events import Emit, ErrorMet, FindingSeen, FindingSettled
from kernelfuzz.model.finding import Finding, OpId
from kernelfuzz.model.verdict import Kind, Signature
from kernelfuzz.store import corpus

_Key = tuple[OpId, Signature]


@dataclass
class _Entry:
    path: Path
    finding: Finding
    first_seen: float
    #: What an earlier run left in the file. Only a case that is no larger replaces it.
    inherited: Finding | None = None


def _key(finding: Finding) -> _Key:
    return finding.op, finding.failure.signature


class Ledger:
    def __init__(self, folder: Path, limit: int | None, elapsed: Callable[[], float], emit: Emit) -> None:
        self._folder, self._limit, self._elapsed, self._emit = folder, limit, elapsed, emit
        self._count = 0
        self._known: set[_Key] = set()
        #: By the worker that shrinks it.
        self._shrinking: dict[Hashable, _Entry] = {}
        #: Files that still fail and that an earlier run had no time to shrink. This one may finish the job.
        self._unshrunk: dict[_Key, _Entry] = {}

    @property
    def full(self) -> bool:
        return self._limit is not None and self._count >= self._limit

    @property
    def shrinking(self) -> bool:
        return bool(self._shrinking)

    @property
    def crashing(self) -> set[OpId]:
        """Ops with a crash being shrunk. Each step needs a new CUDA context, and the driver makes one at a time."""
        return {entry.finding.op for entry in self._shrinking.values() if entry.finding.failure.kind is Kind.CRASH}

    def still_fails(self, path: Path, finding: Finding, *, may_shrink: bool) -> None:
        """A corpus file failed again; `finding` has today's failure."""
        self._count += 1
        key, entry = _key(finding), _Entry(path, finding, self._elapsed())
        # A note means that a person cares about this very case.
        if may_shrink and key not in self._known and not (finding.shrunk or finding.note):
            self._unshrunk[key] = replace(entry, inherited=finding)
        else:
            self._emit(FindingSettled(path, finding, entry.first_seen, entry.first_seen))
        self._known.add(key)

    def sight(self, worker: Hashable, finding: Finding) -> bool:
        """Saves a new failure at once. True if `worker` is to shrink it."""
        key = _key(finding)
        if key in self._unshrunk:
            self._shrinking[worker] = replace(self._unshrunk.pop(key), finding=finding)
            return True
        if key in self._known or self.full:
            return False
        self._known.add(key)
        self._count += 1
        entry = self._shrinking[worker] = _Entry(corpus.new_path(self._folder, finding), finding, self._elapsed())
        self._save(entry)
        self._emit(FindingSeen(entry.path, finding))
        return True

    def improve(self, worker: Hashable, shrunk: Shrunk) -> None:
        entry = self._shrinking[worker]
        entry.finding = replace(
            entry.finding, case=shrunk.case, failure=shrunk.failure, shrunk=shrunk.finished, flaky=shrunk.flaky
        )

    def settle(self, worker: Hashable) -> None:
        """The worker's round is over, however it ended."""
        if entry := self._shrinking.pop(worker, None):
            if entry.inherited and entry.inherited.case.input_elements < entry.finding.case.input_elements:
                entry.finding = entry.inherited
            else:
                self._save(entry)
            self._emit(FindingSettled(entry.path, entry.finding, entry.first_seen, self._elapsed()))

    def close(self) -> None:
        for worker in list(self._shrinking):
            self.settle(worker)
        for entry in self._unshrunk.values():
            self._emit(FindingSettled(entry.path, entry.finding, entry.first_seen, self._elapsed()))

    def _save(self, entry: _Entry) -> None:
        try:
            corpus.save(entry.path, entry.finding)
        except OSError as error:
            message = f"cannot save {entry.path}: {error.strerror}. Choose another --corpus."
            self._emit(ErrorMet(message, CannotCheck.exit_status))
