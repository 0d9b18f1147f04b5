"""A scout names the variants that a case needs, without running a kernel. Here it is a real process."""

import math
from contextlib import closing

import pytest

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.finding import OpId, OpRef, Source
from kernelfuzz.process.forkserver import ForkServer
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.worker.client.executor_handle import ExecutorHandle
from kernelfuzz.worker.client.scout import Scout
from support import DEVICE, tensor, wait_for

OPS = """
import kernelfuzz as kf, torch, triton, triton.language as tl

@triton.jit
def fill(out_ptr, count, VALUE: tl.constexpr, BLOCK: tl.constexpr):
    tl.store(out_ptr + tl.arange(0, BLOCK), VALUE, mask=tl.arange(0, BLOCK) < count)

@kf.op(inputs={}, reference=lambda x: x)
def three(x):
    out = torch.zeros_like(x)
    for value in range(3):
        fill[(1,)](out, len(x), value, triton.next_power_of_2(len(x)))
    return out

@kf.op(inputs={}, reference=lambda x: x)
def waits(x):
    while not three.function(x).any():
        pass
"""


@pytest.fixture
def ask(tmp_path, warm_server, monkeypatch):
    (tmp_path / "ops.py").write_text(OPS)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("kernelfuzz.worker.client.scout._TIMEOUT", 0.5)
    with closing(ForkServer(DEVICE, None, [])) as server:
        wait_for(lambda: server.machine(1))
        scout = Scout(ExecutorHandle(lambda only: server.spawner, "dry:sm_90", 100))

        def asked(name, length, **options):
            op = OpRef(OpId(name), Source(str(tmp_path / "ops.py")))
            return scout.ask(op, Case({"x": tensor([1] * length)}), CaseOptions(**options), math.inf)

        yield asked
        scout.handle.close()


def test_cases_share_variants_exactly_where_triton_would(ask):
    five, seven, nine, fifteen, sixteen = (ask("three", length).variants for length in (5, 7, 9, 15, 16))
    assert (len(five), five == seven, nine == fifteen) == (3, True, True)
    assert five.isdisjoint(nine) and fifteen.isdisjoint(sixteen)


def test_an_op_that_waits_for_its_kernel_gets_no_answer(ask):
    assert [ask("waits", 5) for _ in range(5)] == [None] * 5
    assert ask("three", 5).launches == 3


@pytest.mark.gpu
def test_all_kernels_but_the_first_are_compiled_ahead(ask, tmp_path):
    ask("three", 5, compilers=2)
    assert wait_for(lambda: len([*tmp_path.glob("kernelfuzz/checked/*")]) == 2)
