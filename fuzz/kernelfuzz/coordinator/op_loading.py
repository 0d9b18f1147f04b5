"""Loads a run's sources, and collects their ops. A source that fails to load, or never does, does not stop the rest."""

from collections import deque
from collections.abc import Iterable

from kernelfuzz.model.errors import CannotCheck, KernelfuzzError, UsageError, choose_from
from kernelfuzz.model.events import Emit, ErrorReported, OpsLeft, OverridesUnreached
from kernelfuzz.model.result.finding import OpId, OpRef, Source
from kernelfuzz.model.shard import Shard
from kernelfuzz.protocol.worker_messages import LoadOps, OpsLoaded


class OpLoader:
    def __init__(self, sources: Iterable[Source], shard: Shard | None, emit: Emit) -> None:
        unique = dict.fromkeys(sources)
        # An op that is named beside its whole file would otherwise fall to two shards.
        whole = {source.parts[0] for source in unique if shard and source.parts[1] is None}
        self._sources = [source for source in unique if source.parts[1] is None or source.parts[0] not in whole]
        self._shard, self._emit = shard, emit
        self._waiting = deque(map(LoadOps, self._sources))
        #: Ops that have loaded, before and after `take` has seen them.
        self._untaken: dict[Source, list[OpRef]] = {}
        self._taken: dict[OpId, OpRef] = {}
        #: For each source that has loaded or failed, how long that took.
        self.seconds: dict[Source, float] = {}
        self.has_ops = False
        self._names: list[str] = []
        #: Whether no source has made its worker unfit to be forked.
        self.is_fork_safe = True

    @property
    def has_loaded_all(self) -> bool:
        """Whether every source has loaded."""
        return {op.source for op in self._taken.values()} == set(self._sources)

    def knows(self, op: OpId) -> bool:
        """Whether the op has loaded, for this shard or another."""
        return op in self._taken

    def next_job(self) -> LoadOps | None:
        return self._waiting.popleft() if self._waiting else None

    def is_in_the_way(self, seconds: float, patience: float) -> bool:
        """Whether an import that has taken this long holds up other work. It may take twice as long as any before."""
        has_work = self.has_ops or bool(self._waiting)
        return has_work and seconds > max(patience, 2 * max(self.seconds.values(), default=0))

    def loaded(self, source: Source, loaded: OpsLoaded, seconds: float) -> None:
        ops = [op for op in loaded.ops if op.id.name in (source.only or [op.id.name])]
        self.is_fork_safe &= loaded.is_fork_safe
        if source not in self.seconds:
            self.seconds[source], self._untaken[source] = seconds, ops
            self.has_ops |= any(self._is_ours(op, ops) for op in ops)
            self._names += (op.id.name for op in loaded.ops)
            self._check_names(source)
            if loaded.unreached:
                self._emit(OverridesUnreached(loaded.unreached))

    def _check_names(self, source: Source) -> None:
        """Once the last source that was searched for names has loaded, reports those that none has."""
        if all(each in self.seconds for each in self._sources if each.only):
            for name in (name for name in source.only if name not in self._names):
                message = f"op {name}: it is neither built in nor configured. {choose_from(name, self._names)}"
                self._emit(ErrorReported(message, UsageError.exit_status))

    def failed(self, source: Source, error: KernelfuzzError) -> None:
        if source not in self.seconds:
            self.seconds[source], self.is_fork_safe = 0, False  # It may have got far enough to start CUDA.
            place = "" if source.parts[0] in str(error) else f"{source.spec}: "
            self._emit(ErrorReported(f"{place}{error}", error.exit_status))

    def give_up(self) -> None:
        for source in self._sources:
            self.failed(source, CannotCheck("it was still being imported when the budget ended; give it more time"))

    def take(self) -> list[OpRef]:
        """The ops that have loaded since the last call, in the order of their sources."""
        new, left = list[OpRef](), list[OpRef]()
        for ops in (self._untaken.pop(source, []) for source in self._sources):
            for op in ops:
                if (other := self._taken.setdefault(op.id, op)) is op:
                    (new if self._is_ours(op, ops) else left).append(op)
                elif other.source.parts[0] != op.source.parts[0]:
                    both = f"{other.source.spec} and {op.source.spec} both have an op named {op.id.name!r}"
                    message = f"{both}, and would share its corpus. Give one another name=."
                    self._emit(ErrorReported(message, UsageError.exit_status))
        if left:
            self._emit(OpsLeft(tuple(op.id for op in left)))
        return new

    def _is_ours(self, op: OpRef, same_file: list[OpRef]) -> bool:
        """Whether the op falls to this shard.

        That depends on no other source's ops, so shards agree even if an import fails or is late in one of them.
        """
        if self._shard is None:
            return True
        specs, count = sorted(source.spec for source in self._sources), self._shard.count
        start = specs.index(op.source.spec) * count // len(specs)
        return (start + sum(other.id.name < op.id.name for other in same_file)) % count == self._shard.index - 1
