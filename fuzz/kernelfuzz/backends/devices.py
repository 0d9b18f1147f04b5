"""Turns `--device` into the devices of this machine. Runs in the fork server."""

import os
import platform
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from kernelfuzz.model.errors import CannotCheck, UsageError, describe
from kernelfuzz.model.options import Machine
from kernelfuzz.model.result.finding import Environment
from kernelfuzz.model.target import DEFAULT_TARGET
from kernelfuzz.model.versions import TORCH, TRITON
from kernelfuzz.patches.version_check import check_libraries, using
from kernelfuzz.util.atomic_write import check_writable
from kernelfuzz.util.cgroups import usable_cores
from kernelfuzz.util.child_call import call_in_child
from kernelfuzz.util.disk_cache import COMPILE_RESULTS, cache_folder, trim_folder
from kernelfuzz.util.limits import BUDGET

if TYPE_CHECKING:
    from kernelfuzz.backends.cuda.device_queries import DeviceFacts

#: Device memory for one worker: a CUDA context, loaded kernels and small tensors.
_WORKER_BYTES = 1 << 30
#: Host memory for one worker's processes, and for the fork server.
_WORKER_HOST_BYTES = 1 << 29
_LIBRARIES = ("kernelfuzz", "torch", "triton", "numpy", "hypothesis")


@dataclass(frozen=True)
class _Gpu:
    name: str
    free_bytes: int
    trouble: str = ""
    facts: "DeviceFacts | None" = None


#: By the name of each GPU of the run, what it says of itself.
_facts: "dict[str, DeviceFacts]" = {}


def _look_for_gpus(request: str) -> dict[int, _Gpu]:
    import torch

    from kernelfuzz.backends.cuda.device_queries import facts_of

    def look_at(index: int) -> _Gpu:
        try:
            return _Gpu(torch.cuda.get_device_name(index), torch.cuda.mem_get_info(index)[0], facts=facts_of(index))
        except RuntimeError as error:  # It is full or broken, or another process has it to itself.
            return _Gpu("", 0, describe(error))

    present = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    wanted = _named(request) or (present if request == "cuda" else [0])
    return {index: look_at(index) for index in wanted if index in present}


def _named(request: str) -> list[int]:
    return [int(index) for index in request.partition(":")[2].split(",") if index]


