"""Each check fires on its faulty kernel and is silent on the right one."""

import ctypes

import numpy as np
import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.errors import CannotCheck
from kernelfuzz.sanitizer import redzones
from samples import out_of_bounds, planted
from samples.planted import doubling, launch
from support import DEVICE, drawn_cases, outcome, source_line, tensor, verdict

X = tensor([1, 2, 3, 4, 5], strides=(2,), offset=1)


def test_the_right_kernel_passes_on_every_layout():
    assert {outcome(planted.double, case) for case in drawn_cases(planted.double, 100)} == {"passed"}


@pytest.mark.parametrize(
    ("op", "kind"),
    [
        (planted.wrong_from_five, "wrong-value"),
        (planted.ignores_stride, "out-of-bounds-read"),
        (planted.stores_too_many, "out-of-bounds-write"),
        (planted.stores_too_few, "unwritten-output"),
        (planted.scribbles, "input-modified"),
        (planted.two_faults, "exception"),
        (doubling(lambda x: launch(x)[None]), "wrong-shape"),
        (doubling(lambda x: (launch(x), x)), "wrong-shape"),
        (doubling(lambda x: None), "wrong-shape"),
        (doubling(lambda x: launch(x).double()), "wrong-dtype"),
        (doubling(lambda x: (launch(x), x.unsqueeze_(0))[0]), "input-modified"),
    ],
)
def test_a_fault_is_filed_under_its_cause(op, kind):
    assert outcome(op, x=X) == kind


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float64"])
def test_an_unwritten_element_shows_in_every_dtype(dtype):
    def copying(missing):
        def copy(x):
            out = torch.empty_like(x)
            out[: len(x) - missing] = x[: len(x) - missing]
            return out

        return kf.op(inputs={}, reference=lambda x: x, exact=True)(copy)

    assert outcome(copying(1), x=tensor([1, 1], dtype)) == "unwritten-output"
    assert outcome(copying(0), x=tensor([1, 1], dtype)) == "passed"


def test_an_unwritten_element_shows_where_the_reference_has_the_poisons_own_value():
    x = tensor([-91, -91], "int8")
    assert [outcome(twin, x=x) for twin in (out_of_bounds.unwritten.faulty, out_of_bounds.unwritten.right)] == [
        "unwritten-output",
        "passed",
    ]


def test_the_buffer_that_is_named_is_the_one_that_the_result_depends_on():
    def add_one(x):
        scratch, out = x.new_empty(100), x.new_empty(len(x))
        scratch[: len(x)] = out_of_bounds.unwritten.faulty(x)
        return out.copy_(scratch[: len(x)] + 1)

    assert source_line(verdict(kf.op(inputs={}, reference=lambda x: x + 1)(add_one), x=X).failure.site).endswith(
        "# unwritten"
    )


def test_poison_does_not_pass_for_true():
    def nonzero(twin):
        return kf.op(inputs={}, reference=lambda x: x != 0)(lambda x: twin(x).bool())

    assert outcome(nonzero(out_of_bounds.unwritten.faulty), x=tensor([1, 2], "int8")) == "unwritten-output"
    assert outcome(nonzero(out_of_bounds.unwritten.right), x=tensor([1, -91], "int8")) == "passed"


@pytest.mark.parametrize("allocate", [lambda x: x.new(len(x)), lambda x: x.new_empty(0).resize_(len(x))])
def test_older_ways_to_allocate_are_poisoned(allocate):
    assert outcome(doubling(lambda x: launch(x, allocate(x), stores=len(x) - 1)), x=X) == "unwritten-output"
    assert outcome(doubling(lambda x: launch(x, allocate(x))), x=X) == "passed"


@pytest.mark.parametrize(
    "allocate",
    [
        lambda x: torch.empty_like(x),
        lambda x: torch.empty_strided((len(x),), (1,), device=x.device),
        lambda x: x.new_empty(len(x)),
        lambda x: torch.zeros(len(x), device=x.device),
        lambda x: torch.full_like(x, 3),
        lambda x: x.clone(),
        lambda x: x.contiguous(),
    ],
)
def test_every_kind_of_allocation_is_guarded(allocate):
    assert outcome(doubling(lambda x: launch(x, allocate(x), stores=len(x) + 1)), x=X) == "out-of-bounds-write"
    assert outcome(doubling(lambda x: launch(x, allocate(x))), x=X) == "passed"


@pytest.mark.interpreter
def test_a_bad_load_then_a_bad_store_does_not_hide_from_the_red_zones():
    def copying(extra):
        def copy(x):
            out = torch.empty_like(x)
            ctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes + extra)
            return out

        return kf.op(inputs={}, reference=lambda x: x)(copy)

    assert [outcome(copying(extra), x=tensor([1, 2])) for extra in (4, 0)] == ["out-of-bounds-write", "passed"]


def test_a_store_into_a_gap_of_a_writable_input_is_out_of_bounds():
    def in_place(x):
        x *= 2

    declare = kf.op(inputs={"x": X}, reference=in_place, mutates="x")
    failure = verdict(declare(lambda x: launch(x, x)), x=X).failure
    assert (failure.kind, failure.title) == ("out-of-bounds-write", "store outside out_ptr")
    assert "past x[0], in a gap" in failure.details[1]
    assert outcome(declare(in_place), x=X) == "passed"


def test_the_op_gets_the_drawn_strides_offset_and_device():
    seen = []
    assert outcome(doubling(lambda x: seen.append(x) or x * 2), x=X) == "passed"
    assert (seen[0].stride(), seen[0].storage_offset(), seen[0].device.type) == ((2,), 1, "cuda")
    assert seen[0].data_ptr() % 16 == 4


def test_a_harness_that_drops_strides_stops_the_run(monkeypatch):
    view = redzones._view_in
    monkeypatch.setattr(redzones, "_view_in", lambda *args: view(*args[:2], Layout.contiguous(args[2].shape)))
    with pytest.raises(CannotCheck, match="was drawn as"):
        verdict(planted.double, x=X)


def test_a_result_that_varies_on_its_own_is_not_blamed_on_poison():
    noise = iter(np.arange(1.0, 99.0))
    assert outcome(doubling(lambda x: x * 2 + next(noise)), x=X) == ("wrong-value" if DEVICE == "cpu" else "race")
