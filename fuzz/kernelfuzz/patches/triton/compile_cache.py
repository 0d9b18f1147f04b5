"""Shares Triton's compiler among processes: does its start-up work outside any case, and compiles a variant once."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import triton
from triton.backends.nvidia.driver import CudaUtils
from triton.compiler import CompiledKernel
from triton.runtime import cache

from kernelfuzz.model.phase import Phase
from kernelfuzz.util.file_lock import file_lock
from kernelfuzz.util.stopwatch import STOPWATCH

#: Triton never removes a variant from its cache. This many take about three gigabytes.
MAX_CACHED_VARIANTS = 30_000


def forbid_own_interpreter() -> None:
    """Overrides TRITON_INTERPRET. That interpreter's results are not a GPU's, and no patch would see its launches."""
    triton.knobs.runtime.interpret = False


def hash_compiler() -> None:
    """Triton hashes its own 400 MB library before a process's first compile. Forked children inherit this."""
    cache.triton_key()


@contextlib.contextmanager
def warming_up() -> Iterator[None]:
    """Hashes the compiler and builds its C helpers in the background, without touching a GPU.

    Errors are ignored here, since they are raised again when the work is needed.
    """
    with ThreadPoolExecutor() as threads:
        threads.submit(hash_compiler)
        threads.submit(CudaUtils)
        yield


def start_driver() -> None:
    """Builds Triton's C helpers. Without a C compiler this fails, as would every launch."""
    triton.runtime.driver.active.get_current_target()


def time_loading() -> None:
    """Counts it as compiling when Triton loads a binary, and builds the C function that launches it."""
    load = CompiledKernel._init_handles

    @functools.wraps(load)
    def timed(kernel: Any) -> None:
        if kernel.module is None:
            with STOPWATCH.timing(Phase.COMPILING):
                load(kernel)

    CompiledKernel._init_handles = timed


@functools.cache
def compile_once() -> None:
    """Makes a process wait for a variant that another is compiling, instead of compiling it too."""
    compile = triton.compiler.compile

    @functools.wraps(compile)
    def in_turn(src: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(src, triton.compiler.ASTSource):
            return compile(src, *args, **kwargs)
        with file_lock(f"{src.hash()} {args} {kwargs}"):
            return compile(src, *args, **kwargs)

    triton.compiler.compile = in_turn  # Each JITFunction looks it up at its first launch.
