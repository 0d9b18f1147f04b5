"""Runs share their builds on disk, and an edit is never hidden by one."""

import shutil

import pytest

from support import NO_BINARIES, fuzz

OP = """
import kernelfuzz as kf, settings, torch, triton, triton.language as tl
from settings import SHIFT, SUM

@triton.jit
def shifted(x, SHIFT: tl.constexpr = SHIFT):
    return x + SHIFT

@triton.jit(
)
def kernel(x_ptr, out_ptr):
    tl.store(out_ptr, shifted(tl.load(x_ptr) * settings.FACTOR).to(SUM))

@kf.op(inputs={"x": kf.tensors((1,), min_value=0.3, max_value=0.4)}, reference=lambda x: 2 * x)
def double(x):
    kernel[(1,)](x, out := torch.empty(1, device=x.device))
    return out
"""


def run(folder, factor="2", dtype="float32", shift="0", text=OP):
    (folder / "op.py").write_text(text)
    (folder / "settings.py").write_text(
        "import triton.language as tl\n"
        f"FACTOR, SUM, SHIFT = tl.constexpr({factor}), tl.{dtype}, tl.constexpr({shift})\n"
    )
    caches = {"XDG_CACHE_HOME": str(folder / "cache"), "TRITON_CACHE_DIR": str(folder / "cache/triton")}
    return fuzz(folder, "--op", "op.py", "--cases", 3, "--max-findings", 1, *NO_BINARIES, **caches)


@pytest.mark.parametrize(
    "edit", [{"factor": "3.0"}, {"dtype": "int8"}, {"shift": "1.0"}], ids=["attribute", "dtype", "default"]
)
def test_an_edit_to_a_value_that_a_kernel_reads_is_seen(tmp_path, edit):
    assert run(tmp_path).status == 0
    assert run(tmp_path, **edit).status == 1


def test_a_finding_names_its_line_after_a_decorator_has_grown(tmp_path):
    faulty = OP.replace("tl.store(out_ptr,", "tl.store(out_ptr + 1,")
    for text in (faulty, faulty.replace("@triton.jit(\n", "@triton.jit(\n\n")):
        shutil.rmtree(tmp_path / "corpus", ignore_errors=True)
        line = int(run(tmp_path, text=text).findings[0]["site"].rpartition(":")[2])
        assert "tl.store" in text.splitlines()[line - 1]


@pytest.mark.interpreter
def test_a_second_run_reads_what_the_front_end_made_and_has_the_same_coverage(tmp_path):
    def stored():
        return {file: file.stat().st_mtime_ns for file in (tmp_path / "cache/kernelfuzz/front-end").iterdir()}

    first, before = run(tmp_path).report["ops"][0]["coverage"], stored()
    assert (run(tmp_path).report["ops"][0]["coverage"], stored()) == (first, before)
    assert before
