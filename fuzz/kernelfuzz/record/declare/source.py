"""Writes a draft as Python."""

import json
import math
import os
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelfuzz.declaration.recorded_calls import tensor_text
from kernelfuzz.model.case.case import UPSTREAM, SameAs, argument_of, map_leaves
from kernelfuzz.record.calls import CONFIG, Call, Named, Seen, Sort
from kernelfuzz.record.declare.draft import Draft
from kernelfuzz.record.declare.sizes import Size
from kernelfuzz.record.declare.tensors import Slot
from kernelfuzz.record.ops_file import comment

_WIDTH = 120
#: The most combinations of options that an op keeps, and the most calls that it lists as recorded.
_MAX_ROWS, _MAX_RECORDED = 16, 6

_WHERE_DEFINED = """


def where_defined(reference):
    def answer(**inputs):
        try:
            return reference(**inputs)
        except (RuntimeError, ValueError) as error:
            raise kf.Unspecified("torch rejects these inputs") from error

    return answer"""


class Code(str):
    """Text that stands for itself in a literal."""

    __slots__ = ()


def literal(value: Any) -> str:
    match value:
        case Code():
            return value
        case str():
            return json.dumps(value) if value.isascii() else ascii(value)
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case dict():
            return f"{{{', '.join(f'{literal(key)}: {literal(item)}' for key, item in value.items())}}}"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case tuple():
            return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    return repr(value)


@dataclass
class Imports:
    """Gives what ops use a name in their file, which lies in `folder`."""

    folder: Path
    _names: dict[tuple[str, str], str] = field(default_factory=dict)
    _lines: list[str] = field(default_factory=list)
    _roots: dict[str, None] = field(default_factory=dict)
    _scripts: dict[str, dict[str, None]] = field(default_factory=dict)

    def name(self, named: Named) -> str:
        top, dot, rest = named.name.partition(".")
        if named.root is None:
            self._scripts.setdefault(named.file, {})[top] = None
            module = self._unique((named.file, ""), re.sub(r"[^A-Za-z0-9]", "_", f"_{Path(named.file).stem}"))
            return f"{module}.{named.name}"
        # An op takes its function's name, so a function is imported under another.
        is_new = (named.module, top) not in self._names
        name = self._unique((named.module, top), top if top[0].isupper() or top[0] == "_" else f"_{top}")
        if is_new:
            self._lines.append(f"from {named.module} import {top}" + f" as {name}" * (name != top))
            self._roots |= {named.root: None} if named.root else {}
        return name + dot + rest

    def _unique(self, key: tuple[str, str], wanted: str) -> str:
        return self._names.setdefault(key, unique(wanted, self._names.values()))

    def source(self, body: str) -> str:
        """For a file with this body. A folder is added to `sys.path` only if a run would not look there anyway."""
        searched = {Path(each).resolve() for each in (*sys.path[1:], str(self.folder))}
        roots = [
            f"sys.path.insert(0, str({self._path(root)}))"
            for root in self._roots
            if Path(root).resolve() not in searched
        ]
        scripts = [
            f"{self._names[file, '']} = kf.definitions({self._path(file)}, {', '.join(map(literal, names))})"
            for file, names in self._scripts.items()
        ]
        uses = {
            "torch": "import torch",
            "F": "import torch.nn.functional as F",
            "st": "from hypothesis import strategies as st",
        }
        libraries = [line for name, line in uses.items() if re.search(rf"(?<![\w.]){name}\.\w", body)]
        standard = ["import sys"] * bool(roots) + ["from pathlib import Path"] * bool(roots or scripts)
        here = ["HERE = Path(__file__).parent"] * bool(roots or scripts)
        blocks = [standard, ["import kernelfuzz as kf", *libraries], [*here, *roots], sorted(self._lines), scripts]
        return "\n\n".join("\n".join(block) for block in blocks if block) + _WHERE_DEFINED * ("where_defined(" in body)

    def _path(self, path: str) -> str:
        return f"HERE / {literal(os.path.relpath(path, self.folder))}"


def unique(wanted: str, taken: Iterable[str]) -> str:
    taken = {*taken}
    return next(
        name for number in range(1, len(taken) + 2) if (name := wanted + f"_{number}" * (number > 1)) not in taken
    )


