"""Launches a kernel's checked build in its place during a checked call, and reads what the check logged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
import triton
from triton.compiler import CompiledKernel

from kernelfuzz.backends.cuda.bounds_check.builds import checkable, checked_build
from kernelfuzz.backends.cuda.bounds_check.device_log import DeviceLog, Logged, table_of
from kernelfuzz.backends.cuda.bounds_check.find_accesses import Site
from kernelfuzz.backends.cuda.driver_api import call, driver
from kernelfuzz.backends.cuda.launcher_stubs import share_stubs
from kernelfuzz.model.errors import describe
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.access import OutOfBounds, Pointer
from kernelfuzz.model.result.region import Region
from kernelfuzz.model.result.verdict import Check
from kernelfuzz.sanitizer.allowed_memory import Path, nearest, pointer_parameters
from kernelfuzz.sanitizer.call_report import FOREIGN_MEMORY, CallReport, access_site
from kernelfuzz.util.stopwatch import STOPWATCH


@dataclass(frozen=True, eq=False)
class _CheckedKernel:
    name: str
    launch: Any
    function: int
    packed_metadata: Any
    #: The thread blocks in one program: `num_ctas`.
    blocks: int
    names: dict[Path, str]
    sites: list[Site]
    #: Whether it has an address of unknown provenance.
    has_unknown_origin: bool
    is_whole: bool


class _Launch(NamedTuple):
    report: CallReport
    checked_kernel: _CheckedKernel
    pointers: list[Pointer]
    #: The further regions that an address of unknown provenance may reach, and those that any address may.
    others: list[Region]
    exposed: list[Region]


class Checker:
    """Sets up checked launches, and files what they logged in each call's report. There is one per executor."""

    def __init__(self, device: torch.device) -> None:
        self.report: CallReport | None = None
        self._device, self._device_log = device, DeviceLog(device)
        #: The launches since the last wait. One that repeats an earlier launch of the same call reuses that one's
        #: table, and so its number.
        self._launches: list[_Launch] = []
        self._known: dict[object, tuple[bytes, list[tuple[int, int]]]] = {}

    @STOPWATCH.timing(Phase.COMPILING)
    def checked_kernel_of(self, kernel: Any) -> _CheckedKernel:
        kernel = checkable(kernel)
        build, metadata, active = checked_build(kernel), kernel.metadata, triton.runtime.driver.active
        module, function, *_ = active.utils.load_binary(kernel.name, build.cubin, metadata.shared, self._device.index)
        variable = call(driver.cuModuleGetGlobal, module, b"kf_memory")
        call(driver.cuMemcpyHtoD, variable, self._device_log.addresses, len(self._device_log.addresses))
        launcher, names = _plain_launcher(kernel), pointer_parameters(kernel.src.signature)
        has_unknown_origin = any(site.origin is None for site in build.sites)
        return _CheckedKernel(
            kernel.name,
            launcher,
            function,
            kernel.packed_metadata,
            metadata.num_ctas,
            names,
            build.sites,
            has_unknown_origin,
            build.is_whole,
        )

    def prepare(
        self, report: CallReport, checked_kernel: _CheckedKernel, stream: int, arguments: Sequence[Any]
    ) -> Sequence[Any] | str:
        """Tells the device what the launch may touch. Returns the arguments to launch with, or why it cannot."""
        allowed_memory = report.allowed_memory
        fingerprint = (
            None if checked_kernel.has_unknown_origin else allowed_memory.fingerprint(checked_kernel.names, arguments)
        )
        if known := self._known.get((checked_kernel, fingerprint)):
            table, addresses = known
            arguments = list(arguments)
            for position, address in addresses:  # Triton takes a number much faster than a tensor.
                arguments[position] = address
        else:
            if (pointers := allowed_memory.pointers(checked_kernel.names, arguments)) is None:
                return FOREIGN_MEMORY
            others, exposed = (
                allowed_memory.everything() if checked_kernel.has_unknown_origin else [],
                allowed_memory.exposed(),
            )
            own = [pointer.region for pointer in pointers] + others
            if not (table := table_of(len(self._launches), report.skip, own, exposed)):
                return "the op has too many launches or tensors"
            if not checked_kernel.is_whole:
                report.unchecked(
                    checked_kernel.name, "its inline assembly has accesses of a form that the check does not know"
                )
            self._launches.append(_Launch(report, checked_kernel, pointers, others, exposed))
            if fingerprint:
                places = zip(checked_kernel.names, pointers, strict=True)
                addresses = [(at, pointer.address) for (at,), pointer in places if arguments[at].is_cuda]
                self._known[checked_kernel, fingerprint] = table, addresses
        self._device_log.post(table, stream)
        return arguments

    def end(self) -> None:
        self.report, self._known = None, {}

    def finish(self, *, is_alive: bool) -> None:
        """Files the logged accesses in the report of the first call that made one.

        The log is reliable only for that call, so the reports of later calls are void.
        """
        log = self._device_log.drain(is_alive=is_alive) if self._launches else []
        first = min((logged.launch for logged in log), default=len(self._launches))
        went_out_of_bounds = self._launches[first].report if log else None
        for logged in (logged for logged in log if self._launches[logged.launch].report is went_out_of_bounds):
            if went_out_of_bounds and (oob := self._out_of_bounds(logged)):
                went_out_of_bounds.oob_accesses.setdefault(oob.kind, oob)
        for number, (report, checked_kernel, pointers, others, _) in enumerate(self._launches):
            report.checks.add(Check.BOUNDS)
            report.is_void = number > first and report is not went_out_of_bounds
            for origin in (
                {site.origin for site in checked_kernel.sites if site.verb != "load"} if report.oob_accesses else ()
            ):
                report.written |= {region.low for region in (others if origin is None else [pointers[origin].region])}
        self._launches = []
        self.end()

    def _out_of_bounds(self, logged: Logged) -> OutOfBounds | None:
        report, checked_kernel, pointers, others, exposed = self._launches[logged.launch]
        site, (x, y, z) = checked_kernel.sites[logged.site], logged.program
        regions = exposed + (others if site.origin is None else [pointers[site.origin].region])
        # One instruction moves several elements, and the first of them may be in bounds.
        span = range(logged.address, logged.address + site.width)
        address = next((byte for byte in span if not any(region.holds(byte, 1) for region in regions)), None)
        if address is None:
            report.unchecked(checked_kernel.name, "one instruction reaches into two tensors or rows")
            return None
        pointer = nearest(address, pointers, others) if site.origin is None else pointers[site.origin]
        place = [site.place] if site.place else []
        return OutOfBounds(
            access_site(checked_kernel.name, (x // checked_kernel.blocks, y, z), site.verb, place), address, pointer
        )


_plain_launcher = CompiledKernel.run.fget


class _Launcher:
    """Replaces a compiled kernel's `run`. Libraries keep that, so the build is chosen at each launch."""

    def __init__(self, kernel: Any, checker: Checker) -> None:
        self._kernel, self._checker, self._plain = kernel, checker, _plain_launcher(kernel)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    @cached_property
    def _checked_kernel(self) -> _CheckedKernel | str:
        try:
            return self._checker.checked_kernel_of(self._kernel)
        except MemoryError:
            raise
        except Exception as error:
            return f"the check does not build into it ({describe(error)})"

    def __call__(self, x: int, y: int, z: int, stream: int, function: int, packed: Any, *rest: Any) -> Any:
        """`rest` is the launch's metadata and two of Triton's hooks, then the kernel's arguments."""
        if (report := self._checker.report) and x and y and z:
            checked_kernel = (
                "it is captured in a graph"
                if stream and torch.cuda.is_current_stream_capturing()
                else self._checked_kernel
            )
            if isinstance(checked_kernel, str):
                report.unchecked(self._kernel.name, checked_kernel)
            elif isinstance(arguments := self._checker.prepare(report, checked_kernel, stream, rest[3:]), str):
                report.unchecked(checked_kernel.name, arguments)
            else:
                return checked_kernel.launch(
                    x, y, z, stream, checked_kernel.function, checked_kernel.packed_metadata, *rest[:3], *arguments
                )
        return self._plain(x, y, z, stream, function, packed, *rest)


def install_checker(device: torch.device) -> Checker:
    checker = Checker(device)
    share_stubs()
    CompiledKernel.run = cached_property(lambda kernel: _Launcher(kernel, checker))
    CompiledKernel.run.__set_name__(CompiledKernel, "run")
    return checker
