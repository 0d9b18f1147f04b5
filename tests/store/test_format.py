"""Corpus files come from other people, and from earlier releases."""

import base64
import json
import os
import re
import subprocess
import sys
import zlib
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelfuzz.model.case.case import Autotuning, Case, SameAs, SecondCall, TorchDtype
from kernelfuzz.model.case.trap import Trap
from kernelfuzz.model.result.finding import Environment, Finding, OpId
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.maps import StorageMap, WrongMap
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.model.trigger.features import Aspect
from kernelfuzz.model.trigger.trigger import Condition, Need, Relation, Trigger
from kernelfuzz.report.finding import finding_lines
from kernelfuzz.store import corpus
from kernelfuzz.store.format import dumps, loads
from support import PLANTED, ROOT, finding, fuzz, tensor

#: These files never change: every later release must open them.
FORMAT_1 = ROOT / "tests/store/format-1"
LEAST, MOST = ((FORMAT_1 / name).read_text(encoding="utf-8") for name in ("least.json", "most.json"))
SECOND = (ROOT / "tests/store/format-2/most.json").read_text(encoding="utf-8")
STATEFUL = [(ROOT / f"tests/store/format-2/{name}.json").read_text(encoding="utf-8") for name in ("shared", "sequence")]


def test_format_1_opens_whole():
    assert loads(LEAST) == replace(finding(), environment=Environment("cpu", "", {}))
    inputs = {
        "x": replace(tensor([[0.5, np.inf], [-np.inf, -0.0]], "bfloat16", (1, 3), 1), grad=True),
        "packed": tensor([1, -2, 3], "int16", (2**30,)),
        "flags": tensor([True, True], "bool", (0,)),
        "plain": [None, True, 7, 0.1, "é"],
        "scalar": np.int32(3),
        "infinite": -np.inf,
        "dtype": TorchDtype("float16"),
        "nested": {"key": (1, slice(0, None, 2))},
    }
    configs = {"kernel": {"BLOCK": 64, "EVEN": True, "maxnreg": None}}
    forms = Condition("x.size(-1)", "no power of two", (), "N"), Condition("x.numel()", ">=", (3,))
    assert loads(MOST) == Finding(
        OpId("pad", builtin=True),
        Case(inputs, {"num_warps": 4}, configs, {"result": tensor(1)}),
        Failure(
            *(Kind.OUT_OF_BOUNDS_READ, "load outside x", ("one", "± two"), "kernels/pad.py:12"),
            reproduces=(3, 20),
            excess=2.5,
            wrong=WrongMap("result", (2, 3), (".xX", "...")),
            storage=StorageMap("x", (2,), (3,), 1, (-1, 5)),
        ),
        Environment("cuda", "NVIDIA H100", {"triton": "3.6.0"}),
        *("tensor_pads", True, True, "a note", "a reason"),
        triggers=(Trigger((Need(Aspect("size", ""), forms, "x of shape (1, 2)"),), ("dtype",), True),),
        symptoms=(Failure(Kind.CRASH, "it ended"),),
    )


def test_format_2_opens_whole_and_is_what_is_written():
    earlier = Case({"x": tensor([1]), "w": tensor([2])}, configs={"kernel": {"BLOCK": 32}})
    case = Case(
        {"x": replace(tensor([-np.inf, 1]), grad=True), "w": tensor([3, 4])},
        configs={"kernel": {"BLOCK": 32}},
        upstream={"result[1]": tensor(1)},
        autotuning=Autotuning({"kernel": ({"BLOCK": 32}, {"BLOCK": 64})}, earlier),
        frozen=("w",),
        retains_graph=True,
        has_specials=True,
        always_compared=("w",),
    )
    needs = (Need(Aspect("backward", "retain_graph"), (Condition("backward runs twice", "is", (True,)),), "one pass"),)
    assert loads(SECOND) == finding(case, kind=Kind.AUTOTUNING, triggers=(Trigger(needs, ()),))
    assert dumps(loads(SECOND)) == SECOND
    with pytest.raises(ValueError, match='"frozen" has \'x\', which is not a tensor without "grad"'):
        loads(SECOND.replace('"frozen": ["w"]', '"frozen": ["x"]'))


