"""The inputs and references that a right kernel and its twins share. None sets a tolerance."""

import numpy as np
import torch.nn.functional as F
from hypothesis import strategies as st

import kernelfuzz as kf

ROWS = {"x": kf.tensors("M N")}

SUM = {"inputs": ROWS, "sizes": {"N": (1, 32768)}, "reference": lambda x: x.sum(-1)}
CUMSUM = {"inputs": ROWS, "sizes": {"N": (1, 16384)}, "reference": lambda x: np.cumsum(x, -1)}
SOFTMAX = {"inputs": ROWS, "sizes": {"N": (1, 4096)}, "torch_reference": lambda x: x.softmax(-1)}
LAYER_NORM = {
    "inputs": ROWS | {"w": kf.tensors("N"), "b": kf.tensors("N"), "eps": st.sampled_from([1e-5, 1e-6])},
    "sizes": {"N": (1, 4096)},
    "torch_reference": lambda x, w, b, eps: F.layer_norm(x, w.shape, w, b, eps),
}
MATMUL = {
    "inputs": {"a": kf.tensors("M K"), "b": kf.tensors("K N")},
    "sizes": {"M": (1, 100), "K": (1, 2048), "N": (1, 100)},
    "reference": lambda a, b: a @ b,
}
ATTENTION = {
    "inputs": {"q": kf.tensors("M D"), "k": kf.tensors("N D"), "v": kf.tensors("N D")},
    "sizes": {"M": (1, 100), "N": (1, 512), "D": (1, 32)},
    "torch_reference": lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
}
