from itertools import islice
from random import Random

import pytest
from kernelfuzz.worker.same_variant import Siblings

from kernelfuzz.declaration.case_strategy import cases
from kernelfuzz.ops.jagged import dense_to_jagged
from kernelfuzz.ops.pad import pad
from kernelfuzz.ops.strided import compare_strided
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.strategies.hypothesis.provider import draw_in_full
from kernelfuzz.worker.generate.fresh import fresh_cases
from support import DEVICE, verdict


@pytest.mark.parametrize("op", [compare_strided, pad, dense_to_jagged], ids=lambda op: op.name)
def test_siblings_are_distinct_draws_of_the_ops_own_and_mostly_need_no_new_variant(op):
    siblings, parents = Siblings(op, frozenset(), DEVICE == "cuda"), list(islice(fresh_cases(op, frozenset(), 1), 6))
    for parent in parents:
        siblings.adopt(parent, verdict(op, plain_case(parent)), has_new_coverage=False)
    drawn = siblings.draw(40, Random(1))
    assert len({case.structure() for case in (*parents, *drawn)}) == 46
    assert len({tuple(tensor.shape for tensor in case.tensors().values()) for case in drawn}) > 10
    assert all(draw_in_full(cases(op), case.record.choices).digest() == case.digest() for case in drawn)
    verdicts = [verdict(op, plain_case(case), options=CaseOptions(may_compile=False)) for case in drawn]
    assert sum(each.launches for each in verdicts) > 20
    assert not any(each.failure for each in verdicts)


def test_only_compiling_earns_siblings_time_and_not_at_the_start():
    siblings, parent = Siblings(pad, frozenset(), False), next(fresh_cases(pad, frozenset(), 0, opens_simply=True))
    siblings.adopt(parent, verdict(pad, plain_case(parent)), has_new_coverage=False)
    due = []
    for seconds, has_compiled in ((1, True), (9, False), (1, True)):
        siblings.earn(seconds, has_compiled=has_compiled)
        due.append(siblings.are_due)
    siblings.spend(2)
    assert [*due, siblings.are_due] == [False, False, True, False]
