"""What recorded declarations use, which hand-written ones may use too."""

import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.declaration.recorded_calls import difference
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.verdict import Status
from support import as_op, drawn_cases, search, verdict


def test_joint_options_keep_to_their_rows():
    op = kf.op(inputs=kf.together(("a", "b"), (1, "x"), (2, kf.tensors("3"))))(lambda a, b: None)
    assert {(case.inputs["a"], case.inputs["b"] == "x") for case in drawn_cases(op, 40)} == {(1, True), (2, False)}
    with pytest.raises(kf.DeclarationError, match="rows with a value for each"):
        kf.together(("a", "b"), (1,))


def test_indices_stay_below_each_limit_and_from_their_least_value():
    cases = drawn_cases(as_op(kf.indices("20", below=["N", 5], min_value=1), sizes={"N": 9}), 40)
    assert {int(value) for case in cases for each in case.tensors().values() for value in each.numpy()} == {1, 2, 3, 4}


def asserting(x):
    assert len(x) > 5
    return x.clone()


@pytest.mark.parametrize(("function", "status"), [(asserting, Status.REFUSED), (lambda x: x[5], Status.FAILED)])
def test_only_the_ops_own_assertion_is_a_refusal(function, status):
    op = kf.op(inputs={"x": kf.tensors("2")}, refuses=kf.OwnAssertion)(function)
    assert verdict(op, drawn_cases(op, 1)[0]).status is status


@pytest.mark.parametrize(("role", "is_found"), [("mutates", True), ("scratch", False)])
def test_scratch_may_end_up_differently_in_each_layout(role, is_found):
    op = kf.op(inputs={"x": kf.tensors("N")}, **{role: "x"})(lambda x: x.contiguous().add_(1).clone())
    assert bool(search(op, 60)[1]) == is_found


def test_a_case_is_set_against_the_nearest_recorded_call():
    case = Case({"x": kf.Tensor.of(torch.zeros(3, 2).numpy()), "mode": "sum"})
    recorded = [{"x": "float16[8, 8]", "mode": "mean"}, {"x": "float32[4, 2] strides [1, 4]", "mode": "sum"}]
    assert difference(recorded, case).endswith("x has shape [3, 2], not [4, 2]; x is contiguous")


def test_a_scripts_definitions_load_without_the_rest_of_it(tmp_path):
    (tmp_path / "train.py").write_text(
        "TABLE = {}\nTABLE['k'] = 2\nx = 1 / 0\ndef f(x):\n    return x * TABLE['k'] + g()\n"
        "if __name__ == '__main__':\n    def g():\n        return 1\n    f(x)\n"
    )
    assert kf.definitions(tmp_path / "train.py", "f").f(3) == 7
