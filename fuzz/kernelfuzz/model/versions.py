"""Our own version, and those of Triton, torch and Hypothesis that are tested. `pyproject.toml` has the same bounds."""

from dataclasses import dataclass
from importlib import import_module

VERSION = "0.1.0"


@dataclass(frozen=True)
class Library:
    name: str
    #: The major and minor version of the oldest tested release, and of the newest.
    oldest: tuple[int, int]
    newest: tuple[int, int]

    @property
    def module(self) -> str:
        return self.name.lower()

    @property
    def version(self) -> str:
        return str(import_module(self.module).__version__)

    @property
    def installed(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def release(self) -> tuple[int, ...]:
        """The major and minor version."""
        return tuple(map(int, self.version.split(".")[:2]))

    @property
    def is_tested(self) -> bool:
        return self.oldest <= self.release <= self.newest

    @property
    def requirement(self) -> str:
        return f"{self.module}>={_dotted(*self.oldest)},<{_dotted(self.newest[0], self.newest[1] + 1)}"

    @property
    def advice(self) -> str:
        tested = f"{self.name} {_dotted(*self.oldest)} to {_dotted(*self.newest)}"
        return f"Install {tested}, which are tested: pip install '{self.requirement}'"


def _dotted(major: int, minor: int) -> str:
    return f"{major}.{minor}"


TRITON = Library("Triton", (3, 6), (3, 9))
TORCH = Library("torch", (2, 11), (2, 14))
HYPOTHESIS = Library("Hypothesis", (6, 168), (6, 179))
