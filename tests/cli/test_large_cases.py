"""Faults that need a large input are found with their boundary, saved small, and replayed."""

import json

import pytest

from support import NO_BINARIES, fuzz


def op(name):
    return "--op", f"samples.large:{name}_op"


@pytest.mark.parametrize(
    ("name", "kind", "conditions"),
    [
        ("one_block", "wrong-value", {"N >= 513"}),
        ("third_tile", "wrong-value", {"R >= 201", "C >= 301"}),
        ("capped_rows", "unwritten-output", {"R >= 40001"}),
        ("rows_on_the_second_axis", "launch-limit", {"A * B >= 65536"}),
        ("narrow_program_id", "offset-overflow", {"C * R >= 2147483649"}),
    ],
)
def test_a_fault_is_shrunk_to_its_boundary_and_replays(tmp_path, name, kind, conditions):
    skip = NO_BINARIES[:2] if kind == "launch-limit" else NO_BINARIES
    run = fuzz(tmp_path, *op(f"{name}_faulty"), "--cases", 32, "--max-findings", 1, *skip)
    (found,) = run.findings
    assert (found["kind"], found["shrunk"], found["tentative"]) == (kind, True, False)
    assert {*found["trigger"].removeprefix("needs: ").partition(";")[0].split(" and ")} == conditions
    path = tmp_path / found["path"]
    assert path.stat().st_size < 6000
    fixed = json.loads(path.read_text()) | {"op": {"name": name, "builtin": False}}
    path.with_name("fixed.json").write_text(json.dumps(fixed))
    run = fuzz(tmp_path, "replay", *op(name), *op(f"{name}_faulty"), *skip, device="cpu")
    assert sorted(file["verdict"] for file in run.report["files"]) == ["failed", "passed"]


def test_a_right_op_is_clean_up_to_its_declared_ends(tmp_path):
    run = fuzz(tmp_path, *op("narrow_accumulator"), "--cases", 60)
    (right,) = run.report["ops"]
    assert (run.status, right["sizes"]["R"]) == (0, {"end": 300, "checked": 300, "compared": 300, "unreached": None})


def test_a_replay_that_cannot_compare_does_not_call_a_wrong_value_fixed(tmp_path):
    tensor = {"dtype": "float32", "shape": [2**16, 2**15], "strides": [2**15, 1], "offset": 0, "buffer": "b"}
    buffers = {"b": {"dtype": "float32", "size": 2**31, "fill": {"low": -1, "high": 1}}}
    for kind in ("wrong-value", "offset-overflow"):
        file = {"format": 2, "op": {"name": "narrow_program_id", "builtin": False}, "found": {"device": "cuda"}}
        file |= {
            "failure": {"kind": kind, "title": ""},
            "case": {"inputs": {"x": {"tensor": tensor}}, "buffers": buffers},
        }
        (tmp_path / f"{kind}.json").write_text(json.dumps(file))
    run = fuzz(
        tmp_path,
        "replay",
        "offset-overflow.json",
        "wrong-value.json",
        *op("narrow_program_id"),
        *NO_BINARIES,
        device="cpu",
    )
    assert (run.status, [file["verdict"] for file in run.report["files"]]) == (3, ["passed", "not_checked"])
