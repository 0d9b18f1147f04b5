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
            "the module has no such tensor and the reference has shape",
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


class Scaled(nn.Module):
    """It has a table, a parameter that it holds twice, a workspace, a history that grows, and a random buffer."""

    def __init__(self, width, act=torch.sin, fault=""):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width), requires_grad=fault != "frozen")
        self.gains, self.act, self.fault, self.total = [self.gain], act, fault, 0
        self.register_buffer("table", torch.linspace(1, 3 if fault == "table" else 2, width), persistent=False)
        self.register_buffer("noise", torch.rand(width), persistent=False)
        self.register_buffer("seen", torch.zeros(0, width))
        if fault == "own buffer":
            self.register_buffer("one", torch.ones(()).expand(width).clone(), persistent=False)

    def forward(self, x, shift=0):
        self.total = x + shift + (self.total if self.fault == "workspace" else 0)
        self.seen = torch.cat([self.seen, x.detach() * (2 if self.fault == "history" else 1)])
        return self.act(self.total) * self.gains[0] * self.table * getattr(self, "one", 1) + self.noise


@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        ("table", {"wrong-value", "wrong-gradient"}),
        *((fault, {"wrong-value"}) for fault in ("workspace", "history")),
        ("frozen", {"wrong-gradient"}),
        *((harmless, {None}) for harmless in ("", "own buffer")),
    ],
)
def test_what_a_module_makes_and_keeps_itself_is_checked(fault, kinds):
    given = {"config": {"width": kf.size("N"), "act": torch.tanh}, "inputs": {"x": X, "bias": 1}}
    failure = search(declare(reference=Scaled, name="op", **given)(partial(Scaled, fault=fault)), 30)[1]
    assert (failure and failure.kind) in kinds


def test_a_constant_of_the_config_reaches_the_module():
    op = declare(
        config={"width": 2, "act": torch.tanh},
        inputs={"x": kf.tensors("B 2")},
        name="op",
        reference=lambda width, act: Scaled(width),
    )
    assert search(op(Scaled), 10)[1].kind == "wrong-value"


@pytest.mark.interpreter
@pytest.mark.parametrize(
    "factory", [lambda width: nn.LayerNorm(width), lambda width: nn.LSTM(width, 4), lambda width: nn.GRU(width, 4)]
)
def test_torchs_cpu_code_is_made_as_accurate_as_a_gpus(factory):
    op = declare(reference=factory, dtypes="bfloat16", sizes={"B": (8, 64), "N": (2, 8)}, name="op")(factory)
    assert search(op, 25) == (None, None)
