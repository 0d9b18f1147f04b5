"""Finds the accesses in a kernel's PTX that need a bounds check, and the pointer argument that each comes from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kernelfuzz.backends.cuda.bounds_check.provenance import Origin, Other, origins
from kernelfuzz.backends.ptx import PtxAccess, global_accesses, source_files
from kernelfuzz.model.result.access import Verb
from kernelfuzz.util.stack_frames import Place

FUNCTION = re.compile(r"^\{\n(.*?\$L__func_end\d+:)", re.MULTILINE | re.DOTALL)
#: Accesses that the check cannot see: through a generic address, or made by another unit than the thread.
_OTHER_ACCESS = re.compile(
    r"(?<![\w.%$])(?:(?:ld|st|atom|red)\.(?![\w.:]*(?:global|shared|local|param|const))|multimem\.|cp\.\S*bulk\S*global)"
)
_INLINE_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
#: Before sm_90, a bfloat16 `atomic_add` loads and swaps the aligned 4 bytes that hold its element.
_WORD_AROUND = re.compile(r"and\.b64\s+(%\w+), (%\w+), -4;")
#: Triton adds this many pointer parameters after the kernel's own.
_SCRATCH_POINTERS = 2


@dataclass(frozen=True)
class Site:
    """A load, store or atomic in the source, which may be unrolled into several instructions."""

    verb: Verb
    width: int
    #: Which of the kernel's pointer arguments the address comes from. None if that is not certain.
    origin: int | None
    place: Place | None


@dataclass(frozen=True)
class Instruction:
    site: Site
    access: PtxAccess
    #: Whether it accesses the aligned 4 bytes around the address that is checked.
    is_widened: bool = False


class Reader:
    def __init__(self, ptx: str, pointers: int, *, traces_origins: bool) -> None:
        """`pointers` counts the kernel's pointer arguments."""
        parameters = re.findall(r"\.param \.u64 \.ptr [^,\n]* ([\w$]+)", ptx[ptx.index(".entry") :])
        if len(parameters) != pointers + _SCRATCH_POINTERS:
            raise ValueError("its PTX does not mark its pointers")
        self._traces_origins = traces_origins
        self._files = source_files(ptx)
        variables = re.findall(r"^(?:\.\w+ )?\.global [^=;\n]*? ([\w$]+)(?:\[\d*\])?\s*[=;]", ptx, re.MULTILINE)
        self._symbols: dict[str, Origin] = dict.fromkeys([*variables, *parameters], Other.INTERNAL)
        self._symbols |= {name: number for number, name in enumerate(parameters[:pointers])}

    def instructions(self, body: str) -> Iterator[Instruction]:
        provenance = origins(body, self._symbols)
        halves = {word: half for word, half in _WORD_AROUND.findall(body) if re.search(_swap_at(word), body)}
        for found in global_accesses(body, self._files):
            is_widened = found.register in halves
            access = replace(found, register=halves[found.register], width=2) if is_widened else found
            if (origin := provenance.get(access.register, Other.NUMBER)) is not Other.INTERNAL:
                pointer = origin if self._traces_origins and isinstance(origin, int) else None
                yield Instruction(Site(access.verb, access.width, pointer, access.place), access, is_widened)


def _swap_at(register: str) -> str:
    return rf"\.cas\.b32\s+%\w+, \[{register}\]"


def has_other_accesses(ptx: str) -> bool:
    return any(_OTHER_ACCESS.search(re.sub("//.*", "", assembly)) for assembly in _INLINE_ASSEMBLY.findall(ptx))
