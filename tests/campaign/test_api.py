import subprocess
import sys

import numpy as np
import pytest

import kernelfuzz as kf
from kernelfuzz.campaign.api import FuzzOptions
from kernelfuzz.campaign.settings import Settings, parse
from samples.doubling import declare, right, wrong
from support import DEVICE

QUICK = {"device": DEVICE, "workers": 1}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_run_returns_its_findings_and_prints_nothing(capfd, warm_server):
    result = kf.fuzz([right, wrong], cases=30, seed=1, **QUICK)
    (found,) = result.findings
    assert (result.exit_status, result.cases) == (1, 60)
    assert (found.op, found.kind, found.arguments["x"].numpy().tolist()) == ("wrong", "wrong-value", [-1])
    assert found.excess > 10
    assert f"fuzz replay {found.path} --op " in str(result)
    assert capfd.readouterr() == ("", "")
    assert [again.path for again in kf.replay(ops=wrong, **QUICK).findings] == [found.path]


def test_a_run_that_checked_nothing_raises():
    with pytest.raises(kf.RunError, match="give it more time") as raised:
        kf.fuzz(right, seconds=0.01, **QUICK)
    assert raised.value.exit_status == raised.value.result.exit_status == 3


@pytest.mark.parametrize(
    ("ops", "options", "message"),
    [
        ((), {}, "no op to fuzz"),
        (abs, {}, "is not an op"),
        (declare(abs), {}, "top level of a .py file"),
        (right, {"second": 1}, "Did you mean 'seconds'"),
        ("missing.py", {}, "there is no file"),
    ],
)
def test_a_wrong_request_raises_before_anything_starts(ops, options, message):
    with pytest.raises(kf.RunError, match=message) as raised:
        kf.fuzz(ops, **options)
    assert (raised.value.exit_status, raised.value.result) == (2, None)


def test_a_script_that_would_start_itself_again_is_told_the_fix(tmp_path):
    (tmp_path / "script.py").write_text(f"import kernelfuzz as kf\nkf.fuzz(__file__, **{QUICK})\n")
    run = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=200)
    assert "script.py:2: a worker imports this file" in run.stderr
    assert "__main__" in run.stderr


def test_the_typed_options_are_those_of_the_configuration():
    assert FuzzOptions.__optional_keys__ == vars(Settings()).keys() - {"ops", "root", "search_path", "configured_ops"}


def test_a_time_may_be_a_numpy_float():
    assert parse({"seconds": np.float64(2.5)}, "") == {"seconds": 2.5}
