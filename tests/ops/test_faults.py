"""Each built-in fault is found from an empty corpus, shrinks to its smallest case, and has its true cause named.

These run on the CPU. On a GPU, how far a case shrinks depends on how many variants compile in a given time.
"""

import re

import numpy as np
import pytest

from kernelfuzz.campaign.builtin_ops import BUILTINS
from kernelfuzz.model.case.layout import row_major
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.trigger.features import features
from support import NO_BINARIES, fuzz


def _two_scattered(a, b, **_):
    strided = a if a.layout.size == 2 else b
    return strided.layout.size == 2 and strided.strides != row_major(strided.shape)


def _one_crop_one_pad(x, pads, mode, **_):
    return (x.layout.size, sorted(filter(None, pads)), mode) == (2, [-1, 1], "circular")


def _beyond_float32(value, mode, **_):
    return mode == "constant" and (isinstance(value, float) or 2**24 < abs(value) < 2**25)


def _one_level(offsets, op, **_):
    return len(offsets) == 1 and op is None


#: The most elements that the shrunk case may have, in all its tensors, and what else is true of it.
MINIMA = {
    ("compare_strided", "local_index"): (2, _two_scattered),
    ("elementwise_strided", "local_index"): (2, _two_scattered),
    ("pad", "tensor_pads"): (3, lambda pads, **_: len(pads) == 2 and isinstance(pads[0], Tensor | np.integer)),
    ("pad", "circular_crop"): (2, _one_crop_one_pad),
    ("pad", "float32_fill"): (0, _beyond_float32),
    ("row_expand", "aligned_load"): (4, lambda src0, src1, **_: (src0.shape, src1.strides[0]) == ((2, 1), 1)),
    ("row_expand", "lane_mask"): (3, lambda src0, **_: src0.shape == (1, 2) and src0.numpy().itemsize < 4),
    ("deinterleave", "offset_assert"): (3, lambda offset, n, base, **_: (offset, n, base) == (1, 1, 0)),
    ("interleave", "offset_dropped"): (6, lambda offset, even, base, **_: (offset, even.shape, base) == (2, (1,), 0)),
    ("dense_to_jagged", "dense_strides"): (5, _one_level),
    ("dense_to_jagged", "inferred_limit"): (4, _one_level),
}
DO_NOT_COMPILE = ("tensor_pads", "offset_assert")
#: What the trigger must begin with, and what it must say is of no account.
CAUSES = {
    "local_index": (r"[ab]\.stride\(\) is not row-major|[ab] is not contiguous|[ab]\.stride\(-1\) != 1", "dtype"),
    "tensor_pads": (r"pads has a tensor( or NumPy scalar)?(;| and more that no short rule)", "dtype"),
    "circular_crop": (r"(?=.*mode == 'circular')(?=.*min\(pads\) <= -1)(?=.*max\(pads\) >= 1)", "strides"),
    "float32_fill": (r"(value is not exact in float32|abs\(value\) >= 16777216) and ", "strides"),
    "aligned_load": (r"src1\.stride\(0\) \* src1\.element_size\(\) % 32 != 0 .* M >= 2;", "op"),
    "lane_mask": (r"src1\.stride\(0\) == 1 .*dtype not in \(float32, int32\) and N >= 2;", "M"),
    "offset_assert": (r"offset >= 1;", "dtype"),
    "offset_dropped": (r"offset >= 2 and n >= 1;", "base"),
    "dense_strides": (r"dense(\.stride\(-[12]?\) (!=|is not)| is not contiguous)", "block_size"),
    "inferred_limit": (
        r"dense\.stride\(-?\d\) != dense\.size|dense\.stride\(\) is not row-major .*no short rule",
        "block_size",
    ),
}


@pytest.mark.parametrize(("op", "fault"), [(op, fault) for op in BUILTINS for fault in BUILTINS[op].faults])
def test_found_shrunk_and_explained(tmp_path, op, fault):
    options = "--cases", 1000, "--max-findings", 1, *(() if fault in DO_NOT_COMPILE else NO_BINARIES)
    run = fuzz(tmp_path, "--op", op, "--fault", fault, *options, device="cpu", TEST_EXPERIMENT_SECONDS="120")
    (elements, is_smallest), (cause, indifferent), saved = MINIMA[op, fault], CAUSES[fault], run.saved()
    assert (run.status, saved.shrunk, saved.fault) == (1, True, fault)
    assert saved.case.input_elements <= elements, run.out
    assert is_smallest(**saved.case.inputs), run.out
    assert re.match(f"needs: (?:{cause})", run.findings[0]["trigger"]), run.out
    assert indifferent in saved.triggers[0].indifferent, run.out
    assert saved.triggers[0].matches(features(saved.case)) and saved.triggers[0].passes, run.out
