"""Makes the checked build of a compiled kernel, and keeps it in a cache of its own. This needs no GPU."""

import contextlib
import hashlib
import io
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import triton
from triton.compiler import make_backend

from kernelfuzz.backends import ptx as ptx_reader
from kernelfuzz.backends.cuda.bounds_check.find_accesses import Site, has_other_accesses
from kernelfuzz.backends.cuda.bounds_check.instrument import instrument
from kernelfuzz.sanitizer.allowed_memory import parameters, pointer_parameters
from kernelfuzz.util.disk_cache import DiskCache, cache_folder
from kernelfuzz.util.file_lock import file_lock

#: The newest architecture for which Triton turns tensor descriptors into pointers.
_WITHOUT_DESCRIPTORS = "sm89"
_KEPT_OPTIONS = ("num_warps", "enable_fp_fusion", "debug", "launch_cooperative_grid")
#: ptxas is a third quicker with this than at its default level, and no quicker at -O0.
_PTXAS_OPTIONS = "-O1"
_COPY_ENGINE = re.compile(r"\bcp(?:\.reduce)?\.async\.bulk\.tensor")


@dataclass(frozen=True)
class CheckedBuild:
    cubin: bytes
    sites: list[Site]
    #: Whether `sites` covers all of the kernel's accesses.
    is_whole: bool


#: This many builds take about a gigabyte.
CHECKED = DiskCache("checked", CheckedBuild, 30_000)


def checkable(kernel: Any) -> Any:
    """The kernel to instrument: itself or, if it has tensor descriptors, a recompile that uses pointers for them.

    The copy engine shows no address for an access through a descriptor.
    """
    is_given_one = any(kind.startswith("tensordesc") for _, kind in parameters(kernel.src.signature.values()))
    if not (is_given_one or _COPY_ENGINE.search(kernel.asm["ptx"])):
        return kernel
    options = {name: getattr(kernel.metadata, name) for name in _KEPT_OPTIONS}
    options |= {"extern_libs": dict(kernel.metadata.extern_libs), "arch": _WITHOUT_DESCRIPTORS, "num_stages": 1}
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(cache_folder() / "triton")
        return triton.compile(kernel.src, kernel.metadata.target, options)


def checked_build(kernel: Any) -> CheckedBuild:
    key = hashlib.sha256(f"{_own_text()} {kernel.metadata.hash}".encode()).hexdigest()[:32]
    with file_lock(key):
        if (build := CHECKED.get(key)) is None:
            CHECKED.put(key, build := _assembled(kernel))
    return build


def _assembled(kernel: Any) -> CheckedBuild:
    # An address that the kernel has turned into a number may go anywhere from there.
    traces_origins = "tt.ptr_to_int" not in kernel.asm.get("ttir", "tt.ptr_to_int")
    pointers = len(pointer_parameters(kernel.src.signature))
    ptx, sites = instrument(kernel.asm["ptx"], pointers, traces_origins=traces_origins)
    backend = make_backend(kernel.metadata.target)
    options = backend.parse_options(
        {"enable_fp_fusion": kernel.metadata.enable_fp_fusion, "ptx_options": _PTXAS_OPTIONS}
    )
    with contextlib.redirect_stdout(io.StringIO()):  # On an error, Triton prints all the PTX.
        cubin = backend.make_cubin(ptx, {}, options, kernel.metadata.target.arch)
    return CheckedBuild(cubin, sites, not has_other_accesses(kernel.asm["ptx"]))


@cache
def _own_text() -> str:
    """A hash of the instrumenting code, so that a change to it invalidates the cached builds."""
    files = sorted(file for file in Path(__file__).parent.iterdir() if file.is_file())
    return hashlib.sha256(b"".join(file.read_bytes() for file in (*files, Path(ptx_reader.__file__)))).hexdigest()
