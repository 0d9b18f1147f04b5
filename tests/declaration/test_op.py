import pytest
from hypothesis import strategies as st

import kernelfuzz as kf
from support import drawn_cases


def test_an_op_is_still_its_function():
    op = kf.op(inputs={})(len)
    assert (op.name, op("abc")) == ("len", 3)
    assert kf.op(inputs={}, name="size")(len).name == "size"


def test_every_public_name_loads():
    assert {name for name in kf.__all__ if getattr(getattr(kf, name), "__name__", "") != name} == {"LAYOUTS"}
    assert (kf.LAYOUTS[0], "far" in kf.LAYOUTS) == ("contiguous", True)
    assert {"op", "tensors", "fuzz", "replay", "Tensor", "Invalid"} < set(kf.__all__) < set(dir(kf))
    assert not hasattr(kf, "tensor")


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"inputs": st.composite(lambda draw: draw(st.just({})))}, "Call it"),
        ({"reference": abs, "torch_reference": abs}, "Keep one"),
        ({"inputs": None}, "needs inputs"),
        ({"inputs": {"x": [kf.tensors]}}, "Call it"),
        ({"inputs": {"x": st.integers}}, "Call it"),
        ({"mutates": True}, "list of names"),
        ({"reference": 3}, "cannot be called"),
        ({"sizes": {"D": (8, 1)}}, "low <= high"),
        ({"sizes": {"D": (1, 2, 3)}}, "list of the values"),
        ({"dtypes": []}, "at least one"),
        ({"exact": True, "atol": 0.1}, "Keep one"),
        ({"rtol": -1}, "0 or more"),
        ({"mutates": ["y"]}, "'y' is not an input"),
        ({"may_alias": {"out": "x"}}, "'out' is not an input"),
        ({"may_alias": ["x"]}, "Write it as"),
        ({"inputs": {"x": "B D"}}, r"kf.tensors\('B D'\)"),
        ({"inputs": {"x": "N"}}, r"st.just\('N'\)"),
        ({"inputs": {"x": "n", "y": kf.tensors("n")}, "sizes": {"n": (1, 4)}}, "kf.tensors"),
        ({"refuses": "ValueError"}, "not an exception type"),
        ({"skip": ["wrong_value"]}, "Did you mean"),
    ],
)
def test_a_mistake_raises_at_once_with_the_fix(options, fix):
    with pytest.raises(kf.DeclarationError, match=fix):
        kf.op(**{"inputs": {"x": 1}} | options)


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"inputs": st.just([1])}, "must yield a dict"),
        ({"inputs": {"f": st.sampled_from([abs, max])}}, "Draw a string"),
        ({"inputs": {"x": 1}, "tuning": {"x": 2}}, "both inputs and tuning"),
        ({"inputs": st.just({"x": 1}), "mutates": "y"}, "'y' is not an input"),
    ],
)
def test_a_mistake_that_only_a_draw_shows(options, fix):
    with pytest.raises(kf.DeclarationError, match=fix):
        drawn_cases(kf.op(**options)(print), 5)


def test_a_word_is_a_constant():
    op = kf.op(inputs={"x": kf.tensors("N"), "mode": "mean", "side": "L", "rule": "ij, jk -> ik"})(print)
    assert drawn_cases(op, 1)[0].inputs["side"] == "L"


def test_the_decorator_needs_its_parentheses():
    with pytest.raises(kf.DeclarationError, match="takes keywords"):
        kf.op(print)


def test_only_a_mutated_argument_never_overlaps_itself():
    inputs = st.fixed_dictionaries({"x": kf.tensors((3, 4)), "outs": st.tuples(kf.tensors((3, 4)))})
    drawn = [case.inputs for case in drawn_cases(kf.op(inputs=inputs, mutates="outs")(print))]
    assert any(case["x"].layout.overlaps() for case in drawn)
    assert not any(case["outs"][0].layout.overlaps() for case in drawn)
