"""Follows the calls with tensors through `sys.setprofile`, and records those that are open when a kernel is launched.

A call's arguments are described only at its first launch, so the many calls that lead to none cost little.
"""

import dis
import inspect
import os
import pickle
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from kernelfuzz.model.case.case import Arguments, argument_of
from kernelfuzz.patches.triton.compile_cache import forbid_own_interpreter
from kernelfuzz.patches.triton.intercept import Launch, intercept_launches, notice_launches
from kernelfuzz.record.calls import (
    CONFIG,
    FOLDER_VARIABLE,
    TARGET_VARIABLE,
    BareLaunch,
    Call,
    Callee,
    CutShort,
    Opaque,
    Sort,
)
from kernelfuzz.record.simulated_gpu import lenient_gpu
from kernelfuzz.record.watch.arguments import described, fingerprint, flattened, is_reused, outline, within_limits
from kernelfuzz.record.watch.callees import arguments_in, callee_of, defaulted
from kernelfuzz.util.stack_frames import is_users, outward, place_of, user_site

#: On the CPU, a launch that would take longer than this is cut short.
_LAUNCH_SECONDS = 1.0
#: A process records this many calls that differ only in values, and this many in all, of one function.
_MAX_REPEATS, _MAX_CALLS = 3, 400
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


@dataclass
class _Open:
    """A call that has not returned yet."""

    frame: FrameType
    arguments: Arguments
    positional: tuple[str, ...]
    #: Both are set at its first launch, and the second only if the call is to be recorded.
    callee: Callee | None = None
    call: Call | None = None
    is_launcher: bool = False
    #: By label, each tensor with its fingerprint.
    tensors: dict[str, tuple[torch.Tensor, object]] = field(default_factory=dict)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[_Open] = []
        #: Our own reading of a tensor launches kernels too, if a library overrides torch's functions.
        self.is_reading = False
        self.is_launching = False
        #: Whether the hook has been found gone. Python removes it when an exception, as from a timeout, lands in it.
        self.had_gap = False


@cache
def _is_followed(code: CodeType) -> bool:
    is_function = code.co_flags & inspect.CO_NEWLOCALS and not code.co_flags & _SUSPENDS
    return bool(is_function) and not code.co_name.endswith("comp>") and is_users(code.co_filename)


