"""A search that says too little about an op ends with exit 3, the reason and what to change."""

import pytest

from kernelfuzz.model import events
from kernelfuzz.model.result.finding import OpId, OpRef, Source
from kernelfuzz.model.result.verdict import Status, Verdict, exempt, not_checked
from kernelfuzz.report.shard_record import recorded, restored
from kernelfuzz.report.summary import Summary
from support import NO_BINARIES, finding, fuzz

OP = OpId("double")
PASSED, REFUSED = Verdict(Status.PASSED, compared=1), Verdict(Status.REFUSED)


def judged(verdict, sizes, dtype="float32"):
    traits = frozenset([("dtypes", dtype)])
    return [events.CaseJudged(OP, verdict, bytes([n]), traits=traits, sizes={"N": n}) for n in sizes]


def gaps(happenings, available=20, asked=None):
    summary = Summary()
    summary(events.RunStarted(finding().environment, (OpRef(OP, Source("")),), 1, 1, 60, cases=asked))
    for event in (events.OpSurveyed(OP, available, available), *happenings):
        summary(event)
    assert restored(recorded(summary)).gaps() == summary.gaps()
    assert summary.exit_status() == (3 if summary.gaps() else 0)
    return " ".join(summary.gaps())


def test_a_handful_of_cases_will_do_only_if_there_are_no_more_or_few_were_asked_for():
    few = judged(PASSED, range(4))
    assert "only 4 distinct case(s) passed" in gaps(few) and "only 4" in gaps(few * 50)
    assert gaps(few, available=4) == gaps(few, asked=5) == gaps(judged(PASSED, range(10))) == ""


@pytest.mark.parametrize("miss", [REFUSED, not_checked("why")])
def test_one_value_of_a_size_is_not_enough(miss):
    assert "cases passed only at N = 1" in gaps(judged(PASSED, [1] * 9) + judged(miss, [2, 3, 4]), available=1)
    assert gaps(judged(PASSED, [1] * 9) + judged(miss, [1, 1, 1]), available=1) == ""


def test_cases_that_this_machine_cannot_check_must_not_be_a_whole_dtype_or_the_most():
    enough, unmodelled = judged(PASSED, range(10)), not_checked("why")
    assert "none of its 3 cases in float16" in gaps(enough + judged(unmodelled, range(3), "float16"))
    assert "11 of its cases could not be checked" in gaps(enough + judged(unmodelled, range(11)))
    assert (
        gaps(enough + judged(unmodelled, range(3)) + judged(REFUSED, range(50)) + judged(exempt(""), range(50))) == ""
    )


OPS = """
import kernelfuzz as kf, torch
def declare(name, function, reference=lambda x: x * 2, **options):
    x = kf.tensors("N", min_value=-1, max_value=1)
    declared = kf.op(inputs={"x": x}, torch_reference=reference, refuses=ValueError, name=name, **options)
    globals()[name] = declared(function)
def refusing(condition):
    def op(x):
        if condition(x):
            raise ValueError
        return x * 2
    return op
declare("one_size", refusing(lambda x: len(x) != 1))
declare("plain_layouts", refusing(lambda x: not x.is_contiguous()))
declare("wide_atol", lambda x: x * 2, atol=10)
declare("rightly_zero", lambda x: x * 0, lambda x: x * 0)
declare("zero_but_for_rounding", lambda x: x.sum() * 0, lambda x: (x - x.mean()).sum())
"""


def test_a_run_says_what_is_lacking(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    run = fuzz(tmp_path, "--op", "ops.py", "--cases", 100, *NO_BINARIES)
    lacking = {op["op"]: op["gap"] for op in run.report["ops"] if op["gap"]}
    assert (run.status, lacking.keys()) == (3, {"one_size", "wide_atol"}), run.out
    assert "narrow N in sizes=" in lacking["one_size"] and "Lower any atol" in lacking["wide_atol"]
    assert all(gap in run.out for gap in lacking.values())
