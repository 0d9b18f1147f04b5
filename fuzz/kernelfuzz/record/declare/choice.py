"""Chooses which of the calls around a launch becomes the op.

It is the innermost one that a user is meant to call. A helper below that may count on its caller to have made a tensor
contiguous, and a function above it would keep drawn layouts from the kernel.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, takewhile

from kernelfuzz.record.calls import Call, Callee, Recording, Sort

Chain = tuple[Callee, ...]


@dataclass
class Choice:
    calls: defaultdict[Callee, list[Call]] = field(default_factory=lambda: defaultdict(list))
    #: Those that stand in for a caller which cannot be declared, and so keep to contiguous tensors.
    helpers: set[Callee] = field(default_factory=set)
    #: By name, why a function has no op.
    left_out: dict[str, str] = field(default_factory=dict)


def choose(recording: Recording) -> Choice:
    by_chain, choice = defaultdict[Chain, list[Call]](list), Choice()
    for call in recording.calls:
        by_chain[call.callee, *call.callers].append(call)
    usable = {chain: some for chain, calls in by_chain.items() if (some := [c for c in calls if not c.lack])}
    taken: dict[Chain, None] = {}
    for chain in (chain for chain, calls in by_chain.items() if any(call.is_launcher for call in calls)):
        around = [chain[number:] for number in range(len(chain)) if chain[number:] in by_chain]
        named = [each for each in around if each[0].sort is not Sort.NESTED] or around
        wanted = _entry(named, by_chain)
        declarable = [each for each in named if each in usable and _has_effect(usable[each])]
        if wanted in declarable:
            taken[wanted] = None
            continue
        reasons = (call.lack for call in by_chain[wanted] if call.lack)
        choice.left_out[str(wanted[0])] = next(reasons, "it returns no tensor and writes to none")
        if declarable and not all(call.has_raised for call in by_chain[wanted]):
            taken[instead := _entry(declarable, usable)] = None
            choice.helpers.update([instead[0]] if len(instead) > len(wanted) else [])
    # An autograd function that is an op anyway gets the calls of its wrappers too.
    direct = {chain[0] for chain in taken if chain[0].sort is Sort.AUTOGRAD and chain[0] not in choice.helpers}
    inner = {
        tuple(dropwhile(lambda each: each.sort is Sort.NESTED, chain[1:])): chain
        for chain in usable
        if chain[0] in direct
    }
    for chain in dict.fromkeys(inner.get(each, each) if each[0].sort is Sort.FUNCTION else each for each in taken):
        choice.calls[chain[0]] += usable[chain]
    for callee in choice.calls:
        choice.left_out.pop(str(callee), None)
    for bare in recording.bare:
        choice.left_out[bare.kernel] = bare.lack
    return choice


def _entry(around: Sequence[Chain], calls: dict[Chain, list[Call]]) -> Chain:
    """`around` has the calls around one launch, innermost first."""
    best, *outer = takewhile(lambda each: each[0].package == around[0][0].package, around)
    below_modules = [*takewhile(lambda each: each[0].sort is not Sort.MODULE, [best, *outer])]
    best = next((each for each in below_modules if each[0].sort is Sort.AUTOGRAD), best)
    for caller in (each for each in outer if len(each) < len(best)):
        is_hidden = best[0].is_private or best[0].sort is Sort.METHOD
        if not (is_hidden or _wraps(caller[0], best[0])) or not _has_effect(calls[caller]):
            break
        best = caller
    return best


def _has_effect(calls: Sequence[Call]) -> bool:
    """A test or a benchmark has none."""
    return any(call.returns_tensors or call.mutated or call.is_launcher or call.has_raised for call in calls)


def _wraps(caller: Callee, callee: Callee) -> bool:
    """As `softmax` does `softmax_fwd` and `SoftmaxFunction`."""
    outer, inner = (re.sub(r"[^a-z0-9]", "", each.named.name.lower()) for each in (caller, callee))
    return caller.sort is Sort.FUNCTION and outer in inner
