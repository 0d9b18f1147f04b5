"""Failures that need earlier calls, or none before them, through whole runs."""

import shutil

import pytest

from support import NO_BINARIES, ROOT, fuzz, run_scripts

LATER, FIRST = "it fails only after earlier calls in the same process", "it fails only on the first call in a process"


@pytest.mark.parametrize(
    ("name", "title", "calls"),
    [
        ("never_zeroed", LATER, 1),
        ("never_zeroed_without_a_reference", LATER, 1),
        ("sized_by_the_first_call", LATER, 1),
        ("cached_under_a_short_key", LATER, 1),
        ("set_up_too_late", FIRST, 0),
    ],
)
def test_it_is_one_finding_with_its_shortest_sequence_and_replays_until_it_is_fixed(tmp_path, name, title, calls):
    shutil.copy(ROOT / "tests/samples/stateful.py", tmp_path)
    op = ("--op", f"stateful.py:{name}_bad", *NO_BINARIES)
    run = fuzz(tmp_path, *op, "--cases", 100, "--max-findings", 1)
    (found,), case = run.findings, run.saved().case
    assert (found["kind"], found["title"], found["flaky"], len(case.before)) == ("state", title, False, calls)
    assert [path.name.partition("-")[0] for path in tmp_path.glob("corpus/*/*")] == ["state"]
    assert case.input_elements <= 2
    assert fuzz(tmp_path, "replay", *op).status == 1
    (tmp_path / "repro.py").write_text(fuzz(tmp_path, "repro", found["path"], *op[:2]).out)
    if name != "sized_by_the_first_call":  # A script has no bounds check.
        assert run_scripts(tmp_path, ["repro.py"])[0][0] == 1
    (tmp_path / "fixed").touch()
    assert (fuzz(tmp_path, "replay", *op).status, run_scripts(tmp_path, ["repro.py"])[0][0]) == (0, 0)


def test_the_right_twins_are_clean_and_a_second_run_finds_nothing_new(tmp_path):
    names = ("never_zeroed_ok", "never_zeroed_without_a_reference_ok", "set_up_too_late_ok", "never_zeroed_bad")
    ops = [word for name in names for word in ("--op", f"{ROOT}/tests/samples/stateful.py:{name}")]
    for standing in ("new", "still_failing"):
        run = fuzz(tmp_path, *ops, *NO_BINARIES, "--cases", 30)
        assert [(found["path"].split("/")[1], found["standing"]) for found in run.findings] == [(names[-1], standing)]
