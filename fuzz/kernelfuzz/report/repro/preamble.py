"""Writes the part of a repro script before its case: the imports, and the helpers that it uses."""

import re
from collections.abc import Iterator

from kernelfuzz.model.case.fill import PERIOD
from kernelfuzz.model.repro import ReproImports
from kernelfuzz.model.result.finding import Finding
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.report.repro.literals import literal

_DEVICE = """\
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cpu":
    os.environ["TRITON_INTERPRET"] = "1\""""

_PIN = '''\
def pin(kernel, winner{more}):
    """Makes the autotuner choose the config that is most like `winner`, without timing any."""

    def unlike(config, wanted):
        return sum(config.all_kwargs().get(name) != value for name, value in wanted.items())

    for tuner in [each for each in gc.get_objects() if issubclass(type(each), triton.runtime.Autotuner)]:
        if tuner.base_fn.__name__ == kernel:
{rigging}
'''
_ONE_CONFIG = "            tuner.configs = [min(tuner.configs, key=lambda config: unlike(config, winner))]"
#: Where the autotuner's own steps matter. A library's subclass may keep timings on disk, so `_ONE_CONFIG` is the rule.
_MADE_UP_TIMES = """\

            def bench(*args, config, launch=tuner._bench, **kwargs):
                if any(unlike(config, trial) == 0 for trial in trials):
                    launch(*args, config=config, **kwargs)
                return [unlike(config, winner)] * 3

            tuner._bench, tuner.do_bench, tuner.cache_results = bench, lambda launch, **_: launch(), False"""

#: A helper may use only helpers that come after it here, since `preamble` collects them in one pass.
_HELPERS = {
    "view": '''\
def view(values, dtype, shape, strides, offset=0, storage=None):
    """The values in exactly this layout. What lies between and behind them is junk."""
    places = offset + np.array(strides, int) @ np.indices(shape).reshape(len(shape), len(values))
    if storage is None:
        storage = torch.empty(places.max(initial=offset) + 64, dtype=dtype, device=device)
        storage[:2**24] = np.nan if dtype.is_floating_point else 77
    storage[places] = torch.tensor(values, dtype=dtype, device=device)
    return storage.as_strided(shape, strides, offset).detach()''',
    "replayed": '''\
def replayed(call, tensors, others):
    """Captures the call in a CUDA graph while the tensors hold the others' values, and replays it with their own."""

    def load(storages):
        for tensor, storage in zip(tensors, storages):
            tensor.untyped_storage().copy_(storage)

    own, others = [each.untyped_storage().clone() for each in tensors], [each.untyped_storage() for each in others]
    load(others)
    call()
    load(others)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()
    graph.replay()
    load(own)
    graph.replay()
    torch.cuda.synchronize()
    return result''',
    "last_pages": """\
def last_pages(result, first):
    if isinstance(result, (list, tuple)):
        return [last_pages(item, first) for item in result]
    return result[first:] if torch.is_tensor(result) and result.numel() > 2**28 else result""",
    "filled": f'''\
def filled(dtype, shape, strides, offset, low, high, seed=0, whole=False, density=1.0, overlays=()):
    """A view of a buffer whose values repeat, from SplitMix64. Each overlay is a start, a stop and a value."""

    def words(first):
        z = (np.arange({PERIOD}, dtype=np.uint64) + np.uint64((seed << 32) + first + 1)) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        return z ^ z >> np.uint64(31)

    if dtype.is_floating_point:
        share = (words(0) >> np.uint64(40)) / 2**24
        values = np.clip(low * (1 - share) + high * share, low, high)
        values = (np.rint(values) if whole else values).astype("f8" if dtype == torch.float64 else "f4")
    else:
        values = words(0) % np.uint64(high - low + 1) if high - low + 1 < 2**64 else words(0)
        values = (values + np.uint64(low % 2**64)).astype(str(dtype).removeprefix("torch."))
    values[(words(2**31) >> np.uint64(40)) / 2**24 >= density] = min(max(0, low), high)
    size = offset + 1 + sum((length - 1) * stride for length, stride in zip(shape, strides))
    storage = torch.from_numpy(values).to(dtype).to(device).repeat(size // {PERIOD} + 1)
    for start, stop, value in overlays:
        storage[start:stop] = value
    return storage.as_strided(shape, strides, offset)''',
    "leave_junk": '''\
def leave_junk():
    """Fills the blocks that the allocator hands out next, in case a library has replaced torch's `fill_`."""
    [torch.full((2**n,), 255, dtype=torch.uint8, device=device) for n in range(9, 21) for _ in range(32)]''',
    "unpack": """\
def unpack(dtype, text):
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).tolist()""",
    "writable": '''\
def writable(leaf):
    """A copy in the same layout, since autograd lets nothing write to a leaf."""
    storage = leaf.new_zeros(leaf.untyped_storage().nbytes() // leaf.itemsize)
    return storage.as_strided(leaf.shape, leaf.stride(), leaf.storage_offset()).copy_(leaf)''',
    "backward": """\
def backward(results, upstream, leaves, retain_graph=False):
    torch.autograd.backward(results, upstream, retain_graph=retain_graph)
    for leaf in leaves:
        leaf.grad = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad.to_dense().clone()
    return [leaf.grad.clone() for leaf in leaves]""",
    "flat": """\
def flat(result):
    if isinstance(result, (tuple, list, dict)):
        return [leaf for item in (result.values() if isinstance(result, dict) else result) for leaf in flat(item)]
    return [] if result is None else [result]""",
    "check_at": """\
def check_at(name, got, shape, places, expected, allowed=0):
    assert got.shape == shape, f"{name} has shape {got.shape}, expected {shape}"
    check(f"{name}.flatten()[{places}]", got.flatten()[places], (len(places),), expected, allowed)""",
    "check": """\
def check(name, got, shape, expected, allowed=0):
    got, expected = as_numpy(got), np.ravel(expected)
    assert got.shape == shape, f"{name} has shape {got.shape}, expected {shape}"
    got = got.ravel()
    right = (got == expected) | (np.isnan(got) & np.isnan(expected)) | np.isinf(allowed)
    right |= np.abs(got * 1.0 - expected) < allowed
    wrong = np.flatnonzero(~right)
    assert right.all(), f"{name}: {len(wrong)} wrong: got {got[wrong[:4]]}, expected {expected[wrong[:4]]}\"""",
    "on_host": """\
def on_host(value):
    if isinstance(value, dict):
        return {key: on_host(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(on_host, value))
    return value.detach().cpu().contiguous().clone() if torch.is_tensor(value) else value""",
    "as_numpy": """\
def as_numpy(tensor):
    tensor = torch.as_tensor(tensor).detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy().copy()""",
}
_MODULES = (
    *("ast", "base64", "contextlib", "dis", "faulthandler", "functools", "gc", "inspect", "operator", "os", "pathlib"),
    *("sys", "types", "zlib"),
)
#: The names that the script itself uses. No argument's variable may have one of them.
OWN_NAMES = (
    *(*_HELPERS, *_MODULES, "np", "torch", "triton", "mock", "stub", "device", "pin"),
    *("result", "expected", "leaves", "upstream", "gradients", "second", "negated", "attempt", "given", "holds"),
    *("run_module", "run_steps", "later", "shared", "fused", "others", "pytree"),
    *("run_aten", "overrides", "overridden", "entered", "impl", "declared", "runpy", "definitions"),
)


