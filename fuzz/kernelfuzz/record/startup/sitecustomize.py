"""Python imports this in each process of a recorded program, since its folder is first on PYTHONPATH.

Recording starts once the program has imported torch, so that any variables that it sets before then still count.
"""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any


class _AfterTorch:
    """A finder that finds nothing itself. Triton and torch may import each other, so it waits for the outer one."""

    def __init__(self) -> None:
        self._depth = 0

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> Any:
        if name not in ("torch", "triton"):
            return None
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def then_start(module: ModuleType) -> None:
            self._depth += 1
            try:
                execute(module)
            finally:
                self._depth -= 1
            if not self._depth and "torch" in sys.modules and self in sys.meta_path:
                sys.meta_path.remove(self)
                importlib.import_module("kernelfuzz.record.watch.tracer").start()

        spec.loader.exec_module = then_start
        return spec


sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
if importlib.util.find_spec("kernelfuzz"):  # The program may start another Python.
    sys.meta_path.insert(0, _AfterTorch())
if (_hidden := importlib.machinery.PathFinder.find_spec("sitecustomize")) and _hidden.loader:
    _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
