"""Puts a simulated GPU behind Triton's driver interface.

Kernels stay real `JITFunction`s, so the choice of variant, heuristics and the launchers that libraries build on them
are Triton's own. Only what `triton.compile` returns is ours: a kernel that interprets its IR.
"""

import math
import operator
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
from triton.backends.driver import DriverBase
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime import _allocation
from triton.runtime.errors import PTXASError

from kernelfuzz.backends.cpu.compile_binary import compile_in_child
from kernelfuzz.backends.cpu.compile_ir import FrontEnd, positions, triton_target
from kernelfuzz.backends.cpu.fake_cuda.host_tensors import check_reachable
from kernelfuzz.backends.cpu.fake_cuda.unsupported import StandIn
from kernelfuzz.backends.cpu.interpreter.bounds import BoundsChecker
from kernelfuzz.backends.cpu.interpreter.parser import ELEMENTS
from kernelfuzz.backends.cpu.interpreter.rules.descriptors import Descriptor
from kernelfuzz.backends.cpu.interpreter.state import LaunchState
from kernelfuzz.model.errors import CannotCheck, Trap, Unmodelled
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.build import Build, CompileResult, Rejected
from kernelfuzz.model.target import TARGETS, Target
from kernelfuzz.patches.triton.launch_limits import check_cooperative_grid, exceeded_limit
from kernelfuzz.sanitizer.allowed_memory import parameters, pointer_parameters
from kernelfuzz.sanitizer.call_report import FOREIGN_MEMORY, CallReport
from kernelfuzz.util.disk_cache import COMPILE_RESULTS
from kernelfuzz.util.stack_frames import Place
from kernelfuzz.util.stopwatch import STOPWATCH

#: An integer argument up to this may be a loop's bound. A larger one is more likely a seed.
_MAX_TURNS = 1 << 24
#: The iterations that a `while` loop gets on top of that, so that tiny inputs do not make a short loop look stuck.
_MIN_TURNS = 1000
#: A large case's launch may take this share of the time that is left for its kernels. A longer one is sampled.
_LAUNCH_SHARE = 0.5
#: A launch that does not wait for the back end looks for its result this often, since each look reads the disk.
_LOOK_SECONDS = 0.2


class _RejectedByPtxas(Rejected, PTXASError):  # type: ignore[misc]
    """A rejection that is also a PTXASError, so that autotuners skip the config."""

    __str__ = Rejected.__str__


@dataclass
class SoftGpu:
    """The simulated GPU's state. The backend sets the first three fields before a call, and reads the rest later."""

    #: Whether a launch waits for the compiler's back end, as on a GPU, when the outcome is not yet known.
    waits: bool = False
    #: The time that is left for interpreting.
    seconds: float = math.inf
    report: CallReport | None = None
    builds: dict[str, Build] = field(default_factory=dict)
    #: Whether the back end's outcome could have changed what happened.
    needed_back_end: bool = False
    #: Why the case might not pass on a GPU, should it pass here.
    caveat: str = ""
    #: If set, it is called in place of raising when a launch cannot be interpreted to its end.
    on_cut_short: Callable[[], None] | None = None

    def caution(self, caveat: str) -> None:
        self.caveat = self.caveat or caveat


class _Listings(dict[str, str]):
    def __missing__(self, stage: str) -> str:
        raise Unmodelled(f"the op reads its kernel's {stage}, which only a GPU run keeps")


class _Metadata(StandIn, SimpleNamespace):
    def _asdict(self) -> dict[str, Any]:
        return dict(vars(self))


