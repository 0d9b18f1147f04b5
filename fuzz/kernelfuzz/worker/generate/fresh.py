"""Draws a seeded stream of an op's cases."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from random import Random
from traceback import format_exc

from hypothesis.errors import InvalidArgument

from kernelfuzz.declaration.case_strategy import cases
from kernelfuzz.declaration.errors import declaration_error
from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.codec import MAX_STORAGE
from kernelfuzz.model.errors import CannotCheck, DeclarationError, KernelfuzzError
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.strategies.drawn import DrawnCase, DrawRecord, NamedSizes
from kernelfuzz.strategies.hypothesis.provider import Chooser, draw_with
from kernelfuzz.util.limits import limited_memory, limited_time
from kernelfuzz.util.stack_frames import is_raised_by_user

Draw = Callable[[Chooser], DrawnCase | None]

#: The chance that a tensor, say, is drawn like the one before it. Independent draws would hardly ever agree.
COPY_CHANCE = 0.1
#: A stream ends after this many draws in a row that repeat earlier cases, or that the strategies reject. Repeats mean
#: that the op has few cases left. Rejections get far more, since a strict filter may still let some through.
_MAX_REPEATS, _MAX_REJECTIONS = 20, 1000
#: A composite may build its tensors' values itself. At given sizes it gets this much time and memory for that, and the
#: case may have this many such elements, each of which travels and is saved.
_AIMED_SECONDS, _AIMED_BYTES, _AIMED_LITERALS = 2.0, 1 << 28, 1 << 22


@contextlib.contextmanager
def blaming_the_declaration(op: Op) -> Iterator[None]:
    try:
        yield
    except KernelfuzzError:
        raise
    except Exception as error:
        raise declaration_error("drawing a case failed", error, op.site) from None


def draw_case(op: Op, skip: frozenset[Kind], chooser: Chooser) -> DrawnCase | None:
    """Draws one case. None if the strategies reject it."""
    with blaming_the_declaration(op):
        return draw_with(cases(op, skip), chooser)


def try_draw(
    op: Op,
    skip: frozenset[Kind],
    chooser: Chooser,
    longest: Sequence[int] = (),
    wanted: NamedSizes | None = None,
    *,
    is_aimed: bool = False,
) -> DrawnCase | None:
    """For shrinking and experiments, which do without a case on which the user's strategy raises.

    The search reports that error if it draws such a case itself. An error in our own code is never skipped.
    """
    try:
        with _within_limits() if is_aimed else contextlib.nullcontext():
            case = draw_with(cases(op, skip, longest, wanted, is_aimed=is_aimed), chooser)
        return None if case and is_aimed and _is_too_large(case) else case
    except (DeclarationError, InvalidArgument, MemoryError):
        return None
    except KernelfuzzError:
        raise
    except Exception as error:
        if is_raised_by_user(error):
            return None
        raise CannotCheck(f"kernelfuzz itself failed to draw a case. Please report this:\n{format_exc()}") from None


def draw_like(op: Op, skip: frozenset[Kind], record: DrawRecord, chooser: Chooser) -> DrawnCase | None:
    """As `try_draw`, with all that a recorded draw was given beside its choices."""
    wanted = record.sizes if record.is_aimed else None
    return try_draw(op, skip, chooser, record.longest, wanted, is_aimed=record.is_aimed)


@contextlib.contextmanager
def _within_limits() -> Iterator[None]:
    with limited_time(_AIMED_SECONDS), limited_memory(_AIMED_BYTES):
        yield


def _is_too_large(case: DrawnCase) -> bool:
    tensors = case.tensors().values()
    literals = sum(tensor.layout.size for tensor in tensors if isinstance(tensor.data, bytes))
    return literals > _AIMED_LITERALS or any(tensor.layout.storage_size > MAX_STORAGE for tensor in tensors)


def fresh_cases(op: Op, skip: frozenset[Kind], seed: int, *, opens_simply: bool = False) -> Iterator[DrawnCase]:
    """The cases of a search. If it `opens_simply`, the first is the simplest that there is."""
    drawn = distinct_draws(partial(draw_case, op, skip), seed, opens_simply=opens_simply)
    if (first := next(drawn, None)) is None:
        raise CannotCheck(
            "its strategies rejected every case. Build valid inputs in place of filtering, or widen the sizes."
        )
    yield first
    yield from drawn


def distinct_draws(draw: Draw, seed: int, *, opens_simply: bool = False) -> Iterator[DrawnCase]:
    random, digests = Random(seed), set[bytes]()
    repeats = rejections = 0
    while repeats < _MAX_REPEATS and rejections < _MAX_REJECTIONS:
        case = draw(Chooser(random=None if opens_simply else random, copy_chance=COPY_CHANCE))
        opens_simply = False
        if case is None:
            rejections += 1
        elif (digest := case.digest()) in digests:
            repeats += 1
        else:
            digests.add(digest)
            repeats = rejections = 0
            yield case
