"""What one large case costs: `y = 2x` in a Triton kernel, built, run, guarded and compared with a torch reference.

Usage: python benchmarks/large.py [--device cpu] [--sizes 1e6 1e7 1e8]
Each size runs in a process of its own, on one core. The time is the median of three cases after one that compiles.
Memory is how far the process's peak resident size grew over that of a small case.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import time

from kernelfuzz.process.forkserver import ONE_THREAD

_SMALL, _REPEATS, _TIMEOUT = 1 << 16, 3, 5.0


def measure(device: str, size: int) -> str:
    from kernelfuzz.executor.harness.harness import Harness
    from kernelfuzz.executor.main import open_backend

    harness = Harness(open_backend("cpu:sm_90" if device == "cpu" else "cuda:0"), lambda signal: None)

    from doubling import double

    from kernelfuzz.executor.batches import judge_together
    from kernelfuzz.model.case.case import Case
    from kernelfuzz.model.case.fill import Fill
    from kernelfuzz.model.case.layout import Layout
    from kernelfuzz.model.case.tensor import Tensor
    from kernelfuzz.protocol.executor_messages import CaseOptions

    def judged(size: int, seed: int) -> tuple[float, str]:
        case = Case({"x": Tensor("float32", Layout.contiguous((size,)), Fill(-2.0, 2.0, seed))}, is_large=True)
        start = time.monotonic()
        (verdict,) = judge_together(harness, double, [(case, CaseOptions(seed=seed, seconds=_TIMEOUT))])
        assert verdict is not None
        return time.monotonic() - start, f"{verdict.status}, {verdict.depth}, {verdict.compared:,} compared"

    judged(_SMALL, 0)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    runs = [judged(size, seed) for seed in range(1 + _REPEATS)][1:]
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return f"{size:>13,} {statistics.median(seconds for seconds, _ in runs):8.3f} {grown:9.0f}  {runs[-1][1]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--sizes", type=float, nargs="+", default=[1e6, 1e7, 1e8])
    arguments = parser.parse_args()
    os.environ.update(ONE_THREAD)
    print("     elements  seconds  host MiB  verdict")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for size in arguments.sizes:
            print(pool.apply(measure, (arguments.device, int(size))), flush=True)


if __name__ == "__main__":
    main()
