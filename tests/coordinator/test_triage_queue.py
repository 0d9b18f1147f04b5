from kernelfuzz.coordinator.triage_queue import TriageQueue, Waiting
from kernelfuzz.model.result.kind import Kind
from support import NO_BINARIES, finding, fuzz


def queue_of(*failures):
    queue = TriageQueue(workers=2, budget=100)
    for name, kind in failures:
        queue.add(Waiting(None, finding(name=name, kind=kind), is_likely_duplicate=False))
    return queue


def test_a_silent_fault_goes_first_and_a_relative_of_one_that_has_gone_goes_last():
    queue = queue_of(("max", Kind.EXCEPTION), ("add", Kind.WRONG_VALUE), ("add_.Tensor", Kind.WRONG_VALUE))
    assert [queue.take(left=90).finding.op.name for _ in range(3)] == ["add", "max", "add_.Tensor"]


def test_triage_that_is_ahead_of_the_search_waits_until_the_end_is_near():
    queue = queue_of(("add", Kind.WRONG_VALUE))
    queue.lead = 5
    assert queue.take(left=90) is None
    assert queue.take(left=20)


MANY = """
import kernelfuzz as kf

def declared(number):
    wrong = lambda x: x + (number < 2 and len(x) > 8)
    return kf.op(inputs={"x": kf.tensors("N")}, reference=lambda x: x, exact=True, name=f"op{number}")(wrong)

ops = [declared(number) for number in range(22)]
"""


def test_in_a_crowded_run_each_op_gets_cases_and_a_shared_trigger_is_one_cause(tmp_path):
    (tmp_path / "ops.py").write_text(MANY)
    run = fuzz(tmp_path, "--op", "ops.py", *NO_BINARIES, "--seconds", 40)
    assert all(op["cases"] for op in run.report["ops"])
    assert [sorted(cause["ops"]) for cause in run.report["causes"]] == [["op0", "op1"]]
    assert [run.saved(number).case.input_elements for number in range(2)] == [9, 9]
    assert "22 ops had" in run.out
