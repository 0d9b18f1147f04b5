"""The process that fits templates. Its arguments are the file to write them to, and the overloads' names."""

import multiprocessing
import pickle
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch

from kernelfuzz.aten.fitting import fit
from kernelfuzz.aten.overload import Overload, overload_named
from kernelfuzz.aten.samples import Sample, samples_by_name, samples_by_search
from kernelfuzz.aten.template import Templates
from kernelfuzz.util.cgroups import usable_cores
from kernelfuzz.util.child_call import ChildDied, call_in_child
from kernelfuzz.util.limits import limited_memory

#: A variation may ask for a vast result, as `arange` does with a tiny step. It then fails, and counts as rejected.
_TRIAL_BYTES = 1 << 30
Found = dict[str, Templates]
Sampler = Callable[[set[str]], dict[str, list[Sample]]]


def _fitted(sampler: Sampler, overloads: Sequence[Overload]) -> Found:
    with limited_memory(_TRIAL_BYTES):
        return _survivors(overloads, sampler({each.family for each in overloads}))


def _survivors(overloads: Sequence[Overload], samples: dict[str, list[Sample]]) -> Found:
    """Torch does not check every argument, so a trial may end its process. That costs only the overload at fault."""
    try:
        return call_in_child(lambda: {each.name: fit(each, samples.get(each.family, ())) for each in overloads})
    except ChildDied:
        if len(overloads) == 1:
            return {overloads[0].name: Templates(lack="torch crashed on a variation of its samples")}
        half = len(overloads) // 2
        return _survivors(overloads[:half], samples) | _survivors(overloads[half:], samples)


def main(out: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    overloads = [*map(overload_named, names)]
    families = sorted({each.family for each in overloads})
    count = max(min(usable_cores(), len(families)), 1)
    shares = [[each for each in overloads if each.family in families[start::count]] for start in range(count)]
    found: Found = {}
    with ProcessPoolExecutor(count, multiprocessing.get_context("fork")) as pool:
        for part in pool.map(partial(_fitted, samples_by_name), shares):
            found |= part
    reached = {each.family for each in overloads if found[each.name].lack != Templates.lack or found[each.name].valid}
    found |= _fitted(samples_by_search, [each for each in overloads if each.family not in reached])
    Path(out).write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
