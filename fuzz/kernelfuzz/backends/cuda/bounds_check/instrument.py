"""Puts a check before the accesses to global memory in a kernel's PTX.

A thread remembers, for each pointer argument, the run of bytes that its last access fell in. So most checks are a
subtraction and a comparison, and only the others call `kf_check`. Calls are what ptxas is slow at, so the
instructions that one `tl.load` or `tl.store` was unrolled into share one.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from kernelfuzz.backends.cuda.bounds_check.find_accesses import FUNCTION, Instruction, Reader, Site

_CHECK = Path(__file__).with_name("check.ptx")
#: The most instructions that share a call. More would mean fewer calls, but each holds its address in a register.
_MAX_GROUP = 16
_DEBUG = re.compile(r"^\s*\.(?:file|loc)\s.*|^\s*\.section\s+\.debug[^}]*\}", re.MULTILINE)
#: What ends a group: a label that may be jumped to, a jump, or a scope that may have registers of its own.
_BREAK = re.compile(r"\$L__BB|\b(?:bra|brx|call|ret|exit)\b|\.reg\b")
_TARGETS = re.compile(r"(?<![\w.%$])[a-z][\w.:]*\s+(%[\w|%]+|\{[^}]*\})\s*,")


def instrument(ptx: str, pointers: int, *, traces_origins: bool) -> tuple[str, list[Site]]:
    """Returns the PTX with its checks, and the sites that the log's entries refer to by index."""
    reader = Reader(ptx, pointers, traces_origins=traces_origins)
    sites: list[Site] = []
    rewritten, functions = FUNCTION.subn(lambda found: _function(found[1], reader, sites), ptx)
    head, size, rest = _DEBUG.sub("", rewritten).partition(".address_size 64\n")
    if not (size and functions):
        raise ValueError("its PTX has an unknown form")
    return head.replace(", debug", "") + size + _CHECK.read_text() + rest, sites


def _function(body: str, reader: Reader, sites: list[Site]) -> str:
    """Returns a function's body with its checks, and appends their sites to `sites`."""
    runs: dict[tuple[int | None, int], int] = {}
    pieces, done = [], 0
    for group in _groups(body, reader.instructions(body)):
        site = group[0].site
        run = runs.setdefault((site.origin, site.width), len(runs))
        pieces += [body[done : group[0].access.start], _checking(group, len(sites), run)]
        done = group[0].access.start
        for lane, instruction in enumerate(group):
            pieces += [body[done : instruction.access.brackets[0]], f"[%kf_at{lane}]"]
            done = instruction.access.brackets[1]
        sites.append(site)
    declarations = [
        f".local .align 8 .b64 kf_lanes[{_MAX_GROUP}];",
        f".reg .b64 %kf_word, %kf_at<{_MAX_GROUP}>, %kf_start<{len(runs) + 1}>, %kf_room<{len(runs) + 1}>;",
        f".reg .pred %kf_new, %kf_any, %kf_on<{_MAX_GROUP}>;",
        *(f"mov.b64 %kf_start{run}, 0; mov.b64 %kf_room{run}, 0;" for run in runs.values()),
    ]
    return "\n".join(["{", *declarations, "".join(pieces) + body[done:]])


def _groups(body: str, instructions: Iterator[Instruction]) -> Iterator[list[Instruction]]:
    """Groups the instructions of one site in straight-line code, if their addresses and masks are ready at once."""
    group: list[Instruction] = []
    assigned: set[str] = set()
    for instruction in instructions:
        if group:
            between = body[group[-1].access.start : instruction.access.start]
            assigned.update(re.findall(r"%\w+", " ".join(_TARGETS.findall(between))))
            needed = (instruction.access.register, instruction.access.guard, instruction.access.size)
            is_ready = all(name is None or (name[0] == "%" and name not in assigned) for name in needed)
            if not is_ready or instruction.site != group[0].site or len(group) == _MAX_GROUP or _BREAK.search(between):
                yield group
                group, assigned = [], set()
        group.append(instruction)
    if group:
        yield group


def _checking(group: list[Instruction], number: int, run: int) -> str:
    """The PTX that checks a group. It leaves each address, or the one it is diverted to, in `%kf_at0` and so on."""
    site, quick, stores, loads = group[0].site, ["\nmov.pred %kf_any, 0;"], [], []
    for lane, instruction in enumerate(group):
        quick += [
            f"add.s64 %kf_at{lane}, {instruction.access.register}, {instruction.access.offset};",
            f"setp.ne.u32 %kf_on{lane}, {instruction.access.size or 1}, 0;",
            f"and.pred %kf_on{lane}, %kf_on{lane}, {instruction.access.guard};" if instruction.access.guard else "",
            f"sub.s64 %kf_word, %kf_at{lane}, %kf_start{run};",
            f"setp.ge.and.u64 %kf_new, %kf_word, %kf_room{run}, %kf_on{lane};",
            "or.pred %kf_any, %kf_any, %kf_new;",
        ]
        stores.append(f"selp.b64 %kf_word, %kf_at{lane}, {1 << 63:#x}, %kf_on{lane};")
        stores.append(f"st.local.b64 [kf_lanes+{8 * lane}], %kf_word;")
        loads.append(f"@%kf_on{lane} ld.local.b64 %kf_at{lane}, [kf_lanes+{8 * lane}];")
    slow = [
        f"@!%kf_any bra $kf_known{number};",
        *stores,
        "{ .param .b64 kf_list; .param .b32 kf_origin; .param .b64 kf_site; .param .align 8 .b8 kf_run[16];",
        "mov.b64 %kf_word, kf_lanes; st.param.b64 [kf_list], %kf_word;",
        f"st.param.b32 [kf_origin], {-1 if site.origin is None else site.origin};",
        f"st.param.b64 [kf_site], {number << 32 | len(group) << 16 | (site.verb != 'load') << 8 | site.width};",
        "call (kf_run), kf_check, (kf_list, kf_origin, kf_site);",
        f"ld.param.b64 %kf_start{run}, [kf_run]; ld.param.b64 %kf_room{run}, [kf_run+8]; }}",
        *loads,
        f"$kf_known{number}:\n",
    ]
    words = [f"and.b64 %kf_at{lane}, %kf_at{lane}, -4;\n" for lane, each in enumerate(group) if each.is_widened]
    return "\n".join(quick + slow + words)
