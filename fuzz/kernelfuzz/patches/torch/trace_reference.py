"""Shows a listener each arithmetic step of torch code, inside fused functions and backward passes too."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kernelfuzz.checks.tolerance.perturb_steps import SCATTER

#: Gets a step's name, its float operands, and a result that it may change in place.
Listener = Callable[[str, Sequence[Any], Any], None]

#: These fused functions are run as torch's own decompositions. Slicing, copying and the like gain nothing from that.
_FUSED = re.compile(
    r"softmax|_norm$|_norm_backward|[eg]lu|silu|mish|softplus|logsumexp|log_sigmoid|logit|xlog|loss|entropy|lerp|^addc"
    r"|(sigmoid|tanh)_backward"
)
#: These may add many terms into one element, which a GPU does with atomics in the tensor's own dtype.
_SCATTERS = re.compile(r"index_add|scatter_(add|reduce)|_?index_put(_impl)?|embedding_dense_backward")
#: These only copy values, or make new ones.
_MOVES = re.compile(
    r"_?(to_)?copy_?|clone|_unsafe_view|cat|stack|index|index_select|gather|flip|roll|repeat|constant_pad_nd|tri[lu]_?"
    r"|(slice|select)_(backward|scatter)|(new_)?(empty|zeros|ones|full)(_like|_strided)?|fill_|zero_"
)


def _tensors(values: Sequence[Any]) -> list[Any]:
    return [v.data for v in values if type(v) is torch.Tensor and v.dtype in (torch.float64, torch.float32)]


def _arrays(values: Sequence[Any]) -> list[Any]:
    return [tensor.numpy() for tensor in _tensors(values) if tensor.is_cpu]


def named_arguments(func: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> dict[str, Any]:
    return dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | (kwargs or {})


class StepMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Else the first step imports Dynamo, which takes seconds.


class _Steps(StepMode):
    def __init__(self, listener: Listener, is_step: Callable[[str], bool], *, as_arrays: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._listener, self._is_step, self._floats = listener, is_step, _arrays if as_arrays else _tensors

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        is_step = self._is_step(name)
        if not is_step and _FUSED.search(name):
            with self:  # Inside a definition, autograd no longer takes composite functions apart for us.
                result = decomposition_table.get(func, func.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        sums = _terms_and_total(func, args, kwargs) if _SCATTERS.fullmatch(name) and _tensors(args[:1]) else []
        result = func(*args, **kwargs)
        for array in self._floats(result if isinstance(result, tuple) else [result]):
            if is_step:
                self._listener(name, self._floats(args), array)
            if sums:
                self._listener(SCATTER, self._floats(sums), array)
        return result


def _terms_and_total(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    return [
        func(*(change(each) if _tensors([each]) else each for each in args), **kwargs)
        for change in (torch.ones_like, torch.abs)
    ]


@contextlib.contextmanager
def watch_steps(listener: Listener, is_step: Callable[[str], bool], *, as_arrays: bool = True) -> Iterator[None]:
    """The listener gets NumPy arrays, or else the tensors themselves."""
    with sdpa_kernel(SDPBackend.MATH), _Steps(listener, is_step, as_arrays=as_arrays):
        yield


class Arithmetic(StepMode):
    """Notes the dtypes that the code in its block computes in, and at most how many terms it adds into one element."""

    def __init__(self, is_step: Callable[[str], bool]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.dtypes, self.terms, self._is_step = set[torch.dtype](), 1, is_step

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if self._is_step(name.removesuffix("_")) or _FUSED.search(name):
            self.dtypes.update(each.dtype for each in _tensors(result if isinstance(result, tuple) else [result]))
        if torch.Tag.pointwise in func.tags or func.is_view or _MOVES.fullmatch(name):
            return result
        given = named_arguments(func, args, kwargs)
        operands, results = ([x for x in tree_leaves(each) if isinstance(x, torch.Tensor)] for each in (args, result))
        fewest = max(min((each.numel() for each in results), default=1), 1)
        for operand in (each for each in operands if each.ndim):
            if isinstance(dim := given.get("dim"), int | list):
                lengths = [operand.shape[axis % operand.ndim] for axis in ([dim] if isinstance(dim, int) else dim)]
            else:
                lengths = [*operand.shape]
            self.terms = max(self.terms, *lengths, operand.numel() // fewest)
        return result
