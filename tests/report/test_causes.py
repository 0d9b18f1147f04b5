from dataclasses import replace
from pathlib import Path

from kernelfuzz.model.events import FindingSettled
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.report.causes import causes_of
from support import finding


def settled(name, kind, title="result differs from the reference", site=None):
    return FindingSettled(Path(name), replace(finding(name=name), failure=Failure(kind, title, site=site)), 0, 0)


def test_silent_faults_come_first_and_only_a_shared_line_or_diagnosis_joins_findings():
    findings = [
        settled("sum", Kind.EXCEPTION, site="reduce.py:3"),
        settled("mean", Kind.EXCEPTION, site="reduce.py:3"),
        settled("max", Kind.EXCEPTION, site="reduce.py:9"),
        settled("dot", Kind.OFFSET_OVERFLOW),
        settled("add", Kind.WRONG_VALUE),
        settled("sub", Kind.WRONG_VALUE),
        settled("sin", Kind.WRONG_VALUE, "result has only the precision of float32"),
        settled("cos", Kind.WRONG_VALUE, "input has only the precision of float32, with NaN in input"),
    ]
    ranked = [cause.ops for cause in causes_of(findings)]
    assert ranked == [["sin", "cos"], ["add"], ["sub"], ["dot"], ["sum", "mean"], ["max"]]
