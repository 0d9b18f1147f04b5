"""Calls an op on tensors with red zones, and collects its results and the state of its memory."""

import functools
import operator
import sys
import traceback
from collections.abc import Callable, Sequence

import numpy as np
import torch

from kernelfuzz.backends.base import Backend
from kernelfuzz.checks.evidence import Memory
from kernelfuzz.declaration.errors import check_keywords
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call, CallRequest, CaseStats, Mode, PendingCall
from kernelfuzz.executor.harness.forward_backward import ForwardBackward
from kernelfuzz.executor.harness.gradients import with_second_passes
from kernelfuzz.executor.harness.watchdog import Watchdog
from kernelfuzz.model.case.case import Case, config_text
from kernelfuzz.model.case.dtypes import DTYPES
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import KernelfuzzError
from kernelfuzz.model.result.coverage import Coverage
from kernelfuzz.model.result.verdict import Check
from kernelfuzz.patches.torch.allocations import watch_allocations
from kernelfuzz.patches.torch.dynamo import watch_compiled_functions
from kernelfuzz.patches.triton.autotune import pin_autotuners
from kernelfuzz.patches.triton.classify_error import remember_sources
from kernelfuzz.patches.triton.launches import watch_launches
from kernelfuzz.protocol.executor_messages import CaseOptions, Decided, Signal
from kernelfuzz.sanitizer.allowed_memory import watch_addresses
from kernelfuzz.sanitizer.call_report import CallReport
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.sanitizer.redzones import (
    Allocation,
    InputBuffer,
    layout_of,
    move_between_redzones,
    place_input,
    verify_placement,
)
from kernelfuzz.util.stack_frames import outward, place_of, user_site

#: Buffers with red zones stay alive until the case ends, which costs memory. Past these limits, what a call allocates
#: gets neither red zones nor poison.
_MAX_ALLOCATIONS = 256
_MAX_REDZONED_BYTES = 1 << 27
#: Triton never frees a variant, and each takes about 0.2 MB. Past this many, the executor is replaced.
_MAX_VARIANTS = 800


