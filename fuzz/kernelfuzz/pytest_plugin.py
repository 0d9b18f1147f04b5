"""Collects each declared op as a pytest test.

Every pytest run in the environment loads this file, including those of other projects. So its slow imports wait until
there is an op, and it must load under pytest 6, although it runs ops only under pytest 7 or later.
"""

from __future__ import annotations

import fnmatch
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import pytest

if TYPE_CHECKING:
    from kernelfuzz.campaign.results import Result
    from kernelfuzz.campaign.settings import Settings

#: A test's default budget. The number of cases makes it repeatable, and the time limit keeps a slow op's test short.
_SHORT = {"cases": 200, "seconds": 30.0, "max_findings": 1}
_OPTIONS = ("seconds", "seed", "device", "corpus")
#: In place of `Config.stash`, which pytest 6 lacks.
_CONFIGURED: WeakKeyDictionary[pytest.Config, Settings] = WeakKeyDictionary()
_IS_PYTEST_TOO_OLD = not hasattr(pytest, "version_tuple")  # It came with pytest 7.0.


class FuzzWarning(UserWarning):
    """An op's test passed, but checked less than a pass suggests."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernelfuzz")
    short = f"{_SHORT['cases']} cases, in at most {_SHORT['seconds']:g} seconds"
    group.addoption("--fuzz-seconds", type=float, metavar="S", help=f"Fuzz each op for so long. Default: {short}.")
    group.addoption("--fuzz-seed", type=int, metavar="N", help="Default: the configured seed, or 0.")
    group.addoption("--fuzz-device", metavar="DEVICE", help="auto, cpu, cuda or a list such as cuda:0,1.")
    group.addoption("--fuzz-corpus", metavar="DIR", help="The folder of saved findings.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "kernelfuzz: the test of a declared op")


def _configured(config: pytest.Config) -> Settings:
    """The settings of this pytest run. Their paths are absolute, since a test may change the working directory."""
    from kernelfuzz.campaign.pyproject import configured
    from kernelfuzz.campaign.settings import parse
    from kernelfuzz.model.errors import UsageError

    if config not in _CONFIGURED:
        try:
            given = parse({name: config.getoption(f"fuzz_{name}") for name in _OPTIONS}, "--fuzz-")
            found = configured(config.rootpath)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None
        corpus = given.pop("corpus", None) or found.corpus or (found.root or config.rootpath) / "corpus"
        # The budget and the reports in pyproject.toml are meant for the `fuzz` command, so a test overrides them.
        ours: dict[str, Any] = {"cases": None, "max_findings": None} if "seconds" in given else dict(_SHORT)
        ours |= {"seed": found.seed or 0, "corpus": corpus.resolve(), "report": None, "fault": None}
        ours |= {"workers": 1} if hasattr(config, "workerinput") else {}  # pytest-xdist fills the cores itself.
        _CONFIGURED[config] = found.overridden(ours | given)
    return _CONFIGURED[config]


def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: Any) -> list[OpTest] | None:
    declaration = sys.modules.get("kernelfuzz.declaration.op")
    if declaration is None or not isinstance(collector, pytest.Module) or not (ops := declaration.ops_in(obj)):
        return None
    if _IS_PYTEST_TOO_OLD:
        raise collector.CollectError(_upgrade_message())
    return [OpTest.from_parent(collector, name=name if op is obj else op.name, op=op.name, site=op.site) for op in ops]


def pytest_exception_interact(call: pytest.CallInfo[Any], report: pytest.CollectReport | pytest.TestReport) -> None:
    """Gives a mistaken declaration in a file that pytest imports the same message as the `fuzz` command does."""
    if call.when == "collect" and call.excinfo and "kernelfuzz.declaration.op" in sys.modules:
        from kernelfuzz.declaration.errors import declaration_error, is_misuse_of_us

        if is_misuse_of_us(call.excinfo.value):
            report.longrepr = f"error: {declaration_error('declaring an op failed', call.excinfo.value)}"


def _collect_file(file_path: Path, parent: pytest.Collector) -> OpFile | None:
    specs = [] if parent.session.isinitpath(file_path) else _specs_in(file_path, parent.config)
    return OpFile.from_parent(parent, path=file_path, specs=specs) if specs else None


def _refuse_file(path: Any, parent: pytest.Collector) -> RefusedFile | None:
    specs = [] if parent.session.isinitpath(path) else _specs_in(Path(path), parent.config)
    return RefusedFile.from_parent(parent, fspath=path) if specs else None


#: Collects the files of the configured ops, except test files and those named on the command line, which pytest imports
#: itself. pytest stops at start-up if a hook has a parameter that it does not know, and version 7 renamed this one's.
pytest_collect_file = _refuse_file if _IS_PYTEST_TOO_OLD else _collect_file


def _upgrade_message() -> str:
    return (
        f"this file has kernelfuzz ops, which need pytest 7 or later, and this is pytest {pytest.__version__}. "
        "Upgrade pytest, or pass `-p no:kernelfuzz` and run the ops with the `fuzz` command."
    )


def _specs_in(file: Path, config: pytest.Config) -> list[str]:
    """The entries of the configured `ops` that point into the file, unless it is a test file."""
    if file.suffix != ".py" or any(fnmatch.fnmatch(file.name, pattern) for pattern in config.getini("python_files")):
        return []
    return [spec for spec in _configured(config).ops or () if _is_in(spec, file)]


def _is_in(spec: str, file: Path) -> bool:
    location = spec if spec.endswith(".py") else spec.rpartition(":")[0] or spec
    if location.endswith(".py"):
        return Path(location).name == file.name and Path(location).resolve() == file.resolve()
    module = file.parent if file.name == "__init__.py" else file.with_suffix("")
    names = tuple(location.split("."))
    return (location != spec or len(names) > 1) and module.parts[-len(names) :] == names


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """An op runs once, however many files import it."""
    first: dict[str, OpTest] = {}
    repeats = set()
    for item in (item for item in items if isinstance(item, OpTest)):
        other = first.setdefault(item.op, item)
        if other.site != item.site:
            item.namesake = other.site
        elif other is not item:
            repeats.add(item)
    items[:] = [item for item in items if item not in repeats]


class RefusedFile(pytest.File):
    """A file of configured ops under pytest 6. It is a collection error, so that its ops are not silently skipped."""

    def collect(self) -> Iterator[pytest.Item]:
        raise self.CollectError(_upgrade_message())


class OpFile(pytest.File):
    """A file of configured ops. A worker imports it, so that its libraries see the fake CUDA device if need be."""

    def __init__(self, *, specs: list[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._specs = specs

    def collect(self) -> Iterator[pytest.Item]:
        from threading import Event as Flag

        from kernelfuzz.campaign.api import with_callers_path
        from kernelfuzz.campaign.plans import plan_describe
        from kernelfuzz.report.summary import Summary

        summary = Summary()
        plan_describe(with_callers_path(replace(_configured(self.config), ops=tuple(self._specs)))).run(summary, Flag())
        if summary.errors:
            raise self.CollectError("\n".join(error.message for error in summary.errors))
        for op in (op.op for op in summary.ops.values()):
            location = op.source.parts[0]
            module = None if location.endswith(".py") else location
            yield OpTest.from_parent(self, name=op.id.name, op=op.id.name, site=op.site, module=module)


class OpTest(pytest.Item):
    """Replays one op's corpus files, then fuzzes it."""

    def __init__(self, *, op: str, site: str | None, module: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.op, self.site = op, site
        #: Where another op of the same name is declared.
        self.namesake: str | None = None
        self._module, self._settings = module, _configured(self.config)
        self.add_marker("kernelfuzz")

    def runtest(self) -> None:
        if self.namesake:
            shared = f"{self.namesake} and {self.site} both have an op named {self.op!r}, and would share its corpus."
            pytest.fail(f"{shared} Give one another name=.", pytrace=False)
        result, error = self._fuzz()
        if result is None or result.findings:
            pytest.fail(error or str(result), pytrace=False)
        self.add_report_section("call", "kernelfuzz", str(result))
        for warning in result.warnings:
            warnings.warn_explicit(warning, FuzzWarning, str(self.path), 0)

    def _fuzz(self) -> tuple[Result | None, str]:
        from kernelfuzz.campaign.api import run, with_callers_path
        from kernelfuzz.campaign.plans import plan_fuzz
        from kernelfuzz.campaign.pyproject import nearby
        from kernelfuzz.campaign.results import RunError

        spec = f"{self._module or nearby(self.path)}:{self.name}"
        settings = replace(self._settings, ops=(spec,), corpus=nearby(self._settings.corpus or Path("corpus")))
        try:
            return run(lambda: plan_fuzz(with_callers_path(settings))), ""
        except RunError as error:
            return None, "\n\n".join([f"error: {error}", *map(str, error.result.findings if error.result else ())])

    def reportinfo(self) -> tuple[Path, int, str]:
        file, _, line = (self.site or "").rpartition(":")
        return self.path, int(line) - 1 if Path(file).name == self.path.name else 0, f"fuzz {self.name}"
