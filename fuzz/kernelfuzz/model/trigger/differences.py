"""Describes in one line how a case differs from another."""

from collections.abc import Container

from kernelfuzz.model.case.case import Case, leaves
from kernelfuzz.model.case.tensor import Tensor, values_of
from kernelfuzz.model.trigger.features import Aspect

#: How many of a tensor's values are listed, so that the description stays one line.
_SHOWN = 8


def differences(before: Case, after: Case, needed: Container[Aspect]) -> str:
    """Values and autotune configs are spelt out only if they are `needed`.

    Values are mentioned only where a tensor keeps its shape, dtype and layout.
    """
    old, parts = before.tensors(), []
    changed: dict[str, list[str]] = {}
    for label, tensor in after.tensors().items():
        if words := _of_tensor(old.get(label), tensor, lists_values=Aspect("values", label) in needed):
            changed.setdefault(words, []).append(label)
    parts += [f"{', '.join(labels)} {words}" for words, labels in changed.items()]
    for name, value in after.arguments.items():
        has_tensors = any(isinstance(leaf, Tensor) for _, leaf in leaves(value))
        if not has_tensors and repr(value) != repr(before.arguments.get(name)):
            parts.append(f"{name}={value!r}")
    for kernel, config in (item for item in after.configs.items() if Aspect("config", item[0]) in needed):
        earlier = before.configs.get(kernel, {})
        parts += [f"{kernel}'s {key}={value!r}" for key, value in config.items() if earlier.get(key) != value]
    parts += [f"{label} requiring grad" for label in before.frozen if label not in after.frozen]
    parts += [f"{label} frozen" for label in after.frozen if label not in before.frozen]
    parts += ["one backward pass"] if before.retains_graph and after.upstream and not after.retains_graph else []
    return "; ".join(parts)


def _of_tensor(old: Tensor | None, new: Tensor, *, lists_values: bool) -> str:
    layout = new.layout
    if old is None:
        return f"as {new.dtype} of shape {layout.shape}"
    if old.shape != layout.shape:
        return f"of shape {layout.shape}" + (f" in {new.dtype}" if old.dtype != new.dtype else "")
    words = [f"in {new.dtype}"] if old.dtype != new.dtype else []
    words += [f"with strides {layout.strides}"] if old.layout.strides != layout.strides else []
    words += [f"at offset {layout.offset}"] if old.layout.offset != layout.offset else []
    if words or old.data == new.data:
        return " ".join(words)
    if not lists_values:
        return "with other values"
    if not isinstance(new.data, bytes):
        return f"holding {new.data}"
    values = values_of(new).ravel()
    return f"holding [{', '.join(map(str, values[:_SHOWN]))}{', ...' if len(values) > _SHOWN else ''}]"