@dataclass
class Writer:
    draft: Draft
    imports: Imports
    #: For a trial: the value of each free size, and the one call whose options to take.
    at: Mapping[Size, int] | None = None
    only: Call | None = None

    @property
    def _calls(self) -> list[Call]:
        return [self.only] if self.only else self.draft.fitting

    @property
    def parameters(self) -> list[str]:
        """A tensor that was passed twice is drawn once."""
        first = self.draft.calls[0].arguments
        return [name for name in self.draft.names if not isinstance(first[name], SameAs)]

    def declaration(self, name: str) -> str:
        draft, is_module = self.draft, self.draft.callee.sort is Sort.MODULE
        config = [each for each in self.parameters if each.startswith(CONFIG)]
        own = [each for each in self.parameters if each not in config]
        lines = _wrapped("config={", self._entries(config), "},") if config else []
        lines += [*_wrapped("inputs={", self._entries(own), "},"), *self._options()]
        if is_module:
            modes = {call.is_training for call in draft.calls}
            lines += [f"training={modes.pop()},"] * (len(modes) == 1) + ["autocast=False,"] * (
                not draft.calls[0].autocast
            )
            lines.append("# reference=...,  # Makes a plain torch module with the same parameters.")
        elif draft.reference:
            used = [name for name in own if re.search(rf"(?<![\w.]){name}\b(?!=)", draft.reference)]
            lines.append(f"torch_reference=where_defined({_lambda(own, used)}: {draft.reference}),")
        else:
            lines.append(f"# torch_reference={_lambda(own, own[:4])}: ...,")
        lines += _wrapped("recorded=[", map(literal, self._recorded()), "],") if self.at is None else []
        signature = [each.removeprefix(CONFIG) for each in config] if is_module else own
        return "\n".join(
            [
                *map(comment, draft.remarks),
                f"@kf.{'module' if is_module else 'op'}(",
                *(f"    {line}" for line in lines),
                ")",
                *_filled(f"def {name}(", signature, "):", 0),
                *(f"    {line}" for line in self._body(signature)),
            ]
        )

    def _body(self, signature: list[str]) -> list[str]:
        draft, first = self.draft, self.draft.calls[0]
        callee = self.imports.name(draft.callee.named)
        if draft.callee.sort is Sort.MODULE:
            return _wrapped(f"return {callee}(", (f"{name}={name}" for name in signature), ")")
        words = []
        for number, name in enumerate(draft.names):
            given = first.arguments[name]
            value = given.label if isinstance(given, SameAs) else name
            value += ".cpu()" * (isinstance(given, Seen) and given.is_on_host)
            is_placed = first.positional[: number + 1] == tuple(draft.names[: number + 1])
            words.append(value if is_placed else f"{name}={value}")
        callee += ".apply" * (draft.callee.sort is Sort.AUTOGRAD)
        start = f"{'results =' if draft.returns_more else 'return'} {callee}("
        lines = _filled(start, words, ")", 8 if first.autocast else 4)
        lines += ["return [each for each in results if torch.is_tensor(each)]"] * draft.returns_more
        return (
            [f'with torch.autocast("cuda", {first.autocast}):', *(f"    {line}" for line in lines)]
            if first.autocast
            else lines
        )

    def _entries(self, names: Sequence[str]) -> Iterator[str]:
        """Options that took all their combinations are drawn apart, and the others together."""
        rows = [*dict.fromkeys(tuple(self._cell(call, name) for name in names) for call in self._calls)]
        joint = []
        for number, name in enumerate(names):
            values = [*dict.fromkeys(row[number] for row in rows)]
            rest = {row[:number] + row[number + 1 :] for row in rows}
            if len(values) * len(rest) > len(rows):
                joint.append(number)
            else:
                strategy = values[0] if len(values) == 1 else f"st.sampled_from([{', '.join(values[:_MAX_ROWS])}])"
                yield f"{literal(name.removeprefix(CONFIG))}: {_as_strategy(strategy)}"
        if joint:
            table = _covering([tuple(row[number] for number in joint) for row in rows], _MAX_ROWS)
            header = literal(tuple(names[number].removeprefix(CONFIG) for number in joint))
            yield "\n".join(_wrapped("**kf.together(", [header, *(f"({', '.join(row)})" for row in table)], ")", 8))

    def _cell(self, call: Call, name: str) -> str:
        def code(label: str, leaf: object) -> object:
            if isinstance(leaf, Seen | SameAs):
                return Code(self._strategy(self.draft.slots[leaf.label if isinstance(leaf, SameAs) else label]))
            if isinstance(leaf, Named):
                return Code(self.imports.name(leaf))
            if type(leaf) is int and label in self.draft.tied:
                size = self._size(self.draft.tied[label])
                return size if isinstance(size, int) else Code(f"kf.size({literal(size)})")
            return leaf

        return literal(map_leaves(code, call.arguments[name], name))

    def _size(self, size: Any) -> Any:
        if isinstance(size, list):
            return [*map(self._size, size)]
        if not isinstance(size, Size):
            return size
        text = size.text() if self.at is None else str(size.value(self.at))
        return int(text) if text.isdigit() else text

    def _strategy(self, slot: Slot) -> str:
        first = literal(
            " ".join(str(self._size(size)) for size in slot.shape) if slot.first is None else self._size(slot.first)
        )
        if slot.strategy == "views":
            first = f"torch.tensor({slot.first[0]}, dtype=torch.{slot.first[1]})"
        options = (f"{name}={literal(self._size(value))}" for name, value in slot.options.items())
        return f"kf.{slot.strategy}({', '.join([first, *options])})"

    def _options(self) -> Iterator[str]:
        draft, sizes = self.draft, dict[str, object]()
        for size in draft.free if self.at is None else ():
            sizes[size.name] = [*size.values] or (-(-size.low // size.step), size.high // size.step)
            sizes |= {f"*{size.name}": (1, 3)} if size.is_group else {}
        if sizes:
            yield from _wrapped("sizes={", (f"{literal(name)}: {literal(ends)}" for name, ends in sizes.items()), "},")
        if draft.dtypes not in ([], ["float32"]):
            yield f"dtypes={literal(draft.dtypes)},"
        for role, names in (("mutates", draft.mutates - draft.scratch), ("scratch", draft.scratch)):
            if written := [name for name in (*self.parameters, UPSTREAM) if name in names]:
                yield f"{role}={literal(written)},"
        yield "refuses=kf.OwnAssertion,"

    def _recorded(self) -> list[dict[str, Any]]:
        """A few that have each dtype, layout and option between them. They list the tensors and what varies."""

        def text(label: str, leaf: object) -> object:
            if isinstance(leaf, Seen):
                return tensor_text(leaf.dtype, leaf.shape, leaf.strides)
            return None if isinstance(leaf, Named | SameAs) else leaf

        calls = [{name: map_leaves(text, call.arguments[name]) for name in self.parameters} for call in self._calls]
        drawn = {argument_of(label) for label in (*self.draft.slots, *self.draft.tied)}
        names = [name for name in self.parameters if name in drawn or len({repr(call[name]) for call in calls}) > 1]
        names = [name for name in names if not name.startswith(CONFIG)]
        traits = {tuple(re.sub(r"\[[\d, ]*\]", "", repr(call[name])) for name in names): call for call in calls[::-1]}
        chosen = [traits[key] for key in _covering([*traits][::-1], _MAX_RECORDED, is_whole=False)]
        chosen += [call for call in calls[-1:] if call not in chosen and len(chosen) < _MAX_RECORDED]
        return [{name: call[name] for name in names} for call in chosen]


def _as_strategy(text: str) -> str:
    """A bare string that reads like a shape is refused."""
    return f"st.just({text})" if re.fullmatch(r'"(.*[ *].*|[^a-z]+)"', text) else text


def _covering(rows: Sequence[tuple[str, ...]], most: int, *, is_whole: bool = True) -> list[tuple[str, ...]]:
    """Up to `most` rows, first those that bring most new values. Unless `is_whole`, no row that brings none."""
    left, chosen, had = [*dict.fromkeys(rows)], list[tuple[str, ...]](), set[tuple[int, str]]()
    while left and len(chosen) < most:
        best = max(left, key=lambda row: len({*enumerate(row)} - had))
        if not is_whole and chosen and {*enumerate(best)} <= had:
            break
        left.remove(best)
        chosen.append(best)
        had.update(enumerate(best))
    return chosen


def _lambda(names: Sequence[str], used: Sequence[str]) -> str:
    return f"lambda {', '.join([*used, *['**_'] * (len(used) < len(names))])}"


def _filled(start: str, words: Sequence[str], end: str, indent: int) -> list[str]:
    """On one line if they fit, and else on as few as will do."""
    if len(lines := _wrapped(start, words, end, indent)) == 1:
        return lines
    return [start, *(f"    {line}" for line in textwrap.wrap(", ".join(words), _WIDTH - indent - 4)), end]


def _wrapped(start: str, items: Iterable[str], end: str, indent: int = 4) -> list[str]:
    """On one line if they fit, and else one to a line."""
    items = [*items]
    line = start + ", ".join(items) + end
    if indent + len(line) <= _WIDTH and "\n" not in line:
        return [line]
    return [start, *(f"    {part}" for item in items for part in f"{item},".split("\n")), end]
