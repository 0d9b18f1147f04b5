"""The disposable process in which kernels run."""

import faulthandler
import threading
import warnings
from collections import defaultdict
from multiprocessing.connection import Connection

from kernelfuzz.backends.base import Backend
from kernelfuzz.backends.cpu import CpuBackend
from kernelfuzz.backends.cuda import CudaBackend
from kernelfuzz.declaration.loading import describe_ops, load_op
from kernelfuzz.model.errors import KernelfuzzError
from kernelfuzz.model.finding import OpRef
from kernelfuzz.model.reach import Reach
from kernelfuzz.worker.answers import answers
from kernelfuzz.worker.call import Bench
from kernelfuzz.worker.judge import judge
from kernelfuzz.worker.protocol import DUMP_STACK, Ask, Judged, Load, Run, Signal


def open_backend(device: str) -> Backend:
    kind, _, which = device.partition(":")
    return CpuBackend(which) if kind == "cpu" else CudaBackend(int(which))


def main(connection: Connection, device: str) -> None:
    # Both write the Python stack to the log, where the searcher finds the line of a crash or a hang.
    faulthandler.enable()
    faulthandler.register(DUMP_STACK)
    warnings.simplefilter("ignore")  # Nobody reads them, and they would pass for the last words of a crash.
    lock = threading.Lock()

    def send(message: object) -> None:
        with lock:
            connection.send(message)

    bench = Bench(open_backend(device), send)
    bench.pulse.start(lambda: send(Signal.PROGRESS))
    told = defaultdict[OpRef, Reach](Reach)
    while True:
        try:
            match connection.recv():
                case Load(source):
                    describe_ops(source)
                    send(Signal.READY)
                case Ask(op, case, terms, may_call):
                    send(answers(bench, load_op(op), case, terms, may_call=may_call))
                case Run(op, case, terms):
                    verdict = judge(bench, load_op(op), case, terms)
                    news = bench.reach - told[op]
                    told[op] |= news
                    send(Judged(verdict, bench.spent or bench.is_soiled or bench.backend.is_worn, news))
        except KernelfuzzError as error:
            send(error)
