"""Runs a module or a sequence of steps as an op's function. A repro script has a copy, so it needs torch alone."""

import contextlib
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree


def run_module(
    factory: Callable[..., Any],
    order: Sequence[str],
    /,
    config: dict[str, Any],
    parameters: dict[str, Any],
    buffers: dict[str, Any],
    training: bool,
    autocast: torch.dtype | None,
    earlier: dict[str, Any] | None,
    **inputs: Any,
) -> Any:
    """Makes a module that holds the given tensors, and calls it: on `earlier` too, if given, and then on `inputs`.

    `order` is that of the declared inputs.
    """
    module = factory(**config).train(training)
    given = [each for each in pytree.tree_leaves([parameters, buffers, inputs]) if torch.is_tensor(each)]
    floats = [each for each in given if each.is_floating_point()]
    module.to(given[0].device if given else None, floats[0].dtype if floats else None)
    for name, own in module.named_parameters():  # It stays the same object, since the module may hold it elsewhere too.
        own.data = parameters[name].detach()
        if own.requires_grad_(own.requires_grad and parameters[name].requires_grad).requires_grad:
            own.register_post_accumulate_grad_hook(lambda own, leaf=parameters[name]: setattr(leaf, "grad", own.grad))
    for name, tensor in buffers.items():
        module.get_buffer(name).data = tensor.detach()
    # An input whose name `forward` lacks goes by its place, and so must those before it.
    names, known = [*dict.fromkeys([*order, *inputs])], inspect.signature(module.forward).parameters
    count = max((number + 1 for number, name in enumerate(names) if name not in known), default=0)
    with contextlib.ExitStack() as contexts:
        for device_type in {"cuda", given[0].device.type} if autocast and given else ():
            contexts.enter_context(torch.autocast(device_type, autocast))
        calls = [inputs] if earlier is None else [inputs | earlier, inputs]
        results = [
            module(*(call[name] for name in names[:count]), **{name: call[name] for name in names[count:]})
            for call in calls
        ]
    last = {name: module.get_buffer(name).detach() for name in buffers}
    grown = {name: each for name, each in last.items() if each.shape != buffers[name].shape}
    for name in buffers.keys() - grown.keys():
        buffers[name].copy_(last[name].clone())
    more = {"earlier": results[0] if earlier is not None else None, "buffers": grown or None}
    return {"output": results[-1], **more} if earlier is not None or grown else results[0]


def run_steps(
    rules: Mapping[str, tuple[Callable[..., Any], Callable[[Any], bool] | None]],
    invariant: Callable[[Any], bool | None] | None,
    compared: Sequence[str],
    /,
    steps: list[str],
    **arguments: Any,
) -> dict[str, Any]:
    """`rules` has each one's function and precondition. An argument such as `step2_q` is the `q` of the second step."""
    prefixes = tuple(f"step{number}_" for number in range(1, len(steps) + 1))
    state = types.SimpleNamespace(**{name: value for name, value in arguments.items() if not name.startswith(prefixes)})
    first, results = {name: pytree.tree_leaves(vars(state).get(name)) for name in compared}, {}

    def copy(given: torch.Tensor) -> torch.Tensor:
        size = given.untyped_storage().nbytes() // given.itemsize
        if size > 2**28:
            return given if given.numel() > 2**28 else given.clone()
        return given.new_empty(size).as_strided(given.shape, given.stride(), given.storage_offset()).copy_(given)

    def kept(result: torch.Tensor) -> torch.Tensor:
        """A later step may write to the state, but to no other result."""
        held = (each.untyped_storage() for each in pytree.tree_leaves(vars(state)) if torch.is_tensor(each))
        return result.clone() if any(result.untyped_storage() is each for each in held) else result

    # One side may write to the state and the other replace it, so the last state is copied into the first. Backward may
    # have saved that, so with gradients the steps get a copy in the same layout, and the last state is a result.
    has_grad = any(torch.is_tensor(each) and each.requires_grad for each in pytree.tree_leaves(arguments))
    for name in compared if has_grad else ():
        setattr(state, name, pytree.tree_map_only(torch.Tensor, copy, vars(state).get(name)))
    for prefix, rule in zip(prefixes, steps, strict=True):
        function, precondition = rules[rule]
        if precondition is None or precondition(state):
            own = {name.removeprefix(prefix): value for name, value in arguments.items() if name.startswith(prefix)}
            results[prefix[:-1]] = pytree.tree_map_only(torch.Tensor, kept, function(state, **own))
            holds = invariant(state) if invariant else None
            assert holds is None or torch.as_tensor(holds).all(), f"the invariant returned False after {rule}"
    copies = []
    for name in compared:
        leaves = pytree.tree_leaves(last := vars(state).get(name))
        shapes = [[each.shape if torch.is_tensor(each) else None for each in side] for side in (first[name], leaves)]
        if has_grad or shapes[0] != shapes[1] or None in shapes[0]:
            results[name] = pytree.tree_map(
                lambda each: each if isinstance(each, torch.Tensor | int | float) else None, last
            )
        if shapes[0] == shapes[1] and not has_grad:
            pairs = zip(first[name], leaves, strict=True)
            copies += [(given, now.clone()) for given, now in pairs if torch.is_tensor(now) and now is not given]
    for given, now in copies:
        given.copy_(now)
    return results
