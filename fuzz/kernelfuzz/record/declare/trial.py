"""Calls a draft's function on the simulated GPU, by running the very text that will be written for it."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import torch

from kernelfuzz.declaration.case_strategy import cases, fixed_arguments
from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.case import Arguments, Case, TorchDtype, leaves, realised
from kernelfuzz.model.case.dtypes import family_of
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import Trap, Unmodelled
from kernelfuzz.model.target import DEFAULT_TARGET
from kernelfuzz.patches.triton.classify_error import is_compiler_error, is_own_assertion
from kernelfuzz.patches.triton.compile_cache import forbid_own_interpreter
from kernelfuzz.patches.triton.intercept import Launch, notice_launches
from kernelfuzz.record.calls import Call
from kernelfuzz.record.declare.draft import Draft
from kernelfuzz.record.declare.sizes import Size
from kernelfuzz.record.declare.source import Imports, Writer
from kernelfuzz.record.simulated_gpu import lenient_gpu
from kernelfuzz.sanitizer.redzones import to_torch
from kernelfuzz.strategies.hypothesis.provider import Chooser, draw_with

#: What one call's launches may take, if they are interpreted at all.
_RUN_SECONDS = 3.0
_DRAWS = 8
#: So that the imports have whatever a later version of the draft may use.
_ALL_LIBRARIES = "torch.x F.x st.x"
Sizes = Mapping[Size, int]
Change = Callable[[str, torch.Tensor], torch.Tensor]


@dataclass
class Outcome:
    arguments: Arguments = field(default_factory=dict)
    result: Any = None
    error: BaseException | None = None
    launches: list[Launch] = field(default_factory=list)
    was_cut_short: bool = False

    @property
    def numbers(self) -> list[object]:
        """All that the launches were told of sizes. A stride says nothing of how far an axis is read."""
        told = [{at: n for at, n in each.arguments.items() if _is_size(at, n)} for each in self.launches]
        return [*zip((each.grid for each in self.launches), told, strict=True)]

    @property
    def constexprs(self) -> list[object]:
        return [
            value
            for each in self.launches
            for at, value in each.arguments.items()
            if at in each.constexprs and _is_size(at, value)
        ]

    @property
    def elements(self) -> list[int]:
        return [t.numel() for each in self.launches for t in each.arguments.values() if isinstance(t, torch.Tensor)]


def _is_size(name: str, value: object) -> bool:
    return isinstance(value, int | tuple) and "stride" not in name.lower()


_outcomes = [Outcome()]


@cache
def prepare_process(target: str = DEFAULT_TARGET) -> Any:
    """Returns the simulated GPU. Call it before importing the user's code."""
    forbid_own_interpreter()
    gpu = lenient_gpu(target, lambda: setattr(_outcomes[0], "was_cut_short", True))
    notice_launches(lambda launch: _outcomes[0].launches.append(launch))
    torch.set_num_threads(1)
    return gpu


class Trials:
    def __init__(self, draft: Draft, out: Path, gpu: Any) -> None:
        """Imports what the draft needs. `out` is the file that it will be written to."""
        self.draft, self._out, self._gpu, self._imports = draft, out, gpu, Imports(out.parent)
        self.names: dict[str, Any] = {"__name__": "trial", "__file__": str(out)}
        Writer(draft, self._imports, dict.fromkeys(draft.free, 1)).declaration("trial")
        sys.path.insert(0, str(out.parent))  # As a run does.
        self._execute(self._imports.source(_ALL_LIBRARIES))

    def _execute(self, source: str) -> None:
        exec(compile(source, self._out, "exec"), self.names)

    def run(
        self, at: Sizes, call: Call, change: Change | None = None, *, dtype: str | None = None, interprets: bool = False
    ) -> Outcome:
        """Calls it on contiguous noise with the options of `call`. `change` gets each tensor first."""
        outcome = _outcomes[0] = Outcome()
        self._gpu.seconds = _RUN_SECONDS if interprets else -1
        try:
            self._execute(Writer(self.draft, self._imports, at, call).declaration("trial"))
            op: Op = self.names["trial"]
            main = dtype or next((each.dtype for at, each in call.tensors.items() if self._follows(at)), None)
            inputs = _drawn(op).inputs
            made = realised(lambda label, leaf: self._real(label, leaf, main, change), inputs)
            outcome.arguments = made | fixed_arguments(op)["inputs"]
            outcome.result = op.function(**outcome.arguments)
            if not interprets:
                _compile_backward(outcome.result)
        except (Exception, Unmodelled, Trap) as error:
            outcome.error = error
        return outcome

    def _follows(self, label: str) -> bool:
        slot = self.draft.slots.get(label)
        return slot is None or (slot.strategy == "tensors" and "dtypes" not in slot.options)

    def _real(self, label: str, leaf: object, main: str | None, change: Change | None) -> object:
        if isinstance(leaf, TorchDtype):
            return getattr(torch, leaf.name)
        if not isinstance(leaf, Tensor):
            return leaf
        slot = self.draft.slots.get(label)
        if family_of(leaf.dtype) != "float" or (slot and slot.strategy != "tensors"):
            tensor = to_torch(leaf.numpy())
        else:
            ends = (slot.options["min_value"], slot.options["max_value"]) if slot else (0.5, 1)
            dtype = getattr(torch, main if main and self._follows(label) else leaf.dtype)
            tensor = torch.empty(leaf.shape).uniform_(*ends).to(dtype)
        tensor = change(label, tensor) if change else tensor
        return tensor.requires_grad_(bool(slot.options.get("grad")) if slot else leaf.grad)


def _compile_backward(result: object) -> None:
    """Raises only what says that the op does not take these sizes. Its launches are not the outcome's."""
    results = [each for _, each in leaves(result) if isinstance(each, torch.Tensor) and each.requires_grad]
    _outcomes[0] = Outcome()
    try:
        torch.autograd.backward(results, [torch.ones_like(each) for each in results])
    except (Exception, Unmodelled) as error:
        if is_compiler_error(error) or (is_own_assertion(error) and not isinstance(error, NotImplementedError)):
            raise


def _drawn(op: Op) -> Case:
    def attempt(seed: int) -> Case | None:
        with contextlib.suppress(Exception):
            return draw_with(cases(op), Chooser(random=Random(seed)))
        return None

    case = next(filter(None, map(attempt, itertools.islice(itertools.count(), _DRAWS))), None)
    case = case or draw_with(cases(op), Chooser(random=Random(_DRAWS)))
    if case is None:
        raise Undrawable("no inputs have these sizes")
    return case


class Undrawable(Exception):
    """The strategies rule the sizes out, as they do more distinct indices than there are places."""
