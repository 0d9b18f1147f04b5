"""Adds to a kernel's cache key what Triton 3.6 to 3.9 leave out, so that no cached build outlives its source.

They key a kernel by its text, its line and the `tl.constexpr` globals that it names. So a build may name the file of
another copy, or hold an old value of `config.BLOCK` or of a global dtype.
"""

import ast
import functools
import hashlib
import textwrap
from collections.abc import Iterator
from enum import Enum
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITCallable

_PLAIN = (int, float, str, tuple, list, Enum, tl.constexpr, tl.dtype)


def complete_cache_keys() -> None:
    tritons = JITCallable.cache_key.fget

    def cache_key(function: Any) -> str:
        key, known = tritons(function), vars(function).setdefault("_kernelfuzz_keys", {})
        if key not in known:
            whole = f"{key} {function.fn.__code__.co_filename} {sorted({*_outside_values(function)})}"
            known[key] = hashlib.sha256(whole.encode(errors="surrogateescape")).hexdigest()
        return str(known[key])

    JITCallable.cache_key = property(cache_key)


def _outside_values(function: Any) -> Iterator[str]:
    scope, own = function.get_capture_scope(), function.fn.__code__.co_varnames
    for node in ast.walk(ast.parse(textwrap.dedent(function.src))):
        path = list[str]()
        while isinstance(node, ast.Attribute):
            path, node = [node.attr, *path], node.value
        if isinstance(node, ast.Name) and node.id in scope and node.id not in own:
            value = functools.reduce(lambda owner, name: getattr(owner, name, None), path, scope[node.id])
            if isinstance(value, _PLAIN):
                yield f"{node.id} {path} {value!r}"
