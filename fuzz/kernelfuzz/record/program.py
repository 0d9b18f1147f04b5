"""Runs the recorded program in a Python of its own, as the user would, with our `sitecustomize` on its path."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelfuzz.record.calls import FOLDER_VARIABLE, TARGET_VARIABLE, Recording, read_recording


def run_program(arguments: Sequence[str], target: str | None) -> tuple[Recording, int]:
    """`arguments` are Python's. With a `target`, that GPU is simulated. Also returns the program's exit status."""
    with tempfile.TemporaryDirectory(prefix="kernelfuzz-record-") as folder:
        paths = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths), FOLDER_VARIABLE: folder}
        variables |= {TARGET_VARIABLE: target, "CUDA_VISIBLE_DEVICES": ""} if target else {}
        with subprocess.Popen([sys.executable, *arguments], env=variables) as program:
            # The terminal sends Ctrl-C to the program too. Whatever ends it, its calls so far are declared.
            handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: lambda *_: program.terminate()}
            before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
            status = program.wait()
        for number, handler in before.items():
            signal.signal(number, handler)
        return read_recording(Path(folder)), status
