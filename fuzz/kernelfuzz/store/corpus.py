"""The corpus folder: `<op>/<kind>-<hash>.json`. Only the coordinator writes to it."""

import contextlib
import hashlib
import os
import re
from pathlib import Path

from kernelfuzz.model.errors import UsageError
from kernelfuzz.model.finding import Finding, OpId
from kernelfuzz.store.format import dumps, loads, with_mark

SHIPPED = Path(__file__).parents[1] / "corpus"


def folder_of(corpus: Path, op: OpId) -> Path:
    """An op may have any name. Its folder's is safe, and the file inside has the true one."""
    return corpus / re.sub(r"[^\w.+-]|^[.-]", "_", op.name)[:60]


def files_in(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*.json") if not file.name.startswith("."))


def new_path(corpus: Path, finding: Finding) -> Path:
    """Never that of an existing file: a fixed finding's file is a regression test, and stays."""
    digest = finding.case.digest()
    while True:
        path = folder_of(corpus, finding.op) / f"{finding.failure.kind}-{digest.hex()[:10]}.json"
        if not path.exists():
            return path
        digest = hashlib.sha256(digest).digest()


def read(path: Path) -> Finding:
    try:
        return loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise UsageError(f"cannot read {path}: it is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"cannot read {path}: {error}") from None


def save(path: Path, finding: Finding) -> None:
    write_atomically(path, dumps(finding))


def mark(path: Path, reason: str) -> None:
    """As known, or as not known if there is no reason."""
    try:
        write_atomically(path.resolve(), with_mark(path.read_bytes(), reason))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def remove(path: Path) -> None:
    """A file that stays is only a duplicate."""
    with contextlib.suppress(OSError):
        path.unlink()


def write_atomically(path: Path, text: str) -> None:
    """A reader, or a kill at any moment, finds the old file or the new one, whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_writable(folder: Path, option: str) -> None:
    """Fails before the run and not at its first finding. Creates nothing."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise UsageError(f"{option}: {nearest} is a file, where a folder is needed. Choose another path.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"{option}: {nearest} is not writable. Choose another path.")
