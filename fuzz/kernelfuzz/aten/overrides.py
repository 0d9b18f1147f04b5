"""Finds out which of torch's overloads a context manager overrides."""

import contextlib
import operator
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from kernelfuzz.aten.overload import Overload
from kernelfuzz.declaration.standalone_aten import entered
from kernelfuzz.model.errors import DeclarationError

#: Where a patch or a function mode meets a call, under `torch`, and the prefix of such a function's overloads.
_HOMES = {"": "", "nn.functional.": "", "special.": "special_", "linalg.": "linalg_", "Tensor.": ""}


@dataclass(frozen=True)
class Changes:
    """What a context manager does to torch."""

    #: The names that it registers kernels for with the dispatcher.
    registered: frozenset[str]
    #: The paths under `torch` of the functions that it replaces.
    patched: frozenset[str]
    has_dispatch_mode: bool
    has_function_mode: bool

    def paths_to(self, overload: Overload) -> Iterator[str]:
        """The calls by which it may reach an override without a registered kernel."""
        if self.has_dispatch_mode and not overload.is_composite:
            yield overload.path
        for home, prefix in _HOMES.items():
            path = home + overload.base.removeprefix(prefix)
            if overload.base.startswith(prefix) and (self.has_function_mode or path in self.patched):
                with contextlib.suppress(AttributeError):
                    operator.attrgetter(path)(torch)
                    yield path


def _state() -> tuple[set[str], dict[str, object], int, int]:
    homes = {home: operator.attrgetter(home[:-1])(torch) if home else torch for home in _HOMES}
    functions = {home + name: id(each) for home, owner in homes.items() for name, each in vars(owner).items()}
    modes = len(_get_current_dispatch_mode_stack()), len(torch.overrides._get_current_function_mode_stack())
    return {key for key in torch.library._impls if key.startswith("aten/")}, dict(functions), *modes


def changes_by(overrides: Any) -> Changes:
    """Enters it twice, since a first time may import modules that register kernels for good."""
    with warnings.catch_warnings(action="ignore"):
        first = _state()
        with entered(overrides):
            inside = _state()
        before = _state()
        try:
            with entered(overrides):
                kernels, functions, dispatch_modes, function_modes = _state()
        except (AttributeError, RuntimeError):
            raise DeclarationError(
                "kf.aten_ops enters its context manager for each call, and this one works only once. "
                "Pass the function or class that makes it, without calling that."
            ) from None
    if any(key.endswith("CUDA") for key in (inside[0] & before[0]) - first[0]):
        raise DeclarationError(
            "kf.aten_ops: the overrides stay after the context manager has ended, so torch cannot be the reference. "
            "Have it remove them, as by destroying its torch.library.Library."
        )
    return Changes(
        frozenset(key.split("/")[1].removesuffix(".default") for key in kernels - before[0]),
        frozenset(path for path, each in functions.items() if before[1].get(path) != each),
        dispatch_modes > before[2],
        function_modes > before[3],
    )
