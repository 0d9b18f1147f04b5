import json
import sys
import tempfile
from types import SimpleNamespace

import psutil
import pytest

from kernelfuzz.coordinator.hosts.ray_host import driver_setup
from kernelfuzz.model.errors import CannotCheck
from kernelfuzz.model.options import Cluster
from support import ROOT, fuzz, in_namespaces, source_line

OPS = """
import os, pathlib, time, kernelfuzz as kf
from library import shifted

@kf.op(inputs={"x": kf.tensors("N")}, reference=lambda x: x, exact=True)
def op(x):
    signals = pathlib.Path(os.environ["SIGNALS"])
    (signals / os.environ["NODE"]).write_text(__file__)
    # A worker outlives its node for a moment, in which it could otherwise finish its cases.
    while os.environ["NODE"] == "goes" or not (signals / "lost").exists():
        time.sleep(0.05)
    return shifted(x)
"""


def test_a_fault_is_found_on_two_nodes_though_one_is_lost(tmp_path):
    pytest.importorskip("ray")
    (project := tmp_path / "project").mkdir()
    (project / "fuzzing").mkdir()
    (project / "fuzzing/ops.py").write_text(OPS)
    (project / "library.py").write_text("def shifted(x):\n    assert len(x) < 3\n    return x.clone()\n")
    (project / "pyproject.toml").write_text('[tool.kernelfuzz]\nops = ["fuzzing/*.py"]')
    apart = in_namespaces("--net --pid --fork --kill-child --mount-proc", f"{sys.executable} -c '{LOOPBACK}'")
    with tempfile.TemporaryDirectory() as short:  # A socket's path has room for 107 bytes.
        under = [*apart, sys.executable, ROOT / "tests/samples/two_nodes.py"]
        run = fuzz(project, "--cases", 40, "--timeout", 200, device="cpu", under=under, RAY_TMPDIR=short)
    (op,), (found,) = run.report["ops"], run.findings
    assert (run.status, run.report["workers"], op["cases"], run.report["errors"]) == (1, 2, 40, [])
    assert (found["site"], run.saved().case.input_elements) == ("library.py:2", 3)
    assert "assert len(x) < 3" in source_line(str(project / found["site"]))
    assert any("was lost" in note for note in run.report["notes"])
    assert all((tmp_path / node).read_text().startswith(short) for node in ("stays", "goes"))


#: `ip link set lo up`, which needs no iproute2.
LOOPBACK = 'import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("--op", ROOT / "tests/samples/planted.py", "--ray", "auto"), "--ray sends only"),
        (("--op", "pad", "--ray", "auto", "--device", "cuda:0,1"), "the cluster assigns the GPUs"),
        (("--op", "pad", "--ray", "local"), "not the address"),
    ],
)
def test_what_a_cluster_cannot_do_is_refused_before_ray_starts(tmp_path, args, cause):
    run = fuzz(tmp_path, *args)
    assert run.status == 2
    assert cause in run.err


RAYLET = ["/ray/core/raylet", "--node_id=1", "--gcs-address=head:6379"]
UNPACKED = "runtime_resources/working_dir_files/_ray_pkg_1"


@pytest.fixture
def setup_of(tmp_path, monkeypatch):
    """The driver's set-up for a run in the project's folder `fuzzing`, among made-up processes. It starts no Ray."""
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delenv("RAY_JOB_CONFIG_JSON_ENV_VAR", raising=False)

    def setup_of(address="auto", project="project", job=None, commands=(RAYLET,)):
        processes = [SimpleNamespace(info={"cmdline": words}) for words in (None, [], *commands)]
        monkeypatch.setattr(psutil, "process_iter", lambda attributes: processes)
        if job is not None:
            monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps({"runtime_env": job, "metadata": {}}))
        (tmp_path / project / "fuzzing").mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / project / "fuzzing")
        return driver_setup(Cluster(address, tmp_path / project))

    return setup_of


@pytest.mark.parametrize(
    ("working_dir", "project", "directory"),
    [
        ("gcs://_ray_pkg_1.zip", UNPACKED, "fuzzing"),
        ("gcs://_ray_pkg_1.zip", f"{UNPACKED}/library", "library/fuzzing"),
        ("local://{}", "library", "library/fuzzing"),
    ],
)
def test_a_submitted_job_has_sent_the_project_already(setup_of, tmp_path, working_dir, project, directory):
    setup = setup_of(project=project, job={"working_dir": working_dir.format(tmp_path)})
    assert (setup.runtime_env, setup.directory) == ({}, directory)


@pytest.mark.parametrize("job", [None, {}, {"working_dir": "gcs://_ray_pkg_1.zip"}, {"working_dir": "local:///other"}])
def test_a_project_that_no_job_has_sent_is_sent(setup_of, tmp_path, job):
    setup = setup_of(job=job)
    assert (setup.runtime_env["working_dir"], setup.directory) == (str(tmp_path / "project"), "fuzzing")


def test_what_a_job_excludes_is_not_sent(setup_of):
    assert {".git", "data"} <= set(setup_of(job={"excludes": ["data"]}).runtime_env["excludes"])


def test_a_run_must_start_on_a_node(setup_of):
    with pytest.raises(CannotCheck, match=r"must start on a node .* `ray start --address=head:6379 --num-cpus=0`"):
        setup_of("head:6379", commands=[["less", "raylet.out"], ["python", "--gcs-address=head:6379"]])
    assert "node" not in setup_of("head:6379").advice
    assert "a node of the cluster at head:6379" in setup_of("other:6379").advice


def test_ray_client_needs_no_node(setup_of, monkeypatch):
    assert "node" not in setup_of("ray://head:10001", commands=[]).advice
    monkeypatch.setenv("RAY_ADDRESS", "ray://head:10001")
    assert "node" not in setup_of("auto", commands=[]).advice
