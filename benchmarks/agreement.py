"""Compares the CPU backend with a GPU on random small kernels. Use the same Triton for both commands.

python benchmarks/agreement.py record FILE [--kernels 1000] [--first 0]    on a machine with a GPU
python benchmarks/agreement.py compare FILE                                anywhere
"""

import argparse
import multiprocessing
import runpy
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import triton
from random_kernels import ELEMENTS, Kernel, random_kernel

from kernelfuzz.backends.cpu.backend import simulate_gpu
from kernelfuzz.conformance.probe import Probe
from kernelfuzz.conformance.values import MODERATE, edges, ties
from kernelfuzz.model.case.dtypes import DTYPES, Array, family_of
from kernelfuzz.model.errors import Unmodelled
from kernelfuzz.model.target import DEFAULT_TARGET
from kernelfuzz.sanitizer.redzones import to_numpy, to_torch

_SOURCE = "recorded on"


def inputs_of(kernel: Kernel, seed: int) -> list[Array]:
    floats = (edges, MODERATE, ties)[seed % 3]
    with np.errstate(all="ignore"):
        return [
            (floats if family_of(dtype) == "float" else edges)(dtype, number % 3, ELEMENTS)
            for number, dtype in enumerate(kernel.inputs)
        ]


def run(seed: int) -> Array:
    """The bytes of each step's result, a row for each. Nothing if the kernel does not compile or is not modelled."""
    kernel = random_kernel(seed)
    out = torch.zeros(len(kernel.steps), 2, ELEMENTS, dtype=torch.int64, device="cuda")
    tensors = [to_torch(array).cuda() for array in inputs_of(kernel, seed)]
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        Path(file.name).write_text(kernel.source)
        try:
            runpy.run_path(file.name)["kernel"][(1,)](out, 5, *tensors, num_warps=kernel.num_warps)
        except (Exception, Unmodelled) as error:
            print(f"kernel {seed} did not run: {str(error.__cause__ or error).strip().splitlines()[-1]}")
            return np.zeros(0, np.uint8)
    return to_numpy(out[:, 0]).view(np.uint8)


def first_difference(seed: int, recorded: Array) -> tuple[str, str] | None:
    """The operation of the first step that differs, and an example. Later steps may only inherit the difference."""
    kernel, ours = random_kernel(seed), run(seed)
    if not ours.size:
        return "not modelled", f"kernel {seed}"
    values = inputs_of(kernel, seed)
    for step, *rows in zip(kernel.steps, ours, recorded, strict=True):
        got, theirs = (row.view(DTYPES[step.result])[:ELEMENTS] for row in rows)
        formula = step.formula
        probe = Probe("", print, step.dtype, step.result, ulps=formula.ulps, scale=formula.scale)
        if (wrong := probe.out_of_tolerance(got, theirs)).size:
            at = wrong[0]
            operands = ", ".join(f"v{number}={values[number][at]!s}" for number in step.operands)
            example = f"kernel {seed}: {step.source} with {operands} is {got[at]!s}, and was {theirs[at]!s}"
            return f"{formula.text} in {step.dtype}", f"{example} ({wrong.size} elements)"
        values.append(theirs)
    return None


def record(file: Path, seeds: range) -> None:
    with multiprocessing.Pool() as pool:
        results = pool.map(run, seeds, chunksize=4)
    ran = {str(seed): result for seed, result in zip(seeds, results, strict=True) if result.size}
    source = f"{torch.cuda.get_device_name()}, Triton {triton.__version__}"
    np.savez_compressed(file, allow_pickle=False, **ran, **{_SOURCE: np.array(source)})
    print(f"recorded {len(ran)} of {len(seeds)} kernels on {source}")


def compare(file: Path) -> None:
    simulate_gpu(DEFAULT_TARGET)
    with np.load(file) as arrays:
        source, recorded = arrays[_SOURCE], [(int(seed), arrays[seed]) for seed in arrays if seed != _SOURCE]
    with multiprocessing.Pool() as pool:
        differences = list(filter(None, pool.starmap(first_difference, recorded, chunksize=4)))
    examples = dict(differences)
    for operation, count in Counter(operation for operation, _ in differences).most_common():
        print(f"{count:4} {operation}\n       {examples[operation]}")
    print(f"{len(recorded) - len(differences)} of {len(recorded)} kernels agree with {source}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["record", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--kernels", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first kernel")
    given = parser.parse_args()
    if given.command == "record":
        record(given.file, range(given.first, given.first + given.kernels))
    else:
        compare(given.file)
