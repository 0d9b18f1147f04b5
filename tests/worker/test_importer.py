"""How often a run imports an op's file."""

import pytest

from support import DEVICE, NO_BINARIES, fuzz

OP = """
import os, pathlib, threading, time, kernelfuzz as kf
with pathlib.Path("imports").open("a") as imports:
    imports.write("once\\n")
{setup}

@kf.op(inputs={{"x": kf.tensors("N")}}, reference=lambda x: 2 * x)
def double(x):
    {check}
    return x + x
"""
#: Each is something that a fork loses or shares, and a line that fails if that has happened.
UNSAFE = {
    "thread": (
        "helper = threading.Thread(target=time.sleep, args=[999], daemon=True); helper.start()",
        "helper.is_alive()",
    ),
    "open file": ("kept, pid = open(__file__), os.getpid()", "pid == os.getpid()"),
    "shared memory": ("import mmap; kept, pid = mmap.mmap(-1, 8), os.getpid()", "pid == os.getpid()"),
}


def run(folder, *args, setup="", check="pass", device=DEVICE):
    (folder / "op.py").write_text(OP.format(setup=setup, check=check))
    done = fuzz(folder, "--op", "op.py", "--workers", 2, "--cases", 60, *NO_BINARIES, *args, device=device)
    return done, len((folder / "imports").read_text().split())


def test_one_import_serves_all_workers_and_executors(tmp_path):
    setup = "import torch; assert torch.cuda.is_available() and torch.cuda.get_device_capability() >= (7, 0)"
    done, imports = run(tmp_path, setup=setup)
    assert (done.status, imports) == (0, 1)


def test_an_executor_that_replaces_a_dead_one_imports_nothing(tmp_path):
    done, imports = run(tmp_path, check="assert len(x) % 8 or os._exit(9)", device="cpu")
    assert ([finding["kind"] for finding in done.findings], imports) == (["crash"], 1)


def test_a_lock_that_an_executor_dies_with_is_free_in_the_next(tmp_path):
    setup = "import multiprocessing; locks = [multiprocessing.Lock() for _ in range(3)]; locks[0].acquire()"
    check = (
        "assert not locks[0].acquire(False) and locks[1].acquire(False); len(x) % 8 or os._exit(9); locks[1].release()"
    )
    done, imports = run(tmp_path, setup=setup, check=check, device="cpu")
    assert ([(finding["kind"], finding["flaky"]) for finding in done.findings], imports) == ([("crash", False)], 1)


def test_a_process_that_the_op_forks_shares_its_locks(tmp_path):
    check = "os.waitpid(os.fork() or (signal.release(), os._exit(0)), 0); assert signal.acquire(False)"
    setup = "import multiprocessing; signal = multiprocessing.Semaphore(0)"
    done, imports = run(tmp_path, setup=setup, check=check, device="cpu")
    assert (done.status, imports) == (0, 1)


@pytest.mark.parametrize("what", UNSAFE)
def test_an_import_that_a_fork_would_spoil_is_repeated_in_the_executor(tmp_path, what):
    setup, holds = UNSAFE[what]
    done, imports = run(tmp_path, setup=setup, check=f"assert {holds}")
    assert (done.status, done.report["ops"][0]["cases"]) == (0, 60)
    assert imports >= 2


@pytest.mark.gpu
def test_a_tensor_that_is_made_on_the_gpu_at_import_can_be_used(tmp_path):
    done, _ = run(tmp_path, setup="import torch; one = torch.ones((), device='cuda')", check="x = x * one")
    assert (done.status, done.report["ops"][0]["cases"]) == (0, 60)


def test_a_failure_that_needs_another_files_import_is_not_confirmed(tmp_path):
    (tmp_path / "other.py").write_text(
        OP.format(setup="os.environ['SPOILT'] = '1'", check="pass").replace("double", "twice")
    )
    done, _ = run(tmp_path, "--op", "other.py", "--max-findings", 1, check="assert 'SPOILT' not in os.environ")
    assert [finding["flaky"] for finding in done.findings] == [True]


def test_the_summary_and_the_report_say_where_the_time_went(tmp_path):
    done, _ = run(tmp_path, setup="time.sleep(0.3)", check="time.sleep(0.01)")
    whole, own = done.report["phases"], done.report["ops"][0]["phases"]
    assert [*whole] == [*own] == ["importing", "compiling", "drawing", "running", "reference", "shrinking"]
    assert (whole["importing"] >= 0.3, own["running"] >= 0.6, own["drawing"] > 0, own["shrinking"]) == (
        True,
        True,
        True,
        0,
    )
    assert "seconds, added up over all workers: " in done.out