def _slots(gpus: dict[int, _Gpu]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A device for each worker slot, and warnings about the GPUs that get none.

    The GPUs take turns, each as often as its memory has room for a worker. If none has, the emptiest gets one slot.
    """
    room = {
        index: min(gpu.free_bytes, (BUDGET.given or 2 * gpu.free_bytes) // 2) // _WORKER_BYTES
        for index, gpu in gpus.items()
    }
    if not any(room.values()):
        room[max(gpus, key=lambda index: gpus[index].free_bytes)] = int(any(gpu.free_bytes for gpu in gpus.values()))
    left_out = tuple(
        f"cuda:{index} is left out: {gpu.trouble or f'only {gpu.free_bytes >> 20} MiB are free'}"
        for index, gpu in gpus.items()
        if not room[index]
    )
    slots = tuple(f"cuda:{index}" for turn in range(max(room.values())) for index in gpus if turn < room[index])
    if not slots:
        raise CannotCheck(f"no GPU can be used. {'; '.join(left_out)}")
    return slots, left_out


def pin(device: str) -> str:
    """Makes a GPU the first one for this process and its children, and returns the device's name from then on.

    An op that says `cuda:0`, or a library that ignores the current device, then stays on this GPU too.
    """
    kind, _, index = device.partition(":")
    if kind != "cuda" or index == "0":
        return device
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[int(index)].strip() if visible else index
    return "cuda:0"


def defer_cuda(device: str) -> None:
    """Lets this process, which is pinned to `device`, import libraries that ask about it, and still fork."""
    if facts := _facts.get(device):
        from kernelfuzz.backends.cuda.device_queries import answer_queries

        answer_queries(facts, is_only_device=device != "cuda:0")


def architecture_of(device: str) -> str:
    """Such as "sm_90". Empty if it is not known."""
    properties = _facts[device].torch_properties if device in _facts else {}
    if str(properties.get("gcnArchName")).startswith("gfx"):
        return str(properties["gcnArchName"]).partition(":")[0]
    return f"sm_{properties['major']}{properties['minor']}" if properties else ""


def _warming_up() -> AbstractContextManager[None]:
    if Path("/dev/nvidiactl").exists():
        with suppress(ImportError):  # `check_libraries` reports an unsupported Triton later.
            from kernelfuzz.patches.triton.compile_cache import warming_up

            return warming_up()
    return nullcontext()


def _gpus(request: str) -> dict[int, _Gpu]:
    with _warming_up():
        import torch

    wanted = _named(request) or [0]
    gpus: dict[int, _Gpu] = {}
    if torch.backends.cuda.is_built():
        # In a child, because a process that has touched CUDA cannot fork one that uses it.
        gpus = call_in_child(lambda: _look_for_gpus(request))
        cause = f"torch sees no CUDA device {next((i for i in wanted if i not in gpus), '')}"
    else:
        cause = f"torch {torch.__version__} is built without CUDA"
    if request != "auto" and not gpus.keys() >= set(wanted):
        raise UsageError(f"--device {request}: {cause}. Use --device cpu to interpret the kernels.")
    return gpus


def has_gpu(request: str, target: str | None) -> bool:
    """Whether these options ask for a real GPU, and there is one."""
    return bool(_asked_gpus(request, target))


def _asked_gpus(request: str, target: str | None) -> dict[int, _Gpu]:
    if target and request.startswith("cuda"):
        raise UsageError(f"--target {target} is for --device cpu. On a GPU, kernels are compiled for that GPU.")
    return {} if request == "cpu" or target else _gpus(request)


def open_machine(request: str, target: str | None) -> Machine:
    """Finds the devices, and sets up the backend for this process and for every process that it forks."""
    cores = max(min(usable_cores(), BUDGET.total // _WORKER_HOST_BYTES - 1), 1)
    os.environ.pop("TRITON_INTERPRET", None)
    # Separate caches keep thousands of one-off variants out of those that the user's real work uses.
    os.environ.setdefault("TRITON_CACHE_DIR", str(cache_folder() / "triton"))
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "inductor"))
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Otherwise each worker starts a pool of its own.
    os.environ.pop("TRITON_DISABLE_LINE_INFO", None)  # A finding needs line info to name its source line.
    gpus = _asked_gpus(request, target)
    if gpus:
        check_writable(Path(os.environ["TRITON_CACHE_DIR"]), "the compile cache (TRITON_CACHE_DIR)")
    warnings = check_libraries()
    with using("patching them", TRITON, TORCH):
        from kernelfuzz.backends.cpu.backend import simulate_gpu
        from kernelfuzz.backends.cpu.compile_ir import FRONT_END_OUTPUTS
        from kernelfuzz.backends.cuda.backend import why_no_driver
        from kernelfuzz.backends.cuda.bounds_check.builds import CHECKED
        from kernelfuzz.patches.triton.compile_cache import MAX_CACHED_VARIANTS, forbid_own_interpreter, hash_compiler

        forbid_own_interpreter()
        hash_compiler() if gpus else simulate_gpu(target or DEFAULT_TARGET)
    FRONT_END_OUTPUTS.trim()
    if gpus:
        _facts.update({f"cuda:{index}": gpu.facts for index, gpu in gpus.items() if gpu.facts})
        CHECKED.trim()
        trim_folder(cache_folder() / "triton", MAX_CACHED_VARIANTS)
        if reason := why_no_driver():
            warnings += (f"this GPU's kernels get red zones and poison, and no check inside them: {reason}",)
        names = sorted({gpu.name for gpu in gpus.values() if gpu.name})
        slots, left_out = _slots(gpus)
        if len(names) > 1:
            warnings += ("the GPUs differ, and any may get a file's replay. Give each model its own run and --corpus",)
        return Machine(_environment("cuda", ", ".join(names)), slots, min(cores, len(slots)), warnings + left_out)
    COMPILE_RESULTS.trim()
    target = target or DEFAULT_TARGET
    return Machine(_environment("cpu", f"interpreted as {target}"), (f"cpu:{target}",), cores, warnings)


def _environment(device: str, name: str) -> Environment:
    versions = {library: str(import_module(library).__version__) for library in _LIBRARIES}
    return Environment(device, name, versions | {"python": platform.python_version()})
