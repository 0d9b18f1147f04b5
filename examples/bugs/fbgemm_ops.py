"""FBGEMM's Triton `dense_to_jagged`. Needs fbgemm-gpu-cpu."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import kernelfuzz as kf

# The package loads C++ libraries that fit few versions of torch. This module of it needs none of them.
sys.path.append(str(Path(find_spec("fbgemm_gpu").origin).parent / "triton" / "jagged"))
jagged_ops = import_module("triton_jagged_tensor_ops")


def reference(dense, offsets):
    return np.concatenate([rows[:length] for rows, length in zip(dense, np.diff(offsets), strict=True)])


@kf.op(
    inputs={"dense": kf.tensors("B L D"), "offsets": kf.offsets("B", max_length="L")},
    reference=reference,
    exact=True,
)
def dense_to_jagged(dense, offsets):
    return jagged_ops.dense_to_jagged(dense, [offsets])[0]
