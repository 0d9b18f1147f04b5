"""What is recorded of a call. The program's processes append these to files, and `fuzz record` reads them after."""

import contextlib
import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelfuzz.model.case.case import Arguments, leaves
from kernelfuzz.model.case.layout import Shape

#: The variables that give the program the folder for its files, and the GPU to simulate if it is to use no real one.
FOLDER_VARIABLE, TARGET_VARIABLE = "KERNELFUZZ_RECORD_INTO", "KERNELFUZZ_RECORD_TARGET"
#: The start of the name of an argument that a module was made with.
CONFIG = "config."


@dataclass(frozen=True)
class Named:
    """What can be reached by name from the top of a module: a function, a class, or a member of an enum."""

    module: str
    name: str
    file: str = ""
    #: The folder that the module was imported from. None for a script, which cannot be imported.
    root: str | None = ""


class Sort(Enum):
    FUNCTION = "function"
    AUTOGRAD = "autograd function"
    MODULE = "module"
    METHOD = "method"
    NESTED = "nested function"


@dataclass(frozen=True)
class Callee:
    sort: Sort
    named: Named

    @property
    def package(self) -> str:
        return self.named.module.partition(".")[0]

    @property
    def is_private(self) -> bool:
        return self.named.name.startswith("_")

    @property
    def snake_name(self) -> str:
        return re.sub(r"(?<=[a-z]{3})(?=[A-Z])|(?<=[^_])(?=[A-Z][a-z])", "_", self.named.name).lower().strip("_")

    def __str__(self) -> str:
        module = Path(self.named.file).stem if self.named.root is None else self.named.module
        return f"{module}.{self.named.name}"


@dataclass(frozen=True)
class Integers:
    """What an integer tensor's values show of its purpose."""

    #: Its least and greatest few distinct values, rising. The ones that mark padding are among them.
    ends: tuple[int, ...]
    total: int
    #: Both leave out negative values.
    is_distinct: bool
    is_sorted: bool
    #: The least and the greatest rise from one value to the next, if it starts at 0 and never falls, as offsets do.
    lengths: tuple[int, int] | None
    #: All of them as nested lists, if they are few.
    values: Any = None


@dataclass(frozen=True)
class Seen:
    """A tensor that a call was given."""

    shape: Shape
    strides: Shape
    dtype: str
    requires_grad: bool
    is_parameter: bool
    is_on_host: bool
    #: Its least and greatest value. None if no value can be trusted.
    bounds: tuple[float, float] | None = None
    #: Whether it holds 0 and -inf, or nearly that, and nothing else.
    is_additive_mask: bool = False
    integers: Integers | None = None


@dataclass(frozen=True)
class Opaque:
    """An argument that no declaration can describe."""

    what: str


@dataclass(frozen=True)
class Call:
    callee: Callee
    #: The calls with tensors that it was made within, innermost first.
    callers: tuple[Callee, ...]
    #: With the classes above, TorchDtype and SameAs among the leaves.
    arguments: Arguments
    #: The names that can be passed by position, and those that were given no other value than their default.
    positional: tuple[str, ...]
    defaulted: frozenset[str]
    #: Whether it launched a kernel itself, and not only through other calls with tensors.
    is_launcher: bool = False
    mutated: frozenset[str] = frozenset()
    #: Those of them whose memory holds a result that is another tensor, as when a kernel works in `x.contiguous()`.
    reused: frozenset[str] = frozenset()
    returns_tensors: bool = False
    has_raised: bool = False
    autocast: str | None = None
    is_training: bool = True

    @cached_property
    def leaves(self) -> dict[str, Any]:
        return dict(leaves(self.arguments))

    @cached_property
    def tensors(self) -> dict[str, Seen]:
        return {label: leaf for label, leaf in self.leaves.items() if isinstance(leaf, Seen)}

    @property
    def lack(self) -> str | None:
        """Why it cannot be declared."""
        if self.callee.sort in (Sort.METHOD, Sort.NESTED):
            return f"it is a {self.callee.sort.value}, which cannot be imported by itself"
        for label, leaf in self.leaves.items():
            if isinstance(leaf, Opaque):
                return f"{label.removeprefix(CONFIG)} is {leaf.what}"
            if isinstance(leaf, Seen) and label.startswith(CONFIG):
                return f"it is made from the tensor {label.removeprefix(CONFIG)}"
        return "it raised" if self.has_raised else None


@dataclass(frozen=True)
class BareLaunch:
    """A kernel that was launched outside of any call with tensors."""

    kernel: str
    site: str | None
    #: Whether calls had gone unseen before it, so that it may have been within one.
    follows_gap: bool

    @property
    def lack(self) -> str:
        gap = ", or in a call that was missed because a profiler or a timeout took away Python's profile hook"
        return f"it is launched at {self.site}, outside of any function that takes a tensor{gap * self.follows_gap}"


@dataclass(frozen=True)
class CutShort:
    """A process did not interpret some launch to its end."""


@dataclass
class Recording:
    calls: list[Call] = field(default_factory=list)
    bare: dict[BareLaunch, None] = field(default_factory=dict)
    was_cut_short: bool = False


def read_recording(folder: Path) -> Recording:
    recording = Recording()
    for entry in (entry for file in sorted(folder.iterdir()) for entry in _entries(file)):
        if isinstance(entry, Call):
            recording.calls.append(entry)
        elif isinstance(entry, BareLaunch):
            recording.bare[entry] = None
        else:
            recording.was_cut_short = True
    return recording


def _entries(file: Path) -> Iterator[object]:
    """A process that was killed may have left half of its last one."""
    with file.open("rb") as stream, contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)
