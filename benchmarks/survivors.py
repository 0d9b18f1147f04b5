"""Tells which survivors of `fuzz mutate` change an op's results at all, with no reference and no tolerance.

Usage: python benchmarks/survivors.py FILE:OP MUTATE_REPORT [--cases 24]
Each runs on the CPU beside the original, on the largest of many drawn cases, and the results' bits are compared.
"""

import argparse
import itertools
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from kernelfuzz.declaration.loading import describe_ops, load_op
from kernelfuzz.executor.harness.call import CaseStats, Mode
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.main import open_backend
from kernelfuzz.model.case.dtypes import Array
from kernelfuzz.model.mutant import Mutant
from kernelfuzz.model.result.finding import Source
from kernelfuzz.mutation.sources import plant
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.worker.generate.fresh import fresh_cases

_DRAWN_PER_CASE, _SEED = 8, 77


def results(spec: str, mutant: Mutant | None, count: int) -> list[dict[str, Array]]:
    """A call that faults has no results."""
    harness = Harness(open_backend("cpu:sm_90"), lambda signal: None)
    if mutant:
        plant(mutant)
    op = load_op(describe_ops(Source(spec))[0])
    drawn = map(plain_case, itertools.islice(fresh_cases(op, frozenset(), _SEED), _DRAWN_PER_CASE * count))
    cases = sorted(
        drawn, key=lambda case: max(max(each.shape, default=0) * each.layout.size for each in case.tensors().values())
    )
    found = []
    for seed, case in enumerate(cases[-count:]):
        harness.stats = CaseStats()
        found.append(harness.call(op, case, CaseOptions(seed=seed), Poison(), Mode.CHECKED).arrays)
    return found


def difference(ours: dict[str, Array], theirs: dict[str, Array]) -> float:
    """The largest in any result, relative to that result's largest value."""
    if ours.keys() != theirs.keys():
        return np.inf
    pairs = ((ours[at].astype(float), theirs[at].astype(float)) for at in ours if (ours[at] != theirs[at]).any())
    return float(np.max([0, *(np.abs(a - b).max() / max(np.abs(a).max(), np.abs(b).max()) for a, b in pairs)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("op")
    parser.add_argument("report", type=Path)
    parser.add_argument("--cases", type=int, default=24)
    options = parser.parse_args()
    (report,) = json.loads(options.report.read_text())["ops"]

    def run(mutant: Mutant | None) -> list[dict[str, Array]]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(results, options.op, mutant, options.cases).result()

    original, changing = run(None), 0
    print("| survivor | cases that differ | largest difference |\n|---|---|---|")
    for each in (each for each in report["mutants"] if each["fate"] != "killed" and each["fate"] != "rejected"):
        file, _, line = each["site"].rpartition(":")
        mutant = Mutant(
            str(Path(file).resolve()), file, each["function"], each["change"], int(line), each["before"], each["after"]
        )
        differences = np.array([*map(difference, original, run(mutant))])
        changing += bool(differences.any())
        print(
            f"| {mutant.change} at {mutant.site} | {np.count_nonzero(differences)} | {differences.max():.2g} |",
            flush=True,
        )
    print(f"killed {report['killed']} of the {report['killed'] + changing} that change a result or fault")


if __name__ == "__main__":
    main()
