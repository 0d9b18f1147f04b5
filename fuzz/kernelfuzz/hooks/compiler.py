"""Start-up work of Triton's compiler, moved to where it is paid once and blamed on no case."""

import triton
from triton.runtime import cache


def hash_compiler() -> None:
    """Triton hashes its own 400 MB library before a process's first compile. Forked children inherit this."""
    cache.triton_key()


def start_driver() -> None:
    """Builds Triton's C helpers. Without a C compiler this fails, as would every launch."""
    triton.runtime.driver.active.get_current_target()
