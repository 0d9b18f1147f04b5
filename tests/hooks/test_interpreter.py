"""Each repair has a test that fails without it, on the Triton versions that its comment names."""

import pytest
import torch
import triton
import triton.language as tl

import kernelfuzz as kf
from support import bench, outcome, tensor, verdict

X = tensor([1, 2, 3, 4])


@triton.jit
def repeat_kernel(x_ptr, out_ptr, times, negate):
    index = tl.arange(0, 4)
    total = tl.zeros([4], tl.float32)
    for _ in range(times):
        total += tl.load(x_ptr + index)
    if negate:
        total = -total
    tl.store(out_ptr + index, total)


@triton.jit
def helper(x):
    return tl.sum(tl.abs(x), 0)


@triton.jit
def variant_kernel(x_ptr, out_ptr, n, VARIANT: tl.constexpr):
    index = tl.arange(0, 4)
    x = tl.load(x_ptr + index)
    if VARIANT == "and":
        x = tl.where(index >= 0 and index < n, x, 0)
    elif VARIANT == "bfloat16":
        x = (x.to(tl.bfloat16) + x.to(tl.bfloat16)).to(tl.float32) / 2
    elif VARIANT == "loop variable":
        for step in range(n):
            x += step.to(tl.float32) * 0
    elif VARIANT == "helpers":
        x += helper(x) - helper(x)
    elif VARIANT == "static_assert":
        tl.static_assert(VARIANT == "other", "not this one")
    elif VARIANT == "shapes":
        x += tl.arange(0, 8)
    tl.store(out_ptr + index, x)


def identity(variant):
    @kf.op(inputs={}, reference=lambda x: x)
    def op(x):
        out = torch.empty_like(x)
        variant_kernel[(1,)](x, out, 4, variant)
        return out

    return op


@pytest.mark.parametrize("negate", [False, True])
def test_run_time_loop_bounds_and_bool_arguments_work(negate):
    @kf.op(inputs={}, reference=lambda x: x * (-3 if negate else 3))
    def op(x):
        out = torch.empty_like(x)
        repeat_kernel[(1,)](x, out, 3, negate)
        return out

    assert outcome(op, x=X) == "passed"


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("variant", "reason"), [("and", "drops a mask"), ("bfloat16", "bfloat16"), ("loop variable", "could not run")]
)
def test_what_the_interpreter_gets_wrong_is_not_checked(variant, reason):
    result = verdict(identity(variant), x=X)
    assert result.status == "not_checked"
    assert reason in result.reason


@pytest.mark.interpreter
def test_a_bfloat16_tensor_is_not_checked():
    assert outcome(identity("plain"), x=tensor([1, 2, 3, 4], "bfloat16")) == "not_checked"


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["and", "bfloat16", "loop variable"])
def test_the_same_kernels_pass_on_a_gpu(variant):
    assert outcome(identity(variant), x=X) == "passed"


@pytest.mark.interpreter
def test_code_that_wants_a_gpu_is_not_checked():
    def asserts(x):
        if not x.is_cuda:
            raise RuntimeError("expected a CUDA tensor")

    declare = kf.op(inputs={}, reference=lambda x: x)
    assert outcome(declare(asserts), x=X) == "not_checked"


@pytest.mark.parametrize(("variant", "line"), [("static_assert", "tl.static_assert"), ("shapes", "tl.arange(0, 8)")])
def test_what_the_compiler_rejects_is_a_compile_error_at_its_line(variant, line):
    failure = verdict(identity(variant), x=X).failure
    assert failure.kind == "compile-error"
    with open(__file__) as source:  # noqa: PTH123
        assert line in source.readlines()[int(failure.site.rpartition(":")[2]) - 1]


@pytest.mark.interpreter
def test_helpers_do_not_patch_the_language_again(monkeypatch):
    bench()
    patched = []
    patch = triton.runtime.interpreter._patch_lang_core
    monkeypatch.setattr(triton.runtime.interpreter, "_patch_lang_core", lambda *args: patched.append(patch(*args)))
    for _ in range(2):
        patched.clear()
        assert outcome(identity("helpers"), x=X) == "passed"
        assert 1 <= len(patched) <= 3
