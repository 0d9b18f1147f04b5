"""Answers what code asks `torch.cuda` about its GPU. Streams, events and device guards do nothing."""

import contextlib
from types import SimpleNamespace
from typing import Any, Self

import torch
import torch.utils._triton

from kernelfuzz.backends.cpu.fake_cuda.caller import fake_attributes, for_the_op
from kernelfuzz.backends.cpu.fake_cuda.unsupported import StandIn
from kernelfuzz.model.errors import Unmodelled
from kernelfuzz.model.target import Target
from kernelfuzz.patches.torch.patch_function import Function


def _returning(value: object) -> Function:
    return lambda *args, **kwargs: value


class _Stream(StandIn, contextlib.nullcontext[object]):
    """Also serves as an event. Work is done when its call returns, so there is nothing to wait for."""

    cuda_stream, device_index, device = 0, 0, torch.device("cuda", 0)
    synchronize = wait_stream = wait_event = wait = record = _returning(None)
    query = _returning(True)

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(self)

    def record_event(self, event: object = None) -> Self:
        return self


_HostGenerator = torch.Generator


class _AnyGenerator(type(_HostGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _HostGenerator)


class _Generator(_HostGenerator, metaclass=_AnyGenerator):
    """A generator that draws on the host whatever its device, so its numbers are not a GPU's."""

    def __new__(cls, device: object = None) -> Any:
        return _HostGenerator()


class _Generators(StandIn):
    def __getitem__(self, device: object) -> None:
        raise Unmodelled("the CPU does not model torch's CUDA generators")


class _Properties(StandIn, SimpleNamespace):
    pass


def _properties(target: Target) -> _Properties:
    major, minor = target.capability
    return _Properties(
        name=f"{target.product} (simulated {target.name})",
        gcnArchName=target.name,
        major=major,
        minor=minor,
        multi_processor_count=target.multiprocessors,
        warp_size=target.warp_size,
        total_memory=target.memory_gib << 30,
        L2_cache_size=target.l2_cache_mib << 20,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=target.resident_threads,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=target.shared_memory,
        shared_memory_per_multiprocessor=target.shared_memory + 1024,
        is_integrated=0,
    )


def fake_queries(target: Target) -> None:
    properties, stream = _properties(target), _Stream()
    shared = {"is_available": True, "device_count": 1, "current_stream": stream, "synchronize": None}
    answers: dict[Any, dict[str, object]] = {
        torch.cuda: {
            **shared,
            **dict.fromkeys(("is_initialized", "is_bf16_supported", "is_tf32_supported"), True),
            **dict.fromkeys(("init", "set_device", "set_stream", "reset_peak_memory_stats")),
            **dict.fromkeys(("default_stream", "stream"), stream),
            "current_device": 0,
            "get_device_name": properties.name,
            "get_device_capability": target.capability,
            "get_device_properties": properties,
            "get_arch_list": [target.name],
            "mem_get_info": (properties.total_memory,) * 2,
            "is_current_stream_capturing": False,
        },
        torch.backends.cuda: {"is_built": True},
        torch.utils._triton: {"has_triton": True},
        torch.cuda.nvtx: {"range": stream, **dict.fromkeys(("range_push", "range_pop", "mark"))},
        torch.accelerator: {
            **shared,
            "current_accelerator": torch.device("cuda"),
            "current_device_index": 0,
            **dict.fromkeys(("set_device_index", "set_stream")),
        },
    }
    for module, values in answers.items():
        for name, value in values.items():
            setattr(module, name, for_the_op(_returning(value), getattr(module, name)))
    for name in ("_exchange_device", "_maybe_exchange_device"):  # All that a device guard does.
        setattr(torch.cuda, name, _returning(0))
    fake_attributes(torch.cuda, Stream=_Stream, Event=_Stream, default_generators=_Generators())
    torch.Generator = _Generator  # type: ignore[misc]
    fake_attributes(torch.accelerator, device_index=_Stream)
    fake_attributes(torch.version, cuda="12.8" if target.is_nvidia else None, hip=None if target.is_nvidia else "7.0")
