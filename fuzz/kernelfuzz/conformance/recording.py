"""What a real GPU computed for each probe. `python -m kernelfuzz.conformance.recording [FILE]` records it anew."""

import argparse
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
import torch
import triton

from kernelfuzz.backends.cpu.backend import simulate_gpu
from kernelfuzz.conformance.probe import Probe
from kernelfuzz.conformance.probes import PROBES
from kernelfuzz.model.case.dtypes import DTYPES, Array, bits
from kernelfuzz.model.target import DEFAULT_TARGET

_FILE = Path(__file__).with_name("recording.npz")
_SOURCE = "recorded on"
_MISSING = "it is not in the recording"
#: How many of a probe's wrong elements a comparison prints, from the first to the last.
_SHOWN = 8


@cache
def _recording(file: Path = _FILE) -> dict[str, Array]:
    with np.load(file) as arrays:
        return dict(arrays)


def recorded_on() -> str:
    return str(_recording()[_SOURCE])


def difference(probe: Probe, got: Array) -> str | None:
    """Describes how a probe's result differs from the recording, or returns None if it is close enough."""
    if probe.name not in _recording():
        return _MISSING
    recorded = _recording()[probe.name].view(DTYPES[probe.out])
    wrong = probe.out_of_tolerance(got, recorded)
    if not wrong.size:
        return None
    return f"{wrong.size} element(s) differ; [{wrong[0]}] is {got[wrong[0]]}, and was {recorded[wrong[0]]}"


def record(file: Path, probes: Mapping[str, Probe]) -> None:
    """The other probes keep the results that they have in the package's recording."""
    if not torch.cuda.is_available():
        raise SystemExit("error: recording needs a CUDA device, and torch sees none.")
    source = f"{torch.cuda.get_device_name()}, Triton {triton.__version__}"
    results = {name: bits(probe.run(torch.device("cuda"))) for name, probe in probes.items()}
    kept = dict(_recording()) if probes.keys() != PROBES.keys() else {}
    sources = dict.fromkeys([*(recorded_on().split("; ") if kept else ()), source])
    np.savez_compressed(file, allow_pickle=False, **kept | results | {_SOURCE: np.array("; ".join(sources))})
    print(f"recorded {len(results)} probes on {source} in {file}")


def compare(file: Path, probes: Mapping[str, Probe], device: torch.device) -> bool:
    """Prints where the device's results differ from those in the file, and returns whether none do."""
    matching = 0
    for name, probe in probes.items():
        if name not in _recording(file):
            print(f"{name}: {_MISSING}")
            continue
        got, recorded = probe.run(device), _recording(file)[name].view(DTYPES[probe.out])
        if not (wrong := probe.out_of_tolerance(got, recorded)).size:
            matching += 1
            continue
        print(f"{name}: {wrong.size} element(s) differ")
        for index in wrong[np.linspace(0, wrong.size - 1, min(wrong.size, _SHOWN), dtype=int)]:
            ours, theirs = (f"{each[index]} ({bits(each)[index]:#x})" for each in (got, recorded))
            print(f"  [{index}] is {ours}, and was {theirs}")
    print(f"{matching} of {len(probes)} probes match the recording ({_recording(file)[_SOURCE]})")
    return matching == len(probes)


def _main() -> None:
    parser = argparse.ArgumentParser(description="Records the probes on a GPU.")
    parser.add_argument("file", nargs="?", type=Path, default=_FILE)
    parser.add_argument("--only", default="", metavar="PREFIX", help="only the probes whose names begin with this")
    parser.add_argument("--compare", action="store_true", help="record nothing; compare the CPU backend with the file")
    options = parser.parse_args()
    if not (probes := {name: probe for name, probe in PROBES.items() if name.startswith(options.only)}):
        parser.error(f"no probe's name begins with {options.only}")
    if options.compare:
        simulate_gpu(DEFAULT_TARGET)
        raise SystemExit(0 if compare(options.file, probes, torch.device("cuda")) else 1)
    record(options.file, probes)


if __name__ == "__main__":
    _main()
