"""Each access is held to the elements that it may touch: on the CPU, and inside the kernel on a GPU."""

import gc

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import kernelfuzz as kf
from kernelfuzz.model.versions import TRITON
from samples import out_of_bounds
from samples.out_of_bounds import FAR, PADDED, STEPPED
from samples.planted import Buffer
from support import drawn_cases, harness, outcome, source_line, tensor, verdict

READ, WRITE = "out-of-bounds-read", "out-of-bounds-write"

#: The kind, and what the finding says of the place.
FAULTS = {
    "padded_row": (READ, "program (0, 0, 0): x_ptr + 3 is 1 element(s) past x[0, 2], in a gap of the view"),
    "before_slice": (READ, "x_ptr + 0 is 1 element(s) before x[0]"),
    "wild_pointer": (READ, f"x_ptr + {3**27 + 2} is {3**27 - 6} element(s) past x[4]"),
    "in_helper": (WRITE, "copy_kernel, program (0, 0, 0): out_ptr + 5 is 1 element(s) past the 5 of"),
    "into_next_tensor": (WRITE, "the 128 of its storage"),
    "in_workspace": (WRITE, "out_ptr + 80 is 1 element(s) past the 80 of its storage"),
    "atomic": (WRITE, "count_kernel, program (3, 0, 0): bins_ptr + 4 is 1 element(s) past"),
    "address_table": (READ, "a tensor reached by its address + "),
    "block_pointer": (READ, "x_ptr + 24 is 1 element(s) past x[2, 7]"),
    "host_descriptor": (READ, "source + 24 is 1 element(s) past x[2, 7]"),
    "device_descriptor": (WRITE, "out_ptr + 24 is 1 element(s) past the 24 of its storage"),
    "pipelined": (READ, "x_ptr + 3072 is 1 element(s) past x[63, 47]"),
    "wrapped_offset": ("offset-overflow", f"program (2, 0, 0): x_ptr - {2**31} is"),
    "unwritten": ("unwritten-output", "1 of 5 element(s) differ"),
}


def twins_of(name):
    if name == "block_pointer" and TRITON.release >= (3, 9):
        pytest.skip("Triton 3.9 has no block pointers")
    return getattr(out_of_bounds, name)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_at_its_line(name):
    x, (kind, place) = out_of_bounds.TRIGGERS[name], FAULTS[name]
    failure = verdict(twins_of(name).faulty, x=x).failure
    assert failure.kind == kind
    assert name in source_line(failure.site).partition("#")[2]
    assert failure.details[0] == source_line(failure.site)
    assert place in failure.details[1]
    assert not harness().is_device_dead
    assert outcome(twins_of(name).right, x=x) == "passed"


@pytest.mark.parametrize("name", [*FAULTS, "from_sub_view"])
def test_the_right_twin_is_silent_on_every_layout(name):
    op = twins_of(name).right
    verdicts = [verdict(op, case) for case in drawn_cases(op, 25)]
    assert {(verdict.status, verdict.reason) for verdict in verdicts} == {("passed", "")}
    assert all("element-bounds" in verdict.checks for verdict in verdicts)


def test_a_sub_view_as_base_pointer_does_not_open_the_gaps():
    assert outcome(out_of_bounds.from_sub_view.faulty, x=PADDED) == READ


@pytest.mark.parametrize("in_kernel", [False, True])
def test_a_tensor_may_be_addressed_by_its_distance_from_another(in_kernel):
    op = kf.op(inputs={}, reference=lambda x: x)(lambda x: out_of_bounds.relative(x, in_kernel))
    assert outcome(op, x=STEPPED) == "passed"


def test_a_table_of_addresses_may_be_older_than_the_call():
    harness()
    weights, out = (torch.arange(n, dtype=torch.int32, device="cuda") for n in (4, 1))
    table = torch.tensor([weights.data_ptr()], device="cuda")

    def summing(n):
        return kf.op(inputs={}, reference=lambda: np.array([6]))(
            lambda: (out_of_bounds.table_kernel[(1,)](table, out, n), out)[1]
        )

    assert outcome(summing(4)) == "passed"
    assert outcome(summing(5)) == READ
    del weights
    assert outcome(summing(4)) == READ


