"""Each check of a large case fires on a faulty op, and is silent on the right one."""

import ctypes
import time
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.backends.cuda.virtual_memory import DeviceBuffer
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.util.limits import BUDGET
from samples import large as samples
from samples.large import filled, large, negate
from support import DEVICE, harness, outcome, verdict

X = filled((600, 500))
CASE, TIMED = large(x=X), CaseOptions(seconds=30)
SAMPLED = replace(TIMED, seconds=2)


def op_of(function, reference=torch.neg, **options):
    return kf.op(inputs={"x": kf.tensors("R C")}, torch_reference=reference, **options)(function)


def poke(tensor, index, value):
    """Writes at an index of the storage's memory, which may be outside the storage."""
    address = tensor.data_ptr() + 4 * index
    if DEVICE == "cuda":
        torch.as_tensor(DeviceBuffer(address, 4), device="cuda").view(torch.float32).fill_(value)
    else:
        ctypes.c_float.from_address(address).value = value
    return tensor


def changed(tensor, index, factor):
    tensor[index] *= factor
    return tensor


class Squares(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.save_for_backward(x)
        context.factor = factor
        return x * x

    @staticmethod
    def backward(context, upstream):
        return changed(2 * context.saved_tensors[0] * upstream, (599, 7), context.factor), None


def test_a_right_op_is_compared_in_full():
    judged = verdict(op_of(negate), CASE)
    assert (judged.status, judged.depth, judged.compared, judged.reason) == ("passed", "compared", 300_000, "")


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: changed(negate(x), (431, 17), 1.0001), "wrong-value", "result[431, 17]: got"),
        (lambda x: changed(negate(x), (599, 499), torch.nan), "wrong-value", "result[599, 499]: got nan"),
        (lambda x: negate(x, 299_990), "unwritten-output", "10 of 300000 element(s) hold poison"),
        (lambda x: negate(x, 300_001), "out-of-bounds-read", "1 element(s) past x[599, 499]"),
        (lambda x: negate(x).T, "wrong-shape", "got shape (500, 600)"),
        (lambda x: (negate(x), x), "wrong-shape", "got 2 result(s)"),
        (lambda x: (negate(x), changed(x, (3, 4), 2))[0], "input-modified", "x[3, 4]: was"),
        (lambda x: negate(poke(x, -2, 1.0)), "out-of-bounds-write", "2 before the first element"),
        (lambda x: poke(negate(x), 300_002, 1.0), "out-of-bounds-write", "3 past the last element"),
        (lambda x: 1 / 0, "exception", ""),
    ],
)
def test_a_fault_in_one_place_is_found_and_named(function, kind, words):
    failure = verdict(op_of(function), CASE).failure
    assert (failure.kind, words in " ".join(failure.details)) == (kind, True), failure
    assert harness().can_continue


def test_a_wrong_element_is_drawn_where_it_is():
    wrong = verdict(op_of(lambda x: changed(negate(x), (599, 0), 2)), CASE).failure.wrong
    assert (wrong.shape, [row.strip(".") for row in wrong.rows].index("x"), wrong.rows[-1][0]) == (X.shape, 31, "x")


@pytest.mark.parametrize(("factor", "expected"), [(1, "passed"), (1.01, "wrong-gradient")])
def test_gradients_are_compared(factor, expected):
    op = op_of(lambda x: Squares.apply(x, factor), torch.square)
    assert outcome(op, large(x=replace(X, grad=True))) == expected


@pytest.mark.parametrize(("factor", "expected"), [(1, "passed"), (2, "wrong-value")])
@pytest.mark.parametrize("reference", [{"torch_reference": torch.neg_}, {"reference": lambda x: np.negative(x, out=x)}])
def test_an_argument_that_is_written_is_compared(reference, factor, expected):
    def in_place(x):
        changed(negate(x, out=x), (77, 7), factor)

    assert outcome(kf.op(inputs={"x": kf.tensors("R C")}, mutates="x", **reference)(in_place), CASE) == expected


@pytest.mark.parametrize(("factor", "expected"), [(1, "passed"), (2, "wrong-value")])
def test_integers_must_be_equal(factor, expected):
    op = op_of(lambda x: changed(negate(x), (5, 5), factor), exact=True)
    assert outcome(op, large(x=filled((600, 500), "int64", Fill(2**60, 2**60 + 9)))) == expected


@pytest.mark.parametrize(("terms", "expected"), [(500, "passed"), (499, "wrong-value")])
def test_a_sum_that_cancels_gets_its_allowed_error_from_probes(terms, expected):
    op = op_of(
        lambda x: x[:, :terms].flip(1).softmax(1).mul(x[:, :terms].flip(1) - 1).sum(1),
        lambda x: (x.softmax(1) * (x - 1)).sum(1),
    )
    assert outcome(op, large(x=filled((100, 500)))) == expected


