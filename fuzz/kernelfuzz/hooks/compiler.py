"""Start-up work of Triton's compiler, done where it is paid once and blamed on no case."""

import triton
from triton.runtime import cache


def forbid_own_interpreter() -> None:
    """Even if an op's file sets TRITON_INTERPRET. Its results are not a GPU's, and no hook would see its launches."""
    triton.knobs.runtime.interpret = False


def hash_compiler() -> None:
    """Triton hashes its own 400 MB library before a process's first compile. Forked children inherit this."""
    cache.triton_key()


def start_driver() -> None:
    """Builds Triton's C helpers. Without a C compiler this fails, as would every launch."""
    triton.runtime.driver.active.get_current_target()
