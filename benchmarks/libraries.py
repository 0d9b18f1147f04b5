"""Distinct cases of real libraries' ops, with gradients and from a cold cache, beside those of another checkout.

Usage: python benchmarks/libraries.py [--device cpu] [--seconds S] [--against CHECKOUT] [--halves] [--keep DIR] [OP ...]
It needs fla-core, einops and liger-kernel. With --halves the two run at the same time, on half of the cores each.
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

_ROOT = Path(__file__).parents[1]
_FILES = {
    **dict.fromkeys(("flash_attn", "gla", "gated_delta"), "fla_attention.py"),
    **dict.fromkeys(("fused_moe", "mlp_module"), "liger_layers.py"),
    **dict.fromkeys(("swiglu", "causal_conv1d"), "fla_modules.py"),
}
#: By device, the ops and the seconds for each.
_DEFAULTS = {"cuda": ([*_FILES][:5], 120), "cpu": ([*_FILES][5:], 60)}


def fuzz(op: str, checkout: Path, cores: list[int], place: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Returns the op's part of the report."""
    command = ["taskset", "--cpu-list", ",".join(map(str, cores)), sys.executable, "-m", "kernelfuzz"]
    command += ["--op", f"{_ROOT}/benchmarks/library_ops/{_FILES[op]}:{op}", "--device", options.device]
    command += ["--seconds", str(options.seconds), "--seed", str(options.seed)]
    with tempfile.TemporaryDirectory() as scratch:
        command += ["--corpus", f"{scratch}/corpus", "--report", f"{place}.json"]
        paths = [str(checkout.resolve() / "fuzz"), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables = {"XDG_CACHE_HOME": scratch, "TRITON_CACHE_DIR": f"{scratch}/triton", "PYTHONPATH": ":".join(paths)}
        run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    Path(f"{place}.log").write_text(run.stdout + run.stderr)
    if not (reported := json.loads(Path(f"{place}.json").read_text())["ops"]):
        raise SystemExit(run.stdout + run.stderr)
    return dict(reported[0])


def cells(counts: dict[str, Any]) -> list[str]:
    variants = sum(kernel["variants"] for kernel in counts["coverage"]["kernels"])
    return [f"{counts['distinct_cases']:,}", f"{variants:,}", str(len(counts["findings"]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--device", default="cpu", choices=[*_DEFAULTS])
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--halves", action="store_true")
    parser.add_argument("--keep", type=Path, help="where to leave the reports")
    options = parser.parse_args()
    ops, seconds = _DEFAULTS[options.device]
    options.seconds = options.seconds or seconds
    cores = sorted(os.sched_getaffinity(0))
    shares = (cores[: len(cores) // 2], cores[len(cores) // 2 :]) if options.halves else (cores, cores)
    checkouts = [_ROOT, *filter(None, [options.against])]
    heads = ["op", *["distinct cases", "variants", "findings"] * len(checkouts), *["ratio"] * (len(checkouts) - 1)]
    print(f"| {' | '.join(heads)} | seconds by phase |\n" + "|---" * (len(heads) + 1) + "|")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1 + options.halves) as pool:
        for op in options.ops or ops:
            runs = [
                pool.submit(fuzz, op, checkout, shares[side], Path(options.keep or scratch, f"{op}-{side}"), options)
                for side, checkout in enumerate(checkouts)
            ]
            ours, *others = (run.result() for run in runs)
            row = [op, *(cell for counts in (ours, *others) for cell in cells(counts))]
            row += [f"{ours['distinct_cases'] / max(other['distinct_cases'], 1):.1f}" for other in others]
            row += [", ".join(f"{spent:.0f} {phase}" for phase, spent in ours["phases"].items())]
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
