"""The manual's recipes are clean on right functions, and find a result that is a quarter too large."""

import re
import sys
from dataclasses import replace

import pytest

import kernelfuzz as kf
from kernelfuzz.model.case.case import map_leaves
from samples import my_library
from support import ROOT, search


@pytest.fixture(scope="module")
def recipes():
    names, blocks = {}, re.findall(r"```python\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "my_library", my_library)
        exec("\n".join(blocks), names)
    return {name: value for name, value in names.items() if isinstance(value, kf.Op)}


@pytest.mark.parametrize("name", ["attention", "paged_decode", "experts", "int4_gemm", "norm", "scan"])
def test_a_recipe(recipes, name):
    op = recipes[name]
    faulty = replace(op, function=lambda **given: map_leaves(lambda _, result: 1.25 * result, op(**given)))
    assert search(op, 15) == (None, None)
    assert search(faulty, 15)[1].kind in ("wrong-value", "wrong-gradient")
