"""What the memory checks cost, and on a GPU what compute-sanitizer makes of the same faults.

Usage: python benchmarks/checks.py [--device cpu|cuda] [--cases 150] [PART ...]
The parts are `far`; on the CPU `cases`; and on a GPU `compiles`, `launches` and `sanitizer`. Caches start empty.
"""

import argparse
import contextlib
import functools
import json
import operator
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import psutil
import torch
import triton
import triton.language as tl

import kernelfuzz as kf
from kernelfuzz.backends.cuda.bounds_check import launcher
from kernelfuzz.campaign.builtin_ops import BUILTINS
from kernelfuzz.declaration.loading import describe_ops, load_op
from kernelfuzz.executor.batches import judge_together
from kernelfuzz.executor.harness.call import Mode
from kernelfuzz.executor.harness.harness import Harness
from kernelfuzz.executor.main import open_backend
from kernelfuzz.model.case.case import Case
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.result.finding import Source
from kernelfuzz.patches.triton.compile_cache import hash_compiler
from kernelfuzz.protocol.executor_messages import CaseOptions
from kernelfuzz.sanitizer.poison import Poison
from kernelfuzz.sanitizer.redzones import place_inputs
from kernelfuzz.strategies.drawn import plain_case
from kernelfuzz.util.cgroups import usable_cores
from kernelfuzz.worker.generate.fresh import fresh_cases

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
_ROUNDS, _LAUNCHES = 15, 100


@triton.jit
def softmax_kernel(x_ptr, out_ptr, n, row_stride, col_stride, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * row_stride + cols * col_stride, mask=cols < n, other=float("-inf"))
    powers = tl.exp(x - tl.max(x))
    tl.store(out_ptr + row * n + cols, powers / tl.sum(powers), mask=cols < n)


@triton.jit
def gram_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    rows, cols = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, n, 32):
        steps = start + tl.arange(0, 32)[None, :]
        total += tl.dot(tl.load(x_ptr + rows[:, None] * n + steps), tl.load(x_ptr + cols[:, None] * n + steps).T)
    tl.store(out_ptr + rows[:, None] * n + cols[None, :], total)


def softmax(x: torch.Tensor, out: torch.Tensor) -> None:
    softmax_kernel[(len(x),)](x, out, x.shape[1], *x.stride(), triton.next_power_of_2(x.shape[1]))


