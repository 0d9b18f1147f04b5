"""Whole runs: each kind of memory fault is found, shrunk, saved and replayed, and the run says what it checked."""

import json

import pytest

from support import DEVICE, NO_BINARIES, ROOT, fuzz, source_line

ON_GPU = DEVICE != "cpu"


def hunt(folder, sample, name, *options):
    if sample == "foreign" and ON_GPU:
        pytest.importorskip("cupy")
    spec = f"samples.{sample}:{name}_op"
    return fuzz(folder, "--op", spec, "--cases", 400, "--max-findings", 1, *NO_BINARIES, *options), spec


@pytest.mark.parametrize(
    ("sample", "name", "kind", "elements"),
    [
        ("out_of_bounds", "padded_row", "out-of-bounds-read", 2),
        ("out_of_bounds", "wrapped_offset", "offset-overflow", 3),
        ("races", "read_modify_write", "race", 2),
    ],
)
def test_a_fault_with_its_line(tmp_path, sample, name, kind, elements):
    run, spec = hunt(tmp_path, sample, f"{name}_faulty")
    (finding,) = run.findings
    assert (run.status, finding["kind"], finding["flaky"]) == (1, kind, False), run.out
    assert source_line(finding["site"]).endswith(f"# {name}")
    assert finding["input_elements"] == elements, run.out
    assert fuzz(tmp_path, "replay", "--op", spec).findings[0]["kind"] == kind
    file = tmp_path / finding["path"]
    file.write_text(json.dumps(json.loads(file.read_text()) | {"op": {"name": name, "builtin": False}}))
    assert fuzz(tmp_path, "replay", file, "--op", spec.replace("_faulty", "")).status == 0


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ignores_stride", "out-of-bounds-read"),
        ("caps_stride", "wrong-value"),
        ("stores_too_many", "out-of-bounds-write"),
        ("stores_too_few", "unwritten-output"),
        ("narrow_offsets", "offset-overflow"),
        pytest.param("loads_too_many", "out-of-bounds-read", marks=pytest.mark.gpu),
    ],
)
def test_a_kernel_that_is_not_tritons(tmp_path, name, kind):
    options = [] if name in ("narrow_offsets", "caps_stride") else ["--skip", "offset-overflow"]
    run, _ = hunt(tmp_path, "foreign", f"{name}_faulty", *options, *["--seconds", 40] * ON_GPU)
    assert [finding["kind"] for finding in run.findings] == [kind], run.out


def test_the_run_says_which_checks_were_active(tmp_path):
    run, _ = hunt(tmp_path, "foreign", "narrow_offsets", "--op", "samples.out_of_bounds:wrapped_offset_op")
    foreign, triton = ({name for name, cases in op["checks"].items() if cases} for op in run.report["ops"])
    assert run.status == 0, run.out
    assert foreign == {"guard-bands", "far-offsets", "second-call", *["unmapped-page", "repeats"] * ON_GPU}
    assert triton == foreign | {"element-bounds", "plain-build" if ON_GPU else "race-tracking"}
    assert "memory checks of wrapped_offset (number of cases): element-exact bounds (400)" in run.out
    assert "memory checks of narrow_offsets (number of cases): red zones and poison (400)" in run.out


def test_skipping_overflows_draws_no_far_layout(tmp_path):
    run, _ = hunt(tmp_path, "out_of_bounds", "wrapped_offset_faulty", "--skip", "offset-overflow")
    assert (run.status, run.report["ops"][0]["passed"], run.report["ops"][0]["checks"]["far-offsets"]) == (0, 400, 0)


@pytest.mark.gpu
def test_checked_builds_are_kept_across_runs_and_apart_from_the_users_cache(tmp_path):
    def run(cache):
        folders = {"XDG_CACHE_HOME": str(tmp_path / "ours"), "TRITON_CACHE_DIR": str(tmp_path / cache)}
        assert fuzz(tmp_path, "--op", "samples.out_of_bounds:host_descriptor_op", "--cases", 5, **folders).status == 0
        return {file: file.stat().st_mtime_ns for file in (tmp_path / "ours/kernelfuzz/checked").iterdir()}

    assert run("users") == run("users") != {}
    theirs = [file.read_bytes() for file in (tmp_path / "users").rglob("*") if file.is_file()]
    assert theirs and not any(b"kf_check" in content or b'"arch": "sm89"' in content for content in theirs)


@pytest.mark.gpu
def test_a_copy_of_a_kernel_is_not_given_the_others_file(tmp_path):
    for name in ("first", "second"):
        (tmp_path / f"{name}.py").write_text((ROOT / "tests/samples/out_of_bounds.py").read_text())
        run = fuzz(tmp_path, "--op", f"{name}.py:in_helper_faulty_op", "--max-findings", 1, "--corpus", name)
        assert run.findings[0]["site"].startswith(f"{name}.py:")


@pytest.mark.gpu
def test_a_bad_access_is_reported_though_the_context_dies_after_it(tmp_path):
    (tmp_path / "dies.py").write_text(
        "from samples.out_of_bounds import in_helper, same, twins\n"
        "@twins(same, 'N')\n"
        "def dies(x, fault):\n"
        "    out = in_helper.faulty(x)\n"
        "    return out[out.long() * 0 + 10**6]\n"
    )
    run = fuzz(tmp_path, "--op", "dies.py:dies_op", "--cases", 1)
    assert [finding["kind"] for finding in run.findings] == ["out-of-bounds-write"], run.out
