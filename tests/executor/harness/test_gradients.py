from dataclasses import replace

import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.model.case.case import Case
from kernelfuzz.store.format import dumps, loads
from kernelfuzz.strategies.upstream import upstream_from
from support import drawn_cases, finding, outcome, tensor, verdict

X = replace(tensor([1, 2, 3]), grad=True)


def squaring(backward, **options):
    """Returns x squared and x doubled. `backward` gets x and both upstream gradients."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x, 2 * x

        @staticmethod
        def backward(context, first, second):
            return backward(context.saved_tensors[0], first, second)

    options = {"torch_reference": lambda x: (x * x, 2 * x)} | options
    return kf.op(inputs={"x": kf.tensors("M N", grad=True)}, **options)(lambda x: Function.apply(x))


def right(x, first, second):
    return 2 * x * first + 2 * second


@pytest.mark.parametrize(
    ("backward", "result"),
    [
        (right, "passed"),
        (lambda x, first, second: 2 * x * first, "wrong-gradient"),
        (lambda x, first, second: None, "wrong-gradient"),
        (lambda x, first, second: right(x, first, second) * 1.001, "wrong-gradient"),
        (lambda x, first, second: first.mul_(2 * x) + 2 * second, "input-modified"),
        (lambda x, first, second: x.mul_(2 * first) + 2 * second, "input-modified"),
        (lambda x, first, second: torch.empty_like(x), "unwritten-output"),
        (lambda x, first, second: first.view(7), "exception"),
    ],
)
def test_backward_runs_through_every_result_under_all_checks(backward, result):
    assert outcome(squaring(backward), x=X) == result


def test_upstream_gradients_may_be_declared_as_written_to():
    op = squaring(lambda x, first, second: first.mul_(2 * x) + 2 * second, mutates="upstream")
    assert {outcome(op, case) for case in drawn_cases(op, 40)} == {"passed"}


def test_upstream_gradients_come_in_odd_layouts_and_stride_0_often():
    layouts = [upstream_from(case.recipe, 0, (3, 5), "float32").layout for case in drawn_cases(squaring(right), 1000)]
    assert sum(not any(layout.strides) for layout in layouts) >= len(layouts) / 10
    assert sum(layout.offset > 0 for layout in layouts) >= len(layouts) / 20


@pytest.mark.parametrize("reference", [{}, {"torch_reference": None}], ids=["with a reference", "without"])
def test_backward_gets_them_as_they_are_drawn(reference):
    op = squaring(right, **reference)
    drawn = [case for case in drawn_cases(op, 160) if not (case.frozen or case.has_specials or case.recipe.unused)]
    verdicts = [verdict(op, case) for case in drawn]
    assert {(v.status, v.has_gradients) for v in verdicts} == {("passed", True)}
    for case, judged in zip(drawn, verdicts, strict=True):
        assert judged.upstream["result[0]"] == upstream_from(case.recipe, 0, case.inputs["x"].shape, "float32")
    careless = squaring(lambda x, first, second: right(x, first if first.is_contiguous() else 0, second), **reference)
    assert "wrong-gradient" in {outcome(careless, case) for case in drawn}


def test_a_file_holds_the_very_gradients_that_failed():
    op = squaring(lambda x, first, second: right(x, first if all(first.stride()) else 0, second))
    case, failed = next((case, v) for case in drawn_cases(op, 80) if (v := verdict(op, case)).failure)
    saved = loads(dumps(finding(failed.pin(case))).encode()).case
    assert saved.upstream == failed.upstream
    assert (outcome(op, saved), outcome(squaring(right), saved)) == ("wrong-gradient", "passed")


def test_an_op_that_cuts_the_graph_is_not_passed():
    declare = kf.op(inputs={}, torch_reference=lambda x: 2 * x)
    assert verdict(declare(lambda x: 2 * x.detach()), x=X).failure.title == "no result requires grad"
    assert verdict(kf.op(inputs={})(lambda x: 2 * x.detach()), x=X).has_gradients is False


def test_either_side_of_a_kink_will_do():
    declare = kf.op(inputs={}, torch_reference=lambda x: x.relu())
    case = Case({"x": replace(tensor([0, 1]), grad=True)})
    assert outcome(declare(lambda x: torch.where(x >= 0, x, 0)), case) == "passed"
    assert outcome(declare(lambda x: torch.where(x == 0, 5 * x, x)), case) == "wrong-gradient"


def test_a_numpy_reference_cannot_give_gradients():
    with pytest.raises(kf.DeclarationError, match="torch_reference="):
        drawn_cases(kf.op(inputs={"x": kf.tensors("N", grad=True)}, reference=lambda x: x)(abs), 1)


def test_integers_that_ask_for_a_gradient_count_as_giving_none():
    op = kf.op(inputs={}, torch_reference=lambda x: 2 * x)(lambda x: 2 * x)
    assert verdict(op, x=replace(tensor([1], "int32"), grad=True)).has_gradients is False
    assert verdict(op, x=tensor([1], "int32")).has_gradients is None
