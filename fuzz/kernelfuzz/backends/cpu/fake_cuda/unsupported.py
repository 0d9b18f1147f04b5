"""Tells an error that a GPU would raise too from one that comes from the limits of the fake CUDA device."""

import re
import textwrap
from traceback import walk_tb
from types import ModuleType

from kernelfuzz.model.errors import describe
from kernelfuzz.util.stack_frames import condition_at, own_raise

#: Matches an error of torch's that says it wanted a GPU, or that its CPU code lacks what its CUDA code may have.
_WANTS_GPU = re.compile(
    r"cuda|nvidia|\bgpu|\bhip\b|active drivers|compatible backends|accelerator"
    r"|\bcpu\b|_cpu\b|not implemented for|unsupported dtype|\bmkl|not supported on",
    re.IGNORECASE,
)
#: The name of the function that `torch.compile` returns, in torch 2.11 to 2.13.
_TRACED_CALL = "compile_wrapper"
_AS_ON_GPU = "_kernelfuzz_as_on_gpu"
_ASKS_WHERE = re.compile(r"device|is_cuda|is_cpu")
_WANTS_HOST = re.compile(r"\b(is_)?cpu\b|\bhost\b|^not \S*is_cuda\n", re.IGNORECASE)


class StandIn:
    """Stands in for something that only a GPU has. An attribute that it lacks is not the op's fault."""


def as_on_gpu(error: Exception) -> Exception:
    """Marks an error that the fake device raises because a real one would."""
    vars(error)[_AS_ON_GPU] = True
    return error


def unsupported_reason(error: BaseException) -> str | None:
    if _AS_ON_GPU in vars(error):
        return None
    described = textwrap.shorten(describe(error), 120, placeholder=" ...")
    if any(frame.f_code.co_name == _TRACED_CALL for frame, _ in walk_tb(error.__traceback__)):
        return f"torch.compile sees that the tensors are on the CPU ({described})"
    if place := own_raise(error):
        # The op was told that its tensors are on a GPU, so its own `raise` counts, unless it wanted a host tensor.
        condition = condition_at(place)
        wants_host = _ASKS_WHERE.search(condition) and _WANTS_HOST.search(f"{condition}\n{error}")
        return f"the op needs a tensor on the host ({described})" if wants_host else None
    if isinstance(error, AttributeError) and error.obj is not None:
        is_torchs = isinstance(error.obj, ModuleType) and _WANTS_GPU.search(str(error))
        return f"the op needs a GPU ({described})" if is_torchs or isinstance(error.obj, StandIn) else None
    if isinstance(error, LookupError | NameError) or not _WANTS_GPU.search(str(error)):
        return None
    return f"the op needs a GPU ({described})"
