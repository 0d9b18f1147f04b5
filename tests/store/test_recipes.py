"""Corpus files that hold recipes."""

import json

import numpy as np
import pytest

from kernelfuzz.model.case.fill import Fill
from kernelfuzz.store.format import dumps, loads
from samples.large import filled, large
from support import ROOT, saved_and_read

TEXT = (ROOT / "tests/store/format-2/large.json").read_text()


def test_the_fixture_has_these_values_and_is_saved_as_it_is():
    case = loads(TEXT).case
    places = np.array([3, 4, 5, 6, 7, 8, 9, 2**31, 2**31 + 1])
    assert case.inputs["x"].data.at(places, "bfloat16").tolist() == [0, -np.inf, -np.inf, 0, 0, 2, 3, 0, 2]
    assert (case.is_large, case.sizes) == (True, {"T": 32768, "V": 65537})
    assert loads(dumps(loads(TEXT))).case.digest() == case.digest()


@pytest.mark.parametrize(
    "tensor",
    [filled((9, 9), "uint64", Fill(1, 2**64 - 1)), filled((9,), "bool", Fill(0, 1)), filled((2**18, 2**18), grad=True)],
)
def test_a_recipe_comes_back_the_same(tensor):
    case = large(x=tensor, more=[tensor])
    assert saved_and_read(case) == case and saved_and_read(case).digest() == case.digest()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_reads_the_same(encoding):
    text = json.dumps(json.loads(TEXT), indent="\t", sort_keys=True).replace("\n", "\r\n").replace(": -2,", ": -2.0,")
    assert loads(text.encode(encoding)).case.digest() == loads(TEXT).case.digest()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"buffer": "x"', '"buffer": "y"', "has no 'y'"),
        ('"buffer": "x"', '"buffer": "x", "values": []', "needs either"),
        ("2147516419", "2147516418", "needs 2147516419 elements"),
        ('"bfloat16",\n', '"float16",\n', "Make them the same"),
        ('"low": -2', '"low": 4', "low is above high"),
        ('"low": -2', '"low": -1e300', "too large for dtype"),
        ('"low": -2', '"low": -2.5', "whole numbers"),
        ('"low": -2,', "", "missing required field `low`"),
        ('"seed": 7', '"seed": -1', "fill.seed"),
        ('"seed": 7', '"sead": 7', "unknown field `sead`"),
        ("0.75", "75", "fill.density"),
        ("[4, 6,", "[6, 4,", "ends before it starts"),
        ('"-inf"', '"low"', "not a value of dtype"),
        ("[32768, 65537]", "[32768000, 65537]", "more than the limit"),
        ('"sizes"', '"retain_graph": true, "sizes"', "backward once"),
        (
            '"buffers": {',
            '"buffers": {"y": {"dtype": "int8", "size": 1, "fill": {"low": 0, "high": 0}},',
            "no tensor uses",
        ),
    ],
)
def test_a_damaged_recipe_is_named_with_its_cause(old, new, cause):
    assert old in TEXT
    with pytest.raises(ValueError, match=cause):
        loads(TEXT.replace(old, new))
