from pathlib import Path

import pytest

from kernelfuzz.campaign.plans import plan_fuzz, plan_replay
from kernelfuzz.campaign.pyproject import configured
from kernelfuzz.campaign.settings import Settings
from kernelfuzz.model.errors import UsageError
from support import fuzz


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("a.py", "b.py", "__init__.py"):
        (tmp_path / "ops").mkdir(exist_ok=True)
        (tmp_path / "ops" / name).touch()
    monkeypatch.chdir(tmp_path)

    def configure(text, encoding="utf-8"):
        (tmp_path / "pyproject.toml").write_text(f"[tool.kernelfuzz]\n{text}\n", encoding)
        return configured()

    return configure


def test_every_option_reaches_the_run(project):
    settings = project(
        'ops = ["ops/*.py", "pad", "my.module:op"]\nminutes = 2\ncases = 7\nseed = 0\nmax-findings = 3\n'
        'device = "cpu"\ntarget = "sm_80"\nworkers = 5\ncorpus = "saved"\nfault = "circular_crop"\n'
        'skip = "race"\ntimeout = 9\nreport = ["out.json"]',
        "utf-8-sig",
    )
    plan = plan_fuzz(settings)
    options = plan.options
    assert [source.spec for source in options.sources if not source.builtin] == ["ops/a.py", "ops/b.py", "my.module:op"]
    assert (options.seconds, options.cases, options.seed, options.max_findings) == (120, 7, 0, 3)
    assert (options.device, options.target, options.workers, options.timeout) == ("cpu", "sm_80", 5, 9)
    assert (options.corpus, options.skip, plan.reports) == (Path("saved"), {"race"}, (Path("out.json"),))
    assert options.sources[2].fault == "circular_crop"


def test_paths_follow_the_file_from_a_folder_below_it(project, monkeypatch):
    project('ops = "ops/a.py:one"')
    Path("ops/pyproject.toml").write_text("[project]\nname = 'inner'")
    monkeypatch.chdir("ops")
    options = plan_fuzz(configured()).options
    assert (options.sources[0].spec, options.corpus) == ("../ops/a.py:one", Path("../corpus"))


def test_a_given_option_replaces_its_own_and_its_rivals(project):
    settings = project('minutes = 5\ntarget = "sm_80"\nseed = 1').overridden({"seconds": 3, "device": "cuda"})
    assert (settings.minutes, settings.seconds, settings.target, settings.seed) == (None, 3, None, 1)


def test_configured_ops_keep_replay_from_the_shipped_corpus(project):
    with pytest.raises(UsageError, match="no corpus folder"):
        plan_replay(project('ops = ["ops/a.py"]'), [], ops_select=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("minute = 1", "minute is not an option. Did you mean 'minutes'"),
        ("minutes = 1\nseconds = 1", "both set the budget"),
        ("minutes = nan", "minutes: nan is not a length of time"),
        ("cases = '5'", "cases: '5' is not a whole number"),
        ("workers = true", "not a whole number"),
        ("skip = ['rase']", "Did you mean 'race'"),
        ("ops = [1]", "not a name or a path"),
        ("max-findings = 1\nmax_findings = 2", "given twice"),
        ("ops = [", "not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_and_the_fix(project, text, message):
    with pytest.raises(UsageError, match=f"pyproject.toml.*{message}"):
        project(text)


def test_a_file_that_is_not_about_us_may_be_broken(project):
    Path("pyproject.toml").write_text("[project")
    assert configured() == Settings()


def test_a_bare_name_selects_a_configured_op(project, tmp_path):
    project('ops = ["ops/*.py", "pad"]')
    for file, names in (("a", ["one", "two"]), ("b", ["three"])):
        declared = (f"{name} = kf.op(inputs={{}}, name={name!r})(print)" for name in names)
        (tmp_path / f"ops/{file}.py").write_text("\n".join(["import kernelfuzz as kf", *declared]))
    run = fuzz(tmp_path, "--op", "two", "--op", "three", "--cases", 1)
    assert [op["op"] for op in run.report["ops"]] == ["two", "three"]
    run = fuzz(tmp_path, "--op", "thre", "--cases", 1)
    assert (run.status, run.err.count("error"), "Did you mean 'three'" in run.err) == (2, 1, True), run.err
