"""Makes processes take turns, as when two would build the same thing. The second then finds it in the cache."""

import contextlib
import fcntl
import time
import zlib
from collections.abc import Iterator

from kernelfuzz.util.disk_cache import cache_folder

_POLL_SECONDS = 0.02


@contextlib.contextmanager
def file_lock(key: str, deadline: float | None = None) -> Iterator[None]:
    """Locks one byte of an empty file for `key`, until the block or the process ends.

    If locking fails, or the monotonic clock reaches `deadline` first, it goes on without the lock.
    """
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            file = held.enter_context((cache_folder() / "turns").open("ab", buffering=0))
            how = fcntl.LOCK_EX if deadline is None else fcntl.LOCK_EX | fcntl.LOCK_NB
            while deadline is None or time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.lockf(file, how, 1, zlib.crc32(key.encode(errors="surrogateescape")))
                    break
                time.sleep(_POLL_SECONDS)
        yield
