"""The summary says how large each size got, and why one fell short."""

import json

from kernelfuzz.model import events
from kernelfuzz.model.result.finding import OpId, OpRef, Source
from kernelfuzz.model.result.verdict import Depth, Status, Verdict, not_checked
from kernelfuzz.report.formats.json import json_report
from kernelfuzz.report.shard_record import recorded, restored
from kernelfuzz.report.status import closing_lines
from kernelfuzz.report.summary import Summary
from support import finding

OP, PASSED = OpId("double"), Verdict(Status.PASSED, compared=1)


def judged(verdict, **sizes):
    return events.CaseJudged(OP, verdict, b"", traits=frozenset([("dtypes", "float32")]), sizes=sizes)


def test_each_end_is_reached_or_has_its_reason():
    summary = Summary()
    for event in (
        events.RunStarted(finding().environment, (OpRef(OP, Source("")),), 1, 1, 60),
        events.OpSurveyed(OP, 1, 1, dict.fromkeys(["A", "B", "C", "D", "E", "F", "unused"], 9000)),
        judged(PASSED, A=5, B=5, C=5, D=5, E=5, F=5, **{"*g": (2, 70)}),
        judged(Verdict(Status.PASSED, depth=Depth.SAMPLED, reason="sampled"), A=9000),
        judged(not_checked("memory ran out"), B=9000),
        judged(Verdict(Status.REFUSED, reason="ValueError: long"), C=9000),
        events.LargeStepTaken(OP, 0, {"D": 9000}),
        judged(Verdict(Status.PASSED), F=9000),
    ):
        summary(event)
    printed = "\n".join(line.plain for line in closing_lines(restored(recorded(summary))))
    assert "largest sizes: A = 9,000 (values compared up to 5), B = 5, C = 5, D = 5, E = 5, F = 5, g = 70" in printed
    reasons = {"B": "memory", "C": "the op refused", "D": "its strategies", "E": "the run ended", "F": "the cases"}
    assert all(f"{name} never reached 9,000: {reason}" in printed for name, reason in reasons.items())
    assert printed.count("never reached") == 5 and "1 large and not compared" in printed
    (op,) = json.loads(json_report(summary))["ops"]
    assert op["sizes"]["A"] == {"end": 9000, "checked": 9000, "compared": 5, "unreached": None}
    assert (op["sizes"]["B"]["unreached"], op["uncompared_cases"]) == ("memory ran out", 1)
