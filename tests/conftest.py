"""Tests run on the GPU if there is one. KERNELFUZZ_TEST_DEVICE=cpu keeps them on the interpreter."""

import os

import pytest
import torch
from hypothesis import HealthCheck, settings

os.environ.setdefault("KERNELFUZZ_TEST_DEVICE", "cuda" if torch.cuda.is_available() else "cpu")
DEVICE = os.environ["KERNELFUZZ_TEST_DEVICE"]
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Before anything imports Triton.
torch.set_num_threads(1)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE == "cpu":
        pytest.skip("needs a GPU")
    if item.get_closest_marker("interpreter") and DEVICE != "cpu":
        pytest.skip("needs the interpreter, and a process that compiles cannot interpret")
