from functools import partial

import pytest
import torch
from torch import nn

import kernelfuzz as kf
from kernelfuzz.strategies.drawn import plain_case
from samples import stateful
from support import drawn_cases, outcome, saved_and_read, search

X = kf.tensors("B N", min_value=-4, max_value=4, grad=True)
declare = partial(kf.module, config={"width": kf.size("N")}, inputs={"x": X}, sizes={"B": (2, 5), "N": (2, 8)})


@pytest.mark.parametrize(
    ("part", "kind", "words"),
    [
        ("gradient", "wrong-gradient", "parameters['projection.bias'].grad"),
        ("buffer", "wrong-value", "buffers['mean']"),
        ("evaluation", "wrong-value", "training=True"),
        ("autocast", "exception", "autocast=False"),
    ],
)
def test_a_fault_in_any_part_or_mode_is_found(part, kind, words):
    case, failure = search(getattr(stateful, f"module_{part}_bad"))
    assert (failure.kind, words in " ".join([failure.title, *failure.details])) == (kind, True)
    assert outcome(stateful.module_gradient_ok, saved_and_read(case)) == "passed"


class Tied(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second, self.norm = nn.Linear(width, width), nn.Linear(width, width), nn.LayerNorm(width)
        self.second.weight = self.first.weight
        self.norm.bias.requires_grad_(False)
        self.register_buffer("angles", torch.linspace(0, 1, width), persistent=False)

    def forward(self, x):
        hidden = torch.utils.checkpoint.checkpoint(self.first, x, use_reentrant=False)
        return self.second(self.norm(hidden.softmax(-1) + x) * self.angles.cos())


@pytest.mark.parametrize("factory", [Tied, lambda width: nn.BatchNorm1d(width)])
@pytest.mark.parametrize("has_reference", [True, False])
def test_torchs_own_modules_are_clean(factory, has_reference):
    op = declare(reference=factory if has_reference else None, dtypes=["float32", "bfloat16"], name="op")(factory)
    assert search(op, 30) == (None, None)


def test_the_right_twin_is_clean_in_every_mode():
    modes = {(case.inputs["training"], case.autocast) for case in drawn_cases(stateful.module_gradient_ok, 60)}
    assert (len(modes), search(stateful.module_gradient_ok, 60)) == (4, (None, None))


def test_modes_can_be_turned_off_and_a_parameter_can_have_its_own_values():
    options = {
        "training": False,
        "autocast": False,
        "parameters": {"norm.weight": kf.tensors("N", min_value=5, max_value=6)},
    }
    cases = drawn_cases(declare(reference=Tied, dtypes=["float16"], **options)(Tied), 30)
    assert {(case.inputs["training"], case.autocast) for case in cases} == {(False, None)}
    assert all(case.inputs["parameters"]["norm.weight"].numpy().min() >= 5 for case in cases)
    assert not any(case.inputs["parameters"]["norm.bias"].grad for case in cases)


def test_dropout_is_checked_in_evaluation_only():
    op = declare(reference=lambda width: nn.Dropout(), name="op")(lambda width: nn.Dropout())
    outcomes = {(case.inputs["training"], outcome(op, plain_case(case))) for case in drawn_cases(op, 20)}
    assert outcomes == {(True, "not_checked"), (False, "passed")}


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        (
            {"reference": lambda width: nn.Linear(width, 3)},
            "the module has no such parameter and the reference has shape",
        ),
        ({"reference": lambda width: 3}, "must make an nn.Module"),
        ({"reference": nn.ReLU()}, "Give its class"),
        ({"parameters": {"norm.weigth": X}}, "Did you mean"),
        ({"inputs": {"training": X}}, "Name the input otherwise"),
        ({"torch_reference": abs}, "Give reference="),
    ],
)
def test_a_mistake_comes_with_its_fix(options, fix):
    with pytest.raises(kf.DeclarationError, match=fix):
        drawn_cases(declare(**options)(Tied), 1)
