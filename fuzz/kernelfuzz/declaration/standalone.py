"""Runs a module or a sequence of steps as an op's function. A repro script has a copy, so it needs torch alone."""

import contextlib
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch


def run_module(
    factory: Callable[..., Any],
    order: Sequence[str],
    /,
    config: dict[str, Any],
    parameters: dict[str, Any],
    buffers: dict[str, Any],
    training: bool,
    autocast: torch.dtype | None,
    **inputs: Any,
) -> Any:
    """Makes a module that holds the given tensors, and calls it. `order` is that of the declared inputs."""
    module, tensors = factory(**config).train(training), parameters | buffers
    given = [each for each in (*tensors.values(), *inputs.values()) if torch.is_tensor(each)]
    floats = [each for each in given if each.is_floating_point()]
    module.to(given[0].device, floats[0].dtype if floats else None)
    own = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
    shared = {id(own[name]): tensors[name] for name in tensors if name in own}
    for part in module.modules():  # Backward may read them too, so they stay.
        for held in (part._parameters, part._buffers):
            held.update({name: shared[id(each)] for name, each in held.items() if id(each) in shared})
    named = inspect.signature(module.forward).parameters
    by_place = [inputs.pop(name) for name in dict.fromkeys([*order, *inputs]) if name in inputs and name not in named]
    with contextlib.ExitStack() as contexts:
        for device_type in {"cuda", given[0].device.type} if autocast else ():
            contexts.enter_context(torch.autocast(device_type, autocast))
        result = module(*by_place, **inputs)
    for name, buffer in module.named_buffers():
        if name in buffers and buffer is not buffers[name] and buffer.shape == buffers[name].shape:
            buffers[name].copy_(buffer.detach())
    return result


def run_steps(
    rules: Mapping[str, tuple[Callable[..., Any], Callable[[Any], bool] | None]],
    invariant: Callable[[Any], None] | None,
    compared: Sequence[str],
    /,
    steps: list[str],
    **arguments: Any,
) -> dict[str, Any]:
    """`rules` has each one's function and precondition. An argument such as `step2_q` is the `q` of the second step."""
    prefixes = tuple(f"step{number}_" for number in range(1, len(steps) + 1))
    state = types.SimpleNamespace(**{name: value for name, value in arguments.items() if not name.startswith(prefixes)})
    first, results = {name: vars(state)[name] for name in compared if torch.is_tensor(vars(state).get(name))}, {}
    # One side may write to the state and the other replace it, so the last state is copied into the first. Backward may
    # have saved that, so with gradients the steps get a copy in the same layout, and the last state is a result.
    has_grad = any(torch.is_tensor(each) and each.requires_grad for each in arguments.values())
    copied = [name for name, given in first.items() if has_grad and given.numel() <= 2**28]
    for name, given in ((name, first[name]) for name in copied):
        size, layout = (
            given.untyped_storage().nbytes() // given.itemsize,
            (given.shape, given.stride(), given.storage_offset()),
        )
        setattr(state, name, given.new_empty(size).as_strided(*layout).copy_(given) if size <= 2**28 else given.clone())

    def kept(result: Any) -> Any:
        """A later step may write to the state, but to no other result."""
        if isinstance(result, dict):
            return {key: kept(item) for key, item in result.items()}
        if isinstance(result, list | tuple):
            return [*map(kept, result)]
        held = (each.untyped_storage() for each in vars(state).values() if torch.is_tensor(each))
        return (
            result.clone()
            if torch.is_tensor(result) and any(result.untyped_storage() is each for each in held)
            else result
        )

    for prefix, rule in zip(prefixes, steps, strict=True):
        function, precondition = rules[rule]
        if precondition is None or precondition(state):
            own = {name.removeprefix(prefix): value for name, value in arguments.items() if name.startswith(prefix)}
            results[prefix[:-1]] = kept(function(state, **own))
            if invariant:
                invariant(state)
    for name, given in first.items():
        last = vars(state).get(name)
        if name in copied or not torch.is_tensor(last) or last.shape != given.shape:
            results[name] = last
        elif last is not given:
            given.copy_(last)
    return results
