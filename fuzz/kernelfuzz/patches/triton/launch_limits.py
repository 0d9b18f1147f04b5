"""The limits past which a GPU refuses a launch: the grid, threads, shared memory and tensor memory."""

import math
from collections.abc import Sequence

from triton.runtime.errors import OutOfResources

from kernelfuzz.model.result.build import Build, CompileResult
from kernelfuzz.model.target import TARGETS

_MAX_PROGRAMS = 2**31 - 1
#: The limit of the second and third axis on an NVIDIA GPU. No axis of any target has a lower one.
ALWAYS_FITS = 65535
_MAX_THREADS = 1024
_TENSOR_MEMORY_COLUMNS = 512
#: What the driver says of a cooperative launch whose programs do not all fit on the GPU at once.
TOO_MANY_BLOCKS = "too many blocks in cooperative launch"
#: The bytes of shared memory that NVIDIA's driver keeps for each program.
_RESERVED_SHARED = 1024


class GridTooLarge(RuntimeError):
    """A grid is over its limit. For an axis, CUDA reports that only as "invalid argument".

    It is not an OutOfResources, because an autotuner would skip the config for that.
    """


def check_grid(grid: Sequence[int], *, is_nvidia: bool) -> None:
    """Raises GridTooLarge if an axis is over its limit. An empty grid is never launched, so it always passes."""
    for axis, size in enumerate(grid[:3] if math.prod(grid) > 0 else ()):
        limit = ALWAYS_FITS if axis and is_nvidia else _MAX_PROGRAMS
        if size > limit:
            raise GridTooLarge(f"axis {axis} of the grid {tuple(grid)} is over the limit of {limit:,} programs")


def check_cooperative_grid(programs: int, build: Build, outcome: CompileResult | None) -> None:
    """Raises GridTooLarge unless all programs can run at once. Registers, which only lower the limit, are unknown."""
    target, shared = TARGETS[build.target], outcome.metadata.get("shared", 0) if outcome else 0
    reserved = _RESERVED_SHARED if target.is_nvidia else 0
    limit = target.multiprocessors * min(
        target.resident_programs,
        target.resident_threads // (build.options["num_warps"] * target.warp_size),
        (target.shared_memory + reserved) // max(shared + reserved, 1),
    )
    if programs > limit:
        raise GridTooLarge(f"{TOO_MANY_BLOCKS}\n{programs:,} programs, and at most {limit:,} fit at once")


def exceeded_limit(build: Build, outcome: CompileResult | None) -> BaseException | None:
    """The error that loading the kernel would raise, if any. Without an `outcome`, only threads can be checked."""
    target, metadata = TARGETS[build.target], outcome.metadata if outcome else {}
    needs = (
        (metadata.get("shared", 0), target.shared_memory, "shared memory"),
        (metadata.get("tmem_size", 0), _TENSOR_MEMORY_COLUMNS, "tensor memory"),
        (build.options["num_warps"] * target.warp_size, _MAX_THREADS, "threads"),
    )
    return next((OutOfResources(*need) for need in needs if need[0] > need[1]), None)
