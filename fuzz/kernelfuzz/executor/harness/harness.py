"""Calls an op on tensors with red zones, and collects its results and the state of its memory."""

import contextlib
import functools
import operator
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch

from kernelfuzz.backends.base import Backend
from kernelfuzz.declaration.errors import check_keywords
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call, CallRequest, CaseStats, Mode, PendingCall
from kernelfuzz.executor.harness.call_memory import CallMemory
from kernelfuzz.executor.harness.forward_backward import ForwardBackward
from kernelfuzz.executor.harness.gradients import with_second_passes
from kernelfuzz.executor.harness.held import Held, excerpt
from kernelfuzz.executor.harness.watchdog import Watchdog
from kernelfuzz.model.case.case import Case, config_text
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.case.layout import MAX_DENSE
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import KernelfuzzError
from kernelfuzz.model.result.coverage import Coverage
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Check, Depth
from kernelfuzz.patches.install import install_patches
from kernelfuzz.patches.torch.dynamo import watch_compiled_functions
from kernelfuzz.patches.torch.widening import Widened
from kernelfuzz.protocol.executor_messages import CaseOptions, Decided, Signal
from kernelfuzz.sanitizer.call_report import CallReport
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.sanitizer.redzones import PlacedInput, layout_of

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
        #: The coverage of the cases judged since this was last emptied.
        self.covered = Coverage()
        #: Whether we stopped a kernel early while the op keeps a buffer that it writes to, such as a counter or a lock.
        self.has_dirty_state = False
        #: The bytes that the large case that is being judged may take.
        self.large_bytes = 0
        self._signal, self._is_calling = signal, False
        patches = install_patches()
        self._allowed_memory, self._allocations = patches.allowed_memory, patches.allocations
        self._pins, self._launches = patches.pins, patches.launches
        self._allowed_memory.align = backend.align
        self._pins.announce = lambda configs, autotuning: self.tell(configs=configs, autotuning=autotuning)

    @property
    def can_continue(self) -> bool:
        return not (self.is_device_dead or self.has_dirty_state)

    @property
    def has_too_many_variants(self) -> bool:
        return self._launches.kept > _MAX_VARIANTS

    @property
    def launch_count(self) -> int:
        """The Triton launches since the latest call began, those of a reference included."""
        return self._launches.count

    @contextlib.contextmanager
    def large_case(self) -> Iterator[None]:
        """Limits the memory of the large case that is judged in the block."""
        with self.backend.large_case() as self.large_bytes:
            yield

    def call(
        self, op: Op, case: Case, options: CaseOptions, poison: Poison, mode: Mode, flipped: float | None = None
    ) -> Call:
        """Makes one call and waits for it."""
        return self.answer(op, CallRequest(case, mode, poison, flipped), options)

    def answer(self, op: Op, request: CallRequest, options: CaseOptions) -> Call:
        (call,) = self.collect([self.start(op, request, options)])
        assert call is not None
        return call

    def call_again(
        self, op: Op, case: Case, options: CaseOptions, call: Call, poison: Poison, flipped: float | None = None
    ) -> Call:
        """Repeats a call in its mode. If the device has died, the call stands for its repeat."""
        return call if self.is_device_dead else self.call(op, case, options, poison, call.mode, flipped)

    def start(self, op: Op, request: CallRequest, options: CaseOptions) -> PendingCall:
        """Calls the op without waiting for the device. `collect` completes the call."""
        report = CallReport(
            self._allowed_memory, options.skip, backwards=request.mode is Mode.BACKWARDS, avoided=request.avoided
        )
        report.is_large, report.always_samples = request.case.is_large, options.depth is Depth.SAMPLED
        report.shadow = request.shadow
        started = PendingCall(Call(request.mode), report, self.stats)
        try:
            self._pins.forget()
            if earlier := request.case.autotuning.earlier:
                unseen = PendingCall(Call(Mode.PLAIN), report, CaseStats())
                self._call(op, CallRequest(earlier, Mode.PLAIN), options, unseen)
            self._call(op, request, options, started)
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
        if case.second and Kind.STATE in options.skip and request.mode is not Mode.GRAPH:
            case = case.alone()
        self._allowed_memory.reset([])
        memory = CallMemory(self.backend, request.poison, guard_page, self.large_bytes if case.is_large else 0)
        memory.moves_values = request.shadow is None
        fetch = functools.partial(self._hold, case) if case.is_large else self.backend.fetch
        passes = ForwardBackward(op, case, stats, functools.partial(self._place, memory), fetch, self.tell)
        self._pins.begin(case, options.seed, options.turn, stats.remedy)
        is_sanitized = request.mode in (Mode.CHECKED, Mode.BACKWARDS) and not options.is_plain
        self.backend.begin(report if is_sanitized else None, seconds=options.seconds, waits=options.waits)
        launches.reset(request.flipped)
        with Widened(request.shadow) if request.shadow else contextlib.nullcontext():
            call.error = self._run(passes, memory, in_graph=request.mode is Mode.GRAPH)
        self.backend.end()
        call.launches, call.latest_kernel, call.upstream = launches.count, launches.latest, passes.upstream
        stats.tuners, stats.earlier = self._pins.log, case.autotuning.earlier
        stats.first_launches |= self._pins.log.first_launches
        stats.cost.constants |= launches.constants
        stats.checks.add(Check.GUARD_PAGE if guard_page else Check.RED_ZONES)
        if any(buffer.drawn.layout.storage_size > MAX_DENSE for buffer in passes.inputs.values()):
            stats.checks.add(Check.FAR)
        if case.second:
            stats.checks.add(Check.GRAPH if request.mode is Mode.GRAPH else Check.SECOND_CALL)
        if request.mode is Mode.CHECKED:
            stats.covered = functools.reduce(operator.or_, report.launch_coverage, stats.covered | self._launched())
        if call.error is not None:
            if isinstance(call.error, TypeError):
                check_keywords(op, "op", op.function, passes.arguments)
            # The error keeps this frame alive, and a batch may hold many errors. Far buffers and buffers with guard
            # pages are scarce, so release them.
            for held in (passes.inputs, passes.arguments, passes.second_inputs, memory.allocated):
                held.clear()
            traceback.clear_frames(call.error.__traceback__)
            return
        call.returned, call.mutated, call.gradients = passes.returned, passes.mutated, passes.gradients
        call.scalars, call.differentiable, call.structure = passes.scalars, passes.differentiable, passes.structure
        call.views = passes.views
        call.memories = [] if report.sampled_grids else memory.read_back([*passes.inputs.values()])
        call.layouts = {label: layout_of(buffer.tensor) for label, buffer in passes.inputs.items()}
        call.adds_atomically, call.rounded_scalars = launches.adds_atomically, tuple(launches.rounded_scalars)
        call.formats = launches.formats | self.backend.formats | {*filter(None, [case.autocast])}

    def _complete(self, started: PendingCall, fatal: str | None) -> Call:
        call, report, stats = started.call, started.report, started.stats
        stats.checks |= report.checks
        stats.caveat = stats.caveat or report.caveat
        call.oob_accesses, call.races = list(report.oob_accesses.values()), report.races
        call.pitfalls, call.follows_sample = report.pitfalls, bool(report.sampled_grids)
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
        if report.oob_accesses.keys() - report.skip or not isinstance(call.error, Exception | None):
            if report.is_large:  # It holds its results on the device, and they would pass for the op's own.
                call.returned, call.mutated, call.gradients = {}, {}, {}
            self.has_dirty_state |= self._allowed_memory.keeps_any(report.written)
        if isinstance(call.error, KernelfuzzError):
            raise call.error
        call.gradients = with_second_passes(call.gradients)
        return call if stats.samples is None else excerpt(call, stats.samples)

    def _launched(self) -> Coverage:
        return Coverage(
            variants=frozenset(self._launches.variants),
            configs=frozenset().union(*self._pins.log.declared.values()),
            configs_run=frozenset((kernel, config_text(config)) for kernel, config in self._pins.log.configs.items()),
        )

    def _place(self, memory: CallMemory, tensors: Mapping[str, Tensor]) -> dict[str, PlacedInput]:
        with self._allocations.unwatched():
            placed = memory.place(tensors)
        self._allowed_memory.admit([buffer.region for buffer in placed.values()])
        return placed

    def _hold(self, case: Case, tensor: torch.Tensor) -> Array:
        """Leaves a large case's result on the device. Backward may reuse its memory, so it is copied if that fits."""
        self.backend.settle()
        with self._allocations.unwatched():
            is_copied = case.wants_gradients and tensor.nbytes <= self.large_bytes // 4
            return Held.of(tensor.detach().clone() if is_copied else tensor.detach())

    def _run(self, passes: ForwardBackward, memory: CallMemory, *, in_graph: bool) -> BaseException | None:
        watch_compiled_functions(self._launches)
        if not self._is_calling:
            self._is_calling = True
            self._signal(Signal.OP_CALLED)
        with self.watchdog.watching():
            self._allocations.listener = None if in_graph else memory.add_redzones
            self._allocations.substitute = None if self.backend.runs_binaries else memory.substitute
            try:
                passes.replay() if in_graph else passes.run()
            except BaseException as error:
                return error
            finally:
                self._allocations.listener = self._allocations.substitute = None
        return None
