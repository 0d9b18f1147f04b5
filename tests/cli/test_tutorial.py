"""The tutorial's files and fixes, taken from its page."""

import re

from support import ROOT, fuzz

PAGE = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def patch(file, diff):
    lines = diff.splitlines(keepends=True)
    old, new = "".join(line[1:] for line in lines if line[0] == " "), "".join(line[1:] for line in lines)
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_each_bug_is_found_and_each_fix_replays_green(tmp_path):
    kernel, *declarations = blocks("python")
    (tmp_path / "swish.py").write_text(kernel)
    (tmp_path / "pyproject.toml").write_text(*blocks("toml"))
    for declaration, diff, has_upstream in zip(declarations, blocks("diff"), (False, True), strict=True):
        (tmp_path / "swish_ops.py").write_text(declaration)
        found = fuzz(tmp_path, "--max-findings", 1)
        assert found.status == 1
        assert found.findings[0]["input_elements"] <= 8
        assert bool(found.saved().case.upstream) == has_upstream
        assert ("no reference" in found.out) != has_upstream
        patch(tmp_path / "swish.py", diff)
    clean = fuzz(tmp_path, "--cases", 60)
    assert clean.status == 0
    assert [file["verdict"] for file in clean.report["files"]] == ["passed", "passed"]
    assert 0 < clean.report["ops"][0]["worst_passing_ratio"] < 1
    assert clean.report["ops"][0]["gradient_cases"] > 30  # In the others x is frozen, or holds special values.
