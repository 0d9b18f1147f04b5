"""Finds out by trials which layouts a draft's op insists on, and what it writes to."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

import torch

from kernelfuzz.model.case.case import UPSTREAM, SameAs, argument_of, leaves
from kernelfuzz.model.errors import Trap, Unmodelled
from kernelfuzz.patches.triton.classify_error import is_own_assertion
from kernelfuzz.record.calls import Call, Seen
from kernelfuzz.record.declare.draft import Draft
from kernelfuzz.record.declare.tensors import DENSE
from kernelfuzz.record.declare.trial import Sizes, Trials
from kernelfuzz.record.watch.arguments import fingerprint

MAX_ROWS = 16


def _stepped(tensor: torch.Tensor) -> torch.Tensor:
    return torch.stack([tensor, tensor], -1)[..., 0]


def _padded(tensor: torch.Tensor) -> torch.Tensor:
    return torch.cat([tensor, tensor], -1)[..., : tensor.shape[-1]]


def learn_layouts(trials: Trials, at: Sizes, call: Call) -> None:
    """The op would refuse the other layouts by itself, but most of its cases would then be refused."""

    def is_refused(label: str, arranged: Callable[[torch.Tensor], torch.Tensor]) -> bool:
        error = trials.run(at, call, lambda own, tensor: arranged(tensor) if own == label else tensor).error
        return error is not None and is_own_assertion(error) and "view size" not in str(error)

    for label, slot in trials.draft.slots.items():
        has_any_layout = slot.shape and "layouts" not in slot.options and slot.strategy != "attention_mask"
        if has_any_layout and is_refused(label, _stepped):
            takes_padding = len(slot.shape) > 1 and not is_refused(label, _padded)
            slot.options["layouts"] = [*DENSE, *["padded", "far"] * takes_padding, "unit-strides"]


def option_rows(draft: Draft) -> list[Call]:
    """A call for each combination of options."""

    def options(call: Call) -> str:
        own = {at: leaf for at, leaf in call.leaves.items() if at not in draft.tied}
        return repr({at: True if isinstance(leaf, Seen | SameAs) else leaf for at, leaf in own.items()})

    return [*{options(call): call for call in draft.fitting[::-1]}.values()][::-1]


def effects(trials: Trials, at: Sizes) -> tuple[set[str], bool]:
    """What it writes to under the recorded options, backward included, and whether it returns more than tensors."""
    written, returns_more = set[str](), False
    rows, least = option_rows(trials.draft)[:MAX_ROWS], {size: size.nearest(1) for size in at}
    for call, sizes in [*((call, at) for call in rows), (rows[0], least)]:
        # Only at some sizes does `contiguous` return its argument. That is no news of an op that works in place anyway.
        if sizes is least and not (written | trials.draft.mutates) - {UPSTREAM}:
            break
        before: dict[str, tuple[torch.Tensor, object]] = {}
        outcome = trials.run(sizes, call, partial(_noted, before), interprets=True)
        parts = [leaf for _, leaf in leaves(outcome.result) if leaf is not None]
        returns_more |= any(not isinstance(each, torch.Tensor | int | float) for each in parts)
        results = [each for each in parts if isinstance(each, torch.Tensor) and each.requires_grad]
        upstream = [_noted(before, f"{UPSTREAM}[{n}]", torch.randn_like(each)) for n, each in enumerate(results)]
        with contextlib.suppress(Exception, Unmodelled, Trap):
            torch.autograd.backward(results, upstream)
        written.update(_changed(before))
    return written, returns_more


def _noted(before: dict[str, tuple[torch.Tensor, object]], label: str, tensor: torch.Tensor) -> torch.Tensor:
    before[label] = tensor, fingerprint(tensor)
    return tensor


def _changed(before: dict[str, tuple[torch.Tensor, object]]) -> Iterator[str]:
    return (argument_of(label) for label, (tensor, old) in before.items() if fingerprint(tensor) != old)
