"""Reads Triton IR in MLIR's generic form, where every operation is written the same way."""

import ast
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from kernelfuzz.util.stack_frames import Place, is_users, user_site

#: The IR's integers have no sign. They are held as signed, and an unsigned operation takes a view.
ELEMENTS: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(bool),
    **{f"i{width}": np.dtype(f"int{width}") for width in (8, 16, 32, 64)},
    **{f"f{width}": np.dtype(f"float{width}") for width in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f8{kind}": np.dtype(f"float8_{kind.lower()}") for kind in ("E4M3FN", "E5M2", "E4M3FNUZ", "E5M2FNUZ")},
}

_OPERATION = re.compile(r'(?:(%.*?) = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
_SIGNATURE = re.compile(r"(.*) : \((.*)\) -> (.*?) loc\((.*)\)$")
_ATTRIBUTE = re.compile(r'([\w.]+) = (@?"(?:[^"\\]|\\.)*"|\w+<[^>]*>|[^,} ]+)')
_TYPE = re.compile(r"(tensor<|!tt\.tensordesc<(?:tensor<)?)?((?:\d+x)*)((?:!tt\.ptr<)*)(\w+)")
_FILE_LINE = re.compile(r'("(?:[^"\\]|\\.)*"):(\d+):|(#loc\d*)')


@dataclass(frozen=True)
class Type:
    shape: tuple[int, ...]
    #: The name of the elements' type, or of what they point to.
    element: str
    is_pointer: bool
    #: Whether its floats, or those that are loaded through it, are held as float64.
    is_widened: bool = False

    @property
    def target(self) -> np.dtype[Any]:
        """The dtype in memory that a pointer or a descriptor refers to."""
        return ELEMENTS[self.element.lstrip("su")]

    @property
    def dtype(self) -> np.dtype[Any]:
        return ELEMENTS["i64"] if self.is_pointer else ELEMENTS["f64"] if self.is_widened else self.target


@dataclass
class Block:
    label: str = ""
    #: Values are numbered through the whole module.
    arguments: list[int] = field(default_factory=list)
    operations: list["Operation"] = field(default_factory=list)


@dataclass
class Operation:
    name: str
    operands: list[int]
    results: list[int]
    successors: list[str]
    regions: list[list[Block]] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    operand_types: tuple[Type, ...] = ()
    result_types: tuple[Type, ...] = ()
    #: The source line of the operation, then those of the calls that led there.
    stack: tuple[Place, ...] = ()

    @property
    def result(self) -> Type:
        return self.result_types[0]

    @property
    def place(self) -> Place:
        return next((place for place in self.stack if is_users(place[0])), self.stack[0])

    @property
    def site(self) -> str | None:
        return user_site(self.stack)

    def number(self, attribute: str) -> int:
        return int(self.attributes[attribute])

    def numbers(self, attribute: str) -> list[int]:
        return [int(word) for word in re.findall(r"\b\d+", self.attributes[attribute])]

    def text(self, attribute: str) -> str:
        return _unquoted(self.attributes[attribute].removeprefix("@"))

    def walk(self) -> Iterator["Operation"]:
        yield self
        for block in itertools.chain(*self.regions):
            for operation in block.operations:
                yield from operation.walk()


def _unquoted(text: str) -> str:
    """MLIR writes a byte that is not plain ASCII as two hex digits."""
    if not text.startswith('"'):
        return text
    escaped = re.sub(r"\\(\\|[0-9A-F]{2})", lambda found: found[0] if found[1] == "\\" else f"\\x{found[1]}", text)
    return str(ast.literal_eval(f"b{escaped}").decode(errors="surrogateescape"))


@cache
def _types(text: str) -> tuple[Type, ...]:
    return tuple(_type(word) for word in re.split(r", (?![^<]*>)", text.strip("()")) if word)


def _type(text: str) -> Type:
    if (found := _TYPE.match(text)) is None:
        raise ValueError(f"unknown type {text}")
    _, sizes, pointers, element = found.groups()
    return Type(tuple(map(int, sizes.split("x")[:-1])), "i64" if pointers.count("<") > 1 else element, bool(pointers))


class _Parser:
    def __init__(self, text: str) -> None:
        lines = [line.strip() for line in text.splitlines()]
        self._aliases = dict(line.split(" = ", 1) for line in lines if line.startswith("#loc"))
        self._lines = (line for line in lines if line and not line.startswith("#"))
        self._stacks: dict[str, tuple[Place, ...]] = {}
        self._numbers = itertools.count()
        self._defined: dict[str, int] = {}
        #: Values that were used before their definition, which may be in a later block.
        self._awaited: dict[str, int] = {}

    def module(self) -> tuple[Operation, int]:
        return self._operation(next(self._lines)), next(self._numbers)

    def _define(self, name: str) -> int:
        self._defined[name] = self._awaited.pop(name) if name in self._awaited else next(self._numbers)
        return self._defined[name]

    def _use(self, name: str) -> int:
        return self._defined[name] if name in self._defined else self._awaited.setdefault(name, next(self._numbers))

    def _operation(self, line: str) -> Operation:
        head = _OPERATION.match(line)
        if head is None:
            raise ValueError(f"no operation in {line[:80]!r}")
        results, name, operands, successors, rest = head.groups("")
        if name == "tt.func":
            self._defined.clear()
        names = [
            f"{result}#{n}" if count else result
            for result, count in re.findall(r"(%[^\s,:]+)(?::(\d+))?", results)
            for n in range(int(count or 1))
        ]
        used = [self._use(operand) for operand in operands.split(", ") if operand]
        operation = Operation(name, used, [self._define(result) for result in names], successors.split(", "))
        closing = rest
        while closing.endswith("{"):
            blocks, closing = self._region()
            operation.regions.append(blocks)
            rest += closing
        if (signature := _SIGNATURE.match(rest)) is None:
            raise ValueError(f"no signature in {line[:80]!r}")
        operation.attributes = dict(_ATTRIBUTE.findall(signature[1]))
        operation.operand_types, operation.result_types = _types(signature[2]), _types(signature[3])
        operation.stack = self._stack(signature[4]) or (("<kernel>", 1),)
        return operation

    def _region(self) -> tuple[list[Block], str]:
        """Returns the region's blocks, and the line that closes it."""
        blocks: list[Block] = []
        while not (line := next(self._lines)).startswith("}"):
            if line.startswith("^"):
                arguments = [self._define(name) for name in re.findall(r"(%[^\s:\"]+): ", line)]
                blocks.append(Block(re.split(r"[(:]", line)[0], arguments))
            else:
                blocks = blocks or [Block()]
                blocks[-1].operations.append(self._operation(line))
        return blocks, line

    def _stack(self, location: str) -> tuple[Place, ...]:
        if location not in self._stacks:
            self._stacks[location] = tuple(
                place
                for file, line, alias in _FILE_LINE.findall(location)
                for place in (self._stack(self._aliases[alias]) if alias else [(_unquoted(file), int(line))])
            )
        return self._stacks[location]


def parse(text: str) -> tuple[Operation, int]:
    """The module, and how many values it has."""
    return _Parser(text).module()