class Tracer:
    def __init__(self, folder: Path, target: str | None) -> None:
        self._folder, self._thread, self._counts = folder, _Thread(), Counter[object]()
        #: By a module's id, the arguments that it was made with, but for those that had their defaults.
        self._configs: dict[int, Arguments] = {}
        self._gpu, self._was_cut_short = lenient_gpu(target, self._cut_short) if target else None, False

    def follow(self, frame: FrameType, event: str, result: object) -> None:
        if event == "call":
            if _is_followed(frame.f_code):
                self._enter(frame)
        elif event == "return" and (calls := self._thread.open) and calls[-1].frame is frame:
            self._leave(calls.pop(), result)

    def _enter(self, frame: FrameType) -> None:
        arguments, positional = arguments_in(frame)
        values = flattened(arguments)
        if frame.f_code.co_name == "__init__" and values and issubclass(type(values[0]), torch.nn.Module):
            if (key := id(values[0])) not in self._configs:  # The outermost of its classes' constructors comes first.
                given = dict([*arguments.items()][1:])
                usual = defaulted(type(values[0]).__init__, given)
                self._configs[key] = {name: value for name, value in given.items() if name not in usual}
                weakref.finalize(values[0], self._configs.pop, key)
        elif any(issubclass(type(each), torch.Tensor) for each in values):
            self._thread.open.append(_Open(frame, arguments, positional))

    def unfollowed(self, launch: Callable[[], Any]) -> Any:
        """Compiling and interpreting make millions of calls."""
        if self._thread.is_launching:
            return launch()
        self._check_hook()
        is_hooked = sys.getprofile() == self.follow
        try:
            self._thread.is_launching = True
            if is_hooked:
                sys.setprofile(None)
            return launch()
        finally:
            self._thread.is_launching = False
            if is_hooked:
                sys.setprofile(self.follow)

    def _check_hook(self) -> None:
        """A profiler of the program's own keeps its place. Autograd's threads have no hook."""
        if sys.getprofile() != self.follow and not _is_backward():
            self._thread.open.clear()
            self._thread.had_gap = True
            if sys.getprofile() is None:
                sys.setprofile(self.follow)

    def launched(self, launch: Launch) -> None:
        if self._gpu:
            self._gpu.seconds = _LAUNCH_SECONDS
        if self._thread.is_reading or _is_backward() or (not self._gpu and torch.cuda.is_current_stream_capturing()):
            return
        if not self._thread.is_launching:  # A compiled kernel that a library has kept.
            self._check_hook()
        if not (calls := self._thread.open):
            bare = BareLaunch(launch.kernel, user_site(map(place_of, outward(sys._getframe()))), self._thread.had_gap)
            self._write(bare) if self._is_news(bare, 1) else None
            return
        calls[-1].is_launcher = True
        for number, each in enumerate(calls):
            if each.callee is None:
                self._reading(self._begin, each, tuple(filter(None, (outer.callee for outer in calls[:number][::-1]))))

    def _begin(self, opened: _Open, callers: tuple[Callee, ...]) -> None:
        arguments, positional = dict(opened.arguments), opened.positional
        first = arguments[positional[0]] if positional else None
        opened.callee, function = callee_of(opened.frame, first)
        sort, usual = opened.callee.sort, defaulted(function, arguments)
        if sort is Sort.MODULE or hasattr(type(first), "_forward_cls"):
            del arguments[positional[0]]
            positional = positional[1:]
        if sort is Sort.AUTOGRAD:  # Backward returns a gradient for each argument that `apply` was given.
            usual -= {*positional[: len(getattr(first, "needs_input_grad", positional))]}
        if sort is Sort.MODULE:
            unknown = {"": Opaque("made in a way that was not seen, as by copying or unpickling")}
            constructor = inspect.getattr_static(first, "__init__")
            made = self._configs.get(id(first), {} if constructor is torch.nn.Module.__init__ else unknown)
            arguments |= {f"{CONFIG}{name or 'the module'}": value for name, value in made.items()}
        is_named = sort not in (Sort.METHOD, Sort.NESTED)
        arguments = {name: within_limits(value) for name, value in arguments.items() if is_named}
        key = opened.callee, callers
        if not (self._is_news((key, outline(arguments)), _MAX_REPEATS) and self._is_news(key, _MAX_CALLS)):
            return
        labels: dict[int, str] = {}
        options = {"is_simulated": self._gpu is not None, "doubts_zeros": self._was_cut_short}
        data = {name: described(value, name, labels, **options) for name, value in arguments.items()}
        tensors = (each for each in flattened(arguments) if id(each) in labels)
        opened.tensors = {labels[id(each)]: (each, fingerprint(each)) for each in tensors}
        autocast = str(torch.get_autocast_dtype("cuda")) if torch.is_autocast_enabled("cuda") else None
        is_training = sort is not Sort.MODULE or bool(getattr(first, "training", True))
        opened.call = Call(opened.callee, callers, data, positional, usual, autocast=autocast, is_training=is_training)

    def _leave(self, opened: _Open, result: object) -> None:
        if opened.call is None:
            return
        frame = opened.frame
        has_raised = not dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
        mutated = frozenset[str]() if has_raised else self._reading(_mutated, opened)
        returns = any(isinstance(each, torch.Tensor) for each in flattened(result))
        reused = frozenset(argument_of(at) for at, (tensor, _) in opened.tensors.items() if is_reused(tensor, result))
        call = replace(opened.call, is_launcher=opened.is_launcher, mutated=mutated, reused=reused & mutated)
        self._write(replace(call, returns_tensors=returns, has_raised=has_raised))

    def _reading(self, function: Callable[..., Any], *given: object) -> Any:
        try:
            self._thread.is_reading = True
            with torch._C.DisableTorchFunction():
                return function(*given)
        finally:
            self._thread.is_reading = False

    def _is_news(self, key: object, most: int) -> bool:
        self._counts[key] += 1
        return self._counts[key] <= most

    def _cut_short(self) -> None:
        if not self._was_cut_short:
            self._was_cut_short = True
            self._write(CutShort())

    def _write(self, entry: object) -> None:
        """At once, since the program may be killed, or may fork."""
        with (self._folder / f"{os.getpid()}-{threading.get_ident()}").open("ab") as file:
            file.write(pickle.dumps(entry))


def _mutated(opened: _Open) -> frozenset[str]:
    return frozenset(argument_of(at) for at, (tensor, old) in opened.tensors.items() if fingerprint(tensor) != old)


def _is_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def start() -> None:
    forbid_own_interpreter()
    tracer = Tracer(Path(os.environ[FOLDER_VARIABLE]), os.environ.get(TARGET_VARIABLE))
    notice_launches(tracer.launched)
    intercept_launches(tracer.unfollowed)
    threading.setprofile(tracer.follow)
    sys.setprofile(tracer.follow)
