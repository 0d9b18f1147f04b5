"""Each valid answer passes where there are several, and no other does."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.fill import Fill
from samples.large import filled, large
from support import outcome, tensor

RNG = np.random.default_rng(0)
TIED = [5, 1, 5, 5, 4.9999995, 1]


def answering(answer, dtype=torch.int64, **declared):
    return kf.op(inputs={}, **declared)(lambda x: torch.tensor(answer, dtype=dtype, device=x.device))


TOP_TWO = {
    "topk": {"torch_reference": lambda x: x.topk(2).indices},
    "exact": {"torch_reference": lambda x: x.topk(2).indices, "exact": True},
    "argsort": {"torch_reference": lambda x: (-x).argsort()[:2]},
    "numpy": {"reference": lambda x: x.argsort()[::-1][:2]},
    "argpartition": {"reference": lambda x: np.argpartition(x, -2)[-2:]},
}


@pytest.mark.parametrize("name", TOP_TWO)
@pytest.mark.parametrize(
    ("indices", "is_right"),
    [
        ([0, 2], True),
        ([3, 0], True),
        ([2, 3], True),
        ([3, 3], False),
        ([0, 4], False),
        ([0, 1], False),
        ([0, 6], False),
    ],
)
def test_an_index_must_point_at_an_equal_value(name, indices, is_right):
    assert outcome(answering(indices, **TOP_TWO[name]), x=tensor(TIED)) == ("passed" if is_right else "wrong-value")


@pytest.mark.parametrize(
    ("declared", "answer", "is_right"),
    [
        ({"torch_reference": lambda x: x.argmax()}, 3, True),
        ({"reference": lambda x: np.argmin(x)}, 5, True),
        ({"torch_reference": lambda x: x.argmax(), "exact": True}, 3, False),
        ({"torch_reference": lambda x: x.kthvalue(5).indices}, 0, True),
        ({"torch_reference": lambda x: x.argsort()}, [5, 1, 4, 3, 0, 2], True),
        ({"torch_reference": lambda x: x.argsort(stable=True)}, [5, 1, 4, 3, 0, 2], False),
        ({"reference": lambda x: x.argsort(kind="stable")}, [5, 1, 4, 3, 0, 2], False),
        ({"torch_reference": lambda x: x.topk(4).indices}, [4, 0, 2, 3], False),
        ({"torch_reference": lambda x: x.topk(4, sorted=False).indices}, [4, 0, 2, 3], True),
        ({"torch_reference": lambda x: x.topk(5).indices.sort().values}, [0, 2, 3, 4, 5], True),
        ({"torch_reference": lambda x: x.topk(5).indices.sort().values}, [0, 1, 2, 3, 4], True),
        ({"torch_reference": lambda x: x.long().argsort()}, [5, 1, 4, 3, 0, 2], True),
    ],
)
def test_what_a_step_promises_about_its_order_still_holds(declared, answer, is_right):
    assert outcome(answering(answer, **declared), x=tensor(TIED)) == ("passed" if is_right else "wrong-value")


def test_rounding_may_tip_a_choice_among_computed_values():
    declared, x = (
        {"torch_reference": lambda x: (x / 3).sum(0).argmax()},
        tensor([[1, 1.001, 0.9], [1, 1, 1]], "float16"),
    )
    assert [outcome(answering(index, **declared), x=x) for index in range(3)] == ["passed", "passed", "wrong-value"]


def last_of_equals(scores, k):
    return scores.shape[-1] - 1 - scores.flip(-1).argsort(descending=True, stable=True)[..., :k]


def routed(x, top):
    """Takes two of four groups by their best score, and then three experts among those."""
    scores = x.sigmoid()
    groups = top(scores.unflatten(-1, (4, -1)).amax(-1), 2)
    kept = torch.zeros_like(scores[:, :4]).scatter(1, groups, 1).repeat_interleave(4, 1)
    experts = top(scores * kept, 3)
    return scores.gather(1, experts), experts


@pytest.mark.parametrize("returns", [slice(2), slice(1)], ids=["with indices", "without"])
def test_all_results_and_gradients_follow_the_ops_own_picks(returns):
    def first(scores, k):
        return scores.topk(k).indices

    def faulty(x):
        return routed(x, lambda scores, k: last_of_equals(scores, k + 1)[..., 1:])[returns]

    declare = kf.op(inputs={}, torch_reference=lambda x: routed(x, first)[returns])
    x = replace(tensor(RNG.integers(0, 3, (40, 16))), grad=returns == slice(2))
    assert outcome(declare(lambda x: routed(x, last_of_equals)[returns]), x=x) == "passed"
    assert outcome(declare(faulty), x=x) == "wrong-value"


def test_a_value_must_belong_to_its_index():
    def reference(x, y):
        return (index := x.argmax()), y[index]

    declare, inputs = kf.op(inputs={}, torch_reference=reference), {"x": tensor([1, 1]), "y": tensor([3, 4])}
    assert outcome(declare(lambda x, y: (x.new_ones((), dtype=torch.int64), y[1])), **inputs) == "passed"
    assert outcome(declare(lambda x, y: (x.new_ones((), dtype=torch.int64), y[0])), **inputs) == "wrong-value"


def test_ties_are_followed_in_a_large_case():
    declare = kf.op(inputs={}, torch_reference=lambda x: x.topk(2).indices)
    case = large(x=filled((300, 900), "int16", Fill(-9, 9, 5)))
    assert outcome(declare(lambda x: last_of_equals(x, 2)), case) == "passed"
    assert outcome(declare(lambda x: last_of_equals(x, 2) % 512), case) == "wrong-value"


@pytest.mark.parametrize("kind", ["reference", "torch_reference"])
@pytest.mark.parametrize(
    ("answer", "is_right"),
    [([63, 42, 127], True), ([64, 42, 127], True), ([65, 42, 127], False), ([64, 43, 127], False)],
)
def test_an_integer_near_a_half_may_round_either_way(kind, answer, is_right):
    def quantised(x):
        whole = (x / (abs(x).max() / 127)).round()
        return whole.to(torch.int8) if kind == "torch_reference" else whole.astype(np.int8)

    judged = outcome(answering(answer, torch.int8, **{kind: quantised}), x=tensor([1.5, 1, 3]))
    assert judged == ("passed" if is_right else "wrong-value")


@pytest.mark.parametrize(
    ("reference", "answer", "is_right"),
    [
        (lambda x: x / 3 * 3 > x[0], [True, False, True], True),
        (lambda x: x / 3 * 3 > x[0], [False, False, True], True),
        (lambda x: x / 3 * 3 > x[0], [False, True, True], False),
        (lambda x: x > x[0], [True, False, True], False),
        (lambda x: x * 2 > x[0] * 2, [True, False, True], False),
    ],
)
def test_a_comparison_may_tip_only_after_a_step_that_rounds(reference, answer, is_right):
    judged = outcome(answering(answer, torch.bool, torch_reference=reference), Case({"x": tensor([1, 0.5, 2])}))
    assert judged == ("passed" if is_right else "wrong-value")


@pytest.mark.parametrize(
    ("kept", "is_right"), [([2, 3], True), ([0, 3], True), ([0, 4], False), ([0, 2, 3], False), ([0], False)]
)
def test_a_result_may_show_the_picks_by_what_it_drops(kept, is_right):
    def filtered(x, indices):
        return torch.full_like(x, -torch.inf).index_copy(0, indices, x[indices])

    declare = kf.op(inputs={}, torch_reference=lambda x: filtered(x, x.topk(2).indices))
    judged = outcome(declare(lambda x: filtered(x, torch.tensor(kept, device=x.device))), x=tensor(TIED))
    assert judged == ("passed" if is_right else "wrong-value")


@pytest.mark.parametrize(("tied", "expected"), [(3, "wrong-value"), (12, "not_checked")])
def test_hidden_picks_are_judged_only_if_all_answers_can_be_tried(tied, expected):
    declare = kf.op(inputs={}, torch_reference=lambda x, y: y[x.topk(2).indices].sum())
    inputs = {"x": tensor(np.arange(13) < tied), "y": tensor(2.0 ** -np.arange(13))}
    assert outcome(declare(lambda x, y: y[0] + y[1]), **inputs) == "passed"
    assert outcome(declare(lambda x, y: y[0] + y[0]), **inputs) == expected
