"""Writes the lines of a repro script that build a case's arguments."""

import builtins
import keyword
import re
from collections.abc import Iterable, Iterator

from kernelfuzz.model.case.case import Case, SameAs, argument_of, leaves, realised
from kernelfuzz.model.case.fill import Fill
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.case.tensor import Tensor, as_placed, whole_pool
from kernelfuzz.model.repro import ReproImports
from kernelfuzz.report.repro.literals import Expression, literal, numbers, torch_dtype
from kernelfuzz.report.repro.preamble import OWN_NAMES


def filled(tensor: Tensor, fill: Fill) -> str:
    plain = vars(Fill(fill.low, fill.high))
    given = (
        f"{name}={literal(value)}"
        for name, value in vars(fill).items()
        if name in ("low", "high") or value != plain[name]
    )
    return f"filled({torch_dtype(tensor.dtype)}, {tensor.shape}, {tensor.strides}, {tensor.offset}, {', '.join(given)})"


class Arguments:
    def __init__(self, case: Case, entry: ReproImports, *, with_junk: bool = False, taken: Iterable[str] = ()) -> None:
        """`with_junk` puts junk behind contiguous tensors too. No variable gets a name that is `taken`."""
        self._case, self._with_junk = case, with_junk
        taken = {
            *taken,
            *OWN_NAMES,
            *vars(builtins),
            *keyword.kwlist,
            entry.name,
            *re.findall(r"\w+", " ".join(entry.imports)),
        }
        #: By argument.
        self.variables: dict[str, str] = {}
        for name in case.arguments:
            variable = name if name.isascii() and name.isidentifier() else "argument"
            while variable in taken:
                variable += "_"
            taken.add(variable)
            self.variables[name] = variable

    def place(self, label: str) -> str:
        """The expression for a label. Empty if another argument's name has a bracket that makes the label ambiguous."""
        name = argument_of(label)
        is_clear = not any(other != name and other.startswith(f"{name}[") for other in self.variables)
        return self.variables[name] + label.removeprefix(name) if is_clear else ""

    def lines(self, *, is_plain: bool = False) -> Iterator[str]:
        """With `is_plain`, they build contiguous copies."""
        tensors, sizes = self._case.tensors(), dict[int, str]()
        for tensor in sorted(tensors.values(), key=lambda tensor: tensor.layout.storage_size):
            sizes[tensor.storage] = f"{tensor.layout.storage_size}, dtype={torch_dtype(tensor.dtype)}, device=device"
        if buffers := [f"{number}: torch.zeros({size})" for number, size in sizes.items() if number and not is_plain]:
            yield f"fused = {{{', '.join(buffers)}}}"
        twice = [*dict.fromkeys(leaf.label for _, leaf in leaves(self._case.arguments) if isinstance(leaf, SameAs))]
        if twice:
            yield f"shared = [{', '.join(self.tensor(tensors[label], is_plain=is_plain) for label in twice)}]"

        def expression(label: str, leaf: object) -> object:
            if not isinstance(leaf, Tensor):
                return leaf
            return Expression(
                f"shared[{twice.index(label)}]" if label in twice else self.tensor(leaf, is_plain=is_plain)
            )

        for name, value in realised(expression, self._case.arguments).items():
            yield f"{self.variables[name]} = {literal(value)}"

    def tensor(self, tensor: Tensor, *, is_plain: bool) -> str:
        grad, dtype = ".requires_grad_()" * tensor.wants_gradient, torch_dtype(tensor.dtype)
        if isinstance(tensor.data, Fill):
            return filled(tensor, tensor.data) + grad
        tensor = Tensor(tensor.dtype, Layout.contiguous(tensor.shape), tensor.data) if is_plain else as_placed(tensor)
        layout, values = tensor.layout, numbers(tensor.numpy(), is_cast=True)
        if layout == Layout.contiguous(tensor.shape) and not (self._with_junk or tensor.storage):
            shaped = "" if len(tensor.shape) < 2 else f".view({tensor.shape})"
            return (
                f"torch.tensor({values if tensor.shape else values[1:-1]}, dtype={dtype}, device=device){shaped}{grad}"
            )
        more = f", offset={layout.offset}" * bool(layout.offset) + f", storage=fused[{tensor.storage}]" * bool(
            tensor.storage
        )
        pool = whole_pool(tensor)
        whole = f".as_strided({pool.shape}, {pool.strides}, {pool.offset})" * bool(tensor.pages_before)
        return f"view({values}, {dtype}, shape={layout.shape}, strides={layout.strides}{more}){whole}{grad}"
