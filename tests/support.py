"""Ways to draw, to judge a case in this process, and to run the command in another."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from random import Random

import psutil
import pytest

import kernelfuzz as kf
from kernelfuzz.executor.batches import judge_together
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.main import open_backend
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.result.coverage import Coverage
from kernelfuzz.model.result.finding import Environment, Finding, OpId
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.store import corpus
from kernelfuzz.store.format import dumps, loads
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.strategies.hypothesis.provider import Chooser
from kernelfuzz.worker.generate.fresh import COPY_CHANCE, draw_case, fresh_cases
from kernelfuzz.worker.shrink.passes import run_passes
from kernelfuzz.worker.shrink.shrinker import Shrinker
from samples.twins import tensor
from warm_start import run_module

ROOT = Path(__file__).parents[1]
PLANTED = ROOT / "tests/samples/planted.py"
DEVICE = os.environ["KERNELFUZZ_TEST_DEVICE"]
#: For a test that is not about compiling. Without it, a run on the CPU also builds a binary for each variant.
NO_BINARIES = ("--skip", "compile-error", "--skip", "launch-limit")


def drawn_cases(op, count=300, skip=()):
    """The cases that a run with seed 0 would draw first. Fewer if the op has no more."""
    return list(islice(fresh_cases(op, frozenset(skip), 0, opens_simply=True), count))


def as_op(strategy, **declared):
    return kf.op(inputs={"x": strategy}, **declared)(print)


def draws(strategy, count=300, **declared):
    """What a run draws from the strategy as an op's argument, repeats included."""
    op, random = as_op(strategy, **declared), Random(0)
    drawn = (draw_case(op, frozenset(), Chooser(random=random, copy_chance=COPY_CHANCE)) for _ in range(count))
    return [plain_case(case).inputs["x"] for case in drawn if case]


def minimal(strategy, fails, seed=0, **declared):
    """What a run finds and shrinks, if the op fails wherever its argument meets the condition."""
    op = as_op(strategy, **declared)

    def run(case):
        return case, Failure(Kind.WRONG_VALUE, "") if fails(plain_case(case).inputs["x"]) else None

    case, failure = next(pair for pair in map(run, islice(fresh_cases(op, frozenset(), seed), 250)) if pair[1])
    shrinker = Shrinker(case, failure, run, lambda *improvement: None)
    run_passes(op, frozenset(), seed, shrinker)
    return plain_case(shrinker.best).inputs["x"]


def finding(case=None, name="double", kind=Kind.WRONG_VALUE, **fields):
    case = case or Case({"x": tensor([1, 2])})
    return Finding(OpId(name), case, Failure(kind, "title"), Environment("cpu", "test", {}), **fields)


@cache
def harness():
    return Harness(open_backend("cpu:sm_90" if DEVICE == "cpu" else "cuda:0"), lambda signal: None)


def verdict(op, case=None, skip=(), options=None, **inputs):
    harness().has_dirty_state = False  # A run would have replaced the executor.
    harness().covered = Coverage()
    (judged,) = judge_together(
        harness(), op, [(case or Case(inputs), options or CaseOptions(frozenset(map(Kind, skip))))]
    )
    return judged


def outcome(*args, **kwargs):
    """The kind of failure, or else the status."""
    result = verdict(*args, **kwargs)
    return result.failure.kind if result.failure else result.status


def is_wrong(judged):
    """A GPU's executor leaves a small error in doubt, and its worker then asks the CPU."""
    return judged.failure.kind is Kind.WRONG_VALUE if judged.failure else judged.is_in_doubt and DEVICE != "cpu"


def search(op, count=150):
    """Judges drawn cases as a run does. Returns the first that fails, pinned, with its failure, or else two Nones."""
    for seed, case in enumerate(drawn_cases(op, count), 1):
        if (judged := verdict(op, plain_case(case), options=CaseOptions(seed=seed))).failure:
            return judged.pin(plain_case(case)), judged.failure
    return None, None


def saved_and_read(case):
    return loads(dumps(finding(case))).case


def source_line(site):
    file, _, line = site.rpartition(":")
    return (ROOT / file).read_text().splitlines()[int(line) - 1].strip()


@dataclass
class Run:
    status: int
    out: str
    err: str
    folder: Path

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    @property
    def findings(self):
        return [finding for op in self.report["ops"] for finding in op["findings"]]

    def saved(self, index=0):
        return corpus.read(self.folder / self.findings[index]["path"])


def command(*args, device=DEVICE):
    words = [str(arg) for arg in args]
    if words[0] not in ("list", "show", "doctor", "known", "repro", "merge", "record", "--help"):
        defaults = {"--device": device, "--workers": "1", "--report": "report.json"}
        defaults |= {} if words[0] == "replay" else {"--seed": "1"}
        words += [word for pair in defaults.items() if pair[0] not in words for word in pair]
    return [sys.executable, "-m", "kernelfuzz", *words]


def fuzz(folder, *args, device=DEVICE, under=(), **variables):
    """`under` is a command that runs the rest of its words. With that or a PYTHON variable, it is a new interpreter."""
    words, everything = command(*args, device=device), os.environ | variables
    if under or any(name.startswith("PYTHON") for name in variables):
        done = subprocess.run([*under, *words], cwd=folder, env=everything, capture_output=True, text=True, timeout=280)
        run = Run(done.returncode, done.stdout, done.stderr, folder)
    else:
        run = Run(*run_module(words[2:], folder, everything, timeout=280), folder)
    assert "Traceback" not in run.out + run.err, run.err
    return run


@contextmanager
def started(folder, *args, **variables):
    """A run on the CPU backend, whose output can be read as it comes."""
    words, variables = command(*args, device="cpu"), os.environ | variables
    with subprocess.Popen(words, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition):
    """The limit is only so that a failure does not hang the tests."""
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def in_namespaces(flags, script):
    """Words that run a shell script there, and then the rest of the command."""
    words = ["unshare", "--map-root-user", *flags.split(), "sh", "-c", f'{script} && exec "$@"', "sh"]
    if subprocess.run([*words[:-2], "true"], capture_output=True).returncode:
        pytest.skip(f"needs unshare {flags}")
    return words


_SCRIPT_RUNNER = """
import gc, json, os, runpy, sys, tempfile, traceback, numpy, torch
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
outcomes = []
for script in sys.argv[2:]:
    with tempfile.TemporaryFile("w+") as log:
        if not (child := os.fork()):
            os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
            try:
                runpy.run_path(script, run_name="__main__")
            except Exception:
                traceback.print_exc()
                os._exit(1)
            sys.stdout.flush()
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        outcomes.append((status, log.read()))
    # The first script has shown that it selects Triton's interpreter itself. The others share its slow imports.
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" and len(outcomes) < len(sys.argv[2:]):
        os.environ["TRITON_INTERPRET"] = "1"
        torch.use_deterministic_algorithms(False)
        gc.freeze()
print(json.dumps(outcomes))
"""


def run_scripts(folder, scripts, without="kernelfuzz hypothesis"):
    """Each one's exit status and output, where those packages cannot be imported. They share one import of torch."""
    variables = (
        os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | ({"CUDA_VISIBLE_DEVICES": ""} if DEVICE == "cpu" else {})
    )
    words = [sys.executable, "-c", _SCRIPT_RUNNER, without, *scripts]
    return [tuple(each) for each in json.loads(subprocess.check_output(words, cwd=folder, env=variables, timeout=280))]
