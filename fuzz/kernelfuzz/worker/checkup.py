"""The process in which `fuzz doctor` tries a device."""

from collections.abc import Iterator
from multiprocessing.connection import Connection

import torch

from kernelfuzz.conformance.hooks import TRIALS
from kernelfuzz.conformance.probes import PROBES
from kernelfuzz.conformance.recording import difference, recorded_on
from kernelfuzz.hooks.raised import failure_from
from kernelfuzz.model.errors import describe
from kernelfuzz.worker.call import Bench
from kernelfuzz.worker.executor import open_backend
from kernelfuzz.worker.protocol import Checked

#: A GPU compiles each probe to a binary, so it gets one in this many.
_GPU_STRIDE = 12


def main(connection: Connection, device: str) -> None:
    """Sends each Checked, and then None."""
    bench = Bench(open_backend(device), lambda _: None)
    for checked in (_conformance(bench), *_trials(bench)):
        connection.send(checked)
    connection.send(None)


def _conformance(bench: Bench) -> Checked:
    device = bench.backend.device
    probes, problems = list(PROBES.values())[:: 1 if device.type == "cpu" else _GPU_STRIDE], []
    for probe in probes:
        try:
            problem = difference(probe, probe.run(device))
        except BaseException as error:
            problem = failure_from(error).title
        problems += [f"{probe.name}: {problem}"] if problem else []
    matching = len(probes) - len(problems)
    return Checked(f"{matching} of {len(probes)} probes match the recording ({recorded_on()})", tuple(problems))


def _trials(bench: Bench) -> Iterator[Checked]:
    bench.backend.begin(None, seconds=60, waits=True)
    for name, (launch, expected) in TRIALS.items():
        try:
            launch(torch.zeros(1, device=bench.backend.device))
            kind, outcome = None, "it ran"
        except BaseException as error:
            kind, outcome = failure_from(error).kind, describe(error)
        yield Checked(name, () if kind == expected else (f"expected {expected or 'a launch'}, but got: {outcome}",))
