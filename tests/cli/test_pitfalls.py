"""On either device, a wrong value that comes from a pitfall of the compiler says which, and where."""

from kernelfuzz.model.result.pitfall import Pitfall
from kernelfuzz.model.versions import TRITON
from support import NO_BINARIES, fuzz, source_line

EXPECTED = {
    "cat_faulty": (Pitfall.CAT, "tl.cat"),
    "remainder_faulty": (Pitfall.REMAINDER, "% 0.1"),
    "reduction_faulty": (Pitfall.REDUCTION, "tl.reduce"),
} | ({"histogram_faulty": (Pitfall.HISTOGRAM, "tl.histogram")} if TRITON.release < (3, 8) else {})


def test_each_is_named_and_its_right_twin_is_silent(tmp_path):
    run = fuzz(tmp_path, "--op", "samples.pitfalls", "--cases", 12, *NO_BINARIES)
    found = {op["op"]: op["findings"] for op in run.report["ops"] if op["findings"]}
    assert found.keys() == EXPECTED.keys(), run.out
    for name, (pitfall, line) in EXPECTED.items():
        (finding,) = found[name]
        assert finding["title"] == f"result differs from the reference, because {pitfall}"
        assert line in source_line(finding["site"])


def test_a_descriptor_store_follows_the_rules_of_the_hardware(tmp_path):
    run = fuzz(tmp_path, "--op", "samples.descriptors", "--cases", 12)
    found = {op["op"]: [(each["kind"], each["title"]) for each in op["findings"]] for op in run.report["ops"]}
    assert found.pop("whole_chunks") == []
    assert found.pop("ragged_row") == [
        ("wrong-value", f"result differs from the reference, because {Pitfall.RAGGED_ROW}")
    ]
    for name in ("negative_start", "misaligned_start"):
        assert [(kind, "illegal instruction" in title) for kind, title in found[name]] == [("crash", True)]
