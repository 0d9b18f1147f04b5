"""Limits on the memory and the time that a block of code in this process may take."""

import contextlib
import resource
import signal
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import psutil

from kernelfuzz.util.cgroups import free_memory

#: Without `--max-memory`, a run may use this share of what is free when it starts.
_DEFAULT_SHARE = 0.8
#: What the coordinator, the fork server and one worker hold before any op runs.
_RESIDENT = 1 << 30


@dataclass
class MemoryBudget:
    """What the whole run may use. The fork server and each worker fill it in before they fork."""

    #: The bytes that `--max-memory` gives, if it does.
    given: int | None = None
    workers: int = 1

    @cached_property
    def total(self) -> int:
        return self.given or int(_DEFAULT_SHARE * free_memory())

    @property
    def large_case(self) -> int:
        """Large cases take turns, so one may have half. The rest is for the processes and their small cases."""
        return self.total // 2


BUDGET = MemoryBudget()


class OutOfSeconds(MemoryError):
    """Ends a `limited_time` block. As a MemoryError, it is never taken for a mistake of the code that it stops."""


@contextlib.contextmanager
def limited_time(seconds: float) -> Iterator[None]:
    """For the main thread. Python code is stopped at once, and a library's function when it returns."""

    def stop(*ignored: object) -> None:
        raise OutOfSeconds

    handler = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e6))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


#: The bytes that each limit in force allows to be mapped, without those that are exempt; and the latter.
_ceilings: list[int] = []
_exempt = [0]
_OWN_LIMIT = resource.getrlimit(resource.RLIMIT_DATA)


def _apply() -> None:
    soft, hard = _OWN_LIMIT
    if _ceilings:
        ceiling = min(_ceilings) + _exempt[0]
        soft = ceiling if soft == resource.RLIM_INFINITY else min(soft, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


@contextlib.contextmanager
def limited_memory(size: int) -> Iterator[None]:
    """Makes an allocation fail, before it touches any memory, if the block would then hold more than `size` bytes."""
    _ceilings.append(psutil.Process().memory_info().data - _exempt[0] + size)
    try:
        _apply()
        yield
    finally:
        _ceilings.pop()
        _apply()


def limit_process() -> None:
    """From now on, an allocation fails at once if it would take this process alone past the run's budget.

    It is not for a process that uses CUDA, whose driver maps far more than it touches.
    """
    _ceilings.append(
        psutil.Process().memory_info().data - _exempt[0] + max(BUDGET.total - _RESIDENT, BUDGET.large_case)
    )
    _apply()


class Exemption:
    """While it lives, `size` more bytes may be mapped. It is for address space of which little is ever touched."""

    def __init__(self, size: int) -> None:
        _exempt_more(size)
        weakref.finalize(self, _exempt_more, -size)


def _exempt_more(size: int) -> None:
    _exempt[0] += size
    if _ceilings:
        _apply()
