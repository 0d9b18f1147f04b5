"""`kf.aten_ops`, through whole runs."""

import contextlib
import shutil

import pytest

import kernelfuzz as kf
from support import NO_BINARIES, ROOT, fuzz, run_scripts

HEAD = "import kernelfuzz as kf\nimport overriding\n\n"


def project(folder, call):
    shutil.copy(ROOT / "tests/samples/overriding.py", folder)
    (folder / "ops.py").write_text(f"{HEAD}ops = kf.aten_ops({call}, dtypes='float32')\n")


def test_each_form_of_override_is_found_at_fault_replays_and_is_clean_once_fixed(tmp_path):
    project(tmp_path, "overriding.registered")
    listing = fuzz(tmp_path, "list", "--op", "ops.py").out
    assert "tanh: its gradients check tanh_backward" in listing
    assert "_is_all_true has no op: no sample of torch's reaches it\n5 of 6 overrides have an op" in listing

    run = fuzz(tmp_path, "--op", "ops.py", *NO_BINARIES, "--skip", "offset-overflow", "--cases", 60)
    kinds = {op["op"]: {found["kind"] for found in op["findings"]} for op in run.report["ops"]}
    assert kinds.pop("neg") & {"wrong-value", "out-of-bounds-read"}
    assert kinds == {"neg_": set(), "neg.out": {"wrong-value"}, "tanh": {"wrong-gradient"}, "dot": {"accepted-invalid"}}
    assert "neg needs input" in run.out and "this is rounding" not in run.out
    assert [cause["harm"] for cause in run.report["causes"]][-2:] == ["silent", "rare"]
    assert [row["overload"] for row in run.report["overrides"] if not row["checked"]] == ["_is_all_true"]

    scripts = []
    for found in (found for found in run.findings if found["kind"] != "out-of-bounds-read"):
        scripts.append(f"repro_{len(scripts)}.py")
        (tmp_path / scripts[-1]).write_text(fuzz(tmp_path, "repro", found["path"], "--op", "ops.py").out)
    assert {status for status, *_ in run_scripts(tmp_path, scripts)} == {1}
    assert fuzz(tmp_path, "replay", "--op", "ops.py:neg.out", *NO_BINARIES).status == 1

    (tmp_path / "fixed").touch()
    assert {status for status, *_ in run_scripts(tmp_path, scripts)} == {0}
    assert fuzz(tmp_path, "--op", "ops.py", *NO_BINARIES, "--cases", 60).status == 0


@pytest.mark.parametrize("overrides", ["Dispatching", "Functional()", "patched"])
def test_modes_and_patches_count_too(tmp_path, overrides):
    project(tmp_path, f"overriding.{overrides}, only='neg'")
    run = fuzz(tmp_path, "--op", "ops.py", *NO_BINARIES, "--cases", 40, "--max-findings", 1)
    assert (run.status, [op["op"] for op in run.report["ops"]]) == (1, ["neg"])
    (tmp_path / "fixed").touch()
    assert fuzz(tmp_path, "--op", "ops.py", *NO_BINARIES, "--cases", 40).status == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(3, "needs a context manager"), (contextlib.nullcontext, "overrides none of torch's functions")],
)
def test_what_overrides_nothing_is_refused(overrides, message):
    with pytest.raises(kf.DeclarationError, match=message):
        kf.aten_ops(overrides)


def test_a_name_that_is_not_overridden_is_refused(tmp_path):
    project(tmp_path, "overriding.registered, only=['nge']")
    run = fuzz(tmp_path, "list", "--op", "ops.py")
    assert run.status == 2
    assert "only='nge' is not overridden. Did you mean 'neg'?" in run.err
