"""Programs in lockstep give what they give one after another."""

import math

import pytest
import torch
import triton
import triton.language as tl

import kernelfuzz as kf
from kernelfuzz.backends.cpu.interpreter import grid
from kernelfuzz.backends.cpu.interpreter.lockstep import Lockstep
from kernelfuzz.executor.harness.call import Mode
from kernelfuzz.model.case.case import Case
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison
from samples.large import filled
from support import harness, tensor, verdict

pytestmark = pytest.mark.interpreter
X = tensor(filled((64, 16, 16)).numpy())


@triton.jit
def kernel(x_ptr, out_ptr, WHAT: tl.constexpr):
    pid = tl.program_id(0) + tl.program_id(1) * tl.num_programs(0)
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    x, first = tl.load(x_ptr + pid * 256 + tile), tl.load(x_ptr + tile)
    if WHAT == "blocks":
        x = tl.dot(tl.trans(x), first) + tl.sum(x, 0)[None, :] + tl.argmax(first, 1)[:, None] + tl.cumsum(x, 0)
        left, right = tl.split(tl.join(tl.reshape(x, [256]), tl.reshape(first, [256])))
        x = tl.gather(tl.reshape(left - right, [16, 16]), tile % 5, 1) + tl.gather(first, (tile + pid) % 16, 0)
    elif WHAT == "select":
        x = tl.where(tl.max(x) > 1.98, x, first) + tl.load(x_ptr + tile, mask=tile < 9, other=pid)
    elif WHAT == "branch":
        tl.store(out_ptr + pid * 256 + tile, tl.load(out_ptr + pid * 256 + tile) + 1)
        if pid % 4 == 0:
            return
        if pid > 40:
            x = x * 2
        x += tl.load(out_ptr + pid * 256 + tile)
    elif WHAT == "loop":
        for turn in range(pid, pid + 2 * (pid // 16), 2):
            x += turn
    elif WHAT == "chain":
        x += tl.load(out_ptr + (pid - 1) * 256 + tile, mask=pid > 0, other=0.0)
    elif WHAT == "distant race":
        pid = tl.where(pid == 63, 2, pid)
    elif WHAT == "overrun":
        pid += pid // 50 * 14
    tl.store(out_ptr + pid * 256 + tile, x)


def op_for(what):
    @kf.op(inputs={}, reference=lambda x: x)
    def op(x):
        out = torch.zeros_like(x)
        kernel[(16, 4)](x, out, what)
        return out

    return op


@pytest.mark.parametrize(("what", "runs"), [("blocks", 2), ("select", 2), ("branch", 5), ("loop", 4), ("chain", 2)])
def test_the_results_have_the_same_bits(monkeypatch, what, runs):
    """`runs` is how many groups of programs get to their end in lockstep."""

    def result():
        return harness().call(op_for(what), Case({"x": X}), CaseOptions(), Poison(), Mode.CHECKED).arrays["result"]

    ended, check = [], Lockstep.check_apart
    monkeypatch.setattr(Lockstep, "check_apart", lambda lockstep: (ended.append(lockstep.programs), check(lockstep)))
    monkeypatch.setattr(grid, "_MOST", 32)
    together = result().tobytes()
    monkeypatch.setattr(grid, "_FEWEST", math.inf)
    assert together == result().tobytes()
    assert len(ended) == runs


@pytest.mark.parametrize(
    ("what", "kind", "programs"),
    [
        ("chain", "race", ["(0, 0, 0)", "(1, 0, 0)"]),
        ("distant race", "race", ["(2, 0, 0)", "(15, 3, 0)"]),
        ("overrun", "out-of-bounds-write", ["(2, 3, 0)"]),
    ],
)
def test_a_fault_names_its_own_programs(monkeypatch, what, kind, programs):
    monkeypatch.setattr(grid, "_MOST", 32)
    failure = verdict(op_for(what), x=X).failure
    assert failure.kind == kind
    assert all(f"program {program}" in " ".join(failure.details) for program in programs)
