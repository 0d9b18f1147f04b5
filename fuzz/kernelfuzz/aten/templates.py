"""Gets the templates of some overloads: from the cache, or from a new process that imports OpInfo and fits them."""

import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

import torch

from kernelfuzz.aten.overload import Overload
from kernelfuzz.aten.template import Templates
from kernelfuzz.model.errors import CannotCheck
from kernelfuzz.util.disk_cache import DiskCache
from kernelfuzz.util.file_lock import file_lock

_CACHE = DiskCache("templates", bytes, 64)


def templates_of(overloads: Collection[Overload]) -> dict[str, Templates]:
    names = sorted(each.name for each in overloads)
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    key = hashlib.sha256(f"{torch.__version__} {names}".encode() + sources).hexdigest()
    with file_lock(key):
        if (pickled := _CACHE.get(key)) is None:
            _CACHE.trim()
            _CACHE.put(key, pickled := _from_new_process(names))
    found: dict[str, Templates] = pickle.loads(pickled)
    return found


def _from_new_process(names: list[str]) -> bytes:
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "kernelfuzz.aten.fit_all", str(out := Path(folder, "templates")), *names]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"its process ended with status {done.returncode}"
            raise CannotCheck(f"torch's OpInfo samples could not be read: {cause}")
        return out.read_bytes()