def gram(x: torch.Tensor, out: torch.Tensor) -> None:
    gram_kernel[(len(x) // 64, len(x) // 64)](x, out, len(x), 64)


#: The last is far larger than any case that is drawn.
WORKLOADS = {
    "softmax, 16 x 63": (softmax, "float32", Layout.contiguous((16, 63))),
    "softmax, 64 x 1024": (softmax, "float32", Layout.contiguous((64, 1024))),
    "softmax, 64 x 1000, padded": (softmax, "float32", Layout((64, 1000), (1003, 1))),
    "softmax, 64 x 1000, stepped": (softmax, "float32", Layout((64, 1000), (2001, 2))),
    "matmul, 256 x 256, float16": (gram, "float16", Layout.contiguous((256, 256))),
    "softmax, 4096 x 4096": (softmax, "float32", Layout.contiguous((4096, 4096))),
}


def timed(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")


def drawn(count: int, *more: kf.Op) -> Iterator[tuple[kf.Op, list[Case]]]:

    builtins = (load_op(describe_ops(Source(builtin.spec, builtin=True))[0]) for builtin in BUILTINS.values())
    for op in (*builtins, *more):
        yield op, [plain_case(case) for case in islice(fresh_cases(op, frozenset(), 0), count)]


def part_cases(options: argparse.Namespace) -> None:
    """Times whole verdicts, with every kernel already through the front end, so that neither side pays for it."""
    from samples import races

    harness = Harness(open_backend("cpu:sm_90"), lambda _: None)
    start = harness.start

    def seconds(op: kf.Op, found: list[Case], mode: Mode) -> float:
        harness.start = lambda op, request, *rest: start(op, replace(request, mode=mode), *rest)
        return sum(timed(judge_together, harness, op, [(case, CaseOptions())]) for case in found)

    table("op", "ms a case: first run", "warm, without the checks", "warm, with", "ratio")
    for op, found in drawn(options.cases, races.read_modify_write.right, races.lock.right):
        near = [case.map(lambda _, leaf: _near(leaf)) for case in found]
        first = seconds(op, found, Mode.CHECKED)
        rounds = [(seconds(op, near, Mode.PLAIN), seconds(op, found, Mode.CHECKED)) for _ in range(5)]
        plain, checked = map(min, zip(*rounds, strict=True))
        cells = " | ".join(f"{1000 * total / len(found):.2f}" for total in (first, plain, checked))
        print(f"| {op.name} | {cells} | {checked / plain:.2f} |", flush=True)


def _near(leaf: object) -> object:
    is_far = isinstance(leaf, Tensor) and leaf.layout.is_far
    return Tensor(leaf.dtype, leaf.layout.with_near_rows(), leaf.data) if is_far else leaf


def part_far(options: argparse.Namespace) -> None:
    """One input whose last row lies 2^31 elements after its first."""
    on_gpu = options.device == "cuda"
    backend = open_backend("cuda:0" if on_gpu else "cpu:sm_90")

    def in_use() -> int:
        return -torch.cuda.mem_get_info()[0] if on_gpu else psutil.Process().memory_info().rss

    def place(rows: int, stride: int) -> object:
        values = torch.zeros(rows, 64).numpy()
        return place_inputs(
            {"x": Tensor.of(values, Layout(values.shape, (stride, 1)))}, backend, Poison(), guard_page=False
        )

    place(3, 64)  # Warms up: what a first call loads is not part of the cost.
    torch.zeros(2, dtype=torch.int32, device=backend.device)[torch.tensor([0])] = torch.ones(
        1, dtype=torch.int32, device=backend.device
    )
    start = in_use()
    table("far input, float32", "MiB of memory", "ms to place")
    for rows in (3, 64, 512):
        held, growth = place(rows, 2**31 // (rows - 1) + 1), in_use() - start
        del held
        seconds = min(timed(place, rows, 2**31 // (rows - 1) + 1) for _ in range(_ROUNDS))
        print(f"| {rows} x 64 | {growth / 2**20:.1f} | {1000 * seconds:.2f} |", flush=True)


def part_compiles(options: argparse.Namespace) -> None:
    """Times each variant's plain build, from Python to a binary, against everything that its checked build takes."""
    from samples import out_of_bounds

    hash_compiler()
    harness, plain, checked = Harness(open_backend("cuda:0"), lambda _: None), [], []
    compile, checked_kernel_of = triton.compiler.compile, launcher.Checker.checked_kernel_of

    def recording(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
        def record(*arguments: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            seconds.append(time.perf_counter() - start)
            return result

        return record

    triton.compiler.compile, launcher.Checker.checked_kernel_of = (
        recording(compile, plain),
        recording(checked_kernel_of, checked),
    )
    runs = [*drawn(options.cases // 12, out_of_bounds.host_descriptor.right)]
    runs += [
        (_workload_op(name, lambda launch, *tensors: launch(*tensors)), [_workload_case(name)]) for name in WORKLOADS
    ]
    table("op", "variants", "ms a plain build", "ms a checked build", "ratio", "worst variant")
    for op, found in runs:
        del plain[:], checked[:]
        for case in found:
            harness.call(op, case, CaseOptions(), Poison(), Mode.CHECKED)
        if plain:
            worst = max(checked_s / plain_s for plain_s, checked_s in zip(plain, checked, strict=True))
            means = " | ".join(f"{1000 * statistics.mean(seconds):.0f}" for seconds in (plain, checked))
            print(f"| {op.name} | {len(plain)} | {means} | {sum(checked) / sum(plain):.2f} | {worst:.2f} |", flush=True)


def _workload_case(name: str) -> Case:
    _, dtype, layout = WORKLOADS[name]
    return Case({"x": Tensor.of(torch.rand(layout.shape).numpy().astype(dtype), layout)})


def _workload_op(name: str, use: Callable[..., None]) -> kf.Op:
    return kf.op(inputs={}, name=name)(lambda x: use(WORKLOADS[name][0], x, x.new_empty(x.shape)))


def _real(tensor: Tensor) -> torch.Tensor:
    """A view of a buffer from torch's allocator, as a test would make it."""
    values, layout = torch.from_numpy(tensor.numpy()).cuda(), tensor.layout
    whole_rows = layout.offset + max(map(operator.mul, layout.shape, layout.strides))
    return values.new_zeros(whole_rows).as_strided(layout.shape, layout.strides, layout.offset).copy_(values)


def time_launches(*, checks: bool, launches: int) -> dict[str, list[float]]:
    """Microseconds from a launch to its end: with the same arguments each time, and with an output that is new."""
    harness, results = checks and Harness(open_backend("cuda:0"), lambda _: None), {}

    def measure(name: str, launch: Callable[..., None], x: torch.Tensor, out: torch.Tensor) -> None:
        def run(outs: list[torch.Tensor]) -> None:
            for out in outs:
                launch(x, out)
                torch.cuda.synchronize()

        same = [timed(run, [out] * launches) for _ in range(_ROUNDS)]
        new = [timed(run, [out + 0 for _ in range(launches)]) for _ in range(_ROUNDS)]
        results[name] = [min(seconds) / launches * 1e6 for seconds in (same, new)]

    for name in WORKLOADS:
        op, case = _workload_op(name, functools.partial(measure, name)), _workload_case(name)
        if not harness:
            op(_real(case.inputs["x"]))
        elif (
            (call := harness.call(op, case, CaseOptions(), Poison(), Mode.CHECKED)).error
            or call.oob_accesses
            or harness.stats.caveat
        ):
            raise SystemExit(f"{name}: {call.error or call.oob_accesses or harness.stats.caveat}")
    return results


def _child(*words: str, sanitizer: bool = False, cache: bool = True) -> str:
    command = ["compute-sanitizer"] * sanitizer + [sys.executable, __file__, "--child", *words]
    variables = os.environ | ({} if cache else {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False).stdout


def part_launches(options: argparse.Namespace) -> None:
    """Times launches in a process without our patches ("plain"), with the checks, and under compute-sanitizer."""
    printed = [_child("plain"), _child("checked"), _child("sanitized", sanitizer=True, cache=False)]
    plain, checked, sanitized = (json.loads(text[text.index("{") : text.index("}") + 1]) for text in printed)
    table("launch", "µs plain", "µs checked", "ratio", "with a new tensor", "compute-sanitizer")
    for name, (same, new) in plain.items():
        ratios = f"{checked[name][0] / same:.2f} | {checked[name][1] / new:.2f} | {sanitized[name][0] / same:.1f}"
        print(f"| {name} | {same:.1f} | {checked[name][0]:.1f} | {ratios} |", flush=True)


def part_sanitizer(options: argparse.Namespace) -> None:
    from samples import out_of_bounds

    harness = Harness(open_backend("cuda:0"), lambda _: None)
    table("fault", "kernelfuzz", "compute-sanitizer", "the same, without torch's allocator cache")
    with ThreadPoolExecutor(max(usable_cores() - 1, 1)) as pool:
        logs = {
            name: [pool.submit(_child, name, sanitizer=True, cache=cache) for cache in (True, False)]
            for name in out_of_bounds.TRIGGERS
        }
        for name, x in out_of_bounds.TRIGGERS.items():
            failure = judge_together(harness, getattr(out_of_bounds, name).faulty, [(Case({"x": x}), CaseOptions())])[
                0
            ].failure
            theirs = " | ".join(_sanitizer_verdict(log.result()) for log in logs[name])
            print(f"| {name} | {failure.kind if failure else 'missed'} | {theirs} |", flush=True)


def _sanitizer_verdict(log: str) -> str:
    return (
        "found" if "Invalid __global__" in log else "missed" if "ERROR SUMMARY: 0" in log and "ran" in log else "error"
    )


def child(what: str) -> None:
    from samples import out_of_bounds

    if what in out_of_bounds.TRIGGERS:
        with contextlib.suppress(RuntimeError):
            getattr(out_of_bounds, what).faulty(_real(out_of_bounds.TRIGGERS[what]))
            torch.cuda.synchronize()
            print("ran")
    else:
        print(json.dumps(time_launches(checks=what == "checked", launches=10 if what == "sanitized" else _LAUNCHES)))


def main() -> None:
    parts = {"cpu": ["cases", "far"], "cuda": ["compiles", "launches", "far", "sanitizer"]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--device", choices=parts, default="cpu")
    parser.add_argument("--cases", type=int, default=150, help="of each op; a twelfth of them is compiled")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.child:
        return (
            globals()[f"part_{options.child}"](options)
            if options.child in parts[options.device]
            else child(options.child)
        )
    if options.device == "cuda" and not shutil.which("compute-sanitizer"):
        parser.error("compute-sanitizer is not on the PATH. It comes with the CUDA toolkit.")
    for part in options.parts or parts[options.device]:
        with tempfile.TemporaryDirectory() as caches:
            command = [
                sys.executable,
                __file__,
                "--child",
                part,
                "--device",
                options.device,
                "--cases",
                str(options.cases),
            ]
            subprocess.run(
                command, env=os.environ | dict.fromkeys(("XDG_CACHE_HOME", "TRITON_CACHE_DIR"), caches), check=True
            )
    return None


if __name__ == "__main__":
    main()
