"""The built-in ops and their faults, as plain data: the command line reads this without importing torch."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Fault:
    #: The `module:function` that replaces the op's launcher.
    kernel: str
    origin: str


@dataclass(frozen=True)
class Builtin:
    spec: str
    summary: str
    faults: dict[str, Fault] = field(default_factory=dict)


def _builtin(family: str, name: str, summary: str, **origins: str) -> tuple[str, Builtin]:
    """A faulty launcher is named `<op>_<fault>`, in its family's file under kernels/faulty."""
    faults = {
        fault: Fault(f"kernelfuzz.kernels.faulty.{family}:{name}_{fault}", origin) for fault, origin in origins.items()
    }
    return name, Builtin(f"kernelfuzz.ops.{family}:{name}", summary, faults)


_LOCAL_INDEX = "Paddle indexed each thread's one-slot operand array by the global index"

BUILTINS = dict(
    [
        _builtin(
            "strided",
            "compare_strided",
            "eq, ne, lt, le, gt and ge of a tensor with a tensor or a scalar, broadcast",
            local_index=_LOCAL_INDEX,
        ),
    ]
)
