"""`fuzz record`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from kernelfuzz.backends.devices import has_gpu
from kernelfuzz.model.errors import CannotCheck, UsageError
from kernelfuzz.model.target import DEFAULT_TARGET
from kernelfuzz.patches.version_check import check_libraries
from kernelfuzz.record.declare.declarations import declarations_of
from kernelfuzz.record.ops_file import check_out, file_text, is_edited
from kernelfuzz.record.program import run_program
from kernelfuzz.report.escaping import text
from kernelfuzz.report.library import listed
from kernelfuzz.util.atomic_write import write_atomically

_PROGRAM_FAILED = 1


def record(program: Sequence[str], out: Path, device: str, target: str | None, *, force: bool) -> int:
    _check_program(program, out)
    check_out(out, force=force)
    check_libraries()
    is_on_gpu, target = has_gpu(device, target), target or DEFAULT_TARGET
    recording, status = run_program(program, None if is_on_gpu else target)
    console = Console(soft_wrap=True, stderr=True)
    if status:
        ending = f"status {status}" if status > 0 else f"signal {-status}"
        console.print(text(("note: ", "yellow"), f"the program ended with {ending}; its calls until then are kept"))
    if recording.was_cut_short:
        words = "some launches were too large to interpret in full, so the program's own results are wrong"
        console.print(text(("note: ", "yellow"), words))
    console.print(text(f"recorded {len(recording.calls):,} call(s); trying what else their functions take"))
    found = declarations_of(recording, out.absolute(), target, ran_on_gpu=is_on_gpu)
    for name, reason in found.left_out.items():
        console.print(text(("not declared: ", "yellow"), f"{name}: {reason}"))
    if not found.ops:
        why = "no call could be declared" if found.left_out else "the program launched no Triton kernel"
        raise CannotCheck(f"{why}, so {out} was not written.")
    while is_edited(out) and not force:  # While the program ran.
        out = out.with_stem(f"{out.stem}_new")
    write_atomically(out, file_text(shlex.join(program), found.imports, [*found.ops.values()], found.left_out))
    console.print(text(f"wrote {len(found.ops):,} op(s) to {out}: {listed([*found.ops])}"))
    console.print(text(("next: ", "dim"), (shlex.join(["fuzz", "--op", str(out)]), "green")))
    return _PROGRAM_FAILED if status else 0


def _check_program(program: Sequence[str], out: Path) -> None:
    if program[0] == "-m" and len(program) > 1:
        return
    if not Path(program[0]).is_file():
        raise UsageError(f"{program[0]} is not a script. Name a .py file, or a module as in `-m pytest`.")
    if out.exists() and out.samefile(program[0]):
        raise UsageError(f"--out {out} is the script itself. Name another file.")
