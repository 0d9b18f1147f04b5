"""`kf.state_machine`: steps over shared state, declared as in Hypothesis's stateful testing.

It becomes an ordinary op, whose arguments are the first state, the names of the steps, and each step's inputs.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hypothesis import strategies as st

from kernelfuzz.declaration.case_strategy import draw_arguments, is_opaque
from kernelfuzz.declaration.op import (
    Function,
    Op,
    Strategies,
    check_inputs,
    check_no_bare_shape,
    check_strategies,
    op,
    several,
)
from kernelfuzz.declaration.standalone import run_steps
from kernelfuzz.model.case.case import Arguments
from kernelfuzz.model.errors import DeclarationError
from kernelfuzz.strategies.scope import SCOPE
from kernelfuzz.strategies.sizes import Sizes

_STEPS = "steps"
#: More steps would reach states that take longer to build up, and each costs a call.
_STEP_COUNT, _MOST_STEPS = 6, 256
#: What follows from the rules, or has no meaning for a sequence.
_NOT_OPTIONS = ("inputs", "reference", "torch_reference", "check", "mutates", "may_alias")


@dataclass(frozen=True, eq=False)
class Rule:
    """What `kf.rule` makes of a function. Calling it calls that function."""

    function: Function
    name: str
    inputs: Strategies
    torch_reference: Function | None
    precondition: Callable[[Any], bool] | None
    sizes: Mapping[str, Sizes]
    mutates: tuple[str, ...]
    is_initial: bool = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def rule(
    *,
    inputs: Strategies | None = None,
    torch_reference: Function | None = None,
    precondition: Callable[[Any], bool] | None = None,
    sizes: Mapping[str, tuple[int, int] | list[int] | int] | None = None,
    mutates: str | Sequence[str] = (),
    name: str | None = None,
) -> Callable[[Function], Rule]:
    """Declares a step that may come any number of times. It gets the state, and then its inputs by keyword.

    Args:
        inputs: As for `kf.op`. They are drawn anew for each step.
        torch_reference: Takes the same step, on a state of its own.
        precondition: Gets the state. The step is left out unless it returns true.
        sizes: The ranges of the size names that are drawn anew for each step. Other names are the same in all.
        mutates: The inputs that the step may write to.
        name: What a corpus file calls it. The default is the function's name.
    """
    given = {} if inputs is None else inputs
    check_strategies(inputs=given)
    ranges = {size: Sizes.parse(size, each) for size, each in (sizes or {}).items()}
    written = tuple(several("mutates", mutates))

    def declare(function: Function) -> Rule:
        if isinstance(given, Mapping):
            check_inputs(given, mutates=written)
            check_no_bare_shape(given, ranges)
            _check_data(given)
            for each in filter(None, [function, torch_reference]):
                _check_takes(each, given)
        own_name = name or getattr(function, "__name__", type(function).__name__)
        return Rule(function, own_name, given, torch_reference, precondition, ranges, written)

    return declare


def initialize(
    *,
    inputs: Strategies | None = None,
    torch_reference: Function | None = None,
    sizes: Mapping[str, tuple[int, int] | list[int] | int] | None = None,
    mutates: str | Sequence[str] = (),
    name: str | None = None,
) -> Callable[[Function], Rule]:
    """As `rule`, for a step that comes once, before the others."""
    declare = rule(inputs=inputs, torch_reference=torch_reference, sizes=sizes, mutates=mutates, name=name)
    return lambda function: replace(declare(function), is_initial=True)


def state_machine(
    *rules: Rule,
    name: str,
    state: Mapping[str, Any] | None = None,
    tuning: Mapping[str, Any] | None = None,
    invariant: Callable[[Any], bool | None] | None = None,
    stateful_step_count: int = _STEP_COUNT,
    **options: Any,
) -> Op:
    """Declares an op that takes a sequence of steps. Each step's results are compared, and so is the last state.

    Args:
        rules: From `kf.initialize`, which run in this order, and from `kf.rule`.
        name: The op's name.
        state: Name to a strategy or a constant. These are the first attributes of the state that each step gets.
        tuning: Like `state`, but for the kernels' side alone, and not compared.
        invariant: Gets the kernels' state after each step, and asserts or returns what must hold of it.
        stateful_step_count: The most steps, apart from the initial ones.
        options: Those of `kf.op`, such as `sizes` and `dtypes`.
    """
    state, tuning = state or {}, tuning or {}
    _check_rules(rules, stateful_step_count, options)
    if not (isinstance(state, Mapping) and isinstance(tuning, Mapping)) or _STEPS in {**state, **tuning}:
        raise DeclarationError(f"state= and tuning= must be dicts from name to strategy, without the name {_STEPS!r}.")
    check_strategies(state=state)
    check_no_bare_shape(state, options.get("sizes") or ())
    _check_data(state)

    def side(role: str, invariant: Callable[[Any], bool | None] | None) -> Function:
        return partial(
            run_steps, {each.name: (getattr(each, role), each.precondition) for each in rules}, invariant, [*state]
        )

    reference = side("torch_reference", None) if rules[0].torch_reference else None
    declare = op(
        inputs=_steps(rules, state, stateful_step_count), tuning=tuning, torch_reference=reference, name=name, **options
    )
    numbers = range(1, len(rules) + stateful_step_count + 1)
    written = {f"step{number}_{argument}" for each in rules for argument in each.mutates for number in numbers}
    return replace(declare(side("function", invariant)), mutates=frozenset([*state, *tuning, *written]), has_steps=True)


@st.composite
def _steps(draw: st.DrawFn, rules: Sequence[Rule], state: Mapping[str, Any], most: int) -> Arguments:
    arguments, repeated = draw_arguments(draw, "state", state), [each for each in rules if not each.is_initial]
    steps = [draw(_step(each)) for each in rules if each.is_initial]
    if repeated:
        steps += draw(st.lists(st.sampled_from(repeated).flatmap(_step), min_size=int(not steps), max_size=most))
    for number, (_, inputs) in enumerate(steps, 1):
        arguments |= {f"step{number}_{name}": value for name, value in inputs.items()}
    return {_STEPS: [name for name, _ in steps], **arguments}


@st.composite
def _step(draw: st.DrawFn, rule: Rule) -> tuple[str, Arguments]:
    with draw(SCOPE).step(rule.sizes):
        return rule.name, draw_arguments(draw, "inputs", rule.inputs)


def _check_rules(rules: Sequence[Rule], most: int, options: Mapping[str, object]) -> None:
    if not rules or not all(isinstance(each, Rule) for each in rules):
        raise DeclarationError(
            "kf.state_machine needs its steps first, each decorated with @kf.rule(...) or @kf.initialize(...)."
        )
    if len({each.name for each in rules}) < len(rules):
        raise DeclarationError(
            "two rules have the same name, by which a corpus file knows them. Give one another name=."
        )
    if lacking := [each.name for each in rules if bool(each.torch_reference) != bool(rules[0].torch_reference)]:
        raise DeclarationError(
            f"only one of {rules[0].name} and {lacking[0]} has a torch_reference. Give all rules one, or none."
        )
    if most not in range(1, _MOST_STEPS + 1):
        raise DeclarationError(
            f"stateful_step_count={most!r} is not a number of steps. Give one from 1 to {_MOST_STEPS}."
        )
    for option in (option for option in _NOT_OPTIONS if option in options):
        raise DeclarationError(
            f"kf.state_machine has no argument {option!r}. Each rule has its own inputs and reference."
        )


def _check_data(given: Mapping[str, object]) -> None:
    for name in (name for name, value in given.items() if is_opaque(value)):
        raise DeclarationError(
            f"{name} is {given[name]!r}, which a corpus file cannot hold. Let the steps name it themselves."
        )


def _check_takes(function: Function, inputs: Mapping[str, object]) -> None:
    try:
        inspect.signature(function).bind(None, **inputs)
    except TypeError as error:
        raise DeclarationError(
            f"{getattr(function, '__name__', function)} cannot be called with the state and the keywords "
            f"{', '.join(inputs)}: {error}. Give it a first parameter for the state, and one for each input."
        ) from None
