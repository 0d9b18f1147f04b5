"""Converts a finding to and from the text of a corpus file. docs/formats.md is the specification."""

import json
import re
from dataclasses import replace
from typing import Annotated, Any

import msgspec
import numpy as np

from kernelfuzz.model.case.case import Autotuning, Case, Config, Configs, SameAs, SecondCall, leaves
from kernelfuzz.model.case.codec import Buffers, DecodeBudget, decode, encode
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.model.result.finding import Environment, Finding, OpId
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.maps import MAX_COLUMNS, MAX_ROWS, StorageMap, WrongMap
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.store.safe_json import parse
from kernelfuzz.store.triggers import SavedTrigger, loaded_trigger, saved_trigger

#: Format 2 only adds keys and words to format 1, so one reader serves both.
FORMAT = 2
#: A JSON object or list that fits in this many columns is written on one line.
_LINE_WIDTH = 110
_MAX_BEFORE = 256

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Shape = Annotated[tuple[_Count, ...], msgspec.Meta(max_length=64)]
_Row = Annotated[str, msgspec.Meta(pattern=r"^[.xX]+\Z", max_length=MAX_COLUMNS)]


class _Op(msgspec.Struct):
    name: str
    builtin: bool


class _Rate(msgspec.Struct):
    failed: int
    runs: int


class _WrongMap(msgspec.Struct):
    label: str
    shape: _Shape
    rows: Annotated[tuple[_Row, ...], msgspec.Meta(min_length=1, max_length=MAX_ROWS)]


class _StorageMap(msgspec.Struct):
    name: str
    shape: _Shape
    strides: _Shape
    offset: _Count
    marks: Annotated[tuple[int, ...], msgspec.Meta(max_length=64)] = ()

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.strides):
            raise ValueError("shape and strides differ in length")


class _Symptom(msgspec.Struct):
    kind: Kind
    title: str
    site: str | None = None


class _Failure(_Symptom):
    details: list[str] = []
    reproduces: _Rate | msgspec.UnsetType = msgspec.UNSET
    excess: float | msgspec.UnsetType = msgspec.UNSET
    wrong: _WrongMap | msgspec.UnsetType = msgspec.UNSET
    storage: _StorageMap | msgspec.UnsetType = msgspec.UNSET
    in_rows: bool | msgspec.UnsetType = msgspec.UNSET


class _Found(msgspec.Struct):
    device: str
    device_name: str = ""
    versions: dict[str, str] = {}
    fault: str | None = None


class _SecondCall(msgspec.Struct, forbid_unknown_fields=True):
    values: dict[str, Any] = {}
    backward_first: bool = True


class _Case(msgspec.Struct, forbid_unknown_fields=True):
    inputs: dict[str, Any]
    tuning: dict[str, Any] = {}
    configs: Configs | msgspec.UnsetType = msgspec.UNSET
    trials: dict[str, tuple[Config, ...]] | msgspec.UnsetType = msgspec.UNSET
    upstream: dict[str, Any] | msgspec.UnsetType = msgspec.UNSET
    frozen: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    retain_graph: bool | msgspec.UnsetType = msgspec.UNSET
    special_values: bool | msgspec.UnsetType = msgspec.UNSET
    always_compared: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    large: bool | msgspec.UnsetType = msgspec.UNSET
    sizes: Annotated[dict[str, _Count], msgspec.Meta(max_length=256)] | msgspec.UnsetType = msgspec.UNSET
    buffers: Buffers | msgspec.UnsetType = msgspec.UNSET
    traps: tuple[Trap, ...] | msgspec.UnsetType = msgspec.UNSET
    second_call: _SecondCall | msgspec.UnsetType = msgspec.UNSET


class _File(msgspec.Struct, kw_only=True):
    """The file has types of its own, so that renaming a field of the model cannot change the format."""

    format: int
    op: _Op
    failure: _Failure
    found: _Found
    shrunk: bool = False
    flaky: bool = False
    note: str = ""
    known: str = ""
    earlier: _Case | msgspec.UnsetType = msgspec.UNSET
    before: Annotated[list[_Case | None], msgspec.Meta(max_length=_MAX_BEFORE)] | msgspec.UnsetType = msgspec.UNSET
    case: _Case
    symptoms: list[_Symptom] | msgspec.UnsetType = msgspec.UNSET
    triggers: list[SavedTrigger] | msgspec.UnsetType = msgspec.UNSET