class _Kernel(StandIn, CompiledKernel):  # type: ignore[misc]
    """What `triton.compile` returns here: a compiled kernel whose launch interprets the IR."""

    module = function = packed_metadata = None
    #: Stand-ins, for launchers that work out an occupancy.
    n_regs, n_spills, n_max_threads = 32, 0, 1024

    def __init__(self, gpu: SoftGpu, front_end: FrontEnd, source: Any, options: dict[str, Any]) -> None:
        lowered, self._build = front_end.lower(source, options)
        self.src, self.name, self.hash = source, lowered.name, self._build.key
        self.asm = _Listings(ttir=lowered.text)
        self._gpu, self._program, self._covered = gpu, lowered.program, lowered.covered
        self._parameters = list(parameters(source.signature.values()))
        self._names = pointer_parameters(source.signature)
        self._positions = [number for path, number in positions(source.signature).items() if path in self._names]
        self._outcome: CompileResult | None = None
        self._next_look = 0.0

    def _compiled(self, *, wait: bool) -> CompileResult | None:
        if self._outcome is None and (wait or time.monotonic() >= self._next_look):
            self._outcome, self._next_look = COMPILE_RESULTS.get(self.hash), time.monotonic() + _LOOK_SECONDS
        if self._outcome is None and wait:
            try:
                with STOPWATCH.timing(Phase.COMPILING):
                    self._outcome = compile_in_child(self._build)
            except CannotCheck as error:
                raise Unmodelled(str(error)) from None
            COMPILE_RESULTS.put(self.hash, self._outcome)
        self._gpu.builds[self.hash] = replace(self._build, is_compiled=self._outcome is not None)
        if self._outcome and (rejection := self._outcome.rejection):
            self._gpu.needed_back_end = True
            raise (_RejectedByPtxas if rejection.error == PTXASError.__name__ else Rejected)(rejection)
        return self._outcome

    @property
    def metadata(self) -> Any:
        outcome = self._compiled(wait=True)
        known = {"name": self.name, "hash": self.hash, "target": triton_target(TARGETS[self._build.target])}
        return _Metadata(**self._build.options | (outcome.metadata if outcome else {}) | known)

    def _init_handles(self) -> None:
        if error := exceeded_limit(self._build, self._compiled(wait=self._gpu.waits)):
            self._gpu.needed_back_end = True
            raise error

    def run(self, x: int, y: int, z: int, *rest: Any) -> None:
        self._init_handles()
        grid, given = [*map(operator.index, (x, y, z))], rest[6:]  # Skips a stream, handles and Triton's hooks.
        program, report = self._program, self._gpu.report
        shadow = report.shadow if report else None
        if widened := frozenset(filter(shadow.widens, program.floats) if shadow else ()):
            program = program.widened(widened)
        arguments = list(self._arguments(given, widened))
        for path, name in self._names.items():
            check_reachable(reduce(operator.getitem, path, given), path[0], name)
        if min(grid) <= 0:
            return
        target = TARGETS[self._build.target]
        if self._build.options.get("launch_cooperative_grid"):
            self._gpu.needed_back_end = True
            check_cooperative_grid(math.prod(grid), self._build, self._compiled(wait=self._gpu.waits))
        if self._program.makes_descriptors and target.has_tma:
            _allocation._allocator.get()(128, 128, 0)  # It raises unless the op has set an allocator.
        launch, start = program.launch, time.monotonic()
        launch.deadline, launch.patience, launch.widths = start + self._gpu.seconds, _patience(given), self._widths()
        launch.checker, launch.shadow = self._checker(launch, grid, given), shadow
        launch.pitfalls, launch.avoided = (report.pitfalls, report.avoided) if report else ({}, None)
        launch.sampled_past = None
        if report and report.is_large and not launch.may_poll:
            launch.sampled_past = -1 if report.always_samples else _LAUNCH_SHARE
        launch.follows_sample = bool(report and report.sampled_grids)
        launch.hits.clear()
        try:
            is_whole = program.run(grid, arguments)
        except (Exception, Unmodelled, Trap) as error:
            if self._gpu.on_cut_short:
                self._gpu.on_cut_short()
                return
            if isinstance(error, MemoryError | Unmodelled | Trap):
                raise
            raise Unmodelled(f"kernelfuzz failed to interpret {self.name} ({error!r}); please report it") from error
        finally:
            self._gpu.seconds -= time.monotonic() - start
        if report:
            report.launch_coverage.add(self._covered())
            report.sampled_grids += not is_whole

    def _checker(self, launch: LaunchState, grid: list[int], given: tuple[Any, ...]) -> BoundsChecker | None:
        if (report := self._gpu.report) is None:
            return None
        if (pointers := report.allowed_memory.pointers(self._names, given)) is None:
            report.unchecked(self.name, FOREIGN_MEMORY)
            return None
        return BoundsChecker(report, self.name, launch, grid, dict(zip(self._positions, pointers, strict=True)))

    def _widths(self) -> dict[tuple[Place, bool], int]:
        self._gpu.needed_back_end |= self._build.has_hints
        widths = (self._outcome and self._outcome.widths) or ()
        return {((file, line), is_load): width for file, line, is_load, width in widths}

    def _arguments(self, given: tuple[Any, ...], widened: frozenset[str]) -> Any:
        for path, kind in self._parameters:
            yield from _as_values(reduce(operator.getitem, path, given), kind, widened)


