"""`--max-memory` holds whoever asks for more, and costs no other result."""

import pytest

from support import fuzz

OPS = """
import mmap, time, numpy as np, torch, kernelfuzz as kf

def declare(name, hog=lambda: None, in_reference=lambda: None):
    def op(x):
        len(x) == 2 and hog()
        return x + x
    reference = lambda x: (len(x) == 2 and in_reference(), 2 * x)[1]
    globals()[name] = kf.op(inputs={"x": kf.tensors("N")}, sizes={"N": [1, 2, 3]}, reference=reference, name=name)(op)

def creep():
    # Shared memory counts against no limit of the process, so only the guard can stop this.
    pages = np.frombuffer(mmap.mmap(-1, 2 << 30), np.uint8)
    for start in range(0, len(pages), 1 << 24):
        pages[start : start + (1 << 24) : 4096] = 1
    time.sleep(3)

declare("modest", lambda: torch.ones(1 << 20))
declare("greedy", lambda: torch.ones(1 << 29))
declare("greedy_reference", in_reference=lambda: np.ones(1 << 28))
declare("creeping", creep)
"""


def test_an_op_or_a_reference_that_asks_for_more_is_refused_alone(tmp_path):
    (tmp_path / "hogs.py").write_text(OPS)
    run = fuzz(tmp_path, "--op", "hogs.py", "--cases", 8, "--max-memory", "1GB", "--timeout", 30, device="cpu")
    assert {op["op"]: [each["reason"] for each in op["reasons"]] for op in run.report["ops"]} == {
        "modest": [],
        "greedy": ["memory ran out"],
        "greedy_reference": ["memory ran out"],
        "creeping": ["it needs more memory than the run may use; raise --max-memory"],
    }
    assert all(op["passed"] and not op["findings"] for op in run.report["ops"])
    assert "memory ran out; narrow the sizes, or see --max-memory" in run.out


@pytest.mark.parametrize(
    ("given", "cause"), [("4", "with a unit"), ("-1GB", "with a unit"), ("0.5 GiB", "at least 1GB")]
)
def test_a_wrong_amount_names_the_fix(tmp_path, given, cause):
    run = fuzz(tmp_path, "--op", "pad", f"--max-memory={given}")
    assert (run.status, "--max-memory" in run.err, cause in run.err) == (2, True, True)
