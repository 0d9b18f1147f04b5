"""Answers what a library asks about the GPU while it is imported, so that the process can still fork.

A process that has started CUDA cannot fork one that uses it. The answers are the GPU's own, from another process. Once
CUDA has been started, by an executor or by a question that has no answer here, every question goes to it.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from triton.backends.nvidia.driver import CudaUtils


@dataclass(frozen=True)
class DeviceFacts:
    count: int
    torch_properties: Mapping[str, object]
    #: Empty if Triton's C helpers do not build.
    triton_properties: dict[str, object]


def facts_of(index: int) -> DeviceFacts:
    """It starts CUDA."""
    properties, triton_properties = torch.cuda.get_device_properties(index), dict[str, object]()
    named = {name: getattr(properties, name) for name in dir(properties) if not name.startswith("_")}
    plain = {name: value if isinstance(value, int | float | str) else str(value) for name, value in named.items()}
    with contextlib.suppress(Exception):  # The first launch will report it.
        triton_properties = {} if torch.version.hip else CudaUtils().get_device_properties(index)
    return DeviceFacts(torch.cuda.device_count(), plain, triton_properties)


def answer_queries(facts: DeviceFacts, *, is_only_device: bool) -> None:
    """For a process whose first GPU is the one that `facts` describes."""
    answers = {
        "is_available": True,
        "device_count": 1 if is_only_device else facts.count,
        "current_device": 0,
        "get_device_properties": SimpleNamespace(**facts.torch_properties),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _answering(getattr(torch.cuda, name), answer))
    if facts.triton_properties:
        build = CudaUtils.__init__

        @functools.wraps(build)
        def init(utils: Any) -> None:
            build(utils)
            utils.get_device_properties = _answering(utils.get_device_properties, dict(facts.triton_properties))

        CudaUtils.__init__ = init


def _answering(ask: Callable[..., object], answer: object) -> Callable[..., object]:
    @functools.wraps(ask)
    def query(*args: object, **kwargs: object) -> object:
        if torch.cuda._initialized or not all(map(_is_first, (*args, *kwargs.values()))):
            return ask(*args, **kwargs)
        return answer

    return query


def _is_first(device: object) -> bool:
    return device is None or str(device) in ("0", "cuda", "cuda:0")
