"""The share of the built-in kernels' mutants that die on the CPU: under kernelfuzz, and under the plain loop.

Usage: python benchmarks/mutants.py [--seconds 20] [--seed 1] [--workers N] [OP ...]
Each mutant gets one core and those seconds on both sides, not counting imports. On both, a failure kills only if the op
passes that case as it is. A plain loop that crashes has killed its mutant too.
"""

import argparse
import json
import linecache
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import plain_loop

from kernelfuzz.util.cgroups import usable_cores

#: The mutants that no input can tell from the kernel, by their op and a part of their new text.
EQUIVALENT = {
    ("deinterleave", "odd_ptr + strided_offsets(index, shape, even_strides)"): "both halves are allocated alike",
    ("dense_to_jagged", "out_strides[0] + col * 1,"): "the result is allocated with a last stride of 1",
    ("jagged_to_dense", "node * offsets_strides[level], mask=present, other=1"): "a lane that is off stays off",
    ("jagged_to_dense", "(node + 1) * offsets_strides[level], mask=present, other=1"): "a lane that is off stays off",
    ("jagged_to_dense", "((node < end) & ((present) | True))"): "a lane that is off has end = 0, and no node is below",
}


def equivalence(op: str, mutant: dict[str, Any]) -> str | None:
    return next((why for (name, text), why in EQUIVALENT.items() if name == op and text in mutant["after"]), None)


def hunt(name: str, mutant: dict[str, Any], options: argparse.Namespace) -> None:
    """Runs the plain loop on one mutant, and ends the process once the mutant is killed."""
    from triton.runtime.interpreter import InterpretedFunction

    op, getlines = plain_loop.load(name), linecache.getlines
    file, _, line = mutant["site"].rpartition(":")
    first, new = int(line) - 1, mutant["after"].splitlines(keepends=True)

    def mutated(path: str, *rest: Any) -> list[str]:
        lines = getlines(path, *rest)
        return (
            [*lines[:first], *new, *lines[first + len(new) :]]
            if Path(path).resolve() == Path(file).resolve()
            else lines
        )

    rewritten: dict[bool, dict[Any, Any]] = {True: {}, False: {}}

    def passes(case: Any, *, is_mutated: bool) -> bool:
        linecache.getlines, InterpretedFunction.rewritten_fn = (
            mutated if is_mutated else getlines,
            rewritten[is_mutated],
        )
        return plain_loop.passes(op, case, "cpu")

    def test(case: Any) -> None:
        if not passes(case, is_mutated=True) and passes(case, is_mutated=False):
            os._exit(1)

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    plain_loop.loop(op, "cpu", options.seed, test)


def plain_kills(mutants: list[tuple[str, dict[str, Any]]], options: argparse.Namespace) -> list[bool]:
    plain_loop.prepare("cpu")
    for name in {name for name, _ in mutants}:
        plain_loop.load(name)
    kills, waiting, running = [False] * len(mutants), list(enumerate(mutants))[::-1], {}
    while waiting or running:
        while waiting and len(running) < options.workers:
            number, (name, mutant) = waiting.pop()
            process = multiprocessing.get_context("fork").Process(target=hunt, args=(name, mutant, options))
            process.start()
            running[number] = process, time.monotonic() + options.seconds
        time.sleep(0.05)
        for number, (process, deadline) in list(running.items()):
            if not process.is_alive() or time.monotonic() > deadline:
                kills[number] = not process.is_alive()
                process.kill()
                process.join()
                del running[number]
    return kills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=["all"])
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int, default=usable_cores())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            sys.executable,
            "-m",
            "kernelfuzz",
            "mutate",
            "--device",
            "cpu",
            "--report",
            f"{scratch}/report.json",
        ]
        command += [f"--op={op}" for op in options.ops]
        command += [f"--{name}={getattr(options, name)}" for name in ("seconds", "seed", "workers")]
        run = subprocess.run(
            command, env=os.environ | {"XDG_CACHE_HOME": scratch}, capture_output=True, text=True, check=False
        )
        if run.returncode not in (0, 1):
            raise SystemExit(run.stdout + run.stderr)
        report = json.loads(Path(scratch, "report.json").read_text())
    every = [(op["op"], mutant) for op in report["ops"] for mutant in op["mutants"]]
    built = [pair for pair in every if pair[1]["fate"] != "rejected"]
    counted = [pair for pair in built if pair[1]["fate"] == "killed" or not equivalence(*pair)]
    print(f"{len(every)} mutants: {len(every) - len(built)} do not compile, {len(built) - len(counted)} are equivalent")
    for name, mutant in (pair for pair in built if pair[1]["fate"] != "killed"):
        print(
            f"  {name}, {mutant['change']} at {mutant['site']}: {equivalence(name, mutant) or mutant['fate'].upper()}"
        )
    times = sorted(mutant["seconds"] for _, mutant in counted if mutant["fate"] == "killed")
    print(f"seconds to a kill: median {times[len(times) // 2]:.1f}, most {times[-1]:.1f}", flush=True)
    totals, ours, theirs = Counter[str](), Counter[str](), Counter[str]()
    for (_, mutant), is_killed in zip(counted, plain_kills(counted, options), strict=True):
        for key in (mutant["change"], "all"):
            totals[key] += 1
            ours[key] += mutant["fate"] == "killed"
            theirs[key] += is_killed
    print("| change | mutants | kernelfuzz | plain loop |\n|---|---|---|---|")
    for key in sorted(totals, key=totals.__getitem__):
        print(f"| {key} | {totals[key]} | {ours[key]} | {theirs[key]} |")


if __name__ == "__main__":
    main()
