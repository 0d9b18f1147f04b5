import pytest
import torch
import triton
from triton.compiler import CompiledKernel

from kernelfuzz.backends.cuda.streams import watch_streams

pytestmark = pytest.mark.gpu


@triton.jit
def idle_kernel():
    pass


def within(stream, action=lambda: None):
    with stream:
        action()


@pytest.mark.parametrize(
    ("change", "count"),
    [
        (lambda: within(torch.cuda.stream(torch.cuda.Stream())), 1),
        (lambda: within(torch.cuda.Stream()), 1),
        (lambda: within(torch.Stream("cuda"), idle_kernel[(1,)]), 1),
        (lambda: torch.accelerator.set_stream(torch.accelerator.current_stream()), 1),
        (lambda: idle_kernel[(1,)](), 0),
    ],
)
def test_each_way_to_change_streams_is_noticed(monkeypatch, change, count):
    patched = {torch.cuda: "set_stream", torch.accelerator: "set_stream", torch.cuda.Stream: "__enter__"}
    for owner, name in (patched | {CompiledKernel: "launch_metadata"}).items():
        monkeypatch.setattr(owner, name, getattr(owner, name))
    noticed = []
    watch_streams(lambda: noticed.append(True))
    change()
    assert len(noticed) == count
