"""Collects the numbers written in an op's code. A size or a value near one is likely to take a path of its own."""

import contextlib
import functools
import inspect
import re
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from kernelfuzz.util.stack_frames import is_users

#: Smaller constants are ignored, since those sizes are drawn often anyway.
_SMALLEST = 9
#: Nor are smaller values, which ordinary rows lie beyond often enough.
_LARGE = 100
_HALF_MAX = 65504.0
_NUMBER = re.compile(r"-?\d+(\.\d*)?(e\+?\d+)?")
#: These bound the time of the walk. It goes outward from the op, so what they cut off is the least likely to matter.
_MAX_CONSTANTS = 64
_MAX_VISITS = 3000
#: The attributes in which decorators, autotuners, configs, constexprs, autograd functions and modules hold their parts.
_HOLDERS = ("__wrapped__", "fn", "configs", "kwargs", "values", "value", "forward", "backward", "_init_fn")


def constants_of(function: object) -> tuple[int, ...]:
    """The integers in the function, and in the kernels, helpers, globals and autotune configs that it names."""
    return _first(item for item in _reachable(function) if type(item) is int and item >= _SMALLEST)


def thresholds_of(function: object) -> tuple[float, ...]:
    """The numbers there that may stand in for an infinity, as in `other=-1e4`. Block sizes and bit masks do not."""
    written = (number for item in _reachable(function) for number in _numbers_in(item))
    numbers = (number for number in written if _LARGE <= abs(number) < 1e308)
    return _first(float(n) for n in numbers if type(n) is float or n < 0 or str(n).endswith(("000", "999", "65504")))


def _numbers_in(item: object) -> list[Any]:
    if not isinstance(item, CodeType):
        return [item]
    texts = (each for each in item.co_consts if isinstance(each, str) and "float" in item.co_names)
    of_half = "finfo" in item.co_names and {"float16", "half"} & {*item.co_names}
    return [*(float(text) for text in texts if _NUMBER.fullmatch(text)), *([-_HALF_MAX] if of_half else [])]


def names_in(function: object) -> set[str]:
    """The globals and attributes that the function and its helpers name."""
    return {name for item in _reachable(function) if isinstance(item, CodeType) for name in item.co_names}


def _first(numbers: Iterator[Any]) -> tuple[Any, ...]:
    found = set()
    for number in numbers:
        found.add(number)
        if len(found) == _MAX_CONSTANTS:
            break
    return tuple(sorted(found))


def _reachable(function: object) -> Iterator[Any]:
    queue = deque([function])
    seen: dict[int, object] = {}
    while queue and len(seen) < _MAX_VISITS:
        item = queue.popleft()
        if type(item) in (int, float, CodeType):
            yield item
        elif id(item) not in seen:
            seen[id(item)] = item
            with contextlib.suppress(Exception):  # A property or lazy module may raise. Constants are only hints.
                queue.extend(_parts(item))


def _parts(item: Any) -> Iterator[object]:
    if type(item) in (list, tuple, frozenset, dict):
        yield from item.values() if isinstance(item, dict) else item
    elif isinstance(item, functools.partial):
        yield from (item.func, item.args, item.keywords)
    elif isinstance(item, MethodType):
        yield from (item.__func__, item.__self__)
    elif not isinstance(item, ModuleType):
        if isinstance(item, FunctionType):
            yield item.__defaults__, item.__kwdefaults__, [cell.cell_contents for cell in item.__closure__ or ()]
            if is_users(item.__code__.co_filename):
                yield from _named(item.__code__, item.__globals__)
        for name in _HOLDERS:
            held = inspect.getattr_static(item, name, None)
            yield getattr(held, "__func__", held)
        if _is_users_object(item):
            yield [value for value in vars(item).values() if type(value) in (int, float)]


def _is_users_object(item: object) -> bool:
    return is_users(getattr(sys.modules.get(type(item).__module__), "__file__", None) or "<")


def _named(code: CodeType, scope: dict[str, Any]) -> Iterator[object]:
    yield code
    for constant in code.co_consts:
        yield from _named(constant, scope) if isinstance(constant, CodeType) else [constant]
    owners = [scope]
    for owner in owners:  # In `ops.norm.forward`, each name is looked for in every module before it.
        for value in (owner[name] for name in code.co_names if name in owner):
            if not isinstance(value, ModuleType):
                yield value
                yield from (inspect.getattr_static(value, name, None) for name in code.co_names)  # As in `Config.FILL`.
            elif is_users(vars(value).get("__file__") or "<") and all(vars(value) is not known for known in owners):
                owners.append(vars(value))
