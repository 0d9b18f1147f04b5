"""The executor's entry point: a disposable process that runs cases for its worker."""

import faulthandler
import threading
import warnings
from collections import defaultdict
from collections.abc import Sequence
from multiprocessing.connection import Connection

from kernelfuzz.backends.base import Backend
from kernelfuzz.backends.cpu.backend import CpuBackend
from kernelfuzz.backends.cuda.backend import CudaBackend
from kernelfuzz.backends.dry.backend import DryBackend
from kernelfuzz.declaration.loading import describe_ops, load_op
from kernelfuzz.executor.batches import DeviceDied, judge_together
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.repro_expected import answers
from kernelfuzz.executor.scout import scout
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.errors import KernelfuzzError, Unavailable, describe
from kernelfuzz.model.result.coverage import Coverage
from kernelfuzz.model.result.finding import OpRef
from kernelfuzz.model.result.verdict import unless_skipped
from kernelfuzz.mutation.sources import plant
from kernelfuzz.patches.triton.classify_error import users_functions
from kernelfuzz.protocol.executor_messages import (
    DUMP_STACK,
    CaseOptions,
    GetExpected,
    Judged,
    Load,
    Progress,
    Run,
    RunTogether,
    Signal,
)
from kernelfuzz.util.limits import limit_process
from kernelfuzz.util.stopwatch import STOPWATCH


def open_backend(device: str) -> Backend:
    kind, _, which = device.partition(":")
    return CudaBackend(int(which)) if kind == "cuda" else {"cpu": CpuBackend, "dry": DryBackend}[kind](which)


def main(connection: Connection, device: str) -> None:
    # Both write the Python stack to the log, where the worker finds the line of a crash or a hang.
    faulthandler.enable()
    faulthandler.register(DUMP_STACK)
    warnings.simplefilter("ignore")  # Nobody reads them, and in the log they would pass for a crash's message.
    if not device.startswith("cuda"):
        limit_process()
    STOPWATCH.reset()
    lock = threading.Lock()

    def send(message: object) -> None:
        with lock:
            connection.send(message)

    try:
        harness = Harness(open_backend(device), send)
    except (RuntimeError, MemoryError, OSError) as error:
        connection.recv()  # Dying with a message unread would drop the answer too.
        send(Unavailable(f"its device could not be opened: {describe(error)}"))
        return
    harness.watchdog.start(lambda: send(Progress(STOPWATCH.take())))
    told = defaultdict[OpRef, Coverage](Coverage)

    def judged(op: OpRef, runs: Sequence[tuple[Case, CaseOptions]]) -> Judged:
        if isinstance(backend := harness.backend, DryBackend):
            return Judged([scout(harness, backend, load_op(op), *runs[0])], harness.has_too_many_variants, Coverage())
        harness.covered = Coverage()
        try:
            verdicts = judge_together(harness, load_op(op), runs)
        except DeviceDied as died:
            return Judged([None] * len(runs), True, Coverage(), unless_skipped(died.failure, runs[0][1].skip))
        if unreported := harness.covered - told[op]:
            told[op] |= unreported
        needs_restart = not harness.can_continue or harness.has_too_many_variants
        return Judged(verdicts, needs_restart, unreported, spent=STOPWATCH.take())

    while True:
        try:
            match connection.recv():
                case Load(source):
                    if source.mutant:
                        plant(source.mutant)
                    describe_ops(source)
                    send(Signal.READY)
                case Signal.NAME_FUNCTIONS:
                    send(users_functions())
                case GetExpected(op, case, options, may_call):
                    send(answers(harness, load_op(op), case, options, may_call=may_call))
                case Run(op, case, options):
                    send(judged(op, [(case, options)]))
                case RunTogether(op, runs):
                    send(judged(op, runs))
        except KernelfuzzError as error:
            send(error)
