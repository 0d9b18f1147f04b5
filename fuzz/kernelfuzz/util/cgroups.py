"""Counts the cores and the memory that this process can use.

A container's limits are those of its cgroups. It still sees every core and all memory of the host.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil


def usable_cores(root: Path = Path("/")) -> int:
    """The affinity mask's cores, or the tightest quota if that is less. `root` is the folder with /proc and /sys.

    A quota is rounded up, so that none of it goes unused. One that cannot be read counts as no limit.
    """
    quotas = [quota for folder in _cgroups(root, "cpu") if (quota := _quota(folder))]
    return min([len(os.sched_getaffinity(0)), *quotas])


def free_memory(root: Path = Path("/")) -> int:
    """The bytes that the machine has available, or that the tightest cgroup has left. Cached files count as free."""
    rooms = [room for folder in _cgroups(root, "memory") if (room := _room(folder)) is not None]
    return min([psutil.virtual_memory().available, *rooms])


def _cgroups(root: Path, wanted: str) -> Iterator[Path]:
    """The folders of this process's cgroup for a controller, and of its visible ancestors, which bind it too."""
    # A line is ID:CONTROLLERS:PATH. That of cgroup v2 names no controller, and a system may have both versions.
    paths = {
        controller: PurePosixPath(path)
        for controllers, path in re.findall(r"^\d+:([^:\n]*):(.*)$", _read(root / "proc/self/cgroup"), re.MULTILINE)
        for controller in controllers.split(",")
    }
    for top, mount_point, controller in _mounts(root, wanted):
        path = paths.get(controller)
        # A path has ".." if the process is outside its cgroup namespace, where the mount does not show its cgroup.
        if path and path.is_relative_to(top) and ".." not in (below := path.relative_to(top)).parts:
            yield from (root / mount_point.lstrip("/") / each for each in (below, *below.parents))


def _mounts(root: Path, wanted: str) -> Iterator[tuple[str, str, str]]:
    """For each mount with the controller: the cgroup at its top, its mount point, and `wanted` for v1 or "" for v2."""
    for line in _read(root / "proc/self/mountinfo").split("\n"):
        match line.split(" "):
            case [_, _, _, top, mount_point, *_, "-", "cgroup2", _, _]:
                yield _unescaped(top), _unescaped(mount_point), ""
            case [_, _, _, top, mount_point, *_, "-", "cgroup", _, options] if wanted in options.split(","):
                yield _unescaped(top), _unescaped(mount_point), wanted


def _unescaped(field: str) -> str:
    """mountinfo writes white space and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _quota(folder: Path) -> int | None:
    """In cores. A cgroup without a limit has a quota of "max" in v2, and of -1 in v1."""
    text = _read(folder / "cpu.max") or f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
    match = re.fullmatch(r"([0-9]+)\s+([1-9][0-9]*)\s*", text)
    return math.ceil(int(match[1]) / int(match[2])) if match else None


def _room(folder: Path) -> int | None:
    """In bytes. A cgroup without a limit has "max" in v2, and a huge number in v1."""
    for names in (("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes")):
        limit, used = (_read(folder / name).strip() for name in names)
        if limit.isdigit() and used.isdigit():
            stat = dict(re.findall(r"^(\w+) (\d+)$", _read(folder / "memory.stat"), re.MULTILINE))
            cached = (stat.get(f"total_{key}", stat.get(key, 0)) for key in ("active_file", "inactive_file"))
            return max(int(limit) - int(used) + sum(map(int, cached)), 0)
    return None


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
