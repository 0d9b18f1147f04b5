"""Scripts run where neither kernelfuzz nor Hypothesis can be imported. Each fails until its op is fixed."""

import ast
import contextlib
import shutil
import sys
from dataclasses import replace

import numpy as np

from kernelfuzz.campaign.op_specs import builtin_sources
from kernelfuzz.declaration.loading import describe_ops, load_op
from kernelfuzz.declaration.repro_imports import repro_imports_of
from kernelfuzz.executor.repro_expected import answers
from kernelfuzz.model.case.case import Autotuning, Case, TorchDtype
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.repro import ExpectedResults, ReproImports
from kernelfuzz.model.result.finding import Source
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.report.repro.script import script
from kernelfuzz.store import corpus
from samples.large import filled, large
from support import DEVICE, ROOT, finding, harness, run_scripts, search, tensor, verdict

PLAIN = Case({"x": tensor([0.1, 2, 3])})
STEPPED = Case({"x": tensor([0.1, 2, 3], strides=(2,), offset=5)})
TRAINED = replace(PLAIN.inputs["x"], grad=True)
ODD = {"a b": {"it's": (None, slice(1, 2), TorchDtype("int8"), np.float32(2), float("inf"))}}
CASES = {
    "ignores_stride": (STEPPED, "out-of-bounds-read"),
    "ignores_offset": (Case({"x": tensor([1, 2, 3], "bfloat16", (2**30,), 3)}), "wrong-value"),
    "leaves_the_last": (Case({"x": tensor([-1, -1])}), "unwritten-output"),
    "rounds_twice": (Case({"x": tensor(np.linspace(0.1, 0.2, 200))}), "wrong-value"),
    "scribbles": (STEPPED, "input-modified"),
    "raises": (PLAIN, "exception"),
    "wrong_shape": (PLAIN, "wrong-shape"),
    "bad_config": (replace(PLAIN, configs={"add_kernel": {"AMOUNT": 2}}), "wrong-value"),
    "wrong_dtype": (Case({"x": tensor([np.nan, -np.inf])}), "wrong-dtype"),
    "has_no_reference": (STEPPED, "wrong-value"),
    "has_a_check": (Case({"x": TRAINED}), "wrong-value"),
    "in_place": (STEPPED, "wrong-value"),
    "wrong_gradient": (Case({"x": replace(STEPPED.inputs["x"], grad=True)}), "wrong-gradient"),
    "second_backward": (
        Case({"x": TRAINED}, upstream={"result": tensor([3, 3, 3])}, retains_graph=True),
        "wrong-gradient",
    ),
    "untracked_write": (Case({"x": TRAINED}), "wrong-gradient"),
    "detached": (Case({"x": TRAINED}), "wrong-gradient"),
    "coarse_dtype": (PLAIN, "wrong-dtype"),
    "stale_slot": (Case({"x": tensor([np.nan, 2])}, has_specials=True), "wrong-value"),
    "no_restore": (replace(PLAIN, autotuning=Autotuning({"add_kernel": ({"AMOUNT": 1},)})), "autotuning"),
    "short_key": (replace(PLAIN, autotuning=Autotuning(earlier=Case({"x": tensor([1, 2])}))), "autotuning"),
    "late_row": (
        large(x=filled((300, 900), "float16", Fill(-2.0, 3.0, 5, True, 0.5, ((7, 9, 4.0),)), (1, 301), 2)),
        "wrong-value",
    ),
    "late_integer": (large(x=filled((300, 900), "int16", Fill(-9, 900, 5))), "wrong-value"),
    "accepts": (PLAIN, "accepted-invalid"),
    "odd_arguments": (Case({"torch": [tensor(4, "int64")]}, ODD), "wrong-value"),
}


def script_for(source, case):
    (ref,) = describe_ops(source)
    judged = verdict(op := load_op(ref), case)
    found = replace(finding(judged.pin(case), ref.id.name), failure=judged.failure)
    expected = answers(harness(), op, found.case, CaseOptions(), may_call=True)
    return judged.failure.kind, script(
        found, repro_imports_of(ref), expected, "fuzz replay it", has_reference=ref.has_reference
    )


