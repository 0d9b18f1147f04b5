import pytest

from kernelfuzz.model.trigger.features import SIZE
from kernelfuzz.model.trigger.trigger import Condition, Need
from kernelfuzz.worker.triage.infer_trigger import ExperimentResult, Observation, _indifferent, _patterns


@pytest.mark.parametrize(("constants", "fitting"), [((), set()), ((12,), {"K % 12 != 0", "K % 12 == 5"})])
def test_a_divisor_is_a_power_of_two_or_one_of_the_ops_own_constants(constants, fitting):
    failing, passing = [5, 17, 29], [24, 36]
    offered = _patterns("K", failing, passing, constants)
    divisors = {str(each) for each in offered if each.operands and each.operands[0].bit_count() > 1}
    assert divisors == fitting


@pytest.mark.parametrize(
    ("condition", "free"),
    [(Condition("x.size(-1)", "<=", (31,), alias="H"), ("T", "V")), (Condition("H * T", ">=", (65536,)), ("V",))],
)
def test_a_size_that_a_condition_names_is_not_also_said_to_be_free(condition, free):
    """Each size failed in all its own experiments. The passes came from changing several together."""
    seen = [Observation(name, frozenset([SIZE]), None, {}, {}, ExperimentResult.FAILS, 0, True) for name in "HTV"]
    assert _indifferent(seen, [], [Need(SIZE, (condition,))]) == free
