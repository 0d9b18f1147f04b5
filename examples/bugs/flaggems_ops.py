"""Three of FlagGems' stand-ins for torch's functions. Needs flag-gems, PyYAML and SQLAlchemy."""

import flag_gems
import torch.nn.functional as F
from hypothesis import strategies as st

import kernelfuzz as kf


@kf.op(inputs={"x": kf.tensors("*shape", min_value=-4, max_value=4)}, torch_reference=lambda x: x.prod())
def prod(x):
    return flag_gems.prod(x)


@kf.op(inputs={"x": kf.tensors("*batch N")}, sizes={"N": (0, 4096)}, torch_reference=lambda x: x.cumsum(-1))
def cumsum(x):
    return flag_gems.cumsum(x, -1)


@st.composite
def pad_inputs(draw):
    x = draw(kf.tensors("*batch N"))
    mode = draw(kf.pad_modes(x.shape))
    return {"x": x, "mode": mode, "pads": draw(kf.sequence_forms(draw(kf.pads(x.shape, mode))))}


@kf.op(inputs=pad_inputs(), torch_reference=lambda x, pads, mode: F.pad(x, pads, mode), exact=True)
def pad(x, pads, mode):
    return flag_gems.pad(x, pads, mode)