def shared_and_sequence():
    q, k = (replace(tensor([1, 2], strides=(2,), offset=offset), storage=1) for offset in (0, 1))
    paged = {
        "pool": replace(tensor([[1, 2]]), pages_before=2**30),
        "table": replace(tensor([0, -1], "int32"), shift=2**30),
    }
    second = SecondCall({"q": tensor([3, 4]).data}, goes_back_first=False)
    shared = Case({"q": q, "k": k, "out": SameAs("q"), **paged}, traps={Trap.FAR_PAGES: True}, second=second)
    return shared, Case({"x": tensor([1])}, before=(Case({"x": tensor([2, 3])}), None))


def test_shared_memory_and_sequences_open_whole_and_are_what_is_written():
    for text, case in zip(STATEFUL, shared_and_sequence(), strict=True):
        assert (loads(text), dumps(loads(text))) == (finding(case, kind=Kind.STATE), text)


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ('"same_as": "q"', '"same_as": "v"', "no tensor of the inputs"),
        ('"offset": 1', '"offset": 2', "do not overlap"),
        ('"pages_before": 1073741824', '"pages_before": 3', "from 2\\^28"),
        ('"shift": 1073741824', '"shift": 2147483648', "Lower it"),
        (
            '"shape": [2], "strides": [2], "offset": 0, "values": [3.0, 4.0]',
            '"shape": [], "strides": [], "offset": 0, "values": [3]',
            "all but its values",
        ),
    ],
)
def test_sharing_that_cannot_be_built_is_refused(old, new, advice):
    with pytest.raises(ValueError, match=advice):
        loads(json.dumps(json.loads(STATEFUL[0])).replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [('"format": 1', '"format": 1, "known": true', "reason as text"), ("[1, 2]", "[[1, 2]]", "flat")],
)
def test_a_slip_of_the_hand_gets_its_fix(old, new, advice):
    with pytest.raises(ValueError, match=advice):
        loads(LEAST.replace(old, new))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


_WORDS = sorted({word for node, key in places(json.loads(MOST)) for word in (key, node[key]) if isinstance(word, str)})
_TEXTS = st.sampled_from([*_WORDS, *get_args(Relation), "\ud800", "\0"]) | st.text(max_size=4)
_NUMBERS = st.sampled_from([0, 1, -1, 2**31, 2**62, 2**63, 10**400]) | st.integers() | st.floats()
_JSON = st.recursive(
    st.none() | st.booleans() | _NUMBERS | _TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXTS, inner, max_size=2),
    max_leaves=4,
)


@st.composite
def damaged(draw):
    document = json.loads(draw(st.sampled_from([MOST, SECOND, *STATEFUL])))
    for _ in range(draw(st.integers(1, 2))):
        node, key = draw(st.sampled_from(list(places(document))))
        if draw(st.integers(0, 5)) == 5:
            del node[key]
        else:
            node[key] = draw({str: _TEXTS, int: _NUMBERS, float: _NUMBERS}.get(type(node[key]), _JSON) | _JSON)
    text = json.dumps(document).encode()
    start = draw(st.integers(0, len(text)))
    return text if draw(st.integers(0, 5)) < 5 else text[:start] + draw(st.binary(max_size=3)) + text[start + 2 :]


#: A refusal names the place in the file, the key or the argument, or what is wrong with the file as a whole.
CAUSE = re.compile(
    r"at `\$|field `\w+`|^argument (?s:.*): .|not valid JSON|not a number in JSON|not a corpus file|has format \d"
    r"|must be a tensor|is given twice|in both inputs and tuning|not a tensor without"
    r'|"same_as"|have one "storage"|"second_call"'
)


def test_a_damaged_file_is_refused_with_a_cause_or_can_be_shown_and_saved():
    causes, loaded = [], []

    @settings(max_examples=int(os.environ.get("KERNELFUZZ_TEST_EXAMPLES", "600")))
    @given(damaged())
    def read(data):
        try:
            loaded.append(found := loads(data))
        except ValueError as error:
            causes.append(str(error))
            assert CAUSE.search(causes[-1]), causes[-1]
        else:
            assert finding_lines(found, "", with_maps=True)
            assert dumps(loads(dumps(found))) == dumps(found)

    read()
    assert min(len(causes), len(loaded)) > 0.1 * (len(causes) + len(loaded))


def with_x(value):
    return json.dumps(json.loads(LEAST) | {"case": {"inputs": {"x": value}}})


def zeros(size, inflated=0):
    stream = zlib.compressobj(1)
    packed = b"".join(stream.compress(bytes(2**20)) for _ in range(inflated)) + stream.flush()
    body = {"dtype": "uint8", "shape": [size], "strides": [1], "offset": 0}
    return {"tensor": body | {"zlib": base64.b64encode(packed).decode()}}


