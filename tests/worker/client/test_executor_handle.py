"""Real child processes that die or hang."""

import pytest

from support import DEVICE, PLANTED, ROOT, fuzz, source_line, tensor

LOOPS = ROOT / "tests/samples/loops.py"


@pytest.mark.parametrize(
    ("name", "kind", "title", "line"),
    [
        ("segfaults", "crash", "SIGSEGV", "ctypes.string_at(8)"),
        ("aborts", "crash", "SIGABRT", "os.abort()"),
        ("exits", "crash", "exit with status 0", None),
        pytest.param("sleeps", "hang", "does not return", "time.sleep(3600)", marks=pytest.mark.waits),
    ],
)
def test_a_dying_or_silent_op_is_found_and_shrunk(tmp_path, name, kind, title, line):
    run = fuzz(tmp_path, "--op", f"{PLANTED}:{name}", "--max-findings", 1, "--timeout", 1, "--minutes", 4, device="cpu")
    (found,) = run.findings
    assert (run.status, found["kind"], found["shrunk"]) == (1, kind, True)
    assert title in found["title"]
    assert (found["site"] and source_line(found["site"])) == line
    assert run.saved().case.inputs == {"x": tensor([0, 0, 0])}


def test_a_run_survives_a_wild_pointer_that_no_check_stops_shrinks_it_and_goes_on(tmp_path):
    run = fuzz(tmp_path, "--op", f"{PLANTED}:wild_pointer", "--cases", 20)
    (found,), (op,) = run.findings, run.report["ops"]
    assert (found["kind"], found["input_elements"], found["shrunk"]) == ("crash", 3, True)
    assert ("illegal memory access" if DEVICE == "cuda" else "SIGSEGV") in found["title"]
    assert DEVICE == "cuda" or "tl.load" in source_line(found["site"])
    assert op["cases"] == 20
    assert min(op["failed"], op["passed"]) > 1


def test_a_kernel_that_spins_is_a_hang(tmp_path):
    run = fuzz(
        tmp_path, "--op", f"{LOOPS}:spins_on_odd", "--max-findings", 1, "--timeout", 0.5, "--minutes", 4, device="cpu"
    )
    assert [(found["kind"], found["input_elements"]) for found in run.findings] == [("hang", 3)]
    assert source_line(run.findings[0]["site"]) == "while left != 0:"


def test_a_kernel_that_is_only_slow_is_not_a_hang(tmp_path):
    run = fuzz(tmp_path, "--op", f"{LOOPS}:slow_but_right", "--cases", 1, "--timeout", 1, device="cpu")
    assert (run.status, run.findings) == (3, [])
    assert "1 not checked: its grid or its loops are too big to interpret in time" in run.out


def write_op(folder, body, preamble=""):
    (folder / "ops.py").write_text(
        f"import os, signal, time, torch, kernelfuzz as kf\n{preamble}\n"
        f'@kf.op(inputs={{"x": kf.tensors("N")}}, reference=lambda x: x)\ndef op(x):\n    {body}\n'
    )


def test_a_kill_from_outside_is_not_blamed_on_the_kernel(tmp_path):
    write_op(tmp_path, "os.kill(os.getpid(), signal.SIGKILL)")
    run = fuzz(tmp_path, "--op", "ops.py", "--cases", 3, device="cpu")
    assert (run.status, run.report["ops"][0]["not_checked"]) == (3, 3)


def test_an_executor_that_cannot_start_is_not_blamed_on_a_case(tmp_path):
    write_op(tmp_path, "return x", "if os.path.exists('loaded'): os.abort()\nkept = open('loaded', 'w')")
    run = fuzz(tmp_path, "--op", "ops.py", "--cases", 3, device="cpu")
    assert (run.status, run.findings) == (3, [])
    assert "did not start" in run.err


def test_a_failure_that_does_not_come_back_is_kept_as_flaky(tmp_path):
    write_op(tmp_path, "first = not os.path.exists('ran'); open('ran', 'w').close(); return x + first")
    run = fuzz(tmp_path, "--op", "ops.py", "--cases", 3, device="cpu")
    assert (run.status, run.saved().flaky, run.saved().failure.reproduces) == (1, True, (1, 20))
    assert "flaky: it failed in 1 of 20 runs" in run.out


def test_one_stall_is_not_a_hang(tmp_path):
    write_op(tmp_path, "first = not os.path.exists('ran'); open('ran', 'w').close(); time.sleep(99 * first); return x")
    assert fuzz(tmp_path, "--op", "ops.py", "--cases", 3, "--timeout", 1, device="cpu").status == 0