def dumps(finding: Finding) -> str:
    failure, environment, case = finding.failure, finding.environment, finding.case
    rate = _Rate(*failure.reproduces) if failure.reproduces else msgspec.UNSET
    file = _File(
        format=FORMAT,
        op=_Op(finding.op.name, finding.op.builtin),
        failure=_Failure(
            *(failure.kind, failure.title, failure.site, list(failure.details), rate, failure.excess or msgspec.UNSET),
            wrong=_WrongMap(**vars(failure.wrong)) if failure.wrong else msgspec.UNSET,
            storage=_StorageMap(**vars(failure.storage)) if failure.storage else msgspec.UNSET,
            in_rows=failure.is_in_rows or msgspec.UNSET,
        ),
        found=_Found(environment.device, environment.device_name, environment.versions, finding.fault),
        shrunk=finding.shrunk,
        flaky=finding.flaky,
        note=finding.note,
        known=finding.known,
        symptoms=[_Symptom(each.kind, each.title, each.site) for each in finding.symptoms] or msgspec.UNSET,
        triggers=[*map(saved_trigger, finding.triggers)] or msgspec.UNSET,
        earlier=_saved(case.autotuning.earlier) if case.autotuning.earlier else msgspec.UNSET,
        before=msgspec.UNSET if case.before is None else [_saved(each) if each else None for each in case.before],
        case=_saved(case),
    )
    return _indented(msgspec.to_builtins(file), "") + "\n"


def _saved(case: Case) -> _Case:
    buffers: Buffers = {}
    inputs, tuning, upstream = (
        {name: encode(value, buffers) for name, value in part.items()}
        for part in (case.inputs, case.tuning, case.upstream)
    )
    optional: dict[str, Any] = {
        "configs": case.configs,
        "trials": case.autotuning.trials,
        "upstream": upstream,
        "frozen": case.frozen,
        "retain_graph": case.retains_graph,
        "special_values": case.has_specials,
        "always_compared": case.always_compared,
        "large": case.is_large,
        "sizes": case.sizes,
        "buffers": buffers,
        "traps": tuple(trap for trap, is_there in case.traps.items() if is_there),
    }
    if case.second:
        others = case.with_data(case.second.data).tensors()
        values = {label: encode(others[label], buffers) for label in case.second.data}
        optional["second_call"] = _SecondCall(values, case.second.goes_back_first)
    return _Case(inputs, tuning, **{key: value for key, value in optional.items() if value})


def with_mark(text: bytes, reason: str) -> str:
    """The file's text with its `known` mark set. Everything else stays, even keys that this release does not know."""
    return _indented(parse(text) | {"known": reason}, "") + "\n"


def _indented(value: Any, indent: str) -> str:
    """JSON with a line for each item, except where it fits on one or is a list of numbers."""
    text = json.dumps(value, allow_nan=False)
    if not isinstance(value, dict | list | tuple) or len(text) + len(indent) < _LINE_WIDTH:
        return text
    inner = indent + "  "
    if isinstance(value, dict):
        items, brackets = [f"{json.dumps(key)}: {_indented(item, inner)}" for key, item in value.items()], "{}"
    elif any(isinstance(item, int | float) for item in value):
        return text
    else:
        items, brackets = [_indented(item, inner) for item in value], "[]"
    return f"{brackets[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{brackets[1]}"


def loads(text: str | bytes) -> Finding:
    """Raises ValueError with the cause."""
    data = parse(text.encode() if isinstance(text, str) else text)
    number = data.get("format") if isinstance(data, dict) else None
    if type(number) is int and number > FORMAT:
        raise ValueError(f"it has format {number}, and this release reads up to {FORMAT}; upgrade kernelfuzz")
    if number not in range(1, FORMAT + 1) or isinstance(number, bool):
        raise ValueError(f'it is not a corpus file: those have "format": {FORMAT}')
    try:
        file = msgspec.convert(data, _File)
    except msgspec.ValidationError as error:
        raise ValueError(_advised(error)) from None
    failure, found = file.failure, file.found
    rate = (failure.reproduces.failed, failure.reproduces.runs) if failure.reproduces else None
    room = DecodeBudget()
    case = _loaded(file.case, room, _loaded(file.earlier, room, None) if file.earlier else None)
    if file.before is not msgspec.UNSET:
        case = replace(case, before=tuple(_loaded(each, room, None) if each else None for each in file.before))
        if any(each and (each.is_large or each.second) for each in (case, *(case.before or ()))):
            raise ValueError('"before" is for small cases without a "second_call". Remove one or the other')
    return Finding(
        op=OpId(file.op.name, file.op.builtin),
        case=case,
        failure=Failure(
            failure.kind,
            failure.title,
            tuple(failure.details),
            failure.site,
            reproduces=rate,
            excess=failure.excess or None,
            wrong=WrongMap(*msgspec.structs.astuple(failure.wrong)) if failure.wrong else None,
            storage=StorageMap(*msgspec.structs.astuple(failure.storage)) if failure.storage else None,
            is_in_rows=bool(failure.in_rows),
        ),
        environment=Environment(found.device, found.device_name, found.versions),
        fault=found.fault,
        shrunk=file.shrunk,
        flaky=file.flaky,
        note=file.note,
        known=file.known.strip(),
        triggers=tuple(map(loaded_trigger, file.triggers or ())),
        symptoms=tuple(Failure(each.kind, each.title, site=each.site) for each in file.symptoms or ()),
    )