def test_each_bad_file_is_named_with_its_cause_and_the_others_replay(tmp_path):
    bad = {
        "outside": (LEAST.replace('"offset": 0', '"offset": -1'), "outside its storage"),
        "backward": (LEAST.replace('"strides": [1]', '"strides": [-1]'), "outside its storage"),
        "cut": (LEAST[:90], "cut short"),
        "empty": ("", "not valid JSON"),
        "newer": (LEAST.replace('"format": 1', '"format": 3'), "upgrade kernelfuzz"),
        "stranger": (LEAST.replace("double", "os:abort"), "its op 'os:abort' is not loaded"),
        "builtin": (LEAST.replace("false", "true"), "the built-in 'double', which is not among"),
        "renamed": (LEAST.replace('"x"', '"y"'), "it has the argument 'y'"),
        "lacking": (json.dumps(json.loads(LEAST) | {"case": {"inputs": {}}}), "it lacks the argument 'x'"),
        "twice": (LEAST.replace('"format": 1', '"format": 1, "format": 1'), "given twice"),
        "code": (with_x({"pickle": "cos\nsystem\n(S'touch ran'\ntR."}), "not a well-formed"),
    }
    folder = tmp_path / "corpus/double"
    folder.mkdir(parents=True)
    for name, (text, _) in bad.items():
        (folder / f"{name}.json").write_text(text)
    os.mkfifo(folder / "pipe.json")
    edited = json.dumps(json.loads(LEAST), indent="\t", sort_keys=True).replace("\n", "\r\n")
    (folder / "edited.json").write_bytes(edited.encode("utf-8-sig"))
    (tmp_path / "pyproject.toml").write_text(f'[tool.kernelfuzz]\nops = ["{PLANTED}:double"]')
    before = set(tmp_path.rglob("*"))
    run = fuzz(tmp_path, "replay")
    for name, (_, cause) in (bad | {"pipe": ("", "not a regular file")}).items():
        assert any(f"/{name}.json" in line and cause in line for line in run.err.splitlines()), name
    assert (run.status, run.findings) == (2, [])
    assert [(file["path"], file["verdict"]) for file in run.report["files"]] == [
        ("corpus/double/edited.json", "passed")
    ]
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "report.json"}


_UNDER_A_CAP = """
import resource, sys, pathlib, psutil
from kernelfuzz.store import corpus
cap = psutil.Process().memory_info().vms + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        print(corpus.read(pathlib.Path(path)).op)
    except corpus.UsageError as error:
        print(error)
"""


def test_what_is_past_a_limit_is_refused_in_little_memory(tmp_path):
    sparse = {"dtype": "float32", "shape": [2], "strides": [2**28 - 1], "offset": 0, "values": [1, 2]}
    past = {
        "bomb": (with_x(zeros(8, inflated=300)), "does not hold the 8 bytes"),
        "values": (with_x(zeros(2**28 + 1)), "256 MiB of values"),
        "storage": (with_x([{"tensor": sparse}] * 5), "4 GiB of storage"),
        "stride": (with_x({"tensor": sparse | {"strides": [2**40]}}), "limit of 68,719,476,736 elements"),
        "tensors": (with_x([zeros(0)] * 4097), "4,096 tensors"),
        "rank": (with_x({"tensor": sparse | {"shape": [1] * 33}}), "length <= 32"),
        "nested": (LEAST.replace('"title"}', f"{'[' * 70}{']' * 70}}}"), "64 levels"),
        "bottomless": ("[" * 10**6, "64 levels"),
        "text": (f"[{'[],' * 2**22}0]", "limit of 4 MiB"),
        "huge": ("", "limit of 128 MiB"),
    }
    for name, (text, _) in past.items():
        (tmp_path / name).write_text(text)
    os.truncate(tmp_path / "huge", 2**34)
    out = subprocess.check_output([sys.executable, "-c", _UNDER_A_CAP, *past], cwd=tmp_path, text=True)
    for line, (name, (_, cause)) in zip(out.splitlines(), past.items(), strict=True):
        assert line.startswith(f"cannot read {name}: ")
        assert cause in line


@pytest.mark.parametrize("name", ["../../up", "/abs"])
def test_a_merge_writes_only_inside_the_corpus(tmp_path, name):
    corpus.save(tmp_path / "theirs/file.json", finding(name=name))
    assert fuzz(tmp_path, "merge", "theirs", "--corpus", "a/b").status == 0
    assert [path.parts[-4:-2] for path in (tmp_path / "a").rglob("*.json")] == [("a", "b")]
