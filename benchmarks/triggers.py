"""Whether one planted bug gives one finding, and how well that finding's trigger predicts new cases.

Usage: python benchmarks/triggers.py [--seed 1] [--cases 200] [--new 400] [--keep FOLDER] [FAULT or FILE ...]

Each fault of `trigger_ops/` is fuzzed on the CPU from an empty corpus, and the search goes on after its first finding.
Then new cases are drawn from the op's strategies with another seed, and run. A failure is predicted if it meets a
trigger of the first finding, and a pass if it meets none. A finding without a trigger predicts nothing. The same is
counted for the trigger that is known from the fault's code, which does not know when values hide the bug.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

from kernelfuzz.executor.batches import judge_together
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.main import open_backend
from kernelfuzz.model.result.verdict import Status
from kernelfuzz.model.trigger.features import features
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.store import corpus
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.worker.generate.fresh import fresh_cases

FOLDER = Path(__file__).parent / "trigger_ops"
#: Binaries have no part in these faults, and would be built on the core that searches.
NO_BINARIES = ("--skip", "compile-error", "--skip", "launch-limit")
NEW_SEED, TARGET = 987_654_321, 0.95


@dataclass
class Score:
    findings: int
    seconds: float
    trigger: str
    #: For each new case that failed, and for each that passed: whether it was predicted.
    failures: list[bool]
    passes: list[bool]
    known_failures: list[bool]
    known_passes: list[bool]


@cache
def harness():
    return Harness(open_backend("cpu:sm_90"), lambda signal: None)


def search(file, name, folder, options):
    """The report's findings, the earliest first."""
    place = folder / f"{name}-{options.seed}"
    command = [sys.executable, "-m", "kernelfuzz", "--op", f"{file}:{name}", "--seed", str(options.seed), *NO_BINARIES]
    command += ["--cases", str(options.cases), "--device", "cpu", "--workers", "1"]
    command += ["--corpus", str(place), "--report", f"{place}.json"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    Path(f"{place}.txt").write_text(run.stdout + run.stderr)
    if run.returncode != 1:
        print(run.stdout, run.stderr, file=sys.stderr)
        return []
    findings = json.loads(Path(f"{place}.json").read_text())["ops"][0]["findings"]
    return sorted(findings, key=lambda finding: finding["first_seen_s"])


def new_cases(op, known, count):
    """For each: the case as it ran, whether it failed, and whether it meets the known trigger.

    A case that is neither a failure nor a pass is left out, as is one whose special values left it unjudged.
    """
    for seed, drawn in enumerate(islice(fresh_cases(op, frozenset(), NEW_SEED), count)):
        (verdict,) = judge_together(harness(), op, [(plain_case(drawn), CaseOptions(seed=seed))])
        case = verdict.pin(plain_case(drawn))
        if verdict.failure or (verdict.status is Status.PASSED and (verdict.compared or not case.has_specials)):
            dtype = next(iter(case.tensors().values())).dtype
            facts = SimpleNamespace(**vars(case), **drawn.record.sizes, **case.arguments, dtype=dtype)
            yield case, verdict.failure is not None, bool(known(facts))


def score(findings, cases):
    triggers = corpus.read(Path(findings[0]["path"])).triggers if findings else ()
    failures, passes, known_failures, known_passes = [], [], [], []
    for case, failed, is_known in cases:
        meets = any(trigger.matches(features(case)) for trigger in triggers)
        (failures if failed else passes).append(bool(triggers) and meets == failed)
        (known_failures if failed else known_passes).append(is_known == failed)
    seconds = findings[0]["settled_s"] - findings[0]["first_seen_s"] if findings else 0
    words = "; or ".join(trigger.condition for trigger in triggers)
    return Score(len(findings), seconds, words, failures, passes, known_failures, known_passes)


def share(predicted):
    return statistics.fmean(predicted) if predicted else 1.0


def summary(scores):
    yield f"one finding: {sum(each.findings == 1 for each in scores)} of {len(scores)} faults"
    for key in ("failures", "passes", "known_failures", "known_passes"):
        each = [getattr(score, key) for score in scores]
        pooled, shares = [right for predicted in each for right in predicted], [*map(share, each)]
        yield (
            f"{key.replace('known_', 'by the known trigger, ')} predicted: {share(pooled):.1%} of {len(pooled):,}; "
            f"mean over faults {statistics.fmean(shares):.1%}; {sum(s >= TARGET for s in shares)} faults reach 95%"
        )
    yield f"median seconds from the first failure to its trigger: {statistics.median(s.seconds for s in scores):.1f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", help="names of faults, or of their files without .py")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=200, help="of each search")
    parser.add_argument("--new", type=int, default=400, help="cases that score each trigger")
    parser.add_argument("--keep", type=Path, help="where to leave the corpora and reports")
    options = parser.parse_args()
    sys.path.insert(0, str(FOLDER))
    harness()  # Its patches come before any kernel is declared.
    print("| Fault | Findings | Seconds | Failures | Passes | Passes, known trigger | Trigger |\n" + "|---" * 7 + "|")
    scores = []
    with tempfile.TemporaryDirectory() as scratch:
        for file in sorted(FOLDER.glob("*.py")):
            scope = vars(importlib.import_module(file.stem))
            for name, known in scope.get("KNOWN", {}).items():
                if options.faults and not {name, file.stem} & {*options.faults}:
                    continue
                findings = search(file, name, options.keep or Path(scratch), options)
                scores.append(got := score(findings, new_cases(scope[name], known, options.new)))
                counts = " | ".join(f"{sum(n)} of {len(n)}" for n in (got.failures, got.passes, got.known_passes))
                print(f"| {name} | {got.findings} | {got.seconds:.1f} | {counts} | `{got.trigger}` |", flush=True)
    print("", *summary(scores), sep="\n")
    overall = [[each.findings == 1 for each in scores]]
    overall += [[right for each in scores for right in getattr(each, key)] for key in ("failures", "passes")]
    return int(min(map(share, overall)) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
