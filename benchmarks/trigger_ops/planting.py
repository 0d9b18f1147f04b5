"""Turns one function with switches for its bugs into an op for each bug."""

from functools import partial, update_wrapper

import kernelfuzz as kf

FLOATS = ["float32", "float16"]


def plant(scope, function, faults, **declared):
    """Adds the ops to a module's `scope`, and their known triggers to its `KNOWN`.

    `faults` has a predicate for each bug's name. It gets a case's named sizes, arguments and dtype as attributes.
    """
    for name, known in faults.items():
        faulty = update_wrapper(partial(function, bug=name), function, updated=())
        scope[name] = kf.op(name=name, **{"dtypes": FLOATS, **declared})(faulty)
        scope.setdefault("KNOWN", {})[name] = known


def is_contiguous(tensor):
    return not tensor.layout.transforms() - {"offset", "unit-strides"}


def repeats(tensor):
    return len(set(tensor.numpy().flat)) < tensor.layout.size
