"""Shows listeners each step of a NumPy reference."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelfuzz.checks.tolerance.perturb_steps import SCATTER, StepPerturber
from kernelfuzz.checks.tolerance.selections import Promise, Selector
from kernelfuzz.model.case.case import leaves, map_leaves

_SELECTIONS = {
    **dict.fromkeys(("argmax", "argmin"), Promise.FIRST),
    "argsort": Promise.NOTHING,
    "argpartition": Promise.UNSORTED,
}


def call_traced(
    reference: Callable[..., object],
    arguments: dict[str, Any],
    perturb_step: StepPerturber | None,
    select: Selector | None = None,
) -> object:
    """Calls the reference on arrays that report each step. They share the memory of `arguments`."""

    class Reporting(np.ndarray[Any, Any]):
        def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
            is_product = ufunc is np.multiply and method in ("reduce", "accumulate")
            return run("prod" if is_product else ufunc.__name__, getattr(ufunc, method), args, kwargs)

        def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
            return run(function.__name__, function, args, kwargs)

    for name in _SELECTIONS:  # NumPy reports these as functions, and not as methods.
        setattr(Reporting, name, lambda *args, _name=name, **kwargs: getattr(np, _name)(*args, **kwargs))

    def plain(label: str, leaf: object) -> object:
        return leaf.view(np.ndarray) if isinstance(leaf, Reporting) else leaf

    def reporting(label: str, leaf: object) -> object:
        is_followed = _is_float(leaf) or (select is not None and isinstance(leaf, np.ndarray))
        return np.asarray(leaf).view(Reporting) if is_followed else leaf

    def run(step: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        args, kwargs = map_leaves(plain, args), map_leaves(plain, kwargs)
        if select and step in _SELECTIONS and args and (ranks := _ranks(select, step, args, kwargs)) is not None:
            if step == "argpartition":
                return reporting("", np.argsort(ranks, _axis(step, args, kwargs)))
            args = (ranks, *args[1:])
        sums = _terms_and_total(*args) if perturb_step and function == np.add.at else []
        result = function(*args, **kwargs)
        if perturb_step and sums:
            perturb_step(SCATTER, sums, args[0])
        if perturb_step and _is_float(result):
            result = np.asarray(result)
            perturb_step(step, [arg for arg in args if isinstance(arg, np.ndarray)], result)
        return reporting("", result)

    returned = reference(**map_leaves(reporting, arguments))
    if perturb_step:
        perturb_step.saw_all = all(isinstance(leaf, Reporting) for _, leaf in leaves(returned) if _is_float(leaf))
    return returned


def _is_float(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray | np.floating) and leaf.dtype.kind == "f"


def _ranks(select: Selector, step: str, args: Any, kwargs: Any) -> Any:
    is_stable = kwargs.get("stable") or kwargs.get("kind") in ("stable", "mergesort")
    return select(np.asarray(args[0]), _axis(step, args, kwargs), Promise.STABLE if is_stable else _SELECTIONS[step])


def _axis(step: str, args: Any, kwargs: Any) -> Any:
    default = None if _SELECTIONS[step] is Promise.FIRST else -1
    return next(iter(args[1 + (step == "argpartition") :]), kwargs.get("axis", default))


def _terms_and_total(target: Any, indices: Any, values: Any) -> list[Any]:
    terms, total = np.ones(target.shape), np.abs(target, dtype=np.float64)
    np.add.at(terms, indices, 1)
    np.add.at(total, indices, np.abs(values))
    return [terms, total]
