"""kernelfuzz beside the plain loop of plain_loop.py: distinct cases and variants, from a cold compile cache.

Usage: python benchmarks/speed.py [--device cpu] [--seconds 30] [--repeats 3] [--warm] [--against CHECKOUT] [OP ...]
On the CPU each side gets one core. On a GPU kernelfuzz gets all cores, and the loop runs on all and as one process.
With --warm, kernelfuzz runs once more on the cache and with the seed of its cold run. All share one bytecode cache.
With --against, that checkout of kernelfuzz runs too. Exits 1 if kernelfuzz does not end clean.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kernelfuzz.util.cgroups import usable_cores

_ROOT = Path(__file__).parents[1]
_LOOP = Path(__file__).with_name("plain_loop.py")
_OPS = ("compare_strided", "pad", "dense_to_jagged")


def environment(scratch: Path, cache: str) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    caches = {"XDG_CACHE_HOME": str(scratch / cache), "TRITON_CACHE_DIR": str(scratch / cache / "triton")}
    return {"PYTHONPYCACHEPREFIX": str(scratch / "bytecode")} | kept | caches


def ours(
    op: str, seed: int, scratch: Path, options: argparse.Namespace, *budget: str, checkout: Path = _ROOT
) -> dict[str, Any]:
    report = scratch / "report.json"
    command = [sys.executable, "-m", "kernelfuzz", "--op", op, "--device", options.device, "--seed", str(seed)]
    command += [*(budget or ("--seconds", str(options.seconds))), "--corpus", str(scratch / "corpus")]
    command += ["--report", str(report), *(["--workers", str(options.workers)] if options.workers else [])]
    paths = [str(checkout.resolve() / "fuzz"), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = environment(scratch, f"{op} {seed} {checkout == _ROOT}") | {"PYTHONPATH": ":".join(paths)}
    run = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if run.returncode:
        raise SystemExit(run.stdout + run.stderr)
    counts: dict[str, Any] = json.loads(report.read_text())["ops"][0]
    return counts | {"variants": sum(kernel["variants"] for kernel in counts["coverage"]["kernels"])}


def loop(op: str, seed: int, scratch: Path, options: argparse.Namespace, processes: int) -> dict[str, Any]:
    command = [sys.executable, str(_LOOP), op, "--device", options.device, "--seed", str(seed)]
    command += ["--seconds", str(options.seconds), "--processes", str(processes)]
    variables = environment(scratch, f"{op} {seed} loop {processes}")
    counts: dict[str, Any] = json.loads(subprocess.check_output(command, env=variables, text=True))
    if counts["died"]:
        raise SystemExit(f"{counts['died']} process(es) of the plain loop died on {op}")
    return counts


def row(op: str, seed: int, scratch: Path, options: argparse.Namespace, single: dict[str, Any]) -> str:
    cold = ours(op, seed, scratch, options)
    distinct, variants = cold["distinct_cases"], cold["variants"]
    cells = [op, seed, f"{distinct:,}", f"{distinct / options.seconds:,.0f}", f"{variants:,}"]
    cells += [f"{single['distinct_cases']:,}", f"{distinct / single['distinct_cases']:.1f}"]
    if options.device == "cuda":
        many = loop(op, seed, scratch, options, usable_cores())
        cells += [f"{many['distinct_cases']:,}", f"{distinct / many['distinct_cases']:.1f}"]
        cells += [f"{many['variants']:,}", f"{variants / many['variants']:.2f}"]
    if options.warm:
        warm = ours(op, seed, scratch, options)
        cells += [f"{warm['distinct_cases'] / options.seconds:,.0f}", f"{warm['variants']:,}"]
    if options.against:
        other = ours(op, seed, scratch, options, checkout=options.against)
        cells += [f"{other['distinct_cases']:,}", f"{other['variants']:,}"]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=_OPS)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1, help="of the first repeat")
    parser.add_argument("--workers", type=int, help="of kernelfuzz")
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    if not on_gpu:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    heads = ["op", "seed", "distinct cases", "a second", "variants", "one loop", "ratio"]
    heads += ["all cores' loops", "ratio", "their variants", "ratio"] if on_gpu else []
    heads += ["warm, a second", "variants"] if options.warm else []
    heads += ["the other checkout's cases", "variants"] if options.against else []
    print(f"| {' | '.join(heads)} |\n" + "|---" * len(heads) + "|")
    # A GPU's single loops wait for the compiler, on a core each, so they can run side by side.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(options.ops) if on_gpu else 1) as pool:
        scratch = Path(folder)
        for checkout in filter(None, [_ROOT, options.against]):  # Fills the bytecode cache.
            ours(options.ops[0], 0, scratch, options, "--cases", "2", checkout=checkout)
        for seed in range(options.seed, options.seed + options.repeats):
            singles = [pool.submit(loop, op, seed, scratch, options, 1) for op in options.ops]
            for op, single in zip(options.ops, [future.result() for future in singles], strict=True):
                print(row(op, seed, scratch, options, single), flush=True)


if __name__ == "__main__":
    main()