def _loaded(saved: _Case, room: DecodeBudget, earlier: Case | None) -> Case:
    buffers, parts = dict(saved.buffers or {}), (saved.inputs, saved.tuning, saved.upstream or {})
    inputs, tuning, upstream = (_arguments(part, room, buffers) for part in parts)
    if buffers:
        raise ValueError(f"no tensor uses the buffer {min(buffers)!r}. Remove it")
    if saved.retain_graph and (saved.large or saved.buffers):
        raise ValueError('a large case runs backward once. Remove "retain_graph"')
    if both := inputs.keys() & tuning.keys():
        raise ValueError(f"{min(both)!r} is in both inputs and tuning")
    if not all(isinstance(tensor, Tensor) for tensor in upstream.values()):
        raise ValueError("each upstream gradient must be a tensor")
    case = Case(
        inputs,
        tuning,
        saved.configs or {},
        upstream,
        autotuning=Autotuning(saved.trials or {}, earlier),
        frozen=saved.frozen or (),
        retains_graph=bool(saved.retain_graph),
        has_specials=bool(saved.special_values),
        always_compared=saved.always_compared or (),
        is_large=bool(saved.large or saved.buffers),
        sizes=saved.sizes or {},
        traps=dict.fromkeys(saved.traps or (), True),
    )
    _check_sharing(case)
    if saved.second_call:
        case = replace(case, second=_second_call(saved.second_call, case, room))
    without_grad = [label for label, tensor in case.tensors().items() if not tensor.grad]
    if unknown := [label for label in case.frozen if label not in without_grad]:
        raise ValueError(f'"frozen" has {unknown[0]!r}, which is not a tensor without "grad". Remove it there')
    return case


def _check_sharing(case: Case) -> None:
    for role, given in (("inputs", case.inputs), ("tuning", case.arguments)):
        known = dict(leaves(given))
        for label, leaf in known.items():
            if isinstance(leaf, SameAs) and not isinstance(known.get(leaf.label), Tensor):
                raise ValueError(
                    f'{label} is "same_as" {leaf.label!r}, which is no tensor of the {role}. Name one that is'
                )
    fused: dict[int, dict[str, Tensor]] = {}
    for label, tensor in case.tensors().items():
        fused.setdefault(tensor.storage, {})[label] = tensor
    for views in (views for storage, views in fused.items() if storage):
        positions = np.concatenate([np.unique(view.layout.positions()) for view in views.values()])
        if len({view.dtype for view in views.values()}) > 1 or len(np.unique(positions)) < len(positions):
            raise ValueError(
                f'{" and ".join(views)} have one "storage", so they need one dtype and elements that do not overlap'
            )


def _second_call(saved: _SecondCall, case: Case, room: DecodeBudget) -> SecondCall:
    if case.is_large:
        raise ValueError('a large case is called once. Remove "second_call"')
    tensors, data = replace(case, upstream={}).tensors(), {}
    for label, other in _arguments(saved.values, room, {}).items():
        own = tensors.get(label)
        if not (own and isinstance(other, Tensor) and (other.dtype, other.layout) == (own.dtype, own.layout)):
            raise ValueError(f'in "second_call", {label} must be like the tensor of that name in all but its values')
        assert isinstance(other.data, bytes)
        data[label] = other.data
    return SecondCall(data, saved.backward_first)


def _arguments(saved: dict[str, Any], room: DecodeBudget, buffers: Buffers) -> dict[str, Any]:
    arguments = {}
    for name, data in saved.items():
        try:
            arguments[name] = decode(data, room, buffers)
        except (ValueError, OverflowError, msgspec.ValidationError) as error:
            raise ValueError(f"argument {name}: {_advised(error)}") from None
    return arguments


def _advised(error: Exception) -> str:
    """The error's message, with the fix for the mistakes that are common when a file is edited by hand."""
    if str(error).endswith("`$.known`"):
        return f'{error}. Give the reason as text, or "" for no mark.'
    if re.search(r"got `array` - at `\$\.values\[", str(error)):
        return f"{error}. List the values flat, in row-major order."
    return str(error)
