"""What each argument of `kf.op` means for a verdict."""

import enum
import itertools

import numpy as np
import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.model.case.case import Case
from samples import planted
from samples.planted import doubling, launch
from support import drawn_cases, outcome, tensor, verdict

X = tensor([1, 2, 3, 4, 5])


def adding_in_place(amount):
    def function(x):
        x += amount

    return function


def raising(error, after=None):
    def function(x):
        if after:
            after(x)
        raise error

    return function


@pytest.mark.parametrize(
    ("function", "result"),
    [
        (raising(ValueError()), "passed"),
        (launch, "accepted-invalid"),
        (lambda x: x, "accepted-invalid"),
        (raising(ValueError(), after=launch), "accepted-invalid"),
    ],
)
def test_an_invalid_input_must_be_rejected_before_any_launch(function, result):
    assert outcome(kf.op(inputs={}, reference=raising(kf.Invalid()))(function), x=X) == result


def test_an_unspecified_case_is_not_checked():
    result = verdict(kf.op(inputs={}, reference=raising(kf.Unspecified("ask torch")))(launch), x=X)
    assert (result.status, result.reason) == ("not_checked", "the reference defines no answer: ask torch")


def test_a_reference_that_returns_nothing_passes_nothing():
    assert outcome(kf.op(inputs={}, reference=lambda x: None)(launch), x=X) == "not_checked"


@pytest.mark.parametrize(
    ("function", "result"),
    [
        (raising(NotImplementedError()), "refused"),
        (raising(NotImplementedError(), after=launch), "exception"),
        (raising(KeyError()), "exception"),
        (raising(SystemExit(0)), "exception"),
        (raising(MemoryError()), "not_checked"),
    ],
)
def test_refusal_is_one_exception_before_any_launch(function, result):
    assert outcome(kf.op(inputs={}, reference=lambda x: x, refuses=NotImplementedError)(function), x=X) == result


@pytest.mark.parametrize(
    ("reference", "function", "message"),
    [
        (raising(IndexError("oops")), launch, r"reference failed at .*test_judge.py:\d+: IndexError: oops"),
        (lambda x: torch.relu(x), launch, "use torch_reference="),
        (lambda y: y, launch, "reference cannot be called with the keywords x"),
        (lambda x: x, lambda y: y, "op cannot be called with the keywords x"),
        (lambda x: x, lambda x: "text", "op returned a str"),
        (lambda x: x, raising(ModuleNotFoundError("no library")), "import inside the op failed"),
    ],
)
def test_a_mistake_in_the_declaration_is_never_a_finding(reference, function, message):
    with pytest.raises(kf.DeclarationError, match=message):
        verdict(kf.op(inputs={}, reference=reference)(function), x=X)


