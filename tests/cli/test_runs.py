"""The command, from a first finding to a green replay."""

import shlex
import shutil
import subprocess
import sys

import pytest

from kernelfuzz.model.case.case import Case
from kernelfuzz.store import corpus
from support import DEVICE, NO_BINARIES, PLANTED, ROOT, finding, fuzz, run_scripts, tensor

REPORT_KEYS = {"op", "device", "seconds", "cases", "distinct_cases", "passed", "failed", "refused", "not_checked"}
FINDING_KEYS = {"kind", "title", "trigger", "site", "path", "first_seen_s", "input_elements"}


def test_a_clean_run_says_what_it_checked_and_where(tmp_path):
    run = fuzz(tmp_path, "--op", "compare_strided", "--cases", 41, "--workers", 2)
    (op,) = run.report["ops"]
    assert (run.status, run.report["format"]) == (0, 1)
    assert op.keys() >= REPORT_KEYS
    assert (op["op"], op["device"], op["cases"], op["passed"], op["findings"]) == (
        "compare_strided",
        DEVICE,
        41,
        41,
        [],
    )
    assert 10 < op["distinct_cases"] <= 41
    assert f"fuzzing on {DEVICE}" in run.out
    assert "coverage of compare_strided: 1 kernel(s)" in run.out
    assert sum(op["coverage"]["dtypes"].values()) >= 41 and op["coverage"]["kernels"][0]["variants"] > 5
    assert "\x1b" not in run.out
    assert not (tmp_path / "corpus").exists()


def test_find_show_replay_and_fix(tmp_path):
    source = tmp_path / "my ops.py"
    shutil.copy(PLANTED, source)
    spec = "my ops.py:wrong_from_five"
    run = fuzz(tmp_path, "--op", spec, "--max-findings", 1, "--minutes", 4)
    (found,) = run.findings
    assert (run.status, found["kind"], found["input_elements"]) == (1, "wrong-value", 5)
    assert found.keys() >= FINDING_KEYS
    assert sorted(run.saved().case.inputs["x"].numpy()) == [0, 0, 0, 0, 1]
    for shown in (run.out, fuzz(tmp_path, "show", found["path"]).out):
        assert "got 3.0, expected 2.0" in shown
        assert "float32, shape (5,), strides (1,)" in shown
        assert "needs: N >= 5; any strides, storage offset, values\n" in shown
        assert "passes with: x of shape (4,)" in shown

    replay = shlex.split(run.out.partition("replay: ")[2].splitlines()[0])[1:]
    again = fuzz(tmp_path, *replay)
    assert (again.status, again.report["ops"][0]["failed"]) == (1, 1)
    assert f"still failing: {found['path']}" in again.out

    (tmp_path / "repro.py").write_text(fuzz(tmp_path, "repro", found["path"], "--op", spec, "--device", DEVICE).out)
    assert "AssertionError: result: 1 wrong" in run_scripts(tmp_path, ["repro.py"])[0][1]

    assert fuzz(tmp_path, "known", found["path"], "--reason", "ticket 12").status == 0
    known = fuzz(tmp_path, "--op", spec, "--cases", 60, "--seed", 2)
    assert (known.status, [(each["path"], each["known"]) for each in known.findings]) == (
        0,
        [(found["path"], "ticket 12")],
    )
    assert len(corpus.files_in(tmp_path / "corpus")) == 1

    source.write_text(source.read_text().replace("factor=3", "factor=2 + 0"))
    fixed = fuzz(tmp_path, *replay)
    assert (fixed.status, fixed.report["ops"][0]["passed"]) == (0, 1)
    assert f"fixed: {found['path']}" in fixed.out
    assert "is marked as known, and no longer fails" in fixed.out
    assert run_scripts(tmp_path, ["repro.py"]) == [(0, "passed\n")]
    fuzz(tmp_path, "known", found["path"], "--clear")
    assert corpus.read(tmp_path / found["path"]).known == ""


def test_three_bugs_are_three_findings_and_a_second_run_adds_none(tmp_path):
    options = "--op", "samples.several:three_bugs", "--cases", 400, *NO_BINARIES
    run = fuzz(tmp_path, *options, "--workers", 2, "--report", "report.json", "--report", "report.xml")
    assert sorted((found["kind"], found["trigger"].partition(";")[0]) for found in run.findings) == [
        ("out-of-bounds-read", "needs: N >= 41"),
        ("wrong-value", "needs: x has a negative value and mode == 'abs' and dtype == float16"),
        ("wrong-value", "needs: x is broadcast"),
    ], run.out
    assert 'failures="3"' in (tmp_path / "report.xml").read_text()
    files = {path: path.read_text() for path in corpus.files_in(tmp_path / "corpus")}
    second = fuzz(tmp_path, *options, "--seed", 2, device="cpu")
    assert (len(files), len(second.findings), second.report["ops"][0]["avoided"] > 0) == (3, 3, True)
    assert {path: path.read_text() for path in corpus.files_in(tmp_path / "corpus")} == files