def preamble(entry: ReproImports, finding: Finding, body: str) -> str:
    runner = [f"from torch.utils import _pytree as pytree\n\n\n{entry.runner}"] if entry.runner else []
    setup = "\n\n".join([_DEVICE, *runner, "\n".join(_imports(entry)), *_pins(finding)])
    definitions = [entry.definition] if entry.definition else []
    for name, source in _HELPERS.items():
        if re.search(rf"(?<![\w.]){name}\(", "\n".join([body, *definitions[bool(entry.definition) :]])):
            definitions.append(source)
    everything = "\n".join([setup, *definitions, body])
    standard = [f"import {name}" for name in _MODULES if re.search(rf"\b{name}\.", everything)]
    standard = ["from __future__ import annotations", "", *standard] if entry.runner else standard
    standard += ["from unittest import mock"] if entry.stubs else []
    return "\n\n\n".join(["\n".join([*standard, "", "import numpy as np", "import torch", "", setup]), *definitions])


def _imports(entry: ReproImports) -> Iterator[str]:
    if entry.search_path:
        yield f"sys.path[:0] = {literal(list(entry.search_path))}"
    if entry.stubs:
        function = "mock.Mock(wraps=function, declared=declared)" if entry.constants or entry.has_check else "function"
        yield "# The op's file declares it for the fuzzer, which need not be installed."
        yield f"stub = mock.MagicMock(op=lambda **declared: lambda function: {function})"
        yield from entry.runner_stubs
        yield "stub.__spec__ = mock.Mock(origin=None)"
        yield f"sys.modules.update(dict.fromkeys({literal(list(entry.stubs))}, stub))"
    yield from entry.imports


def _pins(finding: Finding) -> Iterator[str]:
    case = finding.case
    configs = case.configs | (case.autotuning.earlier.configs if case.autotuning.earlier else {})
    if not configs:
        return
    tunes = bool(case.autotuning) or finding.failure.kind is Kind.AUTOTUNING
    definition = _PIN.format(more=", trials=()" if tunes else "", rigging=_MADE_UP_TIMES if tunes else _ONE_CONFIG)
    yield f"import triton\n\n\n{definition}"
    for kernel, config in configs.items():
        trials = f", trials={literal([*tried])}" if (tried := case.autotuning.trials.get(kernel)) else ""
        yield f"pin({kernel!a}, {literal(config)}{trials})"
