"""FBGEMM's Triton `dense_to_jagged`. Needs fbgemm-gpu-cpu."""

import numpy as np
from fbgemm_gpu.triton.jagged import triton_jagged_tensor_ops

import kernelfuzz as kf


def reference(dense, offsets):
    return np.concatenate([rows[:length] for rows, length in zip(dense, np.diff(offsets), strict=True)])


@kf.op(
    inputs={"dense": kf.tensors("B L D"), "offsets": kf.offsets("B", max_length="L")},
    reference=reference,
    exact=True,
)
def dense_to_jagged(dense, offsets):
    return triton_jagged_tensor_ops.dense_to_jagged(dense, [offsets])[0]
