"""Tells slow from stuck. A thread in the executor samples the op's stack and reports while it gets on."""

import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

from kernelfuzz.hooks.frames import in_while_loop, is_interpreter, is_tooling, is_users, outward, place_of

PERIOD = 0.1


def is_progress(stack: list[FrameType], previous: list[FrameType]) -> bool:
    """Compiling is progress. So is interpreting, since grids and `for` loops end, unless a `while` holds it."""
    files = [frame.f_code.co_filename for frame in stack]
    if any(map(is_tooling, files)):
        return True
    return any(map(is_interpreter, files)) and not any(
        is_users(file) and frame in previous and in_while_loop(place_of(frame))
        for file, frame in zip(files, stack, strict=True)
    )


def start_pulse(op_is_running: Callable[[], bool], report: Callable[[], None]) -> None:
    watched = threading.get_ident()

    def beat() -> None:
        previous: list[FrameType] = []
        while True:
            time.sleep(PERIOD)
            stack = list(outward(sys._current_frames()[watched])) if op_is_running() else []
            if is_progress(stack, previous):
                report()
            previous = stack

    threading.Thread(target=beat, daemon=True).start()
