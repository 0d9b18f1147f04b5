"""Sharing GPUs among workers."""

import os

import pytest

from kernelfuzz.backends import devices
from kernelfuzz.coordinator import pool
from kernelfuzz.coordinator.hosts import local
from kernelfuzz.model.options import Machine
from kernelfuzz.model.result.finding import Source
from kernelfuzz.protocol import worker_messages


def test_workers_take_the_gpus_in_turn_as_far_as_they_have_room():
    gib = 1 << 30
    gpus = [
        devices._Gpu("A", 3 * gib),
        devices._Gpu("A", gib // 2),
        devices._Gpu("B", gib),
        devices._Gpu("", 0, "busy"),
    ]
    slots, warnings = devices._slots(dict(enumerate(gpus)))
    assert slots == ("cuda:0", "cuda:2", "cuda:0", "cuda:0")
    assert warnings == ("cuda:1 is left out: only 512 MiB are free", "cuda:3 is left out: busy")


def test_each_worker_and_its_children_have_their_own_gpu_first(tmp_path, warm_server):
    """The processes are real. The list of GPUs is not, so they only import an op."""
    (tmp_path / "ops.py").write_text(
        "import subprocess, kernelfuzz as kf\n"
        "seen = subprocess.check_output('echo $CUDA_VISIBLE_DEVICES', shell=True, text=True).strip()\n"
        "op = kf.op(inputs={}, name='gpu' + seen)(print)\n"
    )
    host, seen = local.LocalHost("cpu", None), {}
    try:
        while (machine := host.machine(1)) is None:
            pass
        host._machine = Machine(machine.environment, ("cuda:0", "cuda:1", "cuda:2"), 3)
        channels, request = (
            pool.Channels(host),
            worker_messages.JobRequest(worker_messages.LoadOps(Source(str(tmp_path / "ops.py"))), 100),
        )
        pool.Pool(channels, 4, "kernelfuzz.worker.main:main", 5, frozenset()).assign(lambda: request)
        while len(seen) < 4:
            for worker, _, message in channels.receive(1):
                assert not isinstance(message, Exception)
                seen |= {worker.slot: message.ops[0].id.name} if isinstance(message, worker_messages.OpsLoaded) else {}
    finally:
        host.close()
    assert seen == {0: "gpu", 1: "gpu1", 2: "gpu2", 3: "gpu"}


@pytest.mark.parametrize(("device", "first"), [("cuda:0", "4"), ("cuda:1", "GPU-b"), ("cuda:2", "6")])
def test_gpus_are_counted_among_those_that_a_scheduler_has_granted(monkeypatch, device, first):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, GPU-b,6")
    assert devices.pin(device) == "cuda:0"
    assert os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0] == first
