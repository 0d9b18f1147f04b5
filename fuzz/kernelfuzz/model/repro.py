"""What a repro script must know about an op in order to run without kernelfuzz. Workers fill it in."""

from dataclasses import dataclass
from typing import Literal

from kernelfuzz.model.case.dtypes import Array


@dataclass(frozen=True)
class ReproImports:
    """How a script imports or defines the op's function."""

    #: Lines of Python. After them and `definition`, `name` is bound to the function.
    imports: tuple[str, ...]
    name: str
    definition: str = ""
    #: The folders that those imports look in.
    search_path: tuple[str, ...] = ()
    #: The modules that the op's file imports only to declare it.
    stubs: tuple[str, ...] = ()
    #: Constant arguments that a case cannot hold, each as its role (`inputs` or `tuning`) and its name.
    constants: tuple[tuple[str, str], ...] = ()
    #: The source of the function that runs a module or a sequence of steps, and the lines that make the stubs use it.
    runner: str = ""
    runner_stubs: tuple[str, ...] = ()
    #: Whether the op has a `check` function, and whether that takes the gradients.
    has_check: bool = False
    checks_gradients: bool = False


@dataclass(frozen=True)
class ExpectedResult:
    role: Literal["result", "mutated", "gradient", "second gradient"]
    #: The label of the result, or of the argument.
    label: str
    expected: Array
    #: The allowed error of each element. None if the values must be equal.
    allowed: Array | None
    #: The dtypes that it may have.
    dtypes: tuple[str, ...] = ()
    #: For a large result: its shape, and the places in row-major order of the few elements that `expected` has.
    shape: tuple[int, ...] | None = None
    places: Array | None = None


@dataclass(frozen=True)
class ExpectedResults:
    answers: tuple[ExpectedResult, ...] = ()
    #: Whether the reference says that the op must raise.
    rejects: bool = False
    #: Whether the results' labels are the op's own. If not, it returned no results, and they are paired by order.
    is_labelled: bool = True
    #: The results that must require grad.
    differentiable: tuple[str, ...] = ()
    mutates: frozenset[str] = frozenset()
    #: The results and inputs that share memory, and must not.
    unshared: tuple[tuple[str, str], ...] = ()
