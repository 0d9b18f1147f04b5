"""Right kernels. Any finding here is a false alarm."""

from functools import partial

import triton_kernels as kernels
from declarations import ATTENTION, CUMSUM, LAYER_NORM, MATMUL, SOFTMAX, SUM

import kernelfuzz as kf

declare = partial(kf.op, dtypes=["float32", "float16", "bfloat16"])

row_sum = declare(**SUM)(kernels.row_sum)
softmax = declare(**SOFTMAX)(kernels.softmax)
layer_norm = declare(**LAYER_NORM)(kernels.layer_norm)
cumsum = declare(**CUMSUM)(kernels.cumsum)
matmul = declare(**MATMUL)(kernels.matmul)
matmul_tf32 = kf.op(**MATMUL, name="matmul_tf32")(partial(kernels.matmul, precision="tf32"))
attention = declare(**ATTENTION)(kernels.attention)
