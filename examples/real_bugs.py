"""Installs pinned releases of five libraries outside the tree, and looks for ten known bugs in them.

Each search starts from an empty corpus. Where a later release has the fix, the finding is replayed against that.
Exits 1 unless every bug is found and shrunk, and is gone where it was fixed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

BUGS_FOLDER = Path(__file__).parent / "bugs"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernelfuzz" / "releases"
#: What the libraries import besides torch and Triton.
HELPERS = ("einops", "PyYAML", "SQLAlchemy", "packaging")
#: These releases were written for it. fla 0.5.2 does not even import under Triton 3.9.
TRITON = "3.6.0"


@dataclass(frozen=True)
class Bug:
    release: str
    spec: str
    #: What the bug is filed under. The search is not told: it only marks the run's findings afterwards.
    kinds: tuple[str, ...]
    fixed_in: str | None = None

    @property
    def name(self) -> str:
        return self.spec.partition(":")[2]


WRONG_STRIDES = ("wrong-value", "out-of-bounds-read", "out-of-bounds-write", "unwritten-output")
BUGS = (
    Bug("liger-kernel==0.8.7", "liger_ops.py:cross_entropy", ("wrong-gradient",), "liger-kernel==0.6.2"),
    Bug("liger-kernel==0.5.3", "liger_ops.py:layer_norm", ("wrong-value",), "liger-kernel==0.5.10"),
    Bug("liger-kernel==0.8.1", "liger_ops.py:group_norm", ("exception", "out-of-bounds-write"), "liger-kernel==0.8.7"),
    Bug("flag-gems==5.0.2", "flaggems_ops.py:prod", WRONG_STRIDES),
    Bug("flag-gems==5.0.2", "flaggems_ops.py:cumsum", ("exception",)),
    Bug("conch-triton-kernels==1.3", "conch_ops.py:gemma_rms_norm", WRONG_STRIDES),
    Bug("conch-triton-kernels==1.3", "conch_ops.py:gelu_tanh_and_mul", ("offset-overflow",)),
    Bug("fla-core==0.5.2", "fla_ops.py:softmax", WRONG_STRIDES, "fla-core==0.6.2"),
    Bug("flag-gems==5.0.2", "flaggems_ops.py:pad", ("compile-error", "exception", *WRONG_STRIDES)),
    Bug("fbgemm-gpu-cpu==1.8.0", "fbgemm_ops.py:dense_to_jagged", WRONG_STRIDES),
)


def installed(requirements: tuple[str, ...], releases: Path) -> Path:
    folder = releases / "+".join(requirements)
    if not folder.exists():
        print(f"installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(partial), *requirements]
        if subprocess.run(pip, check=False).returncode:
            sys.exit(f"error: pip could not install {' '.join(requirements)}")
        partial.rename(folder)
    return folder


def fuzz(bug: Bug, release: str, words: list[str], folder: Path, options: argparse.Namespace) -> dict[str, Any]:
    """The JSON report. What the command printed is left beside it."""
    paths = [installed((release,), options.releases), installed(HELPERS, options.releases)]
    paths += [] if version("triton").startswith(TRITON) else [installed((f"triton=={TRITON}",), options.releases)]
    search_path = os.pathsep.join(map(str, filter(None, [*paths, os.environ.get("PYTHONPATH")])))
    report = folder / f"{release}.json"
    words = [*words, "--op", str(BUGS_FOLDER / bug.spec), "--device", options.device, "--report", str(report)]
    words += ["--workers", options.workers] if options.workers else []
    environment = os.environ | {"PYTHONPATH": search_path, "GEMS_VENDOR": "nvidia"}
    with (folder / f"{release}.txt").open("w") as log:
        subprocess.run([sys.executable, "-m", "kernelfuzz", *words], env=environment, stdout=log, check=False)
    if not report.exists():
        sys.exit(2)  # The command has said why.
    return json.loads(report.read_text())


def findings_in(report: dict[str, Any]) -> list[dict[str, Any]]:
    return [finding for op in report["ops"] for finding in op["findings"]]


def kinds_of(finding: dict[str, Any]) -> set[str]:
    return {failure["kind"] for failure in (finding, *finding["symptoms"])}


def hunt(bug: Bug, options: argparse.Namespace) -> bool:
    folder = options.out / bug.name
    folder.mkdir(parents=True)
    words = ["--seconds", options.seconds, "--seed", options.seed, "--corpus", str(folder / "corpus")]
    findings = findings_in(fuzz(bug, bug.release, words, folder, options))
    ours = [finding for finding in findings if kinds_of(finding) & set(bug.kinds) and finding["shrunk"]]
    cells = [bug.release, bug.name, ", ".join(sorted({finding["kind"] for finding in ours})) or "MISSED"]
    for key in ("first_seen_s", "settled_s", "input_elements"):
        cells.append(f"{min(finding[key] for finding in ours):.0f}" if ours else "")
    is_gone = True
    if ours and bug.fixed_in:
        replayed = fuzz(bug, bug.fixed_in, ["replay", *(finding["path"] for finding in ours)], folder, options)
        is_gone = replayed["exit_status"] == 0
    cells.append(f"{'passes' if is_gone else 'FAILS'} in {bug.fixed_in}" if ours and bug.fixed_in else "")
    cells += [str(len(findings) - len(ours)), "<br>".join(finding["trigger"].partition("; any")[0] for finding in ours)]
    print(f"| {' | '.join(cells)} |", flush=True)
    return bool(ours) and is_gone


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="OP", help=f"of {', '.join(bug.name for bug in BUGS)}")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", default="60", help="for each bug")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--workers")
    parser.add_argument("--releases", type=Path, default=CACHE, help="where to install them")
    parser.add_argument("--out", type=Path, help="a new folder for the corpora, reports and printed findings")
    options = parser.parse_args()
    if unknown := set(options.names) - {bug.name for bug in BUGS}:
        parser.error(f"no such op: {min(unknown)}")
    options.out = options.out or Path(tempfile.mkdtemp(prefix="real-bugs-"))
    bugs = [bug for bug in BUGS if bug.name in (options.names or [bug.name])]
    if any((options.out / bug.name).exists() for bug in bugs):
        parser.error(f"{options.out} holds an earlier run. Name another folder.")
    print("| Release | Op | Found as | Seen, s | Settled, s | Elements | Replay | Other findings | Triggers |")
    print("|---" * 9 + "|")
    outcomes = [hunt(bug, options) for bug in bugs]
    print(f"The findings are in {options.out}")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
