"""From `--op` and `--fault` to the sources that workers load."""

from collections.abc import Iterable
from pathlib import Path

from kernelfuzz.model.errors import UsageError, choose_from
from kernelfuzz.model.finding import Source
from kernelfuzz.ops.catalog import BUILTINS


def builtin_sources(fault: str | None) -> dict[str, Source]:
    faults = {name for builtin in BUILTINS.values() for name in builtin.faults}
    if fault is not None and fault not in faults:
        raise UsageError(f"--fault {fault}: no such fault. {choose_from(fault, sorted(faults))}")
    return {
        name: Source(builtin.spec, True, fault, builtin.faults[fault].kernel)
        if fault in builtin.faults and fault is not None
        else Source(builtin.spec, True)
        for name, builtin in BUILTINS.items()
    }


def resolve(specs: Iterable[str], fault: str | None) -> tuple[Source, ...]:
    builtins = builtin_sources(fault)
    sources: list[Source] = []
    for spec in specs:
        if spec == "all":
            sources += builtins.values()
        else:
            sources.append(builtins.get(spec) or _users(spec))
    return tuple(sources)


def check_fault_applies(fault: str | None, sources: Iterable[Source]) -> None:
    """Else the run would test the right kernels, and call the fault clean."""
    if fault is not None and not any(source.fault for source in sources):
        owners = ", ".join(name for name, builtin in BUILTINS.items() if fault in builtin.faults)
        raise UsageError(f"--fault {fault}: none of this run's ops has that fault. It belongs to: {owners}.")


def _users(spec: str) -> Source:
    source = Source(spec)
    location, name = source.parts
    if location.endswith(".py"):
        if not Path(location).is_file():
            raise UsageError(f"--op {spec}: there is no file {location}.")
    elif not all(part.isidentifier() for part in location.split(".")) or (name is None and "." not in location):
        raise UsageError(
            f"--op {spec}: no such built-in op. {choose_from(spec, [*BUILTINS, 'all'])} "
            "Your own ops are named as file.py, file.py:name or package.module:name."
        )
    return source
