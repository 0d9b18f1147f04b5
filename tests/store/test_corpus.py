import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from kernelfuzz.model.case.case import Case
from kernelfuzz.model.errors import CannotCheck, UsageError
from kernelfuzz.model.result.finding import OpId
from kernelfuzz.store import corpus
from kernelfuzz.store.format import dumps, loads
from support import finding, tensor

CONFIGS = {"kernel": {"BLOCK": 16, "EVEN": True, "maxnreg": None}}
FINDING = finding(Case({"x": [tensor([[1, 2]], "int8", (7, 3), 5)], "mode": "é"}, {"block": 8}, CONFIGS), shrunk=True)


def test_a_finding_comes_back_whole(tmp_path):
    path = corpus.new_path(tmp_path, FINDING)
    corpus.save(path, FINDING)
    assert corpus.read(path) == FINDING
    assert path.match("double/wrong-value-*.json")
    assert list(path.parent.iterdir()) == [path]


def test_a_new_file_never_takes_the_name_of_an_old_one(tmp_path):
    corpus.save(first := corpus.new_path(tmp_path, FINDING), FINDING)
    assert corpus.new_path(tmp_path, FINDING) != first
    assert corpus.new_path(tmp_path / "other", FINDING, committed=[first]).name != first.name


@pytest.mark.parametrize("reason", ["", "ticket"])
def test_a_duplicate_is_removed_unless_it_has_been_marked(tmp_path, reason):
    corpus.save(path := tmp_path / "file.json", FINDING)
    corpus.mark(path, reason)
    corpus.remove(path)
    assert path.exists() == bool(reason)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    corpus.save(path := tmp_path / "file.json", FINDING)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(CannotCheck, match="No space"):
        corpus.save(path, finding())
    assert corpus.read(path) == FINDING
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["../up", "/root", "..", "<lambda>", "-x"])
def test_an_op_of_any_name_stays_inside_the_corpus(name):
    folder = corpus.folder_of(Path("corpus"), OpId(name))
    assert folder.parent == Path("corpus")
    assert folder.name[0] not in ".-"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_an_editor_saves_it_reads_the_same(encoding):
    text = json.dumps(json.loads(dumps(FINDING)), indent="\t", sort_keys=True, ensure_ascii=False)
    assert loads(text.replace("\n", "\r\n").encode(encoding)) == FINDING


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (dumps(FINDING)[:80], "not valid JSON"),
        ("[]", "not a corpus file"),
        ("[" * 100_000, "nested too deeply"),
        (dumps(FINDING).replace('"format": 2', '"format": 3'), "upgrade kernelfuzz"),
        (dumps(FINDING).replace('"case"', '"cse"'), "missing required field `case`"),
        (dumps(FINDING).replace('"tensor"', '"pickle"'), "argument x: .*'pickle'"),
        (dumps(FINDING).replace('"BLOCK": 16', '"BLOCK": [16]'), "configs"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(UsageError, match=f"bad.json: .*{cause}"):
        corpus.read(path)


def test_a_far_view_and_a_rate_are_kept(tmp_path):
    saved = finding(Case({"x": tensor([1, 2, 3], strides=(2**30,))}))
    saved = replace(saved, failure=replace(saved.failure, reproduces=(3, 16)))
    corpus.save(tmp_path / "far.json", saved)
    assert corpus.read(tmp_path / "far.json") == saved
