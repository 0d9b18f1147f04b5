import pytest
import torch

import kernelfuzz as kf
from support import outcome, tensor, verdict


def casting(result, **declared):
    return kf.op(inputs={}, **declared)(lambda x: x.to(getattr(torch, result)))


@pytest.mark.parametrize(
    ("given", "result", "declared", "passes"),
    [
        ("float16", "float16", {"torch_reference": lambda x: x}, True),
        ("float32", "float16", {"torch_reference": lambda x: x}, False),
        ("float16", "float32", {"torch_reference": lambda x: x}, False),
        ("float16", "bfloat16", {"torch_reference": lambda x: x}, False),
        ("int32", "int64", {"torch_reference": lambda x: x}, False),
        ("float16", "float32", {"torch_reference": lambda x: x.float()}, True),
        ("float16", "float32", {"torch_reference": lambda x: x, "result_dtypes": torch.float32}, True),
        ("float16", "float16", {"torch_reference": lambda x: x, "result_dtypes": "float32"}, False),
        ("float32", "float32", {"reference": lambda x: x}, True),
        ("float16", "float32", {"reference": lambda x: x}, True),
        ("float32", "float16", {"reference": lambda x: x}, False),
        ("float16", "bfloat16", {"reference": lambda x: x}, False),
        ("float32", "bfloat16", {"reference": lambda x: x, "precision": "bfloat16"}, True),
        ("float32", "bfloat16", {"reference": lambda x: x, "precision": "float16"}, False),
    ],
)
def test_a_results_dtype(given, result, declared, passes):
    assert outcome(casting(result, **declared), x=tensor([1, 2], given)) == ("passed" if passes else "wrong-dtype")


def test_the_message_says_how_to_declare_another():
    got, advice = verdict(casting("float16", torch_reference=lambda x: x), x=tensor([1])).failure.details
    assert got.startswith("got float16, expected float32") and "result_dtypes=" in advice


@pytest.mark.parametrize(
    ("listed", "expected"),
    [([None, "int32"], "passed"), ([None, None], "wrong-dtype"), (["float16", "int32"], "wrong-dtype")],
)
def test_each_result_may_have_its_own(listed, expected):
    declare = kf.op(inputs={}, torch_reference=lambda x: (x.amax(), x.argmax()), result_dtypes=listed)
    assert outcome(declare(lambda x: (x.amax(), x.argmax().int())), x=tensor([1, 2])) == expected


@pytest.mark.parametrize(("listed", "cause"), [([None, None], "lists 2 result"), ("int32", "that kind of number")])
def test_a_declaration_that_does_not_fit_is_refused(listed, cause):
    with pytest.raises(kf.DeclarationError, match=cause):
        verdict(casting("float32", torch_reference=lambda x: x, result_dtypes=listed), x=tensor([1]))


@pytest.mark.parametrize("kind", ["reference", "torch_reference"])
def test_float64_that_is_worked_in_float32_is_a_finding_unless_declared(kind):
    def judged(function, **options):
        return verdict(kf.op(inputs={}, **{kind: lambda x: x / 3}, **options)(function), x=tensor([0.1, 2], "float64"))

    assert "only the precision of float32" in judged(lambda x: (x.float() / 3).double()).failure.title
    assert judged(lambda x: x / 3).status == "passed"
    assert judged(lambda x: (x.float() / 3).double(), precision="float32").status == "passed"


def test_a_reference_that_works_in_float32_is_no_measure_for_float64():
    declare = kf.op(inputs={}, torch_reference=lambda x: (x.float() / 3).to(x.dtype))
    x = tensor([0.1, 2], "float64")
    assert (outcome(declare(lambda x: x / 3), x=x), outcome(declare(lambda x: x / 3.001), x=x)) == (
        "passed",
        "wrong-value",
    )


@pytest.mark.parametrize(
    ("state_dtypes", "finish", "expected"),
    [
        (["float32"], lambda total: total, "passed"),
        (["float32"], lambda total: total.float(), "wrong-dtype"),
        (["float32", "float16"], lambda total: total, "wrong-dtype"),
    ],
)
def test_a_tensor_that_is_always_float32_need_not_promote_the_result(state_dtypes, finish, expected):
    inputs = {"x": kf.tensors("N"), "state": kf.tensors("N", dtypes=state_dtypes)}
    declare = kf.op(inputs=inputs, dtypes="float16", torch_reference=lambda x, state: finish(x + state))
    assert (
        outcome(declare(lambda x, state: (x + state).half()), x=tensor([1], "float16"), state=tensor([2])) == expected
    )