class Harness:
    """Owns an executor's backend and its patches to Triton and torch, and makes every call of the op."""

    def __init__(self, backend: Backend, signal: Callable[[Signal | Decided], None]) -> None:
        self.backend = backend
        self.watchdog = Watchdog()
        self.is_device_dead = False
        #: The stats of the case that is being judged.
        self.stats = CaseStats()
        #: The coverage of the cases judged since `open`.
        self.covered = Coverage()
        #: Whether we stopped a kernel early while the op keeps a buffer that it writes to, such as a counter or a lock.
        self.has_dirty_state = False
        self._signal, self._is_calling = signal, False
        self._allowed_memory = watch_addresses(backend.align)
        self._pins = pin_autotuners(lambda configs, autotuning: self.tell(configs=configs, autotuning=autotuning))
        self._launches = watch_launches(self._pins, runs_binaries=backend.runs_binaries)
        remember_sources()
        self._allocations = watch_allocations()

    @property
    def can_continue(self) -> bool:
        return not (self.is_device_dead or self.has_dirty_state)

    @property
    def has_too_many_variants(self) -> bool:
        return self._launches.kept > _MAX_VARIANTS

    def open(self) -> None:
        """Starts a new batch. The arrays of earlier calls become invalid."""
        self.covered = Coverage()
        self.backend.recycle()

    def call(
        self, op: Op, case: Case, options: CaseOptions, poison: Poison, mode: Mode, flipped: float | None = None
    ) -> Call:
        """Makes one call and waits for it. The limits in `options` are lifted, so it is never declined."""
        (call,) = self.collect([self.start(op, CallRequest(case, mode, poison, flipped), options.unlimited)])
        assert call is not None
        return call

    def start(self, op: Op, request: CallRequest, options: CaseOptions) -> PendingCall:
        """Calls the op without waiting for the device. `collect` completes the call."""
        report = CallReport(
            self._allowed_memory, options.skip, backwards=request.mode is Mode.BACKWARDS, avoided=request.avoided
        )
        started = PendingCall(Call(request.mode), report, self.stats)
        try:
            self._pins.forget()
            if earlier := request.case.autotuning.earlier:
                unseen = PendingCall(Call(Mode.PLAIN), report, CaseStats())
                self._call(op, CallRequest(earlier, Mode.PLAIN), options.unlimited, unseen)
            self._call(op, request, options if self.stats.may_decline else options.unlimited, started)
            self._pins.forget()
        except BaseException as error:
            # Once a kernel has killed the device, every use of it raises. `collect` then reports the cause.
            if not (isinstance(error, RuntimeError) and self.backend.finish()):
                self._wait()
                raise
        return started

    def collect(self, wave: Sequence[PendingCall]) -> list[Call | None]:
        """Waits for the device, and returns the completed calls.

        None stands for a call that must be made again: an out-of-bounds access by an earlier call of the wave may have
        hidden its own.
        """
        fatal = self._wait()
        self.is_device_dead |= fatal is not None
        return [None if started.report.is_void and not fatal else self._complete(started, fatal) for started in wave]

    def tell(self, **fields: object) -> None:
        """Tells the worker these fields of the verdict now, in case the executor does not live to give one."""
        self._signal(Decided(fields))

    def _wait(self) -> str | None:
        fatal = self.backend.finish()
        if self._is_calling:
            self._is_calling = False
            self._signal(Signal.OP_RETURNED)
        return fatal

    def _call(self, op: Op, request: CallRequest, options: CaseOptions, started: PendingCall) -> None:
        call, report, stats, launches = started.call, started.report, started.stats, self._launches
        case, guard_page = request.case, request.mode is Mode.GUARD_PAGE
        self._allowed_memory.reset([])
        place = functools.partial(self._place, request.poison, guard_page)
        passes = ForwardBackward(op, case, stats, place, self.backend.fetch, self.tell)
        allocated: list[Allocation] = []
        self._pins.begin(case, options.seed, stats.remedy)
        is_sanitized = request.mode in (Mode.CHECKED, Mode.BACKWARDS)
        self.backend.begin(report if is_sanitized else None, seconds=options.seconds, waits=options.waits)
        launches.reset(request.flipped)
        launches.limit(may_compile=options.may_compile, max_programs=options.max_programs)
        call.error = self._run(passes, functools.partial(self._add_redzones, allocated, request.poison, guard_page))
        self.backend.end()
        launches.limit()  # A reference may launch kernels too.
        call.launches, call.latest_kernel, call.upstream = launches.count, launches.latest, passes.upstream
        call.was_declined = launches.has_declined
        stats.tuners, stats.earlier = self._pins.log, case.autotuning.earlier
        stats.first_launches |= self._pins.log.first_launches
        stats.has_compiled |= launches.has_compiled
        stats.programs = max(stats.programs, launches.programs)
        stats.checks.add(Check.GUARD_PAGE if guard_page else Check.RED_ZONES)
        if any(buffer.held is not None for buffer in passes.inputs.values()):
            stats.checks.add(Check.FAR)
        if request.mode is Mode.CHECKED:
            stats.covered = functools.reduce(operator.or_, report.launch_coverage, stats.covered | self._launched())
        if call.error is not None:
            if isinstance(call.error, TypeError):
                check_keywords(op, "op", op.function, passes.arguments)
            # The error keeps this frame alive, and a batch may hold many errors. Far buffers and buffers with guard
            # pages are scarce, so release them.
            for held in (passes.inputs, passes.arguments, allocated):
                held.clear()
            traceback.clear_frames(call.error.__traceback__)
            return
        call.returned, call.mutated, call.gradients = passes.returned, passes.mutated, passes.gradients
        call.scalars, call.differentiable = passes.scalars, passes.differentiable
        call.memories = [*map(self._input_memory, passes.inputs.values()), *map(self._allocated_memory, allocated)]
        call.layouts = {label: layout_of(buffer.tensor) for label, buffer in passes.inputs.items()}
        call.formats, call.rounded_scalars = launches.formats | self.backend.formats, tuple(launches.rounded_scalars)

    def _complete(self, started: PendingCall, fatal: str | None) -> Call:
        call, report, stats = started.call, started.report, started.stats
        stats.checks |= report.checks
        stats.caveat = stats.caveat or report.caveat
        call.oob_accesses, call.races = list(report.oob_accesses.values()), report.races
        call.pitfalls = report.pitfalls
        call.was_sanitized = Check.BOUNDS in report.checks
        if fatal is not None:
            return Call(
                call.mode,
                call.launches,
                call.latest_kernel,
                call.oob_accesses,
                call.races,
                was_sanitized=call.was_sanitized,
                fatal=fatal,
                upstream=call.upstream,
            )
        # The results and the op's frames are gone, so a storage that is still alive is one that the op keeps for its
        # next call.
        if report.oob_accesses.keys() - report.skip or not (
            call.was_declined or isinstance(call.error, Exception | None)
        ):
            self.has_dirty_state |= self._allowed_memory.keeps_any(report.written)
        if isinstance(call.error, KernelfuzzError):
            raise call.error
        call.gradients = with_second_passes(call.gradients)
        return call

    def _launched(self) -> Coverage:
        return Coverage(
            variants=frozenset(self._launches.variants),
            configs=frozenset().union(*self._pins.log.declared.values()),
            configs_run=frozenset((kernel, config_text(config)) for kernel, config in self._pins.log.configs.items()),
        )

    def _place(self, poison: Poison, guard_page: bool, label: str, tensor: Tensor) -> InputBuffer:
        with self._allocations.unwatched():
            buffer = place_input(label, tensor, self.backend, poison, guard_page=guard_page)
        verify_placement(buffer, self.backend.device)
        self._allowed_memory.admit([buffer.region])
        return buffer

    def _run(self, passes: ForwardBackward, add_redzones: Callable[[torch.Tensor, bool], None]) -> BaseException | None:
        watch_compiled_functions(self._launches)
        if not self._is_calling:
            self._is_calling = True
            self._signal(Signal.OP_CALLED)
        with self.watchdog.watching():
            self._allocations.listener = add_redzones
            try:
                passes.run()
            except BaseException as error:
                return error
            finally:
                self._allocations.listener = None
        return None

    def _add_redzones(
        self, allocated: list[Allocation], poison: Poison, guard_page: bool, tensor: torch.Tensor, uninitialised: bool
    ) -> None:
        dtype = str(tensor.dtype).removeprefix("torch.")
        if tensor.device != self.backend.device or dtype not in DTYPES or tensor.numel() == 0:
            return
        in_use = sum(len(allocation.raw) for allocation in allocated) + tensor.untyped_storage().nbytes()
        if len(allocated) < _MAX_ALLOCATIONS and in_use <= _MAX_REDZONED_BYTES:
            site = user_site(map(place_of, outward(sys._getframe())))
            fill = poison.fresh_byte(dtype, site) if uninitialised else None
            allocated.append(
                move_between_redzones(
                    tensor, site, self.backend, poison.redzone_byte(len(allocated)), fill, guard_page=guard_page
                )
            )

    def _input_memory(self, buffer: InputBuffer) -> Memory:
        drawn, contents = buffer.drawn, (buffer.before, buffer.download(self.backend))
        return Memory(buffer.label, None, drawn.dtype, drawn.layout, buffer.start, buffer.owned, *contents, buffer.held)

    def _allocated_memory(self, made: Allocation) -> Memory:
        itemsize = DTYPES[made.dtype].itemsize
        after = self.backend.fetch(made.raw).view(f"u{itemsize}")
        before = np.full(after.nbytes, made.redzone_byte, np.uint8).view(after.dtype)
        owned = slice(made.span.start // itemsize, made.span.stop // itemsize)
        return Memory(None, made.site, made.dtype, made.layout, owned.start, owned, before, after, fill=made.fill)
