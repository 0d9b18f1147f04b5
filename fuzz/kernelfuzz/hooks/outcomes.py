"""What the compiler made of each build, a small file each. Processes and runs share them, and any may be lost."""

import contextlib
import os
from pathlib import Path

import msgspec

from kernelfuzz.model.build import Outcome

#: About 200 MB of disk blocks, and two hours of one compiler's work.
_MAX_FILES = 50_000


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernelfuzz"


def _folder() -> Path:
    return cache_folder() / "builds-1"


def recall(key: str) -> Outcome | None:
    try:
        return msgspec.json.decode((_folder() / key).read_bytes(), type=Outcome)
    except (OSError, msgspec.MsgspecError):  # Also a file that is still being written.
        return None


def remember(key: str, outcome: Outcome) -> None:
    with contextlib.suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
        (_folder() / key).write_bytes(msgspec.json.encode(outcome))


def forget_oldest() -> None:
    with contextlib.suppress(OSError):
        if len(files := list(os.scandir(_folder()))) > _MAX_FILES:
            for file in sorted(files, key=lambda file: file.stat().st_mtime)[: len(files) // 2]:
                Path(file).unlink()
