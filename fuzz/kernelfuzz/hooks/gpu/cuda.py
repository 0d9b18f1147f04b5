"""The CUDA driver, through the bindings that torch's CUDA builds bring along."""

from importlib import import_module
from typing import Any

driver: Any
try:
    driver = import_module("cuda.bindings.driver")
except ImportError:
    driver = None


def call(function: Any, *arguments: Any) -> Any:
    """Its first result, if it has one."""
    status, *results = function(*arguments)
    if status:
        if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError
        raise RuntimeError(f"CUDA error in {function.__name__}: {driver.cuGetErrorString(status)[1].decode()}")
    return results[0] if results else None
