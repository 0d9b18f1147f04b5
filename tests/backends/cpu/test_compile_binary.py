"""Compile errors and launch limits, which both backends must see alike."""

import os
import signal

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import kernelfuzz as kf
from kernelfuzz.backends.cpu import compile_binary
from kernelfuzz.model.errors import CannotCheck
from kernelfuzz.model.result.build import Build
from kernelfuzz.protocol.executor_messages import CaseOptions
from support import outcome, source_line, tensor, verdict

X = tensor([1, 2, 3, 4])
WAITING = CaseOptions(waits=True)
PLAIN_GLOBAL = 0


@triton.jit
def widened(stride):
    return stride.to(tl.int64)


@triton.jit
def variant_kernel(x_ptr, out_ptr, stride, VARIANT: tl.constexpr):
    index = tl.arange(0, 4)
    x = tl.load(x_ptr + index * (widened(stride) if VARIANT == "widen" else stride))
    if VARIANT == "static_assert":
        tl.static_assert(VARIANT == "other", "not this one")
    elif VARIANT == "shapes":
        x += tl.arange(0, 8)
    elif VARIANT == "misspelt":
        x = x.too(tl.float32)
    elif VARIANT == "global":
        x += PLAIN_GLOBAL
    elif VARIANT == "carried":
        for _ in range(stride - 1):
            x = x.to(tl.float64)
    elif VARIANT == "assembly":
        x = tl.inline_asm_elementwise("nonsense.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    tl.store(out_ptr + index, x)


def identity(variant, grid=(1,), **options):
    @kf.op(inputs={}, reference=lambda x: x)
    def op(x):
        out = x.new_empty(4)
        variant_kernel[grid](x, out, x.stride(0), variant, **options)
        return out

    return op


@pytest.mark.parametrize(
    ("variant", "message", "line"),
    [
        ("widen", "has no attribute 'to'", "stride.to(tl.int64)"),
        ("static_assert", "not this one", "tl.static_assert"),
        ("shapes", "incompatible dimensions", "tl.arange(0, 8)"),
        ("misspelt", "too", "x.too"),
        ("global", "Cannot access global variable", "x += PLAIN_GLOBAL"),
        ("carried", "Loop-carried variable x", "for _ in range"),
        ("assembly", "nonsense", "variant_kernel[grid]"),
    ],
)
def test_what_the_compiler_rejects_is_a_compile_error_with_its_message_and_line(variant, message, line):
    failure = verdict(identity(variant), options=WAITING, x=X).failure
    assert failure.kind == "compile-error"
    assert message in " ".join([failure.title, *failure.details])
    assert line in source_line(failure.site)


def test_only_a_stride_of_one_is_a_constant():
    assert outcome(identity("widen"), options=WAITING, x=tensor([1, 2, 3, 4], strides=(2,))) == "passed"


@pytest.mark.parametrize(("warps", "expected"), [(3, "compile-error"), (64, "launch-limit"), (32, "passed")])
def test_num_warps(warps, expected):
    assert outcome(identity("plain", num_warps=warps), x=X) == expected


@pytest.mark.parametrize("grid", [(1, 65536), (1, 1, 65536), (2**31,)])
def test_a_grid_over_the_limit_is_found_without_running_it(grid):
    failure = verdict(identity("plain", grid), options=CaseOptions(seconds=0), x=X).failure
    assert (failure.kind, str(grid) in failure.title) == ("launch-limit", True)
    assert "variant_kernel[grid]" in source_line(failure.site)


@triton.jit
def last_program_kernel(out_ptr):
    if tl.program_id(1) == 65534:
        tl.store(out_ptr, 1)


@pytest.mark.parametrize(("grid", "expected"), [((1, 65535), 1), ((0, 65536), 0)])
def test_a_grid_at_the_limit_runs_and_an_empty_one_is_not_a_launch(grid, expected):
    @kf.op(inputs={}, reference=lambda: expected)
    def op():
        out = torch.zeros((), dtype=torch.int32, device="cuda")
        last_program_kernel[grid](out)
        return out

    assert outcome(op) == "passed"


@pytest.mark.parametrize(("warps", "resident"), [(1, 32), (32, 2)])
def test_a_cooperative_grid_must_fit_on_the_gpu_at_once(warps, resident):
    def launching(more):
        @kf.op(inputs={}, reference=lambda: 0)
        def op():
            out = torch.zeros((), dtype=torch.int32, device="cuda")
            programs = torch.cuda.get_device_properties().multi_processor_count * resident + more
            last_program_kernel[(programs,)](out, num_warps=warps, launch_cooperative_grid=True)
            return out

        return op

    failure = verdict(launching(1)).failure
    assert (failure.kind, "too many blocks in cooperative launch" in failure.title) == ("launch-limit", True)
    assert outcome(launching(0)) == "passed"


@triton.jit
def square_kernel(x_ptr, out_ptr, DEPTH: tl.constexpr, PRECISION: tl.constexpr):
    rows, depth = tl.arange(0, 64), tl.arange(0, DEPTH)
    a = tl.load(x_ptr + rows[:, None] * 64 + depth[None, :], mask=depth[None, :] < 64, other=0)
    b = tl.load(x_ptr + depth[:, None] * 64 + rows[None, :], mask=depth[:, None] < 64, other=0)
    tl.store(out_ptr + rows[:, None] * 64 + rows[None, :], tl.dot(a, b, input_precision=PRECISION))


def squaring(depth, precision="tf32", factor=1.0):
    @kf.op(inputs={}, reference=lambda x: x @ x * factor)
    def op(x):
        out = torch.empty_like(x)
        square_kernel[(1,)](x, out, depth, precision, num_warps=8)
        return out

    return op


SQUARE = tensor(np.random.default_rng(0).uniform(1, 2, (64, 64)))


def test_too_much_shared_memory_is_a_launch_limit():
    failure = verdict(squaring(512), options=WAITING, x=SQUARE).failure
    assert (failure.kind, "shared memory" in failure.title) == ("launch-limit", True)
    assert outcome(squaring(64), options=WAITING, x=SQUARE) == "passed"


def test_the_error_of_tf32_is_allowed_only_to_a_kernel_that_uses_it():
    assert outcome(squaring(64, "tf32", 1.001), x=SQUARE) == "passed"
    assert outcome(squaring(64, "ieee", 1.001), x=SQUARE) == "wrong-value"


@pytest.mark.interpreter
class TestTheBackEnd:
    BUILD = Build("", "sm_90", "module { tt.func public @k() { tt.return } }", "k")

    def test_its_crash_is_a_rejection_and_a_kill_is_not(self, monkeypatch):
        def die(number):
            signal.signal(signal.SIGABRT, signal.SIG_DFL)
            os.write(2, b"LLVM ERROR: cannot select\n")
            os.kill(os.getpid(), number)

        assert compile_binary.compile_in_child(self.BUILD).rejection is None
        monkeypatch.setattr(compile_binary, "_run_stages", lambda build: die(signal.SIGABRT))
        assert compile_binary.compile_in_child(self.BUILD).rejection.message == "LLVM ERROR: cannot select"
        monkeypatch.setattr(compile_binary, "_run_stages", lambda build: die(signal.SIGKILL))
        with pytest.raises(CannotCheck, match="ended from outside"):
            compile_binary.compile_in_child(self.BUILD)

    def test_one_that_compiles_nothing_blames_no_kernel(self, monkeypatch):
        monkeypatch.setattr(compile_binary, "_run_stages", lambda build: 1 / 0)
        with pytest.raises(CannotCheck, match="cannot compile for sm_90 here"):
            compile_binary.compile_in_child(self.BUILD)