def test_an_out_of_bounds_store_does_not_land():
    harness()
    victim = torch.zeros(4, dtype=torch.int32, device="cuda")

    def overrun(x):
        out = x.new_empty(1)
        out_of_bounds.copy_kernel[(1,)](
            x, out, 1, 1, 1, (out_of_bounds.address(victim) - out_of_bounds.address(out)) // 4
        )

    assert outcome(kf.op(inputs={}, reference=lambda x: x)(overrun), x=STEPPED) == WRITE
    assert victim.tolist() == [0] * 4


def test_an_executor_is_given_up_if_a_kernel_was_cut_short_on_memory_that_the_op_keeps():
    for name, is_kept in (("in_helper", False), ("in_workspace", True)):
        assert outcome(getattr(out_of_bounds, name).right, x=STEPPED) == "passed"
        assert not harness().has_dirty_state
        assert outcome(getattr(out_of_bounds, name).faulty, x=STEPPED) == WRITE
        assert harness().has_dirty_state == is_kept


def test_an_executor_is_kept_if_only_garbage_holds_that_memory():
    def littering(x):
        cycle = [x.new_empty(len(x))]
        cycle.append(cycle)
        out_of_bounds.copy_kernel[(1,)](x, cycle[0], len(x), len(x) + 1, x.stride(0), 0)
        return x

    gc.disable()
    try:
        assert outcome(kf.op(inputs={}, reference=lambda x: x)(littering), x=STEPPED) == WRITE
    finally:
        gc.enable()
    assert not harness().has_dirty_state


def test_an_op_cannot_swallow_the_finding():
    def stubborn(x):
        try:
            return out_of_bounds.in_helper.faulty(x)
        except BaseException:
            return x

    assert outcome(kf.op(inputs={}, reference=lambda x: x)(stubborn), x=STEPPED) == WRITE


def test_with_its_kind_skipped_a_bad_access_is_diverted_and_the_values_still_count():
    def sums(x):
        return out_of_bounds.padded_row.faulty(x) + 1

    assert outcome(out_of_bounds.padded_row.faulty, x=PADDED, skip=[READ]) == "passed"
    assert outcome(out_of_bounds.wild_pointer.faulty, x=STEPPED, skip=[READ]) == "not_checked"
    assert outcome(kf.op(inputs={}, reference=out_of_bounds.row_sums)(sums), x=PADDED, skip=[READ]) == "not_checked"
    assert outcome(out_of_bounds.in_helper.faulty, x=STEPPED, skip=[WRITE]) == "passed"
    assert outcome(out_of_bounds.in_helper.faulty, x=STEPPED, skip=[READ]) == WRITE


def test_a_skipped_read_does_not_hide_a_later_write():
    def both(x):
        out = x.new_empty(len(x))
        out_of_bounds.copy_kernel[(1,)](x, out, len(x) + 1, len(x) + 1, x.stride(0), 0)
        return out

    op = kf.op(inputs={}, reference=lambda x: x)(both)
    assert (outcome(op, x=STEPPED), outcome(op, x=STEPPED, skip=[READ])) == (READ, WRITE)


def test_an_empty_tensor_has_no_element_to_read():
    def first(x):
        out_of_bounds.copy_kernel[(1,)](x, x.new_empty(1), 1, 1, 1, 0)
        return x

    failure = verdict(kf.op(inputs={}, reference=lambda x: x)(first), x=tensor([], "int32", offset=3)).failure
    assert (failure.kind, failure.title) == (READ, "load outside x_ptr")
    assert "empty" in failure.details[1]


def test_a_buffer_of_a_library_is_checked_as_the_tensor_behind_it():
    def copying(stores, address):
        def copy(x):
            out = x + 0
            out_of_bounds.copy_kernel[(1,)](x, Buffer(lambda: address(out), x.dtype), len(x), stores, x.stride(0), 0)
            return out

        return kf.op(inputs={}, reference=lambda x: x)(copy)

    assert outcome(copying(6, lambda out: out.data_ptr()), x=STEPPED) == WRITE
    assert verdict(copying(5, lambda out: out.data_ptr()), x=STEPPED).reason == ""
    unknown = verdict(copying(5, out_of_bounds.address), x=STEPPED)
    assert unknown.status == "passed"
    assert "copy_kernel were not all checked" in unknown.reason


