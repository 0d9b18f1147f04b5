"""Installs the patches to Triton and torch that must be there before an op is imported."""

from dataclasses import dataclass
from functools import cache

from kernelfuzz.patches.torch.allocations import Allocations, watch_allocations
from kernelfuzz.patches.triton.autotune import Pins, pin_autotuners
from kernelfuzz.patches.triton.cache_keys import complete_cache_keys
from kernelfuzz.patches.triton.classify_error import remember_sources
from kernelfuzz.patches.triton.launches import Launches, watch_launches
from kernelfuzz.sanitizer.allowed_memory import AllowedMemory, watch_addresses


@dataclass(frozen=True)
class Patches:
    allowed_memory: AllowedMemory
    pins: Pins
    launches: Launches
    allocations: Allocations


@cache
def install_patches() -> Patches:
    """It touches no device, so a process that forks executors may call it."""
    remember_sources()
    complete_cache_keys()
    pins = pin_autotuners()
    return Patches(watch_addresses(), pins, watch_launches(pins), watch_allocations())