def test_a_run_goes_on_after_a_finding_and_past_a_broken_op(tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_library")
    ops = ["--op", f"{PLANTED}:two_faults", "--op", "broken.py", "--op", f"{PLANTED}:double"]
    run = fuzz(tmp_path, *ops, "--cases", 80, "--workers", 2)
    assert run.status == 2
    assert "broken.py:1: ModuleNotFoundError" in run.err
    assert sorted(found["kind"] for found in run.findings) == ["exception", "wrong-value"]
    assert [op["cases"] for op in run.report["ops"]] == [80, 80]


def test_the_same_seed_draws_the_same_cases(tmp_path):
    def counts(seed):
        run = fuzz(
            tmp_path,
            "--op",
            f"{PLANTED}:wrong_from_five",
            "--skip",
            "wrong-value",
            "--cases",
            150,
            "--seed",
            seed,
            *NO_BINARIES,
        )
        return [run.report["ops"][0][key] for key in ("distinct_cases", "passed", "not_checked")]

    assert counts(1) == counts(1) != counts(2)


def test_a_run_that_checked_nothing_is_not_clean(tmp_path):
    (tmp_path / "ops.py").write_text(
        "import kernelfuzz as kf\n"
        "@kf.op(inputs={'x': kf.tensors('N')}, reference=lambda x: x, refuses=ValueError)\n"
        "def picky(x): raise ValueError('never')\n"
    )
    run = fuzz(tmp_path, "--op", "ops.py", "--cases", 5)
    assert run.status == 3
    assert "5 refused: ValueError: never" in run.out
    assert run.out.endswith("; 5 refused\n")
    assert fuzz(tmp_path, "--op", "compare_strided", "--seconds", 0.01).status == 3


def test_replay_judges_each_file_on_its_own(tmp_path):
    folder = tmp_path / "corpus/any"
    corpus.save(folder / "good.json", finding())
    corpus.save(folder / "outdated.json", finding(Case({"y": tensor([1])})))
    corpus.save(folder / "other.json", finding(name="other"))
    (folder / "cut.json").write_text("{")
    run = fuzz(tmp_path, "replay", "--op", f"{PLANTED}:double")
    assert run.status == 2
    assert "fixed: corpus/any/good.json" in run.out
    assert "skipped 1 file(s)" in run.out
    assert "cut.json: it is not valid JSON" in run.err
    assert "outdated.json: it has the argument 'y', which the op 'double'" in run.err


def test_a_flaky_file_is_replayed_many_times(tmp_path):
    (tmp_path / "ops.py").write_text(
        "import itertools, os, kernelfuzz as kf\n"
        "calls = itertools.count(1)\n"
        "@kf.op(inputs={}, reference=lambda x: x * 2)\n"
        "def double(x): return x * 2 + (next(calls) == int(os.environ['BAD_CALL']))\n"
    )
    corpus.save(tmp_path / "file.json", finding(flaky=True))
    failing, passing = (fuzz(tmp_path, "replay", "file.json", "--op", "ops.py", BAD_CALL=call) for call in "70")
    assert (failing.status, passing.status) == (1, 0)
    assert "it was flaky when it was found" in passing.out


def test_replay_says_what_this_device_cannot_check(tmp_path):
    corpus.save(tmp_path / "file.json", finding(name="needs_a_graph"))
    run = fuzz(tmp_path, "replay", "file.json", "--op", PLANTED, device="cpu")
    assert run.status == 3
    assert "not checked here: file.json" in run.out


def test_a_users_op_is_never_replayed_against_the_builtin_of_its_name(tmp_path):
    corpus.save(tmp_path / "corpus/pad/file.json", finding(name="pad"))
    run = fuzz(tmp_path, "replay")
    assert run.status == 2
    assert "its op 'pad' is not loaded" in run.err


def test_an_empty_corpus_is_not_clean(tmp_path):
    (tmp_path / "corpus").mkdir()
    run = fuzz(tmp_path, "replay")
    assert run.status == 3
    assert "no corpus file to replay" in run.err


def test_cuda_without_a_gpu_is_an_error(tmp_path):
    run = fuzz(tmp_path, "--op", "compare_strided", device="cuda", CUDA_VISIBLE_DEVICES="")
    assert (run.status, run.report["ops"]) == (2, [])
    assert "--device cpu" in run.err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--minutes 1", "no op to fuzz"),
        ("--op compare_stride", "Did you mean 'compare_strided'"),
        ("--op missing.py", "there is no file missing.py"),
        ("--op pad --fault local_index", "It belongs to: compare_strided"),
        ("--op pad --fault nope", "no such fault"),
        ("--op pad --minutes 1 --seconds 1", "Give one"),
        ("--op pad --seconds nan", "not a length of time"),
        ("--op pad --device tpu", "not a device"),
        ("--op pad --skip typo", "wrong-value"),
        ("--op pad --report out.pdf", "Use .json"),
        ("--op pad --corpus /dev/null/corpus", "is a file"),
        ("--fault tensor_pads replay", "Put it after"),
        ("replay --corpus nowhere", "no corpus folder"),
        ("replay --op pad", "no corpus folder"),
        ("replay nowhere.json", "does not exist"),
        ("show nowhere.json", "cannot read nowhere.json"),
        ("repro nowhere.json", "cannot read nowhere.json"),
        ("known nowhere.json", "--reason"),
    ],
)
def test_wrong_usage_names_the_cause(tmp_path, args, message):
    run = fuzz(tmp_path, *args.split())
    assert run.status == 2
    assert message in run.err


def test_list(tmp_path):
    assert "--fault local_index: Paddle" in fuzz(tmp_path, "list").out
    assert "double: Twice x.\n" in fuzz(tmp_path, "list", "--op", PLANTED).out


def test_an_ascii_terminal_gets_escapes(tmp_path):
    corpus.save(tmp_path / "file.json", finding(note="1 ± 2"))
    assert "1 \\xb1 2" in fuzz(tmp_path, "show", "file.json", PYTHONIOENCODING="ascii").out


def test_the_coordinator_imports_no_torch():
    code = "import sys, kernelfuzz.cli.commands; print({'torch', 'triton', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"