def test_a_long_vector_is_not_taken_for_a_long_sum():
    assert outcome(op_of(lambda x: negate(x) * 1.0001), large(x=filled((1, 2_000_000)))) == "wrong-value"


def test_the_plain_build_decides_where_kernels_run_as_binaries(monkeypatch):
    def wrong_as_shipped(x):
        calls.append(None)
        return changed(negate(x), (300, 1), 1 + (len(calls) > 1))

    calls = []
    monkeypatch.setattr(harness().backend, "runs_binaries", True)
    assert outcome(op_of(wrong_as_shipped), CASE) == "wrong-value"
    assert "plain-build" in verdict(op_of(negate), CASE).checks


def sleeps(x):
    time.sleep(100)


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        (lambda x: x.new_ones(2**40), "ran out of memory"),
        (sleeps, "took too long"),
        (lambda x: x.view(7, 7), "raised RuntimeError"),
        (None, "no reference"),
    ],
)
def test_without_an_affordable_reference_all_else_is_still_checked(reference, reason):
    options = replace(TIMED, seconds=1 if reference is sleeps else 30)
    judged = verdict(op_of(lambda x: torch.empty_like(x).copy_(-x), reference), CASE, options=options)
    assert (judged.status, judged.depth, judged.compared, reason in judged.reason) == ("passed", "uncompared", 0, True)
    assert outcome(op_of(torch.empty_like, reference), CASE, options=options) == "unwritten-output"


def test_a_case_in_which_zeros_would_pass_does_not_count_as_compared():
    assert verdict(op_of(negate, atol=5), CASE).depth == "uncompared"


def rejects_long_rows(x):
    if x.shape[1] > 400:
        raise kf.Invalid("too long")
    return -x


@pytest.mark.parametrize("shape", [(600, 500), (2**16, 2**16)])
def test_a_size_that_the_reference_rejects_is_no_finding(shape):
    judged = verdict(op_of(lambda x: 1 / 0, rejects_long_rows), large(x=filled(shape)))
    assert (judged.status, judged.is_exempt) == ("not_checked", True)


def test_an_op_that_needs_too_much_memory_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(BUDGET, "given", 1 << 30)
    monkeypatch.setattr(BUDGET, "total", 1 << 30)
    judged = verdict(op_of(lambda x: x.repeat(1000, 1)), CASE)
    assert (judged.status, judged.reason, outcome(op_of(negate), CASE)) == ("not_checked", "memory ran out", "passed")


@pytest.mark.parametrize(("beyond", "expected"), [(0, "passed"), (1, "out-of-bounds-read")])
def test_an_op_that_the_references_results_leave_no_room_for_is_checked_without_them(beyond, expected):
    def reference(x):
        results.append(weakref.ref((result := -x.cumsum(0).cumsum(1)).untyped_storage()))
        return result

    def op(x):
        if results[0]() is not None:
            raise MemoryError
        return negate(x, x.numel() + beyond)

    results = []
    assert outcome(op_of(op, reference), CASE) == expected


@pytest.mark.interpreter
class TestHugeGrids:
    HUGE = large(x=filled((2**15 + 1, 2**16)))

    def test_an_overflow_is_found_in_a_sample_of_the_programs(self):
        right, faulty = (verdict(op, self.HUGE, options=SAMPLED) for op in vars(samples.narrow_program_id).values())
        assert (right.status, right.depth, faulty.failure.kind) == ("passed", "sampled", "offset-overflow")
        assert right.depth.would_show(faulty.failure) and not right.depth.would_show(Failure(Kind.WRONG_VALUE, ""))

    def test_a_case_that_the_target_could_not_hold_is_not_checked(self):
        judged = verdict(samples.narrow_program_id.faulty, large(x=filled((2**17, 2**17))), options=SAMPLED)
        assert (judged.status, judged.reason) == ("not_checked", "memory ran out")

    def test_an_overrun_of_a_huge_tensor_is_not_taken_for_an_overflow(self):
        assert outcome(samples.one_too_far.faulty, self.HUGE, options=SAMPLED) == "out-of-bounds-read"

    def test_a_later_kernel_is_not_blamed_for_what_a_sample_left_unwritten(self):
        def op(x):
            unwritten = int(negate(x)[12345, 6789].isnan())
            return negate(x[0].clone(), 2**16 + unwritten)

        assert outcome(op_of(op), self.HUGE, options=SAMPLED) == "not_checked"

    def test_a_later_kernel_is_still_checked_for_overflows(self):
        op = op_of(lambda x: negate(negate(x), is_wide=False, out=torch.zeros_like(x)))
        assert outcome(op, self.HUGE, options=SAMPLED) == "offset-overflow"
