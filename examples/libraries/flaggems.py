"""FlagGems' functions, called as their users call them. Needs flag-gems, PyYAML and SQLAlchemy."""

import flag_gems
import torch
import torch.nn.functional as F
from hypothesis import strategies as st

import kernelfuzz as kf

SIZES = dict.fromkeys("MKN", (1, 300))
AXIS = st.sampled_from([0, 1])


def declare(reference, **inputs):
    return kf.op(inputs=inputs, sizes=SIZES, dtypes=["float32", "float16", "bfloat16"], torch_reference=reference)


@declare(lambda a, b: a @ b, a=kf.tensors("M K"), b=kf.tensors("K N"))
def mm(a, b):
    return flag_gems.mm(a, b)


@declare(lambda c, a, b: c + a @ b, c=kf.tensors("M N"), a=kf.tensors("M K"), b=kf.tensors("K N"))
def addmm(c, a, b):
    return flag_gems.addmm(c, a, b)


@declare(lambda a, x: a @ x, a=kf.tensors("M K"), x=kf.tensors("K"))
def mv(a, x):
    return flag_gems.mv(a, x)


@declare(lambda x, index: x.gather(1, index), x=kf.tensors("M K"), index=kf.indices("M N", below="K"))
def gather(x, index):
    return flag_gems.gather(x, 1, index)


@declare(lambda table, index: table[index], table=kf.tensors("M K"), index=kf.indices("N", below="M"))
def embedding(table, index):
    return flag_gems.embedding(table, index)


@declare(lambda x: F.silu(x), x=kf.tensors("M N"))
def silu(x):
    return flag_gems.silu(x)


@declare(lambda x: x.mean(), x=kf.tensors("M N"))
def mean(x):
    return flag_gems.mean(x)


@declare(lambda x, axis: x.amax(axis), x=kf.tensors("M N"), axis=AXIS)
def amax(x, axis):
    return flag_gems.amax(x, [axis])


@declare(lambda x, diagonal: x.triu(diagonal), x=kf.tensors("M N"), diagonal=st.integers(-3, 3))
def triu(x, diagonal):
    return flag_gems.triu(x, diagonal)


@declare(lambda x, axis: torch.flip(x, [axis]), x=kf.tensors("M N"), axis=AXIS)
def flip(x, axis):
    return flag_gems.flip(x, [axis])


@declare(lambda x, w, b: F.layer_norm(x, w.shape, w, b), x=kf.tensors("M N"), w=kf.tensors("N"), b=kf.tensors("N"))
def gems_layer_norm(x, w, b):
    return flag_gems.layer_norm(x, w.shape, w, b)[0]
