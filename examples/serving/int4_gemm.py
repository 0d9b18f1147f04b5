"""conch's matmul with packed int4 weights, which reads out of bounds unless N is a multiple of 64.

It needs conch-triton-kernels.
"""

from conch.ops.quantization.gemm import mixed_precision_gemm

import kernelfuzz as kf

# fmt: off
w = kf.quantised("128*G N", "uint4", per=128, axis=0, packed_in="int32")
x = kf.tensors("M 128*G", min_value=-4, max_value=4, layouts="contiguous")


@kf.op(
    inputs={"x": x, "packed": w.values, "scales": w.scales},
    sizes={"M": (1, 200), "N": (1, 300), "G": (1, 4)},
    dtypes=["float16", "bfloat16"],
    torch_reference=lambda x, packed, scales: x @ w.dequantise(packed, scales),
)
def int4_gemm(x, packed, scales):
    return mixed_precision_gemm(x, packed, scales, None, 4, 8, 128)
