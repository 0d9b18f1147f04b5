"""Judges a call by the op's `check` function, for results that have properties and no one right value."""

import numpy as np
import torch

from kernelfuzz.backends.cpu.fake_cuda.caller import suspend_fake
from kernelfuzz.declaration.case_strategy import fixed_arguments
from kernelfuzz.declaration.errors import check_keywords, declaration_error
from kernelfuzz.declaration.op import Op
from kernelfuzz.executor.harness.call import Call
from kernelfuzz.executor.harness.gradients import SECOND
from kernelfuzz.executor.harness.held import tensor_of
from kernelfuzz.model.case.case import Case, TorchDtype, map_leaves, realised
from kernelfuzz.model.case.tensor import Tensor
from kernelfuzz.model.errors import DeclarationError, Invalid, Unspecified
from kernelfuzz.model.phase import Phase
from kernelfuzz.model.result.kind import Kind
from kernelfuzz.model.result.verdict import Failure
from kernelfuzz.process.out_of_resources import NO_MEMORY, shortage_behind
from kernelfuzz.sanitizer.redzones import to_torch
from kernelfuzz.util.stack_frames import raised_at, text_at, user_site
from kernelfuzz.util.stopwatch import STOPWATCH

#: A failed assertion's message is cut to this many lines.
_LINES = 6


def broken_property(op: Op, case: Case, call: Call) -> Failure | None:
    """Raises Unspecified as the check does, and DeclarationError for anything else but a failed assertion."""
    assert op.check is not None
    result = map_leaves(lambda _, label: label and tensor_of(call.returned[label]).cpu(), call.structure)
    arguments = realised(_on_host, case.inputs) | fixed_arguments(op)["inputs"]
    if op.checks_gradients:
        gradients = {at.removesuffix(".grad"): array for at, array in call.gradients.items() if SECOND not in at}
        arguments["upstream"] = map_leaves(_on_host, call.upstream)
        arguments["gradients"] = {label: tensor_of(array).cpu() for label, array in gradients.items()}
    try:
        with suspend_fake(), STOPWATCH.timing(Phase.REFERENCE):
            answer = op.check(result, **arguments)
    except AssertionError as error:
        site = user_site(raised_at(error))
        details = filter(None, [text_at(site), *str(error).splitlines()[:_LINES]])
        return Failure(Kind.WRONG_VALUE, "the result fails its check", tuple(details), site, f"check {site}")
    except (Unspecified, MemoryError):
        raise
    except Invalid:
        raise DeclarationError(f"check= cannot raise kf.Invalid{op.where}. Raise kf.Unspecified instead.") from None
    except Exception as error:
        if shortage_behind(error) == NO_MEMORY:
            raise MemoryError from None
        if isinstance(error, TypeError):
            check_keywords(op, "check", op.check, arguments, result)
        raise declaration_error("the check failed", error, op.site) from None
    if answer is None or _holds(op, answer):
        return None
    return Failure(Kind.WRONG_VALUE, "the result fails its check", ("it returned False",), group="check")


def _holds(op: Op, answer: object) -> bool:
    if isinstance(answer, bool | np.bool_ | np.ndarray | torch.Tensor) and torch.as_tensor(answer).dtype is torch.bool:
        return bool(torch.as_tensor(answer).all())
    raise DeclarationError(
        f"the check returned a {type(answer).__name__} that is no bool{op.where}. Assert what must hold, or return it."
    )


def _on_host(label: str, leaf: object) -> object:
    if isinstance(leaf, TorchDtype):
        return getattr(torch, leaf.name)
    return to_torch(leaf.numpy()) if isinstance(leaf, Tensor) else leaf
