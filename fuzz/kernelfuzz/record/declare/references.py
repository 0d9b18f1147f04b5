"""Looks for a function of torch's that an op is named after, and that gives the op's results in trials."""

import contextlib
import inspect
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from kernelfuzz.model.case.case import leaves, map_leaves
from kernelfuzz.record.calls import Call, Sort
from kernelfuzz.record.declare.draft import Draft
from kernelfuzz.record.declare.learn_effects import option_rows
from kernelfuzz.record.declare.trial import Sizes, Trials

#: In float32, relative to a result's largest value. An approximation, such as tanh's for GELU, is further off.
_TOLERANCE = 2e-5
#: Small inputs show another epsilon, and large ones a clamp.
_SCALES = (1, 1e-3, 8)
_MAX_ROWS = 16


def reference_for(trials: Trials, at: Sizes) -> str | None:
    """An expression in the op's arguments. Libraries differ on padded labels, so ops with integers get none."""
    draft, rows = trials.draft, option_rows(trials.draft)
    is_plain = all(slot.strategy == "tensors" and "dtypes" not in slot.options for slot in draft.slots.values())
    if draft.callee.sort is Sort.MODULE or draft.calls[0].autocast or not is_plain or len(rows) > _MAX_ROWS:
        return None
    checks = [(call, "float32", scale) for call in rows for scale in _SCALES] + [
        (rows[0], each, 0) for each in draft.dtypes
    ]
    return next((text for text in _candidates(draft) if all(_agrees(trials, at, text, *each) for each in checks)), None)


def _candidates(draft: Draft) -> Iterator[str]:
    words = draft.callee.snake_name.split("_")
    runs = {"".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1)}
    tensors = [name for name in draft.names if name in draft.slots]
    scalars = {name.lower(): name for name in draft.names if name not in draft.slots}
    for prefix, home in (("F", F), ("torch", torch)):
        names = [name for name in vars(home) if name.replace("_", "") in runs and re.fullmatch("[a-z].*[^_]", name)]
        for name in sorted(names, key=len, reverse=True):
            if inspect.isroutine(function := vars(home)[name]) and tensors:
                yield from (f"{prefix}.{name}({given})" for given in _bindings(function, tensors, scalars))


def _bindings(function: Any, tensors: list[str], scalars: dict[str, str]) -> Iterator[str]:
    if not inspect.isfunction(function):
        yield from (", ".join(tensors + more) for more in ([], [f"dim={scalars.get('dim', -1)}"]))
        return
    guessed = {"normalized_shape": f"{tensors[0]}.shape[-1:]", "dim": scalars.get("axis", "-1")}
    left, words = tensors[1:], tensors[:1]
    for name, parameter in [*inspect.signature(function).parameters.items()][1:]:
        if "Tensor" in str(parameter.annotation) and left:
            words.append(f"{name}={left.pop(0)}")
        elif name != "inplace" and (given := scalars.get(name) or guessed.get(name)):
            words.append(f"{name}={given}")
    yield from [] if left else [", ".join(words)]


def _agrees(trials: Trials, at: Sizes, text: str, call: Call, dtype: str, scale: float) -> bool:
    """With a scale of 0, only the results' dtypes are compared."""
    copies: dict[str, torch.Tensor] = {}
    outcome = trials.run(at, call, partial(_scaled, copies, scale or 1), dtype=dtype, interprets=bool(scale))
    if outcome.error or (scale and outcome.was_cut_short):
        return False
    with contextlib.suppress(Exception):
        given = map_leaves(lambda label, leaf: copies.get(label, leaf), outcome.arguments)
        sides = (outcome.result, eval(text, trials.names, given))
        ours, theirs = ([leaf for _, leaf in leaves(side) if leaf is not None] for side in sides)
        return all(
            (one.shape, one.dtype) == (other.shape, other.dtype)
            and (not scale or bool((one - other).abs().max() <= _TOLERANCE * other.abs().max()))
            for one, other in zip(ours, theirs, strict=True)
        )
    return False


def _scaled(copies: dict[str, torch.Tensor], scale: float, label: str, tensor: torch.Tensor) -> torch.Tensor:
    """Only the first tensor is scaled."""
    tensor = tensor * (1 if copies else scale)
    copies[label] = tensor.clone()
    return tensor