@pytest.mark.parametrize(("exact", "dtype"), [(True, np.float16), (False, np.float64)])
def test_the_reference_gets_contiguous_copies_and_no_tuning(exact, dtype):
    seen = []

    def reference(x, index):
        seen.extend([x.dtype, x.flags.c_contiguous, index.dtype])
        return x

    op = kf.op(inputs={}, reference=reference, exact=exact)(lambda x, index, block: x * (block // 8))
    case = Case({"x": tensor([1, 2], "float16", (3,)), "index": tensor(1, "int32")}, {"block": 8})
    assert outcome(op, case) == "passed"
    assert seen[:3] == [dtype, True, np.int32]


def test_each_of_several_outputs_is_compared():
    declare = kf.op(inputs={}, torch_reference=lambda x: (x, [x + 1, x.argmax()]))
    assert outcome(declare(lambda x: (x, [x + 1, x.argmax()])), x=X) == "passed"
    failure = verdict(declare(lambda x: (x, [x + 1, x.argmin()])), x=X).failure
    assert failure.details[1] == "result[1][1][()]: got 0, expected 4"


@pytest.mark.parametrize("kind", ["reference", "torch_reference"])
def test_a_mutated_argument_is_compared_only_if_the_reference_writes_to_it(kind):
    def adding(amount):
        def function(x):
            x += amount
            return x[:0]

        return function

    def judged(reference, function):
        return outcome(kf.op(inputs={"x": X}, mutates=["x"], **{kind: reference})(function), x=X)

    assert judged(adding(1), adding(1)) == "passed"
    assert judged(adding(1), adding(2)) == "wrong-value"
    assert judged(lambda x: x[:0], adding(2)) == "passed"


@pytest.mark.parametrize("kind", ["reference", "torch_reference"])
def test_a_write_that_changes_nothing_still_binds_the_op(kind):
    def clip(x):
        x[x > 9] = 9

    declare = kf.op(inputs={"x": X}, mutates="x", **{kind: clip})
    assert outcome(declare(lambda x: x.clamp_(max=9)), x=X) == "passed"
    assert outcome(declare(lambda x: x.clamp_(max=4)), x=X) == "wrong-value"


def test_an_in_place_op_need_not_return_its_argument_as_the_reference_does():
    declare = kf.op(inputs={"x": X}, mutates="x", torch_reference=lambda x: x.add_(1))
    assert [outcome(declare(adding_in_place(amount)), x=X) for amount in (1, 2)] == ["passed", "wrong-value"]
    with_sum = kf.op(inputs={"x": X}, mutates="x", torch_reference=lambda x: x.add_(1).sum())
    assert outcome(with_sum(adding_in_place(1)), x=X) == "wrong-shape"


def test_an_argument_that_the_reference_returns_unwritten_is_still_compared():
    declare = kf.op(inputs={"x": X}, mutates="x", reference=lambda x: x)
    assert [outcome(declare(adding_in_place(amount)), x=X) for amount in (0, 1)] == ["passed", "wrong-value"]


def test_an_argument_named_result_does_not_hide_what_is_returned():
    def doubling_then_adding(amount):
        def function(result):
            result *= 2
            return result + amount

        return function

    declare = kf.op(inputs={"result": X}, mutates="result", reference=doubling_then_adding(1))
    assert [outcome(declare(doubling_then_adding(n)), result=X) for n in (1, 2)] == ["passed", "wrong-value"]


def test_dicts_of_results_pair_up_by_key():
    declare = kf.op(inputs={}, reference=lambda x: {"a": x, "b": x + 1})
    assert outcome(declare(lambda x: {"b": x + 1, "a": x}), x=X) == "passed"
    assert outcome(declare(lambda x: {"b": x, "a": x + 1}), x=X) == "wrong-value"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_poison_does_not_pass_for_an_expected_nan(dtype):
    x = tensor([1, np.nan], dtype)
    assert outcome(planted.stores_too_few, x=x) == "unwritten-output"
    assert outcome(planted.double, x=x) == "passed"
    like_poison = kf.Tensor.of(np.full(8, 0xFF, np.uint8).view(dtype))
    assert outcome(kf.op(inputs={}, reference=lambda x: x, exact=True)(lambda x: x.clone()), x=like_poison) == "passed"


def test_a_skipped_kind_is_not_a_finding_nor_a_pass_for_what_it_hides():
    assert outcome(planted.scribbles, x=X, skip=["input-modified"]) == "passed"
    assert outcome(planted.wrong_from_five, x=X, skip=["wrong-value"]) == "not_checked"
    both = doubling(lambda x: launch(x, stores=6, factor=3))
    assert outcome(both, x=X, skip=["out-of-bounds-write"]) == "wrong-value"


def test_constants_of_any_type_reach_the_op_and_the_reference():
    sign = enum.Enum("Sign", {"MINUS": -1})
    inputs = {"x": [kf.tensors("N"), torch.ones(3)[::2]], "sign": sign.MINUS, "f": abs, "dtype": torch.float64}

    @kf.op(inputs=inputs, reference=lambda x, sign, f, dtype: (f(x[0]) * sign.value + x[1][0]).astype(dtype))
    def op(x, sign, f, dtype):
        assert x[1].stride() == (2,)
        return (f(x[0]) * sign.value + x[1][0]).to(dtype)

    assert {outcome(op, case) for case in drawn_cases(op, 10)} == {"passed"}


def test_results_that_vary_by_themselves_are_not_blamed_on_the_poison():
    calls = itertools.count()

    def wrong_once_in_another_way(x):
        return x + 1 + (next(calls) == 1)

    assert outcome(kf.op(inputs={}, reference=lambda x: x)(wrong_once_in_another_way), x=tensor([1])) in (
        "wrong-value",
        "race",
    )
