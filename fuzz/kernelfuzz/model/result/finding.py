"""A finding, and the names of the op and the device that it belongs to."""

from dataclasses import dataclass, replace

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.mutant import Mutant
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.model.trigger.trigger import Trigger


@dataclass(frozen=True)
class OpId:
    """A user's `pad` and the built-in `pad` are different ops."""

    name: str
    builtin: bool = False


@dataclass(frozen=True)
class Source:
    """Where workers load ops from. It comes from the command line or the configuration, never from a file."""

    #: `file.py`, `file.py:name`, `package.module` or `package.module:name`.
    spec: str
    builtin: bool = False
    #: A built-in fault's name, and the `module:function` that then replaces the kernel.
    fault: str | None = None
    faulty_kernel: str | None = None
    #: Folders that its imports look in first: the project's root, or the `sys.path` of a Python caller.
    search_path: tuple[str, ...] = ()
    #: A bug that an executor plants as it imports the op.
    mutant: Mutant | None = None
    #: If any are given, the run takes only the ops with these names, which may as well be in another source.
    only: tuple[str, ...] = ()

    @property
    def parts(self) -> tuple[str, str | None]:
        """The file or module, and the op's name if one is given."""
        location, colon, name = self.spec.rpartition(":")
        return (location, name) if colon and not self.spec.endswith(".py") else (self.spec, None)


@dataclass(frozen=True)
class OpRef:
    """An op as the coordinator knows it."""

    id: OpId
    source: Source
    summary: str = ""
    #: The line that declares it.
    site: str | None = None
    #: A `check` function counts as one.
    has_reference: bool = True
    #: The overloads of torch's whose overrides it checks.
    overrides: tuple[str, ...] = ()


@dataclass(frozen=True)
class Environment:
    #: `cpu` or `cuda`.
    device: str
    device_name: str
    versions: dict[str, str]


@dataclass(frozen=True)
class Finding:
    op: OpId
    case: Case
    failure: Failure
    environment: Environment
    fault: str | None = None
    #: False until shrinking has run to its end.
    shrunk: bool = False
    #: True if the case does not fail every time.
    flaky: bool = False
    note: str = ""
    #: The user's mark: a reason why the finding must not fail a run.
    known: str = ""
    #: The first is the trigger of `case`. There may be more, since one line can go wrong for several reasons.
    triggers: tuple[Trigger, ...] = ()
    #: How the same bug shows on other inputs.
    symptoms: tuple[Failure, ...] = ()

    @property
    def trigger(self) -> str:
        """The triggers as one line. Empty until the experiments have run."""
        if len(self.triggers) > 1:
            return "needs: " + "; or ".join(trigger.condition for trigger in self.triggers)
        return f"needs: {self.triggers[0]}" if self.triggers else ""

    @property
    def is_final(self) -> bool:
        """Whether no run may rewrite its file. A note or a mark means that a person cares about this very case."""
        return bool(self.note or self.known or (self.triggers and not self.is_tentative))

    @property
    def is_tentative(self) -> bool:
        return bool(self.triggers) and self.triggers[0].is_tentative

    def with_symptom(self, failure: Failure | None) -> "Finding":
        if failure is None or any(
            (s.kind, s.site) == (failure.kind, failure.site) for s in (self.failure, *self.symptoms)
        ):
            return self
        return replace(self, symptoms=(*self.symptoms, Failure(failure.kind, failure.title, site=failure.site)))
