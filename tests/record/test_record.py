"""`fuzz record`, and runs of the files that it writes."""

import shutil

import pytest

from kernelfuzz.record.ops_file import file_text, is_edited
from support import DEVICE, NO_BINARIES, ROOT, fuzz, run_scripts


def record(folder, *words):
    return fuzz(folder, "record", "--device", DEVICE, *words)


def test_a_scripts_ops_find_its_bugs_and_are_clean_once_those_are_fixed(tmp_path):
    shutil.copy(ROOT / "tests/samples/training_script.py", tmp_path / "train.py")
    run = record(tmp_path, "--out", "ops.py", "train.py", "--fail")
    assert (run.status, run.out) == (1, "trained\n")
    assert "ended with status 3" in run.err
    assert ("too large to interpret in full" in run.err) == (DEVICE == "cpu")
    text = (tmp_path / "ops.py").read_text()
    assert "# - train.configured: config is a Namespace" in text
    assert '"D": [1, 2, 4, 8, 16, 32]' in text
    assert "kf.indices(" in text and "kf.offsets(" in text and "F.softmax(x, dim=-1)" in text

    run = fuzz(tmp_path, "--op", "ops.py", *NO_BINARIES, "--cases", 40)
    faulty = {op["op"]: bool(op["findings"]) for op in run.report["ops"]}
    assert faulty == {"double": True, "softmax": True, "embed": False, "gain": False, "segment_sum": False}
    assert "unlike the nearest recorded call, x has shape [1, 3], not [" in run.out
    path = next(found["path"] for found in run.findings if "softmax" in found["path"])
    (tmp_path / "repro.py").write_text(fuzz(tmp_path, "repro", path, "--op", "ops.py").out)
    assert run_scripts(tmp_path, ["repro.py"])[0][0] == 1

    (tmp_path / "fixed").touch()
    assert fuzz(tmp_path, "--op", "ops.py", *NO_BINARIES, "--cases", 40).status == 0
    assert run_scripts(tmp_path, ["repro.py"])[0][0] == 0
    assert (tmp_path / "runs").read_text() == "x"


SUITE = """
import pytest, torch
import overriding

@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_launch(dtype):
    x = torch.randn(300, device="cuda", dtype=dtype)
    torch.testing.assert_close(overriding.launch(x), -x)
"""


def test_a_test_suite_is_recorded_through_its_workers_and_an_edited_file_is_kept(tmp_path):
    (tmp_path / "tests").mkdir()
    shutil.copy(ROOT / "tests/samples/overriding.py", tmp_path / "tests")
    (tmp_path / "tests/test_it.py").write_text(SUITE)
    assert record(tmp_path, "-m", "pytest", "-q", "-n", "1", "tests").status == 0
    text = (tmp_path / "ops.py").read_text()
    assert 'dtypes=["float32", "float16"]' in text and 'sys.path.insert(0, str(HERE / "tests"))' in text
    assert fuzz(tmp_path, "--op", "ops.py", *NO_BINARIES, "--cases", 40, "--max-findings", 1).status == 1

    (tmp_path / "ops.py").write_text(edited := text + "# mine\n")
    (tmp_path / "idle.py").write_text("print('ran')")
    refused = record(tmp_path, "idle.py")
    assert (refused.status, refused.out, "--force" in refused.err) == (2, "", True)
    forced = record(tmp_path, "--force", "idle.py")
    assert (forced.status, forced.out, "launched no Triton kernel" in forced.err) == (3, "ran\n", True)
    assert (tmp_path / "ops.py").read_text() == edited


SWITCHES = """
import torch
import overriding

def guarded(x, strict=False):
    assert x.is_contiguous() or not strict
    overriding.affine_kernel[(1,)](x, x, out := x.new_empty(8), 8, False)
    return out

def other_meaning(x, strict=False):
    overriding.affine_kernel[(1,)](x, x, out := x.new_empty(8), 8, strict)
    return out

guarded(torch.randn(8, device="cuda"))
other_meaning(torch.randn(8, device="cuda"))
"""


def test_assertions_behind_a_switch_are_turned_on_unless_it_changes_the_launches(tmp_path):
    shutil.copy(ROOT / "tests/samples/overriding.py", tmp_path)
    (tmp_path / "train.py").write_text(SWITCHES)
    assert record(tmp_path, "train.py").status == 0
    assert (tmp_path / "ops.py").read_text().count('"strict": True') == 1
    run = fuzz(tmp_path, "--op", "ops.py", *NO_BINARIES, "--cases", 30)
    assert {op["op"]: bool(op["findings"]) for op in run.report["ops"]} == {"guarded": False, "other_meaning": True}


DISTURBED = """
import cProfile, sys, torch
import overriding

def outer(x, other):
    return overriding.launch(x)

def loses_the_hook(x):
    overriding.launch(x)
    sys.setprofile(None)

def ones(dtype):
    return torch.ones(8, device="cuda", dtype=dtype)

freed = ones(torch.float32)
freed.untyped_storage().resize_(0)
outer(ones(torch.float32), [torch.ones(2, device="meta"), freed])
torch.vmap(lambda row: outer(ones(torch.float32), row) + row)(ones(torch.float32)[None])
loses_the_hook(ones(torch.float32))
overriding.launch(ones(torch.float32))
overriding.launch(ones(torch.float16))
with cProfile.Profile() as profile:
    overriding.launch(ones(torch.float32))
print(any(getattr(entry.code, "co_name", "") == "launch" for entry in profile.getstats()))
overriding.launch(ones(torch.float32))
overriding.launch(ones(torch.float64))
"""


def test_recording_goes_on_after_tensors_without_data_a_lost_hook_and_a_profiler(tmp_path):
    shutil.copy(ROOT / "tests/samples/overriding.py", tmp_path)
    (tmp_path / "train.py").write_text(DISTURBED)
    run = record(tmp_path, "train.py")
    assert (run.status, run.out) == (0, "True\n"), run.err
    assert "in a call that was missed" in run.err
    assert 'dtypes=["float32", "float16", "float64"]' in (tmp_path / "ops.py").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "is not a script"),
        (["--force", "--out", "train.py", "train.py"], "is the script itself"),
        (["--out", "ops.txt", "train.py"], "End its name with .py"),
    ],
)
def test_wrong_usage_is_refused_before_the_program_runs(tmp_path, words, message):
    (tmp_path / "train.py").write_text("print('ran')")
    run = record(tmp_path, *words)
    assert (run.status, run.out, message in run.err) == (2, "", True)


def test_users_text_stays_in_comments_and_another_line_ending_is_no_edit(tmp_path):
    text = file_text("x.py '\nraise SystemExit' coding=bad \0", "", [], {"f": "why\rraise SystemExit"})
    exec(compile(text.encode(), "ops.py", "exec"))
    (path := tmp_path / "ops.py").write_text(text, newline="\r\n")
    assert not is_edited(path)
    path.write_text(text + "x = 1\n")
    assert is_edited(path)
