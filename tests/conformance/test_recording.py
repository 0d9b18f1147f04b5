"""The device under test computes what a real GPU was recorded to."""

import numpy as np
import pytest

from kernelfuzz.conformance.probes import PROBES
from kernelfuzz.conformance.recording import compare, difference
from support import harness

pytestmark = pytest.mark.filterwarnings("ignore:Logical operators")


@pytest.mark.parametrize("name", PROBES)
def test_a_probe_matches_the_recording(name):
    assert difference(PROBES[name], PROBES[name].run(harness().backend.device)) is None


@pytest.mark.parametrize(("name", "ulps"), [("fused_product-float32", 1), ("exponentials-float32", 12)])
def test_a_result_just_past_its_bound_does_not(name, ulps):
    result = PROBES[name].run(harness().backend.device)
    result.view(np.int32)[5] += ulps
    assert difference(PROBES[name], result).startswith("1 element(s) differ; [5]")


def test_a_comparison_shows_both_values_and_what_is_missing(tmp_path, capsys):
    probes = {name: PROBES[name] for name in ("fused_product-float32", "exponentials-float32")}
    device, file = harness().backend.device, tmp_path / "other.npz"
    result = probes["fused_product-float32"].run(device)
    result[5] = 12345
    np.savez(file, **{"fused_product-float32": result.view(np.uint32), "recorded on": np.array("nothing")})
    assert not compare(file, probes, device)
    _, element, missing, total = capsys.readouterr().out.splitlines()
    assert element.startswith("  [5] is ")
    assert element.endswith("and was 12345.0 (0x4640e400)")
    assert missing == "exponentials-float32: it is not in the recording"
    assert total == "0 of 2 probes match the recording (nothing)"
