"""Repairs to Triton's interpreter, and stops where it is known to compute something else than a GPU."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from kernelfuzz.hooks.frames import is_users


class Unmodelled(Exception):
    """The interpreter would go on with a wrong value. The case is not checked."""


def repair_interpreter() -> None:
    _repair_tensor_methods()
    _repair_arguments()
    _patch_once_a_launch()
    for cast in ("cast_impl", "create_fp_to_fp"):
        _stop_narrow_casts(cast)


def _repair_tensor_methods() -> None:
    """The interpreter installs these methods anew at each launch, so we follow its installer."""
    install = interpreter._patch_lang_tensor

    def index(scalar: Any) -> int:
        # Triton 3.6 calls int() on a 1-d array, which NumPy 2.4 refuses: `range(n)` raised.
        return int(scalar.handle.data.item())

    def truth(value: Any) -> bool:
        data = value.handle.data
        # Triton 3.6 to 3.9 call every block true, so `m1 and m2` drops m1. Compiled, it is elementwise.
        if data.size != 1 and is_users(sys._getframe(1).f_code.co_filename):
            raise Unmodelled("Triton's interpreter drops a mask in `and`, `or` and `not`; write &, | and ~")
        return data.size != 1 or bool(data.item())

    def install_repaired(tensor: type, scope: Any) -> None:
        install(tensor, scope)
        scope.set_attr(tensor, "__index__", index)
        scope.set_attr(tensor, "__bool__", truth)

    interpreter._patch_lang_tensor = install_repaired


def _repair_arguments() -> None:
    convert = interpreter._implicit_cvt

    def convert_repaired(argument: Any) -> Any:
        if isinstance(argument, bool):
            # Triton 3.6 and 3.7 put a bool in an int32 array, then refuse that array as too wide.
            return tl.tensor(interpreter.TensorHandle(np.array([argument]), tl.int1), tl.int1)
        converted = convert(argument)
        if hasattr(argument, "data_ptr"):
            _stop_if_narrow(converted.dtype.element_ty)
        return converted

    interpreter._implicit_cvt = convert_repaired


def _patch_once_a_launch() -> None:
    """Triton 3.6 to 3.9 patch all of `tl` anew at each call of a helper, which costs more than most kernels."""
    patch, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
    patched: set[int] = set()

    def patch_if_needed(function: Any) -> Any:
        needed = {id(value) for value in function.__globals__.values() if value is tl or value is tl.core}
        if patched and needed <= patched:
            return None  # Only a launch's own call uses the result, and that one comes first.
        patched.update(needed)
        return patch(function)

    def launch_afresh(executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        patched.clear()
        try:
            return launch(executor, *args, **kwargs)
        finally:
            patched.clear()

    interpreter._patch_lang = patch_if_needed
    interpreter.GridExecutor.__call__ = launch_afresh


def _stop_narrow_casts(name: str) -> None:
    cast: Callable[..., Any] = getattr(interpreter.InterpreterBuilder, name)

    def checked(builder: Any, source: Any, target: Any, *rest: Any) -> Any:
        _stop_if_narrow(source.dtype.scalar)
        _stop_if_narrow(target.scalar)
        return cast(builder, source, target, *rest)

    setattr(interpreter.InterpreterBuilder, name, checked)


def _stop_if_narrow(dtype: Any) -> None:
    # Triton 3.6 to 3.9 do integer arithmetic on the bits of these types, and misround casts to them.
    if dtype.is_bf16() or dtype.is_fp8():
        raise Unmodelled("Triton's interpreter miscomputes bfloat16 and 8-bit floats; check them on a GPU")
