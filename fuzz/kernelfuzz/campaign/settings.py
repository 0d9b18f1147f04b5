"""A run's options as the user gave them, in a configuration file, a Python call or on the command line."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec import Meta

from kernelfuzz.model.errors import UsageError, choose_from
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.shard import SHARD_FORM
from kernelfuzz.model.target import TARGETS

# Each description below completes the error message "VALUE is not DESCRIPTION".
_NAME = "a name or a path. Give a string that is not empty."
_Seconds = Annotated[float, Meta(gt=0, le=sys.float_info.max, description="a length of time. Give a number above 0.")]
_Count = Annotated[int, Meta(ge=1, description="a whole number above 0. Give one, without quotes.")]
_Seed = Annotated[int, Meta(description="a whole number. Give one, without quotes.")]
_Name = Annotated[str, Meta(pattern=r"\A[^\0]+\Z", description=_NAME)]
_Path = Annotated[Path, Meta(description=_NAME)]
_Kind = Annotated[Kind, Meta(description="a kind of finding.")]
_Target = Annotated[str, Meta(pattern=rf"\A({'|'.join(TARGETS)})\Z", description="a GPU to compile for.")]
_Device = Annotated[
    str,
    Meta(
        pattern=r"\A(auto|cpu|cuda(:[0-9]+(,[0-9]+)*)?)\Z",
        description="a device. Give auto, cpu, cuda or a list such as cuda:0,1.",
    ),
]
_Memory = Annotated[
    str,
    Meta(
        pattern=r"(?i)\A[0-9]{1,7}(\.[0-9]{1,9})? ?[MGT](i?B)?\Z",
        description='an amount of memory. Give a number with a unit, such as "4GB" or "1500MB".',
    ),
]
_Shard = Annotated[str, Meta(pattern=r"\A[0-9]{1,6}/[0-9]{1,6}\Z", description=f"a shard. {SHARD_FORM}")]
_Address = Annotated[
    str,
    Meta(
        pattern=r"\A(auto|[^\0]*:[^\0]*)\Z",
        description="the address of a Ray cluster. Give HOST:PORT as `ray start` prints it, or auto.",
    ),
]
#: A longer time is cut to this many seconds, which the system's timers can still hold.
_LONGEST = 1e12


@dataclass(frozen=True)
class Settings:
    """Each option, with the type that `parse` checks it against. None is for what was not given."""

    ops: tuple[_Name, ...] | None = None
    minutes: _Seconds | None = None
    seconds: _Seconds | None = None
    cases: _Count | None = None
    seed: _Seed | None = None
    max_findings: _Count | None = None
    device: _Device | None = None
    target: _Target | None = None
    workers: _Count | None = None
    corpus: _Path | None = None
    fault: _Name | None = None
    skip: tuple[_Kind, ...] | None = None
    timeout: _Seconds | None = None
    max_memory: _Memory | None = None
    report: tuple[_Path, ...] | None = None
    committed: _Path | None = None
    shard: _Shard | None = None
    ray: _Address | None = None
    #: The folder of the configuration file, if there is one.
    root: Path | None = None
    #: Where the imports of the ops' files look first.
    search_path: tuple[str, ...] = ()
    #: The `ops` of the configuration file, among which a bare name is looked for.
    configured_ops: tuple[str, ...] = ()

    @property
    def corpus_folder(self) -> Path:
        return self.corpus or (self.root or Path()) / "corpus"

    def overridden(self, given: Mapping[str, Any]) -> "Settings":
        """The settings with `given` applied. A given key also clears the settings that would contradict it."""
        cleared: dict[str, Any] = {}
        if "minutes" in given or "seconds" in given:
            cleared |= {"minutes": None, "seconds": None}
        if given.get("device", "").startswith("cuda"):
            cleared["target"] = None
        if "target" in given:
            cleared["device"] = None
        return replace(self, **(cleared | dict(given)))


_OPTIONS = {
    field.name: get_args(field.type)[0]
    for field in fields(Settings)
    if field.name not in ("root", "search_path", "configured_ops")
}
_CHOICES: dict[object, list[str]] = {_Kind: [kind.value for kind in Kind], _Target: list(TARGETS)}


def _convert(value: object, option: Any) -> object:
    """Raises ValueError with the cause and the fix. Where a list is wanted, one item will do."""
    if get_origin(option) is tuple:
        items = value if isinstance(value, list | tuple | set | frozenset) else [value]
        return tuple(_convert(item, get_args(option)[0]) for item in items)
    plain = float(value) if isinstance(value, float) else value  # msgspec refuses subclasses, such as NumPy's.
    plain = os.fspath(plain) if isinstance(plain, os.PathLike) else plain
    try:
        converted = msgspec.convert(plain, _Name if option is _Path else option)
    except msgspec.ValidationError:
        choices = f" {choose_from(str(value), _CHOICES[option])}" if option in _CHOICES else ""
        raise ValueError(f"{value!r} is not {get_args(option)[1].description}{choices}") from None
    if option is _Path:
        return Path(os.path.expanduser(converted))  # noqa: PTH111 (Path's raises for an unknown user.)
    return min(converted, _LONGEST) if option is _Seconds else converted


def parse(given: Mapping[str, object], place: str, dash: str = "_") -> dict[str, Any]:
    """Checks and converts what is not None. Errors start with `place`, and spell keys with `dash`."""
    parsed: dict[str, Any] = {}
    for key, value in given.items():
        name = key.replace("-", "_")
        if name not in _OPTIONS:
            known = [option.replace("_", dash) for option in _OPTIONS]
            raise UsageError(f"{place}{key} is not an option. {choose_from(key, known)}")
        if name in parsed:
            raise UsageError(f"{place}{key} is given twice, in two spellings. Keep one.")
        try:
            parsed |= {} if value is None else {name: _convert(value, _OPTIONS[name])}
        except ValueError as error:
            raise UsageError(f"{place}{key.replace('_', '-') if place == '--' else key}: {error}") from None
    if "minutes" in parsed and "seconds" in parsed:
        prefix = "--" if place == "--" else ""
        raise UsageError(f"{place}minutes and {prefix}seconds both set the budget. Give one.")
    return parsed