@triton.jit
def either_kernel(a_ptr, b_ptr, out_ptr, split, n):
    index = tl.arange(0, 16)
    x = tl.load(tl.where(index < split, a_ptr + index, b_ptr + index - split), mask=index < n)
    tl.store(out_ptr + index, tl.sin(x * 1e9) * 0 + x, mask=index < 8)


@pytest.mark.parametrize(("n", "expected"), [(8, "passed"), (9, READ)])
def test_a_pointer_may_be_chosen_from_two_and_libdevice_has_its_own_tables(n, expected):
    def join(x):
        out = x.new_empty(8)
        either_kernel[(1,)](x, x + 0, out, 4, n)
        return out

    assert outcome(kf.op(inputs={}, reference=lambda x: np.tile(x, 2))(join), x=tensor([1, 2, 3, 4])) == expected


@pytest.mark.interpreter
def test_the_cpu_also_names_the_caller_and_the_line_that_wraps():
    assert (
        "called from tests/samples/out_of_bounds.py"
        in verdict(out_of_bounds.in_helper.faulty, x=STEPPED).failure.details[2]
    )
    details = verdict(out_of_bounds.wrapped_offset.faulty, x=FAR).failure.details
    assert f"it should be x_ptr + {2**31}" in details[2]
    assert details[3].endswith("# it wraps here")


@pytest.mark.gpu
def test_a_launch_on_another_stream_is_checked_and_one_in_a_graph_is_not():
    def on_a_stream(twin):
        def run(x):
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                return twin(x)

        return kf.op(inputs={}, reference=lambda x: x)(run)

    def in_a_graph(x):
        out, graph = out_of_bounds.in_helper.right(x).zero_(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out_of_bounds.copy_kernel[(1,)](x, out, len(x), len(x), x.stride(0), 0)
        graph.replay()
        return out

    assert outcome(on_a_stream(out_of_bounds.in_helper.faulty), x=STEPPED) == WRITE
    assert outcome(on_a_stream(out_of_bounds.in_helper.right), x=STEPPED) == "passed"
    captured = verdict(kf.op(inputs={}, reference=lambda x: x)(in_a_graph), x=STEPPED)
    assert (captured.status, "captured in a graph" in captured.reason) == ("passed", True)


@triton.jit
def wordy_kernel(x_ptr, out_ptr):
    x = tl.load(
        x_ptr + 1,
        mask=tl.program_id(0) == 0,
    )
    tl.store(out_ptr, x)


def test_a_load_over_several_lines_is_quoted_whole():
    op = kf.op(inputs={}, reference=lambda x: x)(lambda x: wordy_kernel[(1,)](x, x.new_empty(1)) and x)
    failure = verdict(op, x=STEPPED).failure
    assert source_line(failure.site) == "x = tl.load("
    assert failure.details[0] == "x = tl.load(x_ptr + 1, mask=tl.program_id(0) == 0)"


@triton.jit
def bfloat16_kernel(source, out_ptr, n):
    index = tl.arange(0, 8)
    tl.atomic_add(out_ptr + index, source.load([0]), mask=index < n)


@pytest.mark.parametrize(("n", "expected"), [(5, "passed"), (6, WRITE)])
def test_a_bfloat16_atomic_is_held_to_its_own_element(n, expected):
    """With a descriptor, a GPU checks a build for sm_89, whose atomic swaps the 4 bytes around the element."""

    @kf.op(inputs={}, reference=lambda x: x[:5])
    def op(x):
        out = x.new_zeros(5)
        bfloat16_kernel[(1,)](TensorDescriptor.from_tensor(x, [8]), out, n)
        return out

    assert outcome(op, x=tensor(range(1, 9), "bfloat16")) == expected
