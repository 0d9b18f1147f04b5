"""Imports ops once in a worker, and has its executors forked with them where that is safe."""

import contextlib
import gc
import sys
import threading
import time
from collections.abc import Callable
from functools import cache, cached_property
from importlib.abc import MetaPathFinder
from pathlib import Path

from kernelfuzz.backends.cpu.backend import CpuBackend
from kernelfuzz.backends.devices import defer_cuda, pin
from kernelfuzz.declaration.loading import describe_ops
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.finding import OpRef, Source
from kernelfuzz.patches.install import install_patches
from kernelfuzz.process.own_locks import LOCK_MAPPING
from kernelfuzz.process.spawner import Spawner, fork_spawner
from kernelfuzz.util.limits import limit_process
from kernelfuzz.util.stopwatch import STOPWATCH

#: A running executor repeats imports that take less than this, since a new one would have to load its variants again.
_WORTH_A_RESTART = 0.5
#: Something counts as kept if it is there at two looks this many seconds apart.
_LOOK_SECONDS = 0.1


class _Lookout(MetaPathFinder):
    """Finds no module. As modules are sought, it looks for what the import has kept and a fork would share."""

    def __init__(self, call: Callable[[], object], before: set[str]) -> None:
        self.has_called = False
        self._call, self._thread, self._before, self._new = call, threading.get_ident(), before, set[str]()
        self._next_look = time.monotonic() + _LOOK_SECONDS

    def find_spec(self, *arguments: object, **options: object) -> None:
        if self.has_called or time.monotonic() < self._next_look or threading.get_ident() != self._thread:
            return
        earlier, self._new = self._new, _shared_with_copies() - self._before
        self._next_look = time.monotonic() + _LOOK_SECONDS
        if earlier & self._new:
            self.has_called = True
            self._call()


class Importer:
    def __init__(self, device: str) -> None:
        self.device = pin(device)
        #: A copy of the process from before it imported or patched anything. It serves no worker itself.
        self.root = fork_spawner()
        #: Whether a copy of this process could run the ops as one that had imported them itself.
        self.is_fork_safe = True
        self._sources: set[Source] = set()
        #: A copy of the process with the sources that it had imported by then, and the seconds of imports since.
        self._shared: tuple[Spawner, frozenset[Source]] | None = None
        self._unshared_seconds = 0.0
        defer_cuda(device)
        patches = install_patches()
        if device.startswith("cpu"):
            patches.allowed_memory.align = CpuBackend.align
            limit_process()

    @STOPWATCH.timing(Phase.IMPORTING)
    def load(self, source: Source, once_unsafe: Callable[[], object] = lambda: None) -> list[OpRef]:
        """`once_unsafe` is called during the import, if that shows early that executors will have to repeat it."""
        if source in self._sources:
            return describe_ops(source)
        start, before = time.monotonic(), _shared_with_copies()
        self._sources.add(source)
        lookout = _Lookout(once_unsafe, before)
        sys.meta_path.insert(0, lookout)
        gc.disable()  # As in the fork server.
        try:
            return describe_ops(source)
        finally:
            with contextlib.suppress(ValueError):
                sys.meta_path.remove(lookout)
            gc.freeze()
            gc.enable()
            self._unshared_seconds += time.monotonic() - start
            self.is_fork_safe &= not lookout.has_called and _shared_with_copies() <= before and _is_single_threaded()

    @STOPWATCH.timing(Phase.IMPORTING)
    def share(self) -> None:
        """Has new executors start with what has been imported. It ends those that are running."""
        if self._shared:
            self._shared[0].close()
        self._shared, self._unshared_seconds = (fork_spawner(), frozenset(self._sources)), 0.0

    @property
    def is_due(self) -> bool:
        """Whether it is safe and worth it to `share`."""
        return self.is_fork_safe and (self._shared is None or self._unshared_seconds > _WORTH_A_RESTART)

    @cached_property
    def pristine(self) -> Spawner:
        """Its children have imported no op."""
        return self.root.branch()

    def spawner(self, only: Source | None = None) -> Spawner:
        """With `only`, its children have imported no other file of the user's, which might have changed a setting."""
        if self._shared is None:
            return self.pristine
        spawner, sources = self._shared
        is_mixed = only and any(not each.builtin and each.parts[0] != only.parts[0] for each in sources)
        return self.pristine if is_mixed else spawner


@cache
def importer_for(device: str) -> Importer:
    """A worker that is forked from a template gets the template's."""
    return Importer(device)


def _is_single_threaded() -> bool:
    """An allocator's housekeeping thread, which importing pyarrow starts, does not count. It is made to be forked."""
    names = list[str]()
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has ended.
            names.append((task / "comm").read_text(errors="replace"))
    return sum(not name.startswith("jemalloc") for name in names) == 1


def _shared_with_copies() -> set[str]:
    """The open files, sockets and shared memory, which a fork does not copy. CUDA shows in these and in its threads."""
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    files = {f"{link.name} {link.resolve()}" for link in Path("/proc/self/fd").iterdir() if link.exists()}
    return files | {line for line in maps if " rw-s " in line and not LOCK_MAPPING.match(line)}