def _as_values(argument: Any, kind: str, widened: frozenset[str]) -> list[Any]:
    if kind.startswith("*"):
        return [np.int64(argument if isinstance(argument, int) else argument.data_ptr())]
    if kind.startswith("tensordesc"):
        if getattr(argument, "round_f32_to_tf32", False):
            raise Unmodelled("the CPU does not model a descriptor that rounds to tf32")
        shape, strides = argument.shape, argument.strides
        descriptor = Descriptor(argument.base.data_ptr(), shape, strides, argument.padding == "nan")
        return [descriptor, *map(np.int32, shape), *map(np.int64, strides)]
    if kind[0] in "iu":
        return [np.uint64(operator.index(argument) % 2**64).astype(ELEMENTS[f"i{kind[1:]}"])]
    dtype = ELEMENTS[kind.replace("fp", "f")]
    with np.errstate(over="ignore"):
        return [np.float64(argument).astype(np.float64 if dtype.name in widened else dtype)]


def _patience(arguments: tuple[Any, ...]) -> int:
    """The iterations that a `while` loop over these arguments may take before it is suspected of being stuck."""
    sizes = [argument.numel() if isinstance(argument, torch.Tensor) else argument for argument in arguments]
    return _MIN_TURNS + max([0, *(abs(size) for size in sizes if isinstance(size, int) and abs(size) <= _MAX_TURNS)])


class _Driver(StandIn, DriverBase):  # type: ignore[misc]
    def __init__(self, target: Target) -> None:
        self._target, self.utils = target, self

    @classmethod
    def is_active(cls) -> bool:
        return False

    def get_current_target(self) -> Any:
        return triton_target(self._target)

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return self._target.capability

    def get_device_properties(self, device: object = None) -> dict[str, object]:
        only_amd = {"arch": self._target.name, "max_threads_per_sm": self._target.resident_threads}
        return ({} if self._target.is_nvidia else only_amd) | {
            "max_shared_mem": self._target.shared_memory,
            "multiprocessor_count": self._target.multiprocessors,
            "warpSize": self._target.warp_size,
            "max_num_regs": 65536,
            "sm_clock_rate": 1_980_000,
            "mem_clock_rate": 2_619_000,
            "mem_bus_width": 5120,
        }

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_current_device(self, *ignored: object) -> int:
        return 0

    get_current_stream = set_current_device = get_current_device

    def get_benchmarker(self, *ignored: object) -> Any:
        raise Unmodelled("the op benchmarks kernels itself, which needs a GPU")

    map_python_to_cpp_type = get_empty_cache_for_benchmark = get_benchmarker


def install_driver(target: Target) -> SoftGpu:
    gpu, front_end = SoftGpu(), FrontEnd(target)

    def compile(src: Any, target: Any = None, options: dict[str, Any] | None = None, **_: Any) -> _Kernel:
        if not isinstance(src, ASTSource):
            raise Unmodelled("the CPU does not model a kernel that is compiled from a file of IR")
        return _Kernel(gpu, front_end, src, options or {})

    triton.runtime.driver.set_active(_Driver(target))
    triton.compile = triton.compiler.compile = compile  # Each JITFunction looks it up at its first launch.
    return gpu
