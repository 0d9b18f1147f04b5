"""A kernel in CUDA C, launched through CuPy. Needs a GPU and CuPy."""

import cupy
import numpy as np
import torch.nn.functional as F

import kernelfuzz as kf

KERNEL = cupy.RawKernel(
    r"""
    extern "C" __global__ void bias_silu(
        const float* x, const float* bias, float* out, long long width, long long row_stride, long long col_stride
    ) {
        long long row = blockIdx.x;
        for (long long col = threadIdx.x; col < width; col += blockDim.x) {
            float shifted = x[row * row_stride + col * col_stride] + bias[col];
            out[row * width + col] = shifted / (1.0f + __expf(-shifted));
        }
    }
    """,
    "bias_silu",
)

declare = kf.op(
    inputs={"x": kf.tensors("B D"), "bias": kf.tensors("D")},
    sizes={"D": (1, 4096)},
    torch_reference=lambda x, bias: F.silu(x + bias),
)


def launch(x, bias):
    out = x.new_empty(x.shape)
    pointers = [np.uint64(tensor.data_ptr()) for tensor in (x, bias, out)]
    KERNEL((len(x),), (128,), (*pointers, *map(np.int64, (x.shape[1], *x.stride()))))
    return out


@declare
def bias_silu(x, bias):
    return launch(x, bias.contiguous())


@declare
def bias_silu_with_a_bug(x, bias):
    """The kernel takes the bias to be contiguous, and nothing makes it so."""
    return launch(x, bias)
