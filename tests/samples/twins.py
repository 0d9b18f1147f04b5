"""What the samples are made with: inputs, and a launcher declared as it is and with its fault switched on."""

import functools
import re
from dataclasses import dataclass

import numpy as np

import kernelfuzz as kf
from kernelfuzz.declaration.op import Op
from kernelfuzz.model.case.layout import Layout
from kernelfuzz.model.case.tensor import Tensor


def tensor(values, dtype="float32", strides=None, offset=0):
    array = np.array(values, dtype)
    return Tensor.of(array, Layout(array.shape, strides or Layout.contiguous(array.shape).strides, offset))


@dataclass(frozen=True)
class Twins:
    right: Op
    faulty: Op


def twins(reference, shape="M N", **options):
    """The launcher takes `x` and `fault`. Small whole numbers keep every sum exact, and most kernels have one block."""
    x = kf.tensors(shape, dtypes="int32", min_value=-50, max_value=50)
    sizes = dict.fromkeys(re.findall(r"[A-Z]\w*", shape), (1, 64)) if "inputs" not in options else {}
    options["sizes"] = sizes | options.get("sizes", {})

    def declare(launcher):
        ops = {}
        for fault, name in enumerate((launcher.__name__, f"{launcher.__name__}_faulty")):
            declared = kf.op(**{"inputs": {"x": x}, **options}, reference=reference, name=name)
            ops[name] = declared(functools.partial(launcher, fault=bool(fault)))
        launcher.__globals__.update({f"{name}_op": op for name, op in ops.items()})  # For `fuzz --op FILE:NAME`.
        return Twins(*ops.values())

    return declare
