"""Adds to a kernel's cache key what Triton 3.6 to 3.9 leave out, so that no cached build outlives its source.

They key a kernel by its text, the line of its first decorator and the `tl.constexpr` globals that it names. So a build
may name another file or other lines, or hold an old value of `config.BLOCK`, of a global dtype or of a default.
"""

import ast
import functools
import hashlib
import textwrap
import uuid
from collections.abc import Iterator
from enum import Enum
from types import ModuleType, NoneType
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.jit import JITCallable

_PLAIN = (int, float, str, bytes, NoneType, Enum, tl.dtype, np.generic)
#: Stands for a value whose text does not say all. The processes of one run share it, and no other run has it.
_THIS_RUN = uuid.uuid4().hex


def complete_cache_keys() -> None:
    tritons = JITCallable.cache_key.fget

    def cache_key(function: Any) -> str:
        key, known = tritons(function), vars(function).setdefault("_kernelfuzz_keys", {})
        if key not in known:
            whole = (
                f"{key} {function.fn.__code__.co_filename} {function.raw_src} {sorted({*_outside_values(function)})}"
            )
            known[key] = hashlib.sha256(whole.encode(errors="surrogateescape")).hexdigest()
        return str(known[key])

    JITCallable.cache_key = property(cache_key)


def _outside_values(function: Any) -> Iterator[str]:
    scope, own = function.get_capture_scope(), function.fn.__code__.co_varnames
    yield text_of([function.fn.__defaults__, function.fn.__kwdefaults__])
    for node in ast.walk(ast.parse(textwrap.dedent(function.src))):
        path = list[str]()
        while isinstance(node, ast.Attribute):
            path, node = [node.attr, *path], node.value
        if isinstance(node, ast.Name) and node.id in scope and node.id not in own:
            value = functools.reduce(lambda owner, name: getattr(owner, name, None), path, scope[node.id])
            if not isinstance(value, JITCallable | ModuleType):  # Triton follows those itself.
                yield f"{node.id} {path} {text_of(value)}"


def text_of(value: Any) -> str:
    """A text that differs whenever the value does, in another run too."""
    if isinstance(value, tl.constexpr):
        return text_of(value.value)
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, tuple | list | dict | tl.tuple):
        return f"{type(value).__name__}{[*map(text_of, value.items() if isinstance(value, dict) else value)]}"
    module = str(getattr(value, "__module__", ""))
    if module.partition(".")[0] in ("triton", "torch", "builtins") and hasattr(value, "__name__"):
        return f"{module}.{value.__name__}"
    return repr(value) if module.startswith("triton._C.") else _THIS_RUN  # The former are enums.
