"""Their subtly wrong twins, each in the dtype that hides its flaw best. Every one must give a finding."""

from functools import partial

import triton_kernels as kernels
from declarations import ATTENTION, CUMSUM, LAYER_NORM, MATMUL, SOFTMAX, SUM

import kernelfuzz as kf

LONG_SUM = SUM | {"sizes": {"N": (4096, 32768)}}
LONG_MATMUL = MATMUL | {"sizes": MATMUL["sizes"] | {"K": (1024, 2048)}}


def twin(kernel, declaration, flaw, dtype, **fixed):
    name = f"{kernel.__name__}_{flaw.replace(' ', '_')}"
    return kf.op(**declaration, dtypes=dtype, name=name)(partial(kernel, flaw=flaw, **fixed))


row_sum_accumulator = twin(kernels.row_sum, SUM, "accumulator", "float16")
cumsum_accumulator = twin(kernels.cumsum, CUMSUM, "accumulator", "bfloat16")
matmul_accumulator = twin(kernels.matmul, MATMUL, "accumulator", "float16")
softmax_detour = twin(kernels.softmax, SOFTMAX, "detour", "float16")
softmax_shift = twin(kernels.softmax, SOFTMAX, "shift", "bfloat16")
attention_shift = twin(kernels.attention, ATTENTION, "shift", "bfloat16")
layer_norm_epsilon = twin(kernels.layer_norm, LAYER_NORM, "epsilon", "bfloat16")
row_sum_last_term = twin(kernels.row_sum, LONG_SUM, "last term", "bfloat16")
matmul_last_term = twin(kernels.matmul, LONG_MATMUL, "last term", "float32", precision="tf32")
