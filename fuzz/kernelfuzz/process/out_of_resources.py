"""Recognises errors that mean the machine is out of memory or disk space. Those say nothing about a kernel."""

import re

NO_MEMORY, MAYBE_NO_MEMORY = "memory ran out", "memory may have run out"
OVER_MEMORY_LIMIT = "it needs more memory than the run may use; raise --max-memory"
#: As torch, CUDA and its libraries, C++ and the C library word it.
_SIGNS = {
    NO_MEMORY: re.compile("out of memory|OUT_OF_MEMORY|(can't|Cannot) allocate memory|_ALLOC_FAILED|bad_alloc"),
    "the disk is full": re.compile("No space left on device|Disk quota exceeded"),
}


def shortage_in(words: str) -> str | None:
    return next((shortage for shortage, sign in _SIGNS.items() if sign.search(words)), None)


def shortage_behind(error: BaseException) -> str | None:
    """What ran out, if anything. It follows the error's causes, since a compiler's errors only wrap theirs."""
    seen: list[BaseException] = [error]
    while (cause := seen[-1].__cause__) is not None and cause not in seen:
        seen.append(cause)
    if any(isinstance(each, MemoryError) or type(each).__name__ == "OutOfMemoryError" for each in seen):
        return NO_MEMORY
    return shortage_in(" ".join(map(str, seen)))
