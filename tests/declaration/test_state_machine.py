import pytest
import torch

import kernelfuzz as kf
from kernelfuzz.model.case.case import Case
from samples import stateful
from support import drawn_cases, outcome, saved_and_read, search, tensor

X = kf.tensors("N", min_value=-4, max_value=4)


def add(state, x):
    state.total = state.total + x
    return state.total


def machine(function=add, reference=add, state=None, rule=None, **options):
    step = kf.rule(inputs={"x": X}, torch_reference=reference, name="add", **rule or {})(function)
    return kf.state_machine(step, name="sums", state=state or {"total": X}, **options)


def steps(*values, grad=False):
    given = {f"step{number}_x": tensor([value]) for number, value in enumerate(values, 1)}
    return Case({"steps": ["add"] * len(values), "total": kf.Tensor.of(tensor([1]).numpy(), grad=grad), **given})


@pytest.mark.parametrize("name", ["ring_buffer", "recurrent_state"])
def test_a_fault_in_a_later_step_or_in_the_last_state_is_found(name):
    faulty, right = getattr(stateful, f"{name}_bad"), getattr(stateful, f"{name}_ok")
    assert search(right, 40) == (None, None)
    case = saved_and_read(search(faulty)[0])
    assert (outcome(faulty, case), outcome(right, case)) == ("wrong-value", "passed")


def test_initial_steps_come_first_and_a_rules_own_sizes_are_drawn_for_each_step():
    first = kf.initialize(inputs={"x": kf.tensors("T D")}, sizes={"T": (20, 30)}, name="first")(add)
    later = kf.rule(inputs={"x": kf.tensors("T D")}, sizes={"T": (1, 4)}, name="later")(add)
    cases = drawn_cases(kf.state_machine(later, first, name="op", stateful_step_count=3), 100)
    assert {tuple(case.inputs["steps"]) for case in cases} == {("first", *["later"] * count) for count in range(4)}
    shapes = [[each.shape for each in case.tensors().values()] for case in cases]
    assert all(own[0][0] >= 20 and all(rows <= 4 and width == own[0][1] for rows, width in own[1:]) for own in shapes)
    assert any(len(set(own[1:])) > 1 for own in shapes)


@pytest.mark.parametrize("grad", [False, True])
def test_one_side_may_write_to_the_state_that_the_other_replaces_and_returns(grad):
    assert outcome(machine(lambda state, x: state.total.add_(x)), steps(2, 3, grad=grad)) == "passed"


def test_a_gradient_goes_through_all_steps():
    def cut(state, x):
        state.total = state.total.detach() + x + 0 * state.total
        return state.total

    assert outcome(machine(cut), steps(2, 3, grad=True)) == "wrong-gradient"


def test_a_result_must_outlast_later_steps():
    def reusing(state, x):
        return kept.setdefault("out", torch.empty_like(x)).copy_(add(state, x))

    kept = {}
    assert (outcome(machine(reusing), steps(2)), outcome(machine(reusing), steps(2, 3))) == ("passed", "wrong-value")


def test_a_precondition_leaves_a_step_out_and_an_invariant_is_asserted_after_each():
    def is_small(state):
        assert state.total < 5

    assert outcome(machine(invariant=is_small), steps(2, 3, -3)) == "exception"
    guarded = machine(invariant=is_small, rule={"precondition": lambda state: bool(state.total < 2)})
    assert outcome(guarded, steps(2, 3, -3)) == "passed"


@pytest.mark.parametrize(("mutates", "expected"), [((), "input-modified"), ("x", "passed")])
def test_a_step_may_write_to_the_inputs_that_it_names(mutates, expected):
    op = machine(lambda state, x: (add(state, x), x.zero_())[0], rule={"mutates": mutates})
    assert (outcome(op, steps(2, 3)), len(drawn_cases(op, 5))) == (expected, 5)


@pytest.mark.parametrize(
    ("declare", "fix"),
    [
        (lambda: kf.state_machine(add, name="op"), "decorated with @kf.rule"),
        (lambda: machine(lambda x: x), "first parameter for the state"),
        (lambda: machine(state={"total": "B D"}), "kf.tensors"),
        (lambda: machine(state={"total": print}), "cannot hold"),
        (lambda: machine(torch_reference=add), "Each rule has its own"),
        (lambda: machine(stateful_step_count=0), "from 1 to"),
        (lambda: kf.state_machine(kf.rule()(id), kf.rule()(id), name="op"), "same name"),
        (
            lambda: kf.state_machine(kf.rule()(lambda state: 0), kf.rule(torch_reference=id)(id), name="op"),
            "all rules one",
        ),
    ],
)
def test_a_mistake_raises_at_once_with_the_fix(declare, fix):
    with pytest.raises(kf.DeclarationError, match=fix):
        declare()


def layers(state, x):
    state.kv, state.count = [state.kv[1] + x, state.kv[0]], state.count + 1
    return state.kv[0]


@pytest.mark.parametrize(("fault", "expected"), [("", "passed"), ("count", "wrong-value"), ("layer", "wrong-value")])
def test_nested_tensors_and_numbers_of_the_last_state_are_compared(fault, expected):
    def in_place(state, x):
        state.kv.reverse()
        state.kv[1].add_(fault == "layer")
        state.count += 1 + (fault == "count")
        return state.kv[0].add_(x)

    op = machine(in_place, layers, state={"kv": [X, X], "count": 0})
    for count in (1, 3):
        given = {name: value for name, value in steps(*range(count)).inputs.items() if name != "total"}
        assert outcome(op, **given, kv=[tensor([1]), tensor([5])], count=0) == expected


def test_an_invariant_may_return_its_verdict():
    op = machine(invariant=lambda state: state.total < 5)
    assert (outcome(op, steps(2)), outcome(op, steps(2, 3))) == ("passed", "exception")
