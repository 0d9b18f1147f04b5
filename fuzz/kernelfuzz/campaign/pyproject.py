"""Reads `[tool.kernelfuzz]` from the nearest `pyproject.toml` that has it."""

import glob
import os
import re
import tomllib
from pathlib import Path

from kernelfuzz.campaign.settings import Settings, parse
from kernelfuzz.model.errors import UsageError

_FILE = re.compile(r"(.*\.py)(:[^:]*)?", re.DOTALL)


def configured(start: Path | None = None) -> Settings:
    """The configured settings. Paths are relative to the file there, and to the working directory in the result."""
    start = start or Path.cwd()
    for folder in (start, *start.parents):
        file = nearby(folder / "pyproject.toml")
        if (table := _table(file)) is not None:
            return _settings(table, file)
    return Settings()


def nearby(path: Path) -> Path:
    """The path relative to the working directory, as messages and replay commands show it."""
    return Path(os.path.relpath(path))


def _table(file: Path) -> object:
    try:
        data = file.read_bytes()
    except (FileNotFoundError, IsADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    if b"kernelfuzz" not in data.replace(b"\0", b""):  # Another project's file: its errors are not ours.
        return None
    try:
        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool")
    except UnicodeDecodeError:
        raise UsageError(f"cannot read {file}: it is not UTF-8. Save it in that encoding.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"cannot read {file}: it is not valid TOML: {error}") from None
    return tools.get("kernelfuzz") if isinstance(tools, dict) else None


def _settings(table: object, file: Path) -> Settings:
    place, root = f"{file}: [tool.kernelfuzz] ", file.parent
    if not isinstance(table, dict):
        raise UsageError(f'{place}is not a table. Write that heading once, and under it ops = ["my_ops.py"].')
    given = parse(table, place, dash="-")
    if "ops" in given:
        given["ops"] = tuple(spec for pattern in given["ops"] for spec in _specs(pattern, root))
    given |= {folder: root / given[folder] for folder in ("corpus", "committed") if folder in given}
    if "report" in given:
        given["report"] = tuple(root / path for path in given["report"])
    return Settings(**given, root=root, search_path=(str(root.resolve()),), configured_ops=given.get("ops", ()))


def _specs(pattern: str, root: Path) -> list[str]:
    """Expands a glob of op files. One that matches nothing is kept, so that only a run that needs it reports it."""
    if not (match := _FILE.fullmatch(pattern)):
        return [pattern]
    location, name = match[1], match[2] or ""
    found = [] if (root / location).exists() else glob.glob(location, root_dir=root, recursive=True)  # noqa: PTH207
    files = sorted(file for file in found if not Path(file).name.startswith("_"))
    return [f"{root / file}{name}" for file in files or [location]]