def test_each_script_fails_until_its_op_is_fixed(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/samples/switched.py", tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with contextlib.chdir(tmp_path):
        for name, (case, kind) in CASES.items():
            found, text = script_for(Source(f"switched.py:{name}"), case)
            assert found == kind, name
            (tmp_path / f"repro_{name}.py").write_text(text)
    scripts = [f"repro_{name}.py" for name in CASES]
    for name, (status, output) in zip(CASES, run_scripts(tmp_path, scripts), strict=True):
        assert status == 1 and output.splitlines()[-1].startswith("AssertionError"), (name, output)
    (tmp_path / "fixed").touch()
    for name, (status, output) in zip(CASES, run_scripts(tmp_path, scripts), strict=True):
        assert status == 0 and "passed" in output, (name, output)


def test_so_do_those_of_ops_with_state_or_shared_memory(tmp_path, monkeypatch):
    names = [
        "reused_result",
        "saved_in_a_global",
        "output_is_input",
        "returns_its_input",
        "ring_buffer",
        "recurrent_state",
    ]
    names += ["module_gradient", "module_buffer", "module_autocast", *["planned_outside_the_graph"] * (DEVICE != "cpu")]
    shutil.copy(ROOT / "tests/samples/stateful.py", tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with contextlib.chdir(tmp_path):
        for name in (*names, "fused_views"):
            source = Source(f"stateful.py:{name}_bad")
            (tmp_path / f"repro_{name}.py").write_text(script_for(source, search(load_op(*describe_ops(source)))[0])[1])
    for name, (status, output) in zip(
        names, run_scripts(tmp_path, [f"repro_{name}.py" for name in names]), strict=True
    ):
        assert status == 1 and ("AssertionError" in output or name == "module_autocast"), (name, output)
    (tmp_path / "fixed").touch()
    for status, output in run_scripts(tmp_path, [f"repro_{name}.py" for name in (*names, "fused_views")]):
        assert status == 0 and "passed" in output, output


def test_a_script_builds_a_pool_with_pages_past_2_to_the_31(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/samples/serving.py", tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with contextlib.chdir(tmp_path):
        source = Source("serving.py:far_pages_bad")
        kind, text = script_for(source, search(load_op(*describe_ops(source)))[0])
    (tmp_path / "right.py").write_text(text.replace("far_pages_bad", "far_pages_ok"))
    ((status, output),) = run_scripts(tmp_path, ["right.py"])
    assert (kind, status) == ("offset-overflow", 0), output


def test_the_scripts_of_built_in_faults_pass_on_the_right_kernels(tmp_path):
    seeds = map(corpus.read, sorted((ROOT / "corpus").glob("*/wrong-value-*.json")))
    scripts = {}
    for fault, seed in {seed.fault: seed for seed in seeds}.items():
        name = seed.op.name
        scripts[f"{fault}.py"] = text = script_for(builtin_sources(fault)[name], seed.case)[1]
        scripts[f"{fault}_fixed.py"] = text.replace(".faulty.", ".").replace(f"{name}_{fault}", name)
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
    outcomes = run_scripts(tmp_path, scripts, without="hypothesis")
    assert len(outcomes) >= 10
    for name, (status, output) in zip(scripts, outcomes, strict=True):
        assert (status, "AssertionError: result" in output) == ((0, False) if "fixed" in name else (1, True)), output


def test_a_wrapper_around_a_library_is_copied_so_that_the_script_needs_only_the_library(tmp_path, monkeypatch):
    (tmp_path / "their_library.py").write_text("def twice(x, factor):\n    return x * factor\n")
    (tmp_path / "wrappers.py").write_text(
        "import kernelfuzz as kf\nfrom their_library import twice\n"
        "declare = kf.op(inputs={'x': kf.tensors('N')}, reference=lambda x: 2 * x)\n"
        "@declare\ndef thin(x):\n    return twice(x, 3)\n"
        "@declare\ndef thick(x):\n    return twice(x, 3) + 1\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path])
    with contextlib.chdir(tmp_path):
        thin, thick = (script_for(Source(f"wrappers.py:{name}"), PLAIN)[1] for name in ("thin", "thick"))
    assert "from their_library import twice" in thin and "wrappers" not in thin and "mock" not in thin
    assert "from wrappers import thick" in thick


def test_a_fault_inside_a_kernel_comes_with_the_replay_command():
    def text(kind):
        return script(
            finding(kind=kind), ReproImports((), "f"), ExpectedResults(), "fuzz replay it", has_reference=True
        )

    assert "Only kernelfuzz's checks" in text(Kind.OUT_OF_BOUNDS_WRITE) and "#   fuzz replay it" in text(Kind.RACE)
    assert "fuzz replay" not in text(Kind.EXCEPTION)


def test_nothing_in_a_file_becomes_code():
    evil = 'coding: utf-7 \'"""\nboom()\r boom()\x00\u2028'
    gradient = replace(tensor([1]), grad=True)
    case = Case({evil: [evil, {evil: gradient}]}, {"x": gradient}, {evil: {evil: evil}}, {"result[boom()]": gradient})
    for kind in Kind:
        found = replace(finding(case, evil, flaky=True), failure=Failure(kind, evil, (evil,), evil))
        text = script(
            found, ReproImports((), "f"), ExpectedResults(mutates=frozenset([evil])), evil, has_reference=True
        )
        assert "boom" not in {node.id for node in ast.walk(ast.parse(text.encode())) if isinstance(node, ast.Name)}
