"""Works out which statements Triton's front end compiles for a variant, and which of those a launch has run.

The IR alone cannot tell. It has nothing for a branch that a constexpr decides, nor for a statement that folds away.
"""

import ast
import contextlib
import functools
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import Any

from triton.compiler.code_generator import CodeGenerator

from kernelfuzz.model.result.coverage import CoveragePoint, PointKind
from kernelfuzz.util.stack_frames import Place, is_users


@dataclass
class _Statement:
    place: Place
    lines: frozenset[Place]
    #: The bodies of an `if` or a loop. Both arms of an `if` are compiled only if its test is decided at run time.
    arms: dict[PointKind, list["_Statement"]] = field(default_factory=dict)
    is_dynamic: bool = False


@dataclass
class StatementMap:
    """The statements of one variant, in the user's functions only."""

    points: set[CoveragePoint] = field(default_factory=set)
    #: Each function's body, once for each way in which it is called.
    bodies: list[list[_Statement]] = field(default_factory=list)

    def hit(self, present: Set[Place], hits: Set[CoveragePoint]) -> set[CoveragePoint]:
        """The points that were hit. `present` is the lines that have IR, and `hits` is what the interpreter saw."""
        ran, hit = {(file, line) for file, line, kind in hits if kind is PointKind.RUNS}, set[CoveragePoint]()

        def has_run(body: list[_Statement]) -> bool | None:
            """Whether any of the statements ran. None if they left no operation in the IR to tell by."""
            lines = {line for statement in body for line in statement.lines}
            return None if present.isdisjoint(lines) else not ran.isdisjoint(lines)

        def taken(statement: _Statement) -> set[PointKind]:
            """The compiler may negate a test and swap its arms, so one outcome alone does not say which was taken."""
            seen = {kind for kind in (PointKind.TRUE, PointKind.FALSE) if CoveragePoint(*statement.place, kind) in hits}
            for kind, other in (
                ((PointKind.TRUE, PointKind.FALSE), (PointKind.FALSE, PointKind.TRUE)) if len(seen) < 2 else ()
            ):
                if (known := has_run(statement.arms.get(kind, []))) is not None:
                    return {kind if known else other}
            return seen

        def walk(body: list[_Statement]) -> None:
            for statement in (statement for statement in body if has_run([statement]) is not False):
                hit.add(CoveragePoint(*statement.place, PointKind.RUNS))
                for kind in taken(statement) if statement.is_dynamic else statement.arms:
                    hit.add(CoveragePoint(*statement.place, kind))
                    if has_run(arm := statement.arms.get(kind, [])) is not False:
                        walk(arm)

        for body in self.bodies:
            if has_run(body) is not False:
                walk(body)
        return hit & self.points


#: Caches a function's coverage points, by its file, first line and text.
_known: dict[tuple[str, int, str | None], set[CoveragePoint]] = {}


def _points(file: str, offset: int, function: ast.AST) -> Iterator[CoveragePoint]:
    for node in ast.walk(function):
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if isinstance(node, ast.stmt) and not (is_text or isinstance(node, ast.FunctionDef | ast.Pass)):
            kinds = (PointKind.RUNS, PointKind.TRUE, PointKind.FALSE) if isinstance(node, ast.If) else (PointKind.RUNS,)
            yield from (CoveragePoint(file, offset + node.lineno, kind) for kind in kinds)


@contextlib.contextmanager
def recording_statements() -> Iterator[StatementMap]:
    """Records the statements that the front end visits within the block.

    In Triton 3.6 to 3.9, each list of statements goes through `visit_compound_statement`.
    """
    statement_map, visit = StatementMap(), CodeGenerator.visit_compound_statement
    #: By the id of a list of syntax nodes, the statement that it is an arm of.
    owners: dict[int, tuple[_Statement, PointKind]] = {}

    @functools.wraps(visit)
    def recording(generator: Any, nodes: Any) -> Any:
        file, offset = generator.file_name or "<kernel>", generator.begin_line
        if not is_users(file) or not isinstance(nodes, list):
            return visit(generator, nodes)
        owner, kind = owners.get(id(nodes), (None, PointKind.RUNS))
        body = owner.arms.setdefault(kind, []) if owner else []
        if owner is None:
            statement_map.bodies.append(body)
            key = file, offset, getattr(generator.jit_fn, "src", None)
            if key not in _known or key[2] is None:
                _known[key] = {point for node in nodes for point in _points(file, offset, node)}
            statement_map.points.update(_known[key])
        for node in nodes:
            lines = frozenset((file, offset + line) for line in range(node.lineno, node.end_lineno + 1))
            body.append(statement := _Statement((file, offset + node.lineno), lines))
            if isinstance(node, ast.If):
                owners.update(
                    {id(node.body): (statement, PointKind.TRUE), id(node.orelse): (statement, PointKind.FALSE)}
                )
            elif isinstance(node, ast.For | ast.While | ast.With):
                owners[id(node.body)] = statement, PointKind.RUNS
            visit(generator, [node])
            owners.pop(id(getattr(node, "body", None)), None)
            owners.pop(id(getattr(node, "orelse", None)), None)
            if isinstance(node, ast.Return):
                break
        return None

    @functools.wraps(both := CodeGenerator.visit_then_else_blocks)
    def branching(generator: Any, node: Any, *rest: Any) -> Any:
        if id(node.body) in owners:
            owners[id(node.body)][0].is_dynamic = True
        return both(generator, node, *rest)

    CodeGenerator.visit_compound_statement, CodeGenerator.visit_then_else_blocks = recording, branching
    try:
        yield statement_map
    finally:
        CodeGenerator.visit_compound_statement, CodeGenerator.visit_then_else_blocks = visit, both
